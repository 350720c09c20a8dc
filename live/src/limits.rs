//! What the live backends can run.

use std::time::Duration;

use homafab_base::Faults;
use homafab_base::units::Span;
use homafab_network::{Error, Race, Timeline};
use homafab_topology::{Host, Topology};
use homafab_transport::LinkControl;
use nix::sys::resource::{Resource, getrlimit};

/// One thread plays every host, and each is a namespace.
const MAX_HOSTS: usize = 128;
/// The most switches that run as processes.
const MAX_SWITCHES: usize = 32;
/// An interface's name has 15 characters, and a port's ends in as much as `-eth510`.
const MAX_NAME: usize = 8;
/// A hop between two processes takes longer than this anyway.
const IGNORED_DELAY: Duration = Duration::from_micros(10);

// These counts of open files are those of /proc/PID/fd during runs of several sizes.
/// A host's namespace, the sockets that set up its cable, and a packet socket at each end.
const FILES_PER_HOST: u64 = 4;
/// A P4Runtime server and its client, each with a runtime.
const FILES_PER_SWITCH: u64 = 11;
/// The standard streams, the folder's lock, the pollers, and a few that are open only briefly.
const FILES_PER_PROCESS: u64 = 20;

/// Refuses a network that a backend cannot build. `is_in_process` says that our own thread plays its switches and cables.
pub fn check_network(topology: &Topology, faults: Faults, backend: &str, is_in_process: bool) -> Result<(), Error> {
    let (hosts, switches) = (topology.hosts().len(), topology.switches().len());
    let is_fit =
        |name: &&String| (1..=MAX_NAME).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric());
    let mut names = topology.hosts().iter().map(|host| &host.name).chain(topology.switches().iter().map(|it| &it.name));
    let problem = if hosts > MAX_HOSTS {
        format!(
            "the {backend} backend runs at most {MAX_HOSTS} hosts, and this topology has {hosts}: try `--backend sim`"
        )
    } else if let Some(host) =
        topology.hosts().iter().find(|host| host.nics.iter().any(|nic| nic.address != host.nics[0].address))
    {
        format!("the {backend} backend gives a host one address, and {} has more: try `--backend sim`", host.name)
    } else if let Some(name) = names.find(|name| !is_fit(name)) {
        format!("{name:?} cannot name a live node: use up to {MAX_NAME} letters and digits")
    } else if is_in_process {
        return Ok(());
    } else if switches > MAX_SWITCHES {
        format!("at most {MAX_SWITCHES} switches run as processes, and this topology has {switches}")
    } else if faults != Faults::default() {
        "`faults` needs the embedded switch on the netns backend: remove it, or change those".into()
    } else if topology.hosts().iter().any(Host::is_bonded) {
        "hosts with several links need the embedded switch on the netns backend, or `--backend sim`".into()
    } else if topology.links().iter().any(|link| link.cable.delay > IGNORED_DELAY) {
        format!(
            "link delays over {} need the embedded switch on the netns backend, or `--backend sim`",
            Span(IGNORED_DELAY)
        )
    } else {
        return Ok(());
    };
    Err(Error::Unsuited(problem))
}

/// Refuses what the kernel's shapers, which are BMv2's links and queues, cannot do.
pub fn check_bmv2(topology: &Topology, timeline: &Timeline) -> Result<(), Error> {
    let problem = if !timeline.events.is_empty() || topology.links().iter().any(|link| !link.is_up) {
        "`events` and links that are down need the embedded switch"
    } else if topology.hardware().shared_buffer.is_some() {
        "`topology.shared_buffer` needs the embedded switch"
    } else {
        return Ok(());
    };
    Err(Error::Unsuited(problem.into()))
}

/// Refuses a run that needs more open files than this process may have. It holds both ends of every TCP connection.
pub fn check_open_files(race: &Race<'_>, transport: &str) -> Result<(), Error> {
    // A run raises the soft limit to the hard one.
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    let (hosts, switches) = (race.topology.hosts().len() as u64, race.topology.switches().len() as u64);
    let sockets: u64 = race.flows().iter().map(|flows| race.transport.sockets(flows)).sum();
    let needed = FILES_PER_PROCESS + FILES_PER_SWITCH * switches + FILES_PER_HOST * hosts + sockets;
    if needed <= limit {
        return Ok(());
    }
    let purpose =
        if sockets > 0 { format!("{hosts} hosts and their {sockets} sockets") } else { format!("{hosts} hosts") };
    Err(Error::Unsuited(format!(
        "{transport} needs about {needed} open files for its {purpose}, and the hard limit is {limit}: raise it with \
         `ulimit -n {}` as root, use fewer hosts, or try `--backend sim`",
        needed.next_multiple_of(1024)
    )))
}

/// Fails for a transport whose links only our own thread can play.
pub(crate) fn require_links(race: &Race<'_>, is_in_process: bool) -> Result<(), Error> {
    let problem = match race.needs.link_control {
        Some(LinkControl::Pause) if !is_in_process => {
            "PFC needs the embedded switch on the netns backend: change those, or set `roce: { pfc: false }`"
        }
        Some(LinkControl::Credits(_)) if !is_in_process => "link credits need the embedded switch on the netns backend",
        _ => return Ok(()),
    };
    Err(Error::Unavailable(problem.into()))
}
