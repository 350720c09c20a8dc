//! What the hosts' applications do, whether the clock is real or virtual.

mod homa;
mod rdma;
mod roce;
mod routes;
mod udp;

use std::net::IpAddr;

pub(crate) use homa::HomaApp;
use homafab_base::{Cutoffs, Engine, Time};
pub(crate) use rdma::RdmaApp;
pub(crate) use roce::RoceHosts;
pub(crate) use routes::{Route, Routes};
pub(crate) use udp::UdpHosts;

use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::MessageId;

/// One transport on every host, with no I/O and no clock.
pub(crate) trait Hosts {
    /// Hands a message to its client.
    fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>);

    fn engine(&mut self, host: HostId) -> &mut impl Engine;

    /// Plays a host's application.
    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>);

    /// Tells a host of the cutoffs that the closed loop has pushed for it.
    fn advise(&mut self, _host: IpAddr, _cutoffs: Cutoffs) {}

    /// How many packets have been sent again.
    fn retransmissions(&self) -> u64;
}
