//! The shared reliable sender: TCP's loss recovery, with a [`CongestionControl`] of your own.
//!
//! It has SACK, RACK and tail-loss probes, and speaks TCP's wire format. The congestion control decides only how much
//! may be in flight and how fast it leaves. [`transport`] makes a whole [`Transport`](crate::Transport) of one:
//!
//! ```
//! use std::time::Duration;
//!
//! use homafab_base::{BitRate, Time};
//! use homafab_transport::reliable::{self, Ack, CongestionControl, Loss};
//! use homafab_transport::{Path, Settings};
//!
//! struct FixedWindow(f64);
//!
//! impl CongestionControl for FixedWindow {
//!     fn on_ack(&mut self, _: Time, _: &Ack) {}
//!     fn on_loss(&mut self, _: Time, _: &Loss) {}
//!     fn cwnd(&self) -> f64 {
//!         self.0
//!     }
//! }
//!
//! let path = Path::new(BitRate::from_mbps(100_000), Duration::from_micros(4));
//! let cwnd = reliable::initial_cwnd(&path);
//! let transport = reliable::transport(&reliable::Settings::defaults(&path), &path, move || FixedWindow(cwnd));
//! assert!(transport.needs().is_reliable);
//! ```

mod congestion;
mod engine;
mod host;
pub mod messages;
mod receiver;
mod rtt;
mod scoreboard;
mod sender;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

pub use congestion::{Ack, CongestionControl, Ecn, Loss, LossKind};
pub use engine::{ConnectionId, Metrics, Stream, Tcp};
pub use host::{Reliable, transport};
pub use settings::{Config, Settings, initial_cwnd};
