//! The live backends: real packets between network namespaces, whoever made those, or between real machines.
//!
//! With namespaces, one thread plays every host, so two cores suffice. With the embedded switch on `netns` a second
//! thread plays the network. Otherwise each switch is a process.
//!
//! It knows no transport by name. Use it through `homafab-lab`: items that these pages do not show may change.

#![cfg(target_os = "linux")]

#[doc(hidden)]
pub mod docker;
mod external;
mod fabric;
mod hosts;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod mininet;
mod monitor;
mod namespace;
#[doc(hidden)]
pub mod netns;
mod network;
mod race;
#[doc(hidden)]
pub mod ssh;
mod steering;
mod threads;
mod udp;
mod verdict;
mod wiring;

pub use docker::Engine;
#[doc(hidden)]
pub use namespace::Sandbox;
#[doc(hidden)]
pub use udp::OverUdp;
