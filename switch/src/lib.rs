//! A software switch for p4c's v1model output, with real link clocks and strict-priority queues.
//!
//! It knows nothing of Homa: what it does with a packet comes from the program that a controller
//! installs. [`Switch`] has no I/O and no clock. [`Server`] puts it behind P4Runtime, and
//! [`live`] attaches it to interfaces.

mod control;
#[cfg(target_os = "linux")]
pub mod live;
mod lossless;
mod pipeline;
mod program;
mod server;
pub mod stf;
mod switch;
mod traffic;

pub use lossless::FlowControl;
pub use server::{CpuPort, Server, ServerOptions};
pub use switch::{Counts, SharedSwitch, Switch};
pub use traffic::{CELL_BYTES, PortConfig, PortStats, Units};
