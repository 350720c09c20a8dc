//! The `sim` backend.

mod cost;
mod machine;

use homafab_network::{Error, SwitchKind, Switches};
use homafab_results::Run;
use homafab_sim::Options;
use machine::{Machine, Share};

use crate::experiment::Experiment;
use crate::opening::{BackendFactory, Opening};
use crate::race::{Backend, Heat};

/// The most work in one transport's run, counted in data packets: several hours'.
const MAX_PACKETS: f64 = 1e10;

/// Virtual time. The same experiment always gives the same results.
pub struct Sim {
    /// The switches, which must be embedded ones.
    pub switches: Switches,
}

fn simulate(heat: Heat<'_>, switches: &Switches, options: Options) -> Result<Run, Error> {
    heat.run_with(switches, false, |race, observer| homafab_sim::run(race, options, observer))
}

impl Backend for Sim {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        simulate(heat, &self.switches, Options::default())
    }

    fn is_parallel(&self) -> bool {
        true
    }
}

/// The same as the command opens it: with its options, and no more runs at once than the machine has room for.
struct SharedSim {
    switches: Switches,
    options: Options,
    machine: Machine,
}

impl Backend for SharedSim {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let bytes = cost::memory(heat.workload.experiment(), heat.transport).0;
        let _lease = self.machine.wait_for(Share { cores: self.options.threads, bytes });
        simulate(heat, &self.switches, self.options)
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
        let refuse = |cause: String| Err(Error::Unsuited(cause));
        if switch != SwitchKind::Embedded {
            return refuse("BMv2 cannot run in virtual time: use the embedded switch, or a live backend".into());
        }
        let packets = cost::work(experiment);
        if packets > MAX_PACKETS {
            let or_polls = if experiment.watch_interval.is_some() { ", or raise `controller.interval`" } else { "" };
            return refuse(format!(
                "this is the work of {packets:.0} packets, and the limit is {MAX_PACKETS}: shorten `duration`, or \
                 lower the load{or_polls}"
            ));
        }
        let available = machine::available_memory();
        for transport in experiment.transports() {
            let needed = cost::memory(experiment, *transport);
            if needed > available {
                let [needed, available] = [needed, available].map(|size| size.0 as f64 / 1e9);
                return refuse(format!(
                    "{transport} would need about {needed:.2} GB of memory, and {available:.2} GB is available: use \
                     fewer hosts or fewer messages"
                ));
            }
        }
        Ok(())
    }

    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Backend>, Error> {
        let whole = Share { cores: rayon::current_num_threads(), bytes: machine::available_memory().0 };
        Ok(Box::new(SharedSim {
            switches: opening.switches,
            options: opening.simulation,
            machine: Machine::new(whole),
        }))
    }
}
