//! How a backend can fail.

use std::io;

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
