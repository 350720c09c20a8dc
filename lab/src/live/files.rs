//! The limit on open files. One process plays every host, so it holds both ends of every TCP connection.

use nix::sys::resource::{Resource, getrlimit};

use crate::apps::Routes;
use crate::{Error, Experiment, Transport, Workload};

// These counts are those of /proc/PID/fd during runs of several sizes.
/// A host's namespace, and the sockets that set up and serve its cable.
const PER_HOST: u64 = 3;
/// What a host adds for Homa's driver, and for a rival that is not the kernel's.
const PER_HOMA_HOST: u64 = 4;
const PER_RIVAL_HOST: u64 = 2;
/// A P4Runtime server and its client, each with a runtime.
const PER_SWITCH: u64 = 11;
/// The standard streams, the folder's lock, the pollers, and a few that are open only briefly.
const PER_PROCESS: u64 = 20;

/// Refuses an experiment in which any transport needs more open files than this process may have.
pub(super) fn check(experiment: &Experiment) -> Result<(), Error> {
    experiment.transports().iter().try_for_each(|transport| check_transport(experiment, *transport))
}

pub(super) fn check_transport(experiment: &Experiment, transport: Transport) -> Result<(), Error> {
    // A run raises the soft limit to the hard one.
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    let (hosts, switches) = (u64::from(experiment.topology.hosts()), experiment.topology.fabric().switches.len());
    let fabric = PER_PROCESS + PER_SWITCH * switches as u64 + PER_HOST * hosts;
    let (needed, purpose) = if transport.is_over_tcp() {
        // Counting connections means drawing the workload. Skip that if there is room for a short and a long
        // pool between every two hosts, for each traffic entry.
        let most = 2 * hosts * hosts * (experiment.traffic.len() * experiment.tcp.connections) as u64;
        if fabric + 2 * most <= limit {
            return Ok(());
        }
        let connections = Routes::new(experiment, transport).grow_all(&Workload::new(experiment.clone())).len() as u64;
        (fabric + 2 * connections, format!("{connections} connections"))
    } else {
        let each = if transport == Transport::Homa { PER_HOMA_HOST } else { PER_RIVAL_HOST };
        (fabric + each * hosts, format!("{hosts} hosts"))
    };
    if needed <= limit {
        return Ok(());
    }
    Err(Error::Unsuited(format!(
        "{transport} needs about {needed} open files for its {purpose}, and the hard limit is {limit}: raise it with \
         `ulimit -n {}` as root, use fewer hosts, or try `--backend sim`",
        needed.next_multiple_of(1024)
    )))
}
