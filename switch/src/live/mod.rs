//! Switches on real interfaces: the embedded one, and stock BMv2 behind the kernel's shaper.

mod bmv2;
mod forwarder;
mod interface;
mod link_control;
mod shaper;
mod status;

pub use bmv2::{Bmv2, Bmv2Options};
pub use forwarder::Forwarder;
pub use link_control::{control_links, serve_link_control};
pub use status::{Status, StatusServer};
