//! TCP as a datacenter would tune it, with CUBIC or DCTCP: SACK, RACK and tail-loss probes.
//!
//! The engine is [`homafab_transport::reliable`]. [`Tcp`] wraps it for a driver of whole Ethernet frames.

pub use homafab_transport::reliable::{ConnectionId, Metrics, Stream};

pub use crate::compat::{Algorithm, Config, Tcp};
