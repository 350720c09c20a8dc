//! Homa RPCs for tokio programs on Linux.
//!
//! An [`Endpoint`] is one Homa port. It calls any number of peers and serves any number of clients, with no connections.
//!
//! - [`Endpoint::bind_udp`] runs over UDP. It needs no privilege, sends in batches, and can encrypt with a [`Key`].
//! - [`Endpoint::bind`] speaks IP protocol 146, as Linux's Homa module does. It needs `CAP_NET_RAW`.
//!
//! ```
#![doc = include_str!("../examples/service.rs")]
//! ```

#![cfg(target_os = "linux")]

mod bind;
mod buffers;
mod driver;
mod endpoint;
mod error;
mod line;
mod link;
mod message;
mod next_hop;
mod ports;
mod request;
mod running;
mod service;
mod settings;
mod shared;
mod status;
mod submit;
mod thread;
mod udp;

pub use bind::Builder;
pub use bytes::Bytes;
pub use driver::Driver;
pub use endpoint::Endpoint;
pub use error::BindError;
pub use homafab_base::{BitRate, Cutoffs};
pub use homafab_proto::{Code, Config, ConfigError, Error, Metrics, PathChoice};
pub use request::Request;
pub use service::PeerService;
pub use status::Status;
#[doc(hidden)]
pub use udp::fuzz;
pub use udp::{Key, KeyError, UdpBuilder};
