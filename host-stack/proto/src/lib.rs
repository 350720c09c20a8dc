//! Homa, with Linux's wire format, as a state machine with no I/O and no clock.
//!
//! [`wire`] reads and writes packets. [`Homa`] is one port of one host: packets and time go in, and
//! packets, events and a deadline come out. Applications want `homafab-host`, which drives it.
//!
//! Comments cite "the Homa paper", which is Montazeri et al., SIGCOMM 2018 (<https://arxiv.org/abs/1803.09615>), and
//! files of Linux's module (<https://github.com/PlatformLab/HomaModule>).
//!
//! ```
//! use std::time::Duration;
//!
//! use bytes::Bytes;
//! use homafab_base::packet::{Batch, PacketEngine};
//! use homafab_base::{BitRate, Time};
//! use homafab_proto::{Config, Homa};
//!
//! let config = Config::for_path(BitRate::from_mbps(25_000), Duration::from_micros(10));
//! let mut client = Homa::<Bytes>::new("10.0.0.1:1".parse()?, config.clone(), 2)?;
//! let mut server = Homa::<Bytes>::new("10.0.0.2:80".parse()?, config, 2)?;
//!
//! let mut batch = Batch::new(8);
//! client.call(Time::ZERO, server.local_addr(), "ping".into()).unwrap();
//! client.send_packets(Time::ZERO, &mut batch);
//! for packet in batch.packets() {
//!     server.receive_packet(Time::ZERO, packet);
//! }
//! assert_eq!(server.accept().unwrap().1, "ping");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod body;
mod collections;
mod compat;
mod config;
mod engine;
mod generation;
mod grants;
mod history;
mod icmp;
mod incoming;
#[cfg(feature = "lab")]
pub mod lab;
mod memory;
mod mtu_search;
mod outgoing;
mod pacer;
mod paths;
mod patience;
mod peers;
mod recovery;
mod status;
mod types;
mod window;
pub mod wire;

pub use body::{Body, Pieces};
pub use config::{Config, ConfigError, PathChoice};
pub use engine::Homa;
pub use status::Code;
pub use types::{Error, Event, Metrics, Refused, RpcId};
#[doc(hidden)]
pub use {
    config::Encapsulation,
    engine::{Datagram, Datagrams},
};
