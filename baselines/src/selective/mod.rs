//! The engine of `uet`, `roce-sr`, `swift` and `hpcc`: selective repeat over UDP, with packets placed in any order.
//!
//! A connection carries messages one way, and numbers its packets (PSNs). Each packet says where in which message it
//! belongs, so nothing waits behind a hole. The transports differ in their [`Control`], in how they choose paths, and in
//! what they ask of the switches.
//!
//! ```text
//!  sender ── DATA ──► switches ── DATA, perhaps marked or trimmed ──► receiver
//!    ▲                                                                   │
//!    └─────────────── ACK with a SACK map, NACK, or PULL ────────────────┘
//! ```
//!
//! All sizes count link bytes: a packet's payload, its headers, and Ethernet's preamble and gap.

mod config;
mod control;
mod entropy;
mod host;
mod pulls;
mod receiver;
mod scoreboard;
mod sender;
mod wire;

use std::io;

pub(crate) use config::{Config, Credit, KEPT_BY_TRIMMING, Spraying, link_bytes};
pub(crate) use control::{Acked, Control, Lost};
pub use entropy::Balancing;
use homafab_transport::{Host, HostContext, Needs, Transport};

/// A transport on this engine. Each connection starts with a copy of `control`.
pub(crate) struct Selective<C> {
    pub config: Config,
    pub control: C,
}

impl<C: Control> Transport for Selective<C> {
    fn needs(&self) -> Needs {
        let mut needs = self.config.needs;
        needs.varies_ports = self.config.spraying.paths > 1;
        needs
    }

    fn obstacle(&self) -> Option<String> {
        let lacks_telemetry = self.config.needs.telemetry.is_some() && self.config.path.is_stock;
        lacks_telemetry.then(|| "it needs telemetry, which stock switches do not write".into())
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        Ok(Box::new(host::Endpoint::new(context, self.config, self.control.clone())))
    }
}
