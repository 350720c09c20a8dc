//! The live backends: real packets between network namespaces, whoever made those.
//!
//! One thread plays every host's application, so two cores suffice. With the embedded switch on
//! `netns` a second thread plays the network. Otherwise each switch is a process.

pub mod docker;
mod engines;
mod external;
mod fabric;
mod files;
mod homa;
mod iwarp;
mod mininet;
mod monitor;
mod namespace;
mod netns;
mod race;
mod stream;
mod tcp;
mod verdict;
mod watch;
mod wiring;

use std::time::Duration;

pub use mininet::Mininet;
pub use namespace::Sandbox;
pub use netns::Netns;

use crate::lossless::Lossless;
use crate::{BackendKind, Error, Experiment, SwitchKind, Transport};

/// Both threads poll through any shorter pause, so no transport pays for waking an idle core.
const SPIN: Duration = Duration::from_millis(50);
/// One thread plays every host, and each is a namespace.
const MAX_HOSTS: u16 = 128;
/// The most switches that run as processes.
const MAX_SWITCHES: usize = 32;

pub(crate) fn check(experiment: &Experiment, backend: BackendKind, switch: SwitchKind) -> Result<(), Error> {
    check_fabric(experiment, backend, switch)?;
    // A container has a limit of its own, which is checked inside it.
    if backend == BackendKind::Docker { Ok(()) } else { files::check(experiment) }
}

fn check_fabric(experiment: &Experiment, backend: BackendKind, switch: SwitchKind) -> Result<(), Error> {
    let (hosts, switches) = (experiment.topology.hosts(), experiment.topology.fabric().switches.len());
    let problem = if hosts > MAX_HOSTS {
        format!(
            "the {backend} backend runs at most {MAX_HOSTS} hosts, and this topology has {hosts}: try `--backend sim`"
        )
    } else if (backend, switch) == (BackendKind::Netns, SwitchKind::Embedded) {
        return Ok(());
    } else if switches > MAX_SWITCHES {
        format!("at most {MAX_SWITCHES} switches run as processes, and this topology has {switches}")
    } else if experiment.faults != homafab_base::Faults::default() {
        "`faults` needs the embedded switch on the netns backend: remove it, or change those".into()
    } else {
        return Ok(());
    };
    Err(Error::Unsuited(problem))
}

/// Fails for a transport that cannot run live here.
fn require(experiment: &Experiment, transport: Transport, is_in_process: bool) -> Result<(), Error> {
    let problem = if transport.is_model() {
        "it is a model, for `--backend sim`"
    } else if !is_in_process && Lossless::of(experiment, transport).control(experiment.topology.link).is_some() {
        "PFC needs the embedded switch on the netns backend: change those, or set `roce: { pfc: false }`"
    } else {
        return stream::require(transport);
    };
    Err(Error::Unavailable(problem.into()))
}
