//! Homa's rivals, with no I/O and no clock: frames or bytes go in with the time, and frames or bytes come out.
//!
//! The RDMA transports, [`roce`] and [`iwarp`], are both used through [`verbs`].

pub mod iwarp;
pub mod roce;
pub mod tcp;
mod timers;
pub mod udp;
pub mod verbs;
