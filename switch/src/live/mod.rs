//! Switches on real interfaces: the embedded one, and stock BMv2 behind the kernel's shaper.

mod bmv2;
mod forwarder;
mod shaper;
mod status;

pub use bmv2::{Bmv2, Bmv2Options};
pub use forwarder::Forwarder;
pub use status::{Status, StatusServer};
