//! How a backend's name becomes a backend.

use std::any::Any;
use std::io;
use std::path::Path;

use homafab_network::{Error, SwitchKind, Switches};

use crate::experiment::Experiment;
use crate::race::Backend;

/// Has the program do some cleaning if a signal ends it. Signals wait for as long as the result is kept.
type OnSignal = fn(Box<dyn Fn() + Send + Sync>) -> io::Result<Box<dyn Any>>;

/// What the command line gives a backend.
#[non_exhaustive]
pub struct Opening<'a> {
    /// The switches, and their program.
    pub switches: Switches,
    #[doc(hidden)]
    pub bmv2_image: Option<&'a str>,
    /// The name and the source of each module of `homafab_mininet`.
    #[doc(hidden)]
    pub mininet_package: &'static [(&'static str, &'static str)],
    #[doc(hidden)]
    pub on_signal: OnSignal,
    /// `--threads` and `--verify`.
    #[doc(hidden)]
    pub simulation: homafab_sim::Options,
    #[doc(hidden)]
    pub real_hosts: RealHosts<'a>,
}

/// What the ssh backend checks before anything runs.
#[doc(hidden)]
pub struct RealHosts<'a> {
    pub inventory: Option<&'a Path>,
    /// All that will be run.
    pub experiments: Vec<&'a Experiment>,
    /// `--pcap`
    pub captures: bool,
    /// Tells the user of a fault that does not stop the runs.
    pub warn: fn(&str),
}

impl Opening<'_> {
    /// With nothing but switches.
    pub fn new(switches: Switches) -> Self {
        let simulation = homafab_sim::Options::default();
        let real_hosts = RealHosts { inventory: None, experiments: Vec::new(), captures: false, warn: |_| {} };
        Self {
            switches,
            bmv2_image: None,
            mininet_package: &[],
            on_signal: |_| Ok(Box::new(())),
            simulation,
            real_hosts,
        }
    }
}

/// A kind of backend, as a [`Registry`](crate::Registry) knows it.
pub trait BackendFactory: Send + Sync {
    /// Whether its packets are real, so that windows and timers must allow for software delays.
    fn is_live(&self) -> bool;

    /// Checks that an experiment is within its limits, before anything starts.
    fn check(&self, experiment: &Experiment, switch: SwitchKind) -> Result<(), Error>;

    /// Opens it. The command calls this before it starts any thread.
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Backend>, Error>;
}
