//! The errors of opening an endpoint.

use std::io;

use homafab_proto::ConfigError;

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The interface does not exist or cannot be used.
    #[error("{0}")]
    Interface(String),
    /// Another endpoint on this host has the port.
    #[error("Homa port {0} is in use")]
    PortInUse(u16),
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The system refused, most often for want of `CAP_NET_RAW`.
    #[error(transparent)]
    Io(#[from] io::Error),
}
