//! Homa RPCs for tokio programs, in user space, with Linux Homa's wire format.
//!
//! An [`Endpoint`] is one Homa port on one interface. It calls any number of peers and serves any
//! number of clients, with no connections. It needs Linux and `CAP_NET_RAW`, which `unshare -rn`
//! gives any user.
//!
//! ```no_run
//! use homafab_host::{Bytes, Endpoint};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Endpoint::bind("lo", 4000)?;
//! tokio::spawn(async move {
//!     while let Ok(request) = server.accept().await {
//!         let greeting = [b"hello, ", &request.payload()[..]].concat();
//!         let _ = request.respond(greeting).await;
//!     }
//! });
//!
//! let client = Endpoint::bind("lo", 0)?;
//! let response = client.call("127.0.0.1:4000".parse()?, "world").await?;
//! assert_eq!(response, Bytes::from("hello, world"));
//! # Ok(())
//! # }
//! ```

#![cfg(target_os = "linux")]

mod bind;
mod driver;
mod endpoint;
mod next_hop;
mod ports;
mod service;
mod shared;

pub use bind::{BindError, Builder};
pub use bytes::Bytes;
pub use driver::Driver;
pub use endpoint::{Endpoint, Request};
pub use homafab_base::{BitRate, Cutoffs};
pub use homafab_proto::{Config, ConfigError, Error, Metrics};
pub use service::PeerService;
