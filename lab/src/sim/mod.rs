//! The `sim` backend: the engines, the P4 program and the controller of a live run, on a virtual clock.

mod homa;
mod iwarp;
mod race;
mod tcp;

use crate::apps::{RoceHosts, UdpHosts};
use crate::{Backend, Error, Experiment, Heat, Run, SwitchKind, Switches, Transport, model};

/// The most data packets in one transport's run: several hours' work.
const MAX_PACKETS: f64 = 2e9;
/// Each switch has its own tables and counters, of a few megabytes.
const MAX_SWITCHES: usize = 128;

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
            Transport::Tcp | Transport::TcpPrio | Transport::Dctcp => {
                race::run(heat, &self.switches, tcp::TcpHosts::new(experiment, transport))
            }
            Transport::Udp => race::run(heat, &self.switches, UdpHosts::new(experiment)),
            Transport::Iwarp => {
                let hosts = iwarp::IwarpHosts::new(heat.workload);
                race::run(heat, &self.switches, hosts)
            }
            _ if transport.is_model() && experiment.faults != Default::default() => {
                Err(Error::Unavailable("its links repair their own faults, which is not modelled".into()))
            }
            _ => race::run(heat, &self.switches, RoceHosts::new(experiment, transport)),
        }
    }

    fn is_parallel(&self) -> bool {
        true
    }
}
