//! The engine, and its interface to the application.

mod control;
mod data;
mod datagrams;
mod eviction;
mod extensions;
mod generations;
mod path_mtu;
mod receive;
mod repair;
mod rpc;
mod steering;
mod timers;
mod transmit;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

pub use datagrams::{Datagram, Datagrams};
use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::{Cutoffs, Level, Time};
use rpc::{Message, Recent, Rpc, Stage};
use transmit::Queued;
pub(crate) use transmit::Sink;

use crate::address::{Address, RpcKey};
use crate::collections::{Handle, NEVER, Ordered, Table, Timers};
use crate::grants::{Levels, Scheduler};
use crate::history::History;
use crate::memory::{Memory, RPC_MEMORY};
use crate::outgoing::Outgoing;
use crate::pacer::Pacer;
use crate::patience::Patience;
use crate::peers::Peers;
use crate::recovery::Downlink;
use crate::wire::{Content, DATA_HEADER};
use crate::{Body, Config, ConfigError, Error, Event, Metrics, Refused, RpcId};

/// One Homa port, as both client and server. Drive it through [`PacketEngine`].
///
/// After [`call`](Self::call), [`respond`](Self::respond) or [`cancel`](Self::cancel) there may be
/// packets to send.
// The fields that most packets need come first, so that they share cache lines.
#[repr(C)]
pub struct Homa<B: Body> {
    local: SocketAddr,
    cutoff_version: u16,
    /// What follows from our cutoffs.
    levels: Levels,
    lowest_unscheduled: Level,
    /// How many calls are outstanding.
    calls: u32,
    /// No timer of an RPC, a peer or the history is due before this, and one is due then.
    next_timer: Time,
    control: VecDeque<Queued>,
    events: VecDeque<Event<B>>,
    /// Whole requests, in the order of their arrival.
    requests: Ordered<(u64, Handle), 2>,
    rpcs: Table<Rpc<B>>,
    recent: Recent,
    downlink: Downlink,
    patience: Patience,
    /// See [`Config::least_rtt`].
    least_rtt: u64,
    metrics: Metrics,
    config: Config,
    pacer: Pacer,
    scheduler: Scheduler,
    peers: Peers,
    memory: Memory,
    history: History,
    timers: Timers,
    next_id: u64,
    /// The newest message's age, which is `max(now in nanoseconds, the last age + 1)`. An older message has a lower one.
    ages: u64,
    /// The earliest that the next ICMP error may be sent.
    next_icmp: Time,
    /// Until when the core counts as congested, after its last ECN mark.
    congested_until: Time,
    /// The partial requests and the partial responses, by when each was last known to have grown. They are listed only
    /// once memory has run short.
    partials: Option<Box<[Timers; 2]>>,
    /// Accepted requests whose clients have gone, if the application has asked to hear of them.
    abandoned: Option<Vec<RpcId>>,
}

fn levels_of(cutoffs: &Cutoffs) -> Levels {
    Levels { top_scheduled: cutoffs.top_scheduled(), top: cutoffs.level_for(1) }
}

/// A version that follows from the cutoffs themselves, so that a restart cannot reuse it for others.
fn version_of(cutoffs: &Cutoffs) -> u16 {
    let hash = cutoffs.0.iter().fold(0u64, |hash, cutoff| (hash * 257 + u64::from(*cutoff)) % 65_521);
    // Zero means that the sender knows no cutoffs.
    hash as u16 + 1
}

fn payload_size(local: SocketAddr, config: &Config) -> u32 {
    (config.mtu - IpHeader::len_for(local.ip()) - config.udp.map_or(0, |udp| udp.overhead) - DATA_HEADER) as u32
}

impl<B: Body> Homa<B> {
    /// An engine for one address and port.
    ///
    /// Call ids count up from `first_id`. Servers tell calls apart by the client's address and id
    /// alone, so it must be far from that of any other engine with this address, past or present.
    pub fn new(local: SocketAddr, config: Config, first_id: u64) -> Result<Self, ConfigError> {
        config.validate()?;
        Ok(Self {
            local,
            cutoff_version: version_of(&config.cutoffs),
            levels: levels_of(&config.cutoffs),
            lowest_unscheduled: config.cutoffs.level_for(u32::MAX),
            calls: 0,
            next_timer: NEVER,
            control: VecDeque::new(),
            events: VecDeque::new(),
            requests: Ordered::default(),
            rpcs: Table::default(),
            recent: Recent::default(),
            downlink: Downlink::default(),
            patience: Patience::default(),
            least_rtt: config.least_rtt(),
            metrics: Metrics::default(),
            pacer: Pacer::new(&config, Address::new(local.ip()).low_bits()),
            scheduler: Scheduler::new(&config, payload_size(local, &config)),
            peers: Peers::new(config.udp.is_some()),
            memory: Memory::new(config.memory),
            history: History::new(config.at_most_once_window),
            timers: Timers::default(),
            next_id: (first_id & !1).max(2),
            ages: 0,
            next_icmp: Time::ZERO,
            congested_until: Time::ZERO,
            partials: None,
            abandoned: None,
            config,
        })
    }

    /// The engine's own address and port.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Its settings.
    #[doc(hidden)]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The id that the next call will have.
    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    /// Chooses that id, which must be even and not in use.
    #[cfg(feature = "lab")]
    pub(crate) fn set_next_id(&mut self, id: u64) {
        self.next_id = id;
    }

    /// Whether [`poll_event`](Self::poll_event) has an event.
    #[cfg(feature = "lab")]
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Starts a call. Exactly one [`Event`] follows, unless it is cancelled.
    pub fn call(&mut self, now: Time, peer: SocketAddr, request: B) -> Result<RpcId, Refused<B>> {
        if peer.port() == 0 || peer.is_ipv4() != self.local.is_ipv4() {
            return Err(Refused::Invalid(Error::BadAddress));
        }
        let request = self.admit(true, request)?;
        let key = RpcKey::new(peer, self.next_id);
        self.next_id = self.next_id.wrapping_add(2).max(2);
        let handle = self.create(now, key, Stage::Calling { restarts: 0, is_known: false });
        self.start_sending(now, handle, request);
        Ok(key.to_id(self.local))
    }

    /// Takes the next call that has ended.
    pub fn poll_event(&mut self) -> Option<Event<B>> {
        self.events.pop_front()
    }

    /// Whether [`accept`](Self::accept) has a request.
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Takes the oldest request that has arrived whole. Answer it, or [`cancel`](Self::cancel) it.
    pub fn accept(&mut self) -> Option<(RpcId, B)> {
        let (_, handle) = self.requests.first()?;
        let Message::Queued { request, .. } = self.replace_message(handle, Message::None) else {
            unreachable!("only RPCs with a queued request are in `requests`");
        };
        self.metrics.requests_accepted += 1;
        if self.abandoned.is_none() {
            self.cancel_timer(handle);
        }
        let rpc = &mut self.rpcs[handle];
        rpc.stage = Stage::Serving;
        Some((rpc.key.to_id(self.local), request))
    }

    /// Takes an accepted request whose client has cancelled it, or has been silent for `at_most_once_window`.
    ///
    /// The engine keeps watch for those from the first call on.
    #[doc(hidden)]
    pub fn poll_abandoned(&mut self) -> Option<RpcId> {
        self.abandoned.get_or_insert_default().pop()
    }

    /// Whether the RPC has not yet ended at this end.
    #[doc(hidden)]
    pub fn has_rpc(&mut self, rpc: RpcId) -> bool {
        self.find_id(rpc).is_some()
    }

    /// The calls under way, and the accepted requests whose clients have not yet acknowledged a response.
    #[doc(hidden)]
    pub fn rpcs_in_hand(&self) -> Vec<RpcId> {
        let in_hand = self.rpcs.iter().filter(|(_, rpc)| !matches!(rpc.stage, Stage::Receiving));
        in_hand.map(|(_, rpc)| rpc.key.to_id(self.local)).collect()
    }

    /// Whether there is memory to send a request, or else a response, that holds this many bytes.
    #[doc(hidden)]
    pub fn has_room(&self, is_request: bool, bytes: usize) -> bool {
        self.memory.has_room_to_send(is_request, bytes + RPC_MEMORY)
    }

    /// Answers a request. As in Linux, answering one whose client has gone succeeds and does nothing.
    pub fn respond(&mut self, now: Time, rpc: RpcId, response: B) -> Result<(), Refused<B>> {
        let Some(handle) = self.find_id(rpc).filter(|handle| matches!(self.rpcs[*handle].stage, Stage::Serving)) else {
            return Ok(());
        };
        let response = self.admit(false, response)?;
        self.rpcs[handle].stage = Stage::Responding;
        self.start_sending(now, handle, response);
        Ok(())
    }

    /// Gives up on a call, or on a request that was accepted. The server may still run a call.
    pub fn cancel(&mut self, now: Time, rpc: RpcId) {
        let Some(handle) = self.find_id(rpc) else { return };
        if rpc.is_client() {
            self.send_control(self.rpcs[handle].key, Content::Ack { acks: Vec::new() });
        }
        self.remove(now, handle);
    }

    /// Queues the acks that were waiting for a DATA packet to ride on. Call it before going away:
    /// a Linux server asks for a missing ack every millisecond, and never gives up.
    pub fn flush_acks(&mut self) {
        for ((host, _), mut acks) in self.peers.take_acks() {
            if let Some(last) = acks.pop() {
                self.send_control(RpcKey { id: last.client_id, host, port: last.server_port }, Content::Ack { acks });
            }
        }
    }

    /// Ends every RPC with a host that the driver has no route to.
    pub fn no_route(&mut self, now: Time, host: IpAddr) {
        self.abort_where(now, Error::HostUnreachable, |rpc| rpc.peer.ip() == host);
    }

    /// The cutoffs that senders are asked to use.
    pub fn cutoffs(&self) -> Cutoffs {
        self.config.cutoffs
    }

    /// Changes the cutoffs. Each sender learns of it from the answer to its next packet.
    pub fn set_cutoffs(&mut self, cutoffs: Cutoffs) {
        if cutoffs != std::mem::replace(&mut self.config.cutoffs, cutoffs) {
            let version = version_of(&cutoffs);
            self.cutoff_version = version + u16::from(version == self.cutoff_version);
            (self.levels, self.lowest_unscheduled) = (levels_of(&cutoffs), cutoffs.level_for(u32::MAX));
        }
    }

    /// What the engine has done and holds.
    pub fn metrics(&self) -> Metrics {
        let memory = (self.memory.used() + self.history.held()) as u64;
        Metrics { rpcs: self.rpcs.len() as u64, peers: self.peers.len() as u64, memory, ..self.metrics }
    }

    fn find_id(&mut self, rpc: RpcId) -> Option<Handle> {
        self.find(RpcKey::new(rpc.peer, rpc.id)).filter(|_| rpc.peer.is_ipv4() == self.local.is_ipv4())
    }

    fn admit(&mut self, is_client: bool, body: B) -> Result<B, Refused<B>> {
        let (length, max) = (body.length(), self.config.max_message);
        if length == 0 || length > max as usize {
            Err(Refused::Invalid(Error::BadSize { length, max }))
        } else if self.has_room(is_client, body.held()) {
            Ok(body)
        } else {
            Err(Refused::Full(body))
        }
    }

    fn start_sending(&mut self, now: Time, handle: Handle, body: B) {
        let length = body.length() as u32;
        let unscheduled = self.choose_opening(handle, length);
        let packet = self.path_payload_size(now, self.rpcs[handle].peer);
        let outgoing = Outgoing::new(body, length, unscheduled, packet, self.next_age(now));
        self.replace_message(handle, Message::Outgoing(outgoing));
        if unscheduled == 0 {
            self.announce_if_unopened(handle);
        }
        self.rpcs[handle].recovery.progress(now);
        self.restart_timer(now, handle);
        self.sync_pacer(handle);
    }
}

impl<B: Body> PacketEngine for Homa<B> {
    fn receive_packet(&mut self, now: Time, packet: Packet<'_>) {
        self.dispatch(now, packet);
    }

    fn send_packets(&mut self, now: Time, batch: &mut Batch) {
        while !batch.is_full() && self.send_one(now, batch) {}
    }

    fn next_wake(&self) -> Option<Time> {
        if !self.control.is_empty() || self.scheduler.has_work() {
            return Some(Time::ZERO);
        }
        Some(self.next_timer.min(self.pacer.deadline())).filter(|due| *due != NEVER)
    }
}
