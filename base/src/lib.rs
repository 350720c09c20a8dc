//! What Homa Fabric's hosts, baselines and switch all need: units, frames, the link model, the
//! engine interface and frame I/O.
//!
//! Only [`io`] and [`capture`] touch the outside world. Everything else takes time as an argument.

pub mod capture;
mod cutoffs;
mod engine;
mod faults;
pub mod flow;
pub mod frame;
#[cfg(target_os = "linux")]
pub mod io;
mod level;
mod link;
mod meter;
mod nic;
mod time;
pub mod units;

pub use cutoffs::Cutoffs;
pub use engine::Engine;
pub use faults::{FaultCounts, FaultInjector, Faults};
pub use level::{Level, PriorityQueues};
pub use link::{Link, LinkClock};
pub use meter::LinkMeter;
pub use nic::Nic;
pub use pnet_base::MacAddr;
pub use time::Time;
pub use units::{BitRate, ByteSize, Port};
