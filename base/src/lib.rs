//! What Homa Fabric's hosts, baselines and switch all need: units, frames, the link model, the
//! engine interface and frame I/O.
//!
//! Only [`io`] and [`capture`] touch the outside world. Everything else takes time as an argument.
//! [`io`] needs Linux and the feature `io`, which is on by default.
//!
//! ```
//! use homafab_base::{BitRate, Link};
//!
//! // A full frame, with Ethernet's preamble, checksum and gap.
//! let link = Link::ethernet("100Mbit".parse::<BitRate>()?);
//! assert_eq!(link.frame_time(1_514).as_nanos(), 123_040);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod capture;
mod cutoffs;
mod engine;
mod faults;
pub mod flow;
pub mod frame;
#[cfg(all(feature = "io", target_os = "linux"))]
pub mod io;
mod level;
mod link;
mod meter;
mod nic;
pub mod packet;
pub mod settings;
mod stalls;
mod time;
mod timers;
pub mod units;

pub use cutoffs::Cutoffs;
pub use engine::Engine;
pub use faults::{FaultCounts, FaultInjector, Faults};
pub use level::{Level, PriorityQueues};
pub use link::{Link, LinkClock};
pub use meter::LinkMeter;
pub use nic::Nic;
pub use pnet_base::MacAddr;
pub use stalls::{Stall, Stalls};
pub use time::Time;
pub use timers::Timers;
pub use units::{BitRate, ByteSize, Port};
