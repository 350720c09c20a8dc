//! Homa, with Linux's wire format, as a state machine with no I/O and no clock.
//!
//! [`wire`] reads and writes packets. [`Homa`] is one port of one host: frames and time go in, and
//! frames, events and a deadline come out. Applications want `homafab-host`, which drives it.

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
pub mod wire;

pub use body::{Body, Pieces};
pub use config::{Config, ConfigError};
pub use engine::Homa;
pub use types::{Error, Event, Metrics, Refused, RpcId};

slotmap::new_key_type! {
    /// An RPC's place in the engine's table. A handle to an RPC that has ended finds nothing.
    struct Handle;
}
