//! Homa RPCs for tokio programs, in user space, with Linux Homa's wire format.
//!
//! An [`Endpoint`] is one Homa port on one interface. It calls any number of peers and serves any
//! number of clients, with no connections. It needs Linux and `CAP_NET_RAW`, which `unshare -rn`
//! gives any user.
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#![cfg(target_os = "linux")]

mod bind;
mod driver;
mod endpoint;
mod error;
mod next_hop;
mod ports;
mod service;
mod shared;

pub use bind::Builder;
pub use bytes::Bytes;
pub use driver::Driver;
pub use endpoint::{Endpoint, Request};
pub use error::BindError;
pub use homafab_base::{BitRate, Cutoffs};
pub use homafab_proto::{Config, ConfigError, Error, Metrics, PathChoice};
pub use service::PeerService;
