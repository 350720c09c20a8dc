//! Homa over UDP.
//!
//! ```text
//!          ┌────────────── a worker: a tokio task with a socket of its own ──────────────┐
//! recvmmsg ─► inbox ─► gate ─► decrypt ─► ENGINE, shared ─► gate ─► encrypt ─► outbox ─► sendmmsg
//! (GRO)                                    ▲         │                                   (GSO)
//!                              calls, responses   results, requests
//! ```
//!
//! The kernel spreads peers over the workers' sockets. All workers share one engine, so one scheduler makes the grants.

mod bind;
mod cipher;
mod envelope;
mod gate;
mod inbox;
mod key;
mod outbox;
mod replay;
mod rig;
mod socket;
mod sys;
#[cfg(test)]
mod tests;
mod worker;

pub use bind::UdpBuilder;
pub use key::{Key, KeyError};
pub use rig::fuzz;
