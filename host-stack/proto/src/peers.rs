//! What is remembered about other hosts, and for how long. Linux's counterpart is `homa_peer.c`.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use homafab_base::{Cutoffs, Level, Time};

use crate::address::{Address, RpcKey};
use crate::collections::{Handle, Keyed, Table, Timers};
use crate::generation::{Generation, Sign};
use crate::mtu_search::MtuSearch;
use crate::paths::Paths;
use crate::window::Window;
use crate::wire::Ack;

/// How long a peer with no RPC is remembered.
const IDLE_LIFETIME: Duration = Duration::from_secs(60);
/// How many such peers are remembered, as Linux's `peer_net_max`.
const MAX_IDLE: usize = 10_000;
/// The RTT estimate before the first sample, which is always below it.
const NO_SAMPLE: u64 = u64::MAX;

/// Names a peer for as long as it has an RPC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerId(pub Handle);

/// A host and a port. Linux's peers are whole hosts, so that port is 0. Over UDP each socket is a peer of its own.
pub(crate) type PeerName = (Address, u16);

/// What a path has been found to carry, and until when that is believed.
#[derive(Debug)]
pub(crate) struct PathMtu {
    pub bytes: usize,
    pub until: Time,
}

#[derive(Debug)]
pub(crate) struct Peer {
    name: PeerName,
    /// What it has sent in a CUTOFFS packet.
    cutoffs: Option<Arc<Cutoffs>>,
    /// Their version, or 0. Our DATA quotes it, so that the peer can tell when we are out of date.
    pub cutoff_version: u16,
    /// The level that they give the longest messages.
    lowest_unscheduled: Option<Level>,
    /// The earliest that we may send it ours again.
    pub next_cutoffs: Time,
    /// Responses that we have and have not yet acknowledged.
    pub acks: Vec<Ack>,
    pub window: Window,
    /// Once it has shown that it understands them.
    pub paths: Option<Box<Paths>>,
    pub path_mtu: Option<Box<PathMtu>>,
    /// Once DATA for it has been lost.
    pub mtu_search: Option<Box<MtuSearch>>,
    pub generation: Generation,
    /// In nanoseconds.
    rtt: u64,
    rpcs: u32,
}

impl Keyed for Peer {
    type Key = PeerName;

    fn key(&self) -> &PeerName {
        &self.name
    }
}

impl Peer {
    fn new(name: PeerName) -> Self {
        Self {
            name,
            cutoffs: None,
            cutoff_version: 0,
            lowest_unscheduled: None,
            next_cutoffs: Time::ZERO,
            acks: Vec::new(),
            window: Window::default(),
            paths: None,
            path_mtu: None,
            mtu_search: None,
            generation: Generation::Unknown,
            rtt: NO_SAMPLE,
            rpcs: 0,
        }
    }

    pub(crate) fn cutoffs(&self) -> Option<&Cutoffs> {
        self.cutoffs.as_deref()
    }

    pub(crate) fn forget_cutoffs(&mut self) {
        (self.cutoffs, self.cutoff_version, self.lowest_unscheduled) = (None, 0, None);
    }

    /// Whether nothing has been learned of it, and nothing is owed to it.
    fn is_blank(&self) -> bool {
        self.cutoffs.is_none()
            && self.rtt == NO_SAMPLE
            && self.path_mtu.is_none()
            && self.acks.is_empty()
            && !self.generation.is_worth_keeping()
    }

    pub(crate) fn lowest_unscheduled(&self) -> Option<Level> {
        self.lowest_unscheduled
    }

    /// The estimated round-trip time in nanoseconds, or zero until it has been measured.
    pub(crate) fn rtt(&self) -> u64 {
        if self.rtt == NO_SAMPLE { 0 } else { self.rtt }
    }

    /// A sample can include service time and lost packets, so it is only an upper bound: the
    /// estimate follows it down at once, and up slowly.
    pub(crate) fn add_rtt_sample(&mut self, nanos: u64) {
        self.rtt = if nanos > self.rtt { self.rtt + (nanos - self.rtt) / 8 } else { nanos };
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    table: Table<Peer>,
    /// When each peer that has no RPC is forgotten.
    idle: Timers,
    /// The cutoffs that came last. Most peers have the same, and share this copy.
    latest_cutoffs: Option<Arc<Cutoffs>>,
    has_ports: bool,
}

impl Peers {
    pub(crate) fn new(has_ports: bool) -> Self {
        Self { has_ports, ..Self::default() }
    }

    #[inline]
    fn name(&self, rpc: RpcKey) -> PeerName {
        (rpc.host, if self.has_ports { rpc.port } else { 0 })
    }

    #[inline]
    pub(crate) fn id_of(&self, rpc: RpcKey) -> Option<PeerId> {
        self.table.find(&self.name(rpc)).map(PeerId)
    }

    pub(crate) fn find(&mut self, rpc: RpcKey) -> Option<&mut Peer> {
        self.table.find(&self.name(rpc)).map(|handle| &mut self.table[handle])
    }

    /// Takes the content of a CUTOFFS packet, if its sender is known.
    pub(crate) fn learn_cutoffs(&mut self, rpc: RpcKey, cutoffs: Cutoffs, version: u16) {
        let Some(handle) = self.table.find(&self.name(rpc)) else { return };
        if self.latest_cutoffs.as_deref() != Some(&cutoffs) {
            self.latest_cutoffs = Some(Arc::new(cutoffs));
        }
        let peer = &mut self.table[handle];
        peer.cutoffs.clone_from(&self.latest_cutoffs);
        peer.cutoff_version = version;
        peer.generation.learn(Sign::Cutoffs);
        peer.lowest_unscheduled = Some(cutoffs.level_for(u32::MAX));
    }

    /// Takes the acks that wait, for every peer, in the order of their addresses.
    pub(crate) fn take_acks(&mut self) -> BTreeMap<PeerName, Vec<Ack>> {
        self.table.values_mut().map(|peer| (peer.name, std::mem::take(&mut peer.acks))).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    /// Notes that an RPC with the peer has begun.
    pub(crate) fn acquire(&mut self, rpc: RpcKey) -> PeerId {
        let name = self.name(rpc);
        let handle = self.table.find(&name).unwrap_or_else(|| self.table.insert(Peer::new(name)));
        let peer = &mut self.table[handle];
        if peer.rpcs == 0 {
            self.idle.cancel(handle);
        }
        peer.rpcs += 1;
        PeerId(handle)
    }

    /// Notes that an RPC with the peer has ended.
    pub(crate) fn release(&mut self, now: Time, PeerId(handle): PeerId) {
        let peer = &mut self.table[handle];
        peer.rpcs -= 1;
        if peer.rpcs == 0 && peer.is_blank() {
            self.table.remove(handle);
        } else if peer.rpcs == 0 {
            self.idle.set(handle, now + IDLE_LIFETIME);
            self.expire(now);
        }
    }

    pub(crate) fn expire(&mut self, now: Time) {
        while (self.idle.len() > MAX_IDLE || self.idle.deadline() <= now)
            && let Some(handle) = self.idle.first()
        {
            self.idle.cancel(handle);
            self.table.remove(handle);
        }
    }

    /// When a peer is next forgotten, or never.
    pub(crate) fn deadline(&self) -> Time {
        self.idle.deadline()
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, id: PeerId) -> &Peer {
        &self.table[id.0]
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.table[id.0]
    }
}
