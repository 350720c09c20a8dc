//! Homa, with Linux's wire format, as a state machine with no I/O and no clock.
//!
//! [`wire`] reads and writes packets. [`Homa`] is one port of one host: frames and time go in, and
//! frames, events and a deadline come out. Applications want `homafab-host`, which drives it.
//!
//! ```
//! use std::time::Duration;
//!
//! use bytes::Bytes;
//! use homafab_base::{BitRate, Engine, Time};
//! use homafab_proto::{Config, Homa};
//!
//! let config = Config::for_path(BitRate::from_mbps(25_000), Duration::from_micros(10));
//! let mut client = Homa::<Bytes>::new("10.0.0.1:1".parse()?, config.clone(), 2)?;
//! let mut server = Homa::<Bytes>::new("10.0.0.2:80".parse()?, config, 2)?;
//!
//! let mut frame = Vec::new();
//! client.call(Time::ZERO, server.local_addr(), "ping".into()).unwrap();
//! while client.transmit(Time::ZERO, &mut frame).is_some() {
//!     server.receive(Time::ZERO, &frame);
//! }
//! assert_eq!(server.accept().unwrap().1, "ping");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod body;
mod config;
mod engine;
mod grants;
mod history;
mod icmp;
mod incoming;
mod memory;
mod outgoing;
mod pacer;
mod peers;
mod recovery;
mod types;
mod window;
pub mod wire;

pub use body::{Body, Pieces};
pub use config::{Config, ConfigError};
pub use engine::Homa;
pub use types::{Error, Event, Metrics, Refused, RpcId};

slotmap::new_key_type! {
    /// An RPC's place in the engine's table. A handle to an RPC that has ended finds nothing.
    struct Handle;
}
