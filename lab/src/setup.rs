//! Where an experiment runs, as opposed to what it is.

use homafab_controller::Program;

use crate::experiment::keywords;
use crate::{Error, Experiment, Sim};

keywords! {
    /// Where the hosts and links are.
    #[non_exhaustive]
    pub enum BackendKind {
        /// Network namespaces that this process makes.
        Netns = "netns",
        /// Mininet.
        Mininet = "mininet",
        /// A container for each node.
        Docker = "docker",
        /// Virtual time.
        Sim = "sim",
    }
}

impl BackendKind {
    /// Checks that an experiment is within the backend's limits.
    pub fn check(self, experiment: &Experiment, switch: SwitchKind) -> Result<(), Error> {
        match self {
            Self::Sim => Sim::check(experiment, switch),
            #[cfg(target_os = "linux")]
            _ => crate::live::check(experiment, self, switch),
            #[cfg(not(target_os = "linux"))]
            _ => Err(Error::Unsuited(format!("the {self} backend needs Linux: use `--backend sim`"))),
        }
    }
}

keywords! {
    /// What runs the P4 program.
    #[non_exhaustive]
    pub enum SwitchKind {
        /// Our own switch.
        Embedded = "embedded",
        /// Stock `simple_switch_grpc`, behind the kernel's shaper.
        Bmv2 = "bmv2",
    }
}

/// The switches of a race.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Switches {
    /// What they are.
    pub kind: SwitchKind,
    /// What they run.
    pub program: Program,
}

impl Default for Switches {
    fn default() -> Self {
        Self { kind: SwitchKind::Embedded, program: Program::default() }
    }
}
