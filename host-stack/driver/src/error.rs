//! The errors of opening an endpoint.

use std::io;
use std::net::SocketAddr;

use homafab_proto::ConfigError;

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The interface does not exist or cannot be used.
    #[error("{0}")]
    Interface(String),
    /// The UDP socket could not be bound, for another reason than its port.
    #[error("cannot bind {0}: {1}")]
    Address(SocketAddr, #[source] io::Error),
    /// A UDP endpoint was opened outside a tokio runtime.
    #[error("a UDP endpoint must be opened inside a tokio runtime, which then runs it")]
    NoRuntime,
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
