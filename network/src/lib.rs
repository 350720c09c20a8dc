//! What the simulated and the live backends share, with no I/O and no clock: the description of one transport's run,
//! the network between the hosts, and what the controller installs on its switches.
//!
//! Use it through `homafab-lab`. Items that these pages do not show serve the workspace's other crates, and may change.

mod account;
mod bond;
#[doc(hidden)]
pub mod control;
mod core;
mod deadlock;
mod error;
mod host_costs;
mod race;
mod repairs;
mod signals;
mod switches;
mod timeline;
mod uplink;
mod wire;

pub use self::core::{Core, congestion};

pub use account::Account;
pub use bond::Bond;
pub use error::Error;
pub use host_costs::HostCosts;
pub use race::{Observer, Race, play_application, play_event};
pub use repairs::Repairs;
pub use switches::{SwitchKind, Switches};
pub use timeline::{Course, Event, Subject, Timeline};
pub use uplink::Uplink;
pub use wire::Wire;
