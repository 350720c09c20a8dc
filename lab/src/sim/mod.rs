//! The `sim` backend: the engines, the P4 program and the controller of a live run, on a virtual clock.

mod homa;
mod race;
mod tcp;

use std::net::IpAddr;

use homafab_base::{Cutoffs, Engine, Time};

use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::MessageId;
use crate::{Backend, Error, Experiment, Heat, Run, SwitchKind, Switches, Transport, model};

/// The most data packets in one transport's run: several hours' work.
const MAX_PACKETS: f64 = 2e9;
/// Each switch has its own tables and counters, of a few megabytes.
const MAX_SWITCHES: usize = 128;

/// One transport on every host.
trait Hosts {
    /// Hands a message to its client.
    fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>);

    fn engine(&mut self, host: HostId) -> &mut impl Engine;

    /// Plays a host's application.
    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>);

    /// Tells a host of the cutoffs that the closed loop has pushed for it.
    fn advise(&mut self, _host: IpAddr, _cutoffs: Cutoffs) {}

    /// How many packets have been sent again.
    fn retransmissions(&self) -> u64;
}

/// Virtual time. The same experiment always gives the same results.
pub struct Sim {
    /// The switches, which must be embedded ones.
    pub switches: Switches,
}

impl Sim {
    pub(crate) fn check(experiment: &Experiment, switch: SwitchKind) -> Result<(), Error> {
        let (switches, packets) = (experiment.topology.fabric().switches.len(), model::data_packets(experiment));
        Err(Error::Unsuited(if switch != SwitchKind::Embedded {
            "BMv2 cannot run in virtual time: use the embedded switch, or a live backend".into()
        } else if switches > MAX_SWITCHES {
            format!("the sim backend runs at most {MAX_SWITCHES} switches, and this topology has {switches}")
        } else if packets > MAX_PACKETS {
            format!(
                "this is {packets:.0} packets, and the limit is {MAX_PACKETS}: shorten `duration`, or lower the load"
            )
        } else {
            return Ok(());
        }))
    }
}

impl Backend for Sim {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let (experiment, transport) = (&heat.workload.experiment, heat.transport);
        match transport {
            Transport::Homa => race::run(heat, &self.switches, homa::HomaHosts::new(experiment)?),
            Transport::TcpBbr => Err(Error::Unavailable("the sim backend has no model of BBR".into())),
            _ => race::run(heat, &self.switches, tcp::TcpHosts::new(experiment, transport)),
        }
    }

    fn is_parallel(&self) -> bool {
        true
    }
}
