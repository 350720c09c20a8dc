//! What is remembered about other hosts, and for how long. Linux's counterpart is `homa_peer.c`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::{Cutoffs, Time};

use crate::window::Window;
use crate::wire::Ack;

/// How long a peer with no RPC is remembered.
const IDLE_LIFETIME: Duration = Duration::from_secs(60);
/// How many such peers are remembered, as Linux's `peer_net_max`.
const MAX_IDLE: usize = 10_000;

/// What a peer has sent in a CUTOFFS packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerCutoffs {
    pub cutoffs: Cutoffs,
    /// Our DATA quotes it, so that the peer can tell when we are out of date.
    pub version: u16,
}

#[derive(Debug, Default)]
pub(crate) struct Peer {
    pub cutoffs: Option<PeerCutoffs>,
    /// The earliest that we may send it ours again.
    pub next_cutoffs: Time,
    /// Responses that we have and have not yet acknowledged.
    pub acks: Vec<Ack>,
    /// Its congestion window. Only a peer whose data is ECN-capable has one.
    pub window: Option<Window>,
    rtt: Option<Duration>,
    rpcs: u32,
    idle_since: Time,
}

impl Peer {
    /// The estimated round-trip time, or zero until it has been measured.
    pub(crate) fn rtt(&self) -> Duration {
        self.rtt.unwrap_or_default()
    }

    /// A sample can include service time and lost packets, so it is only an upper bound: the
    /// estimate follows it down at once, and up slowly.
    pub(crate) fn add_rtt_sample(&mut self, sample: Duration) {
        self.rtt = Some(match self.rtt {
            Some(estimate) if sample > estimate => estimate + (sample - estimate) / 8,
            _ => sample,
        });
    }
}

#[derive(Debug, Default)]
pub(crate) struct Peers {
    peers: HashMap<IpAddr, Peer>,
    idle: BTreeSet<(Time, IpAddr)>,
}

impl Peers {
    pub(crate) fn get(&mut self, address: IpAddr) -> Option<&mut Peer> {
        self.peers.get_mut(&address)
    }

    /// The most bytes that a sender may have in flight, if it has a congestion window.
    pub(crate) fn cwnd(&self, address: IpAddr) -> Option<u32> {
        self.peers.get(&address)?.window.as_ref().map(Window::cwnd)
    }

    /// Takes the acks that wait, for every peer, in the order of their addresses.
    pub(crate) fn take_acks(&mut self) -> BTreeMap<IpAddr, Vec<Ack>> {
        self.peers.iter_mut().map(|(address, peer)| (*address, std::mem::take(&mut peer.acks))).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.peers.len()
    }

    /// Notes that an RPC with the peer has begun.
    pub(crate) fn acquire(&mut self, address: IpAddr) {
        let peer = self.peers.entry(address).or_default();
        if peer.rpcs == 0 {
            self.idle.remove(&(peer.idle_since, address));
        }
        peer.rpcs += 1;
    }

    /// Notes that an RPC with the peer has ended.
    pub(crate) fn release(&mut self, now: Time, address: IpAddr) {
        let Some(peer) = self.peers.get_mut(&address) else { return };
        peer.rpcs -= 1;
        if peer.rpcs == 0 && peer.cutoffs.is_none() && peer.rtt.is_none() && peer.acks.is_empty() {
            self.peers.remove(&address);
        } else if peer.rpcs == 0 {
            peer.idle_since = now;
            self.idle.insert((now, address));
            self.expire(now);
        }
    }

    pub(crate) fn expire(&mut self, now: Time) {
        while self.idle.len() > MAX_IDLE || self.deadline().is_some_and(|due| due <= now) {
            if let Some((_, address)) = self.idle.pop_first() {
                self.peers.remove(&address);
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.idle.first().map(|(since, _)| *since + IDLE_LIFETIME)
    }
}
