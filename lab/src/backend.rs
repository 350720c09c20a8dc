//! What every backend does, and how it can fail.

use std::io;
use std::path::Path;

use crate::{Run, Transport, Workload};

/// Why a run could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system does not let this process make namespaces.
    #[error("this system forbids network namespaces here ({cause}). {fix}.")]
    Forbidden {
        /// What the system said.
        cause: String,
        /// What to do about it.
        fix: String,
    },
    /// The experiment asks for what this backend does not do.
    #[error("{0}")]
    Unsuited(String),
    /// This one transport cannot run here. The others may.
    #[error("{0}")]
    Unavailable(String),
    /// A host's namespace or interface could not be set up.
    #[error("cannot set up {host}: {cause}. `homafab doctor` shows what this machine lacks.")]
    Wiring {
        /// The host.
        host: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A switch could not be programmed or read.
    #[error(transparent)]
    Controller(#[from] homafab_controller::Error),
    /// A socket, a file or another program failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One transport's part in a race.
pub struct Heat<'a> {
    /// The messages.
    pub workload: &'a Workload,
    /// What carries them.
    pub transport: Transport,
    /// Where to write the frames that reach the hosts.
    pub capture: Option<&'a Path>,
    /// Gets the share of messages that have ended.
    pub progress: &'a mut dyn FnMut(f64),
}

/// A place to run experiments.
pub trait Backend: Sync {
    /// Runs one transport on a fresh network.
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error>;

    /// Whether several runs may share the machine without changing each other's results.
    fn is_parallel(&self) -> bool {
        false
    }
}
