//! What the simulated and the live backends share, with no I/O and no clock: the description of one transport's run,
//! the network between the hosts, and what the controller installs on its switches.
//!
//! Use it through `homafab-lab`. Items that these pages do not show serve the workspace's other crates, and may change.

#[doc(hidden)]
pub mod control;
mod core;
mod error;
mod race;
mod switches;
mod uplink;
mod wire;

pub use self::core::Core;

pub use error::Error;
pub use race::{Observer, Race, play_application, play_event};
pub use switches::{SwitchKind, Switches};
pub use uplink::Uplink;
pub use wire::Wire;
