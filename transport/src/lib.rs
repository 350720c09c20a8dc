//! What a researcher implements to race a new transport in the lab.
//!
//! A [`Transport`] says what it [`Needs`] of the fabric, and makes one [`Host`] for each host. Its [`Settings`] are a
//! section of the experiment file, with defaults that follow from the [`Path`].

pub mod conformance;
mod host;
mod needs;
pub mod payload;
pub mod reliable;
mod settings;
pub mod telemetry;
pub mod trimming;

pub use homafab_workload::{Flow, Message, MessageId};
pub use host::{Event, Host, HostContext, Transport};
pub use needs::{KernelTcp, LinkControl, Marking, Needs, Trimming};
pub use settings::{Path, Settings};
