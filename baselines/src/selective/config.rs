//! What a transport chooses about the engine.

use std::time::Duration;

use homafab_base::frame::{ETHERNET_HEADER, IPV4_HEADER};
use homafab_base::{Level, Link};
use homafab_transport::{Needs, Path, telemetry};

use super::entropy::Balancing;
use super::wire;
use crate::udp;

/// What a switch must keep of a packet that it trims, after the IP header.
pub(crate) const KEPT_BY_TRIMMING: u16 = (udp::HEADER + wire::HEADER) as u16;

/// The link bytes of an IP packet of this length.
pub(crate) fn link_bytes(ip_length: u32) -> u64 {
    u64::from(ip_length + Link::ETHERNET_OVERHEAD) + ETHERNET_HEADER as u64
}

/// How a connection uses the paths of ECMP.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spraying {
    pub balancing: Balancing,
    /// How many entropy values (EVs) it has: a power of two, up to 256.
    pub paths: u16,
    /// MRC's rule: a loss retires its EV, until a probe on that EV is answered.
    pub retires: bool,
}

/// How a receiver hands out credit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credit {
    /// The most that a sender may hold.
    pub window: u64,
    /// That of the core. Above 1, marks and trims there slow the credit down.
    pub oversubscription: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub path: Path,
    pub needs: Needs,
    /// The length of the hosts' IP headers.
    pub ip_header: usize,
    /// The most connections to one host in one class, up to 128.
    pub connections: usize,
    /// Whether a connection that has been idle goes on from its last window or rate.
    pub keeps_state: bool,
    /// The retransmission timeout (RTO).
    pub timeout: Duration,
    /// A packet is lost once one that left this much later has arrived, as in RACK. `None` leaves that to the RTO.
    pub reordering: Option<Duration>,
    /// The receiver acknowledges at the latest after this many bytes.
    pub ack_every: u64,
    pub spraying: Spraying,
    pub credit: Option<Credit>,
}

impl Config {
    pub(crate) const MAX_CONNECTIONS: usize = 128;
    /// IPv4's, UDP's and the engine's own.
    pub(crate) const HEADERS: u32 = (IPV4_HEADER + udp::HEADER + wire::HEADER) as u32;

    /// One path, an ACK for each packet, and nothing asked of the switches.
    pub(crate) fn new(path: &Path, connections: usize, keeps_state: bool, timeout: Duration) -> Self {
        let mut needs = Needs::default();
        needs.mtu = path.mtu;
        Self {
            path: *path,
            needs,
            ip_header: IPV4_HEADER,
            connections: connections.clamp(1, Self::MAX_CONNECTIONS),
            keeps_state,
            timeout,
            reordering: Some(path.rtt / 4 + path.send_ahead()),
            ack_every: 1,
            spraying: Spraying { balancing: Balancing::Oblivious, paths: 1, retires: false },
            credit: None,
        }
    }

    /// One ACK for this many bytes, or for a quarter of the BDP if that is less, so that no window waits for its ACK.
    pub(crate) fn coalesce_acks(&mut self, bytes: u64) {
        self.ack_every = bytes.min(self.path.bdp() / 4);
    }

    /// The link bytes of a full packet.
    pub(crate) fn packet(&self) -> u64 {
        link_bytes(self.needs.mtu)
    }

    /// The payload of a full packet.
    pub(super) fn payload(&self) -> u32 {
        let records = if self.needs.telemetry.is_some() { telemetry::LENGTH } else { 0 };
        self.needs.mtu - (self.ip_header + udp::HEADER + records + wire::HEADER) as u32
    }

    /// The link bytes that a data packet has beside its payload.
    pub(super) fn overhead(&self) -> u64 {
        self.packet() - u64::from(self.payload())
    }

    /// The level of ACKs, NACKs and pulls.
    pub(super) fn control_level(&self) -> Level {
        Level::top_of(self.path.priorities)
    }

    /// The short class lies just under the control packets, or with them if there are only two levels.
    pub(super) fn data_level(&self, is_short: bool) -> Level {
        let top = self.control_level().index();
        if is_short { Level::saturating(if top > 1 { top - 1 } else { top }) } else { Level::LOWEST }
    }
}
