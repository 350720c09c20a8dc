//! What the simulated and the live backends share, with no I/O and no clock: the description of one transport's run,
//! the network between the hosts, and what the controller installs on its switches.
//!
//! Use it through `homafab-lab`. Items that these pages do not show serve the workspace's other crates, and may change.

#[doc(hidden)]
pub mod control;
mod error;
mod fabric;
mod race;
mod switches;
mod time_queue;

pub use error::Error;
pub use fabric::{Network, NicIndex};
pub use race::{Observer, Race, play_application};
pub use switches::{SwitchKind, Switches};
pub use time_queue::TimeQueue;
