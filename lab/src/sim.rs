//! The `sim` backend.

use homafab_network::{Error, SwitchKind, Switches};
use homafab_results::Run;

use crate::experiment::Experiment;
use crate::opening::{BackendFactory, Opening};
use crate::race::{Backend, Heat};

/// The most data packets in one transport's run: several hours' work.
const MAX_PACKETS: f64 = 2e9;
/// Each switch has its own tables and counters, of a few megabytes.
const MAX_SWITCHES: usize = 128;

/// Virtual time. The same experiment always gives the same results.
pub struct Sim {
    /// The switches, which must be embedded ones.
    pub switches: Switches,
}

impl Backend for Sim {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        heat.run_with(&self.switches, false, homafab_sim::run)
    }

    fn is_parallel(&self) -> bool {
        true
    }
}

pub(crate) struct SimFactory;

impl BackendFactory for SimFactory {
    fn is_live(&self) -> bool {
        false
    }

    fn check(&self, experiment: &Experiment, switch: SwitchKind) -> Result<(), Error> {
        let (switches, packets) = (experiment.network.graph.switches().len(), experiment.data_packets());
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

    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(Sim { switches: opening.switches }))
    }
}
