//! InfiniBand's reliable connections over Ethernet, with go-back-N, DCQCN and the link's flow control.
//!
//! It behaves as a ConnectX-4 or 5 does: there is no selective repeat, and each queue pair keeps to one path.

mod dcqcn;
mod framing;
mod requester;
mod responder;
mod wire;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use dcqcn::Rate;
pub use dcqcn::{Dcqcn, Preset};
pub use framing::{Address, PORT, Version};
use homafab_base::flow::Throttle;
use homafab_base::frame::ECN_ECT;
use homafab_base::{BitRate, Engine, Level, Link, LinkClock, PriorityQueues, Time, Timers};
use requester::Requester;
use responder::Responder;
use wire::{Header, Kind};

use crate::verbs::{CompletionQueue, Device, Error, Memory, QueuePair, Slice, Verbs, Work};

/// The most Reads and atomics that a queue pair has outstanding.
const MAX_FETCHES: usize = 16;

/// A host's settings. Both ends of a connection need the same version and MTU.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How packets travel.
    pub version: Version,
    /// The payload of a full packet: a multiple of 4, from 256 to 8,192. Ethernet's usual frames hold 1,024.
    pub mtu: u32,
    /// The silence after which a queue pair goes back.
    pub timeout: Duration,
    /// How often it does that before it fails. It waits for a receive for ever.
    pub retries: u32,
    /// `None` sends at the link's rate whatever happens.
    pub dcqcn: Option<Dcqcn>,
    /// The level of congestion notifications.
    pub notification_level: Level,
    /// What the link's far end allows.
    pub throttle: Throttle,
    /// How far ahead of the link it hands frames over, for a driver that may wake late.
    pub backlog: Duration,
    /// Added to a queue pair's number to give its UDP port, by which switches choose its path.
    pub entropy: u16,
    link: Link,
}

impl Config {
    /// RoCEv2 with no congestion control, and the timeout and retries of rdma-core's examples.
    pub fn new(link_rate: BitRate) -> Self {
        Self {
            version: Version::V2,
            mtu: 1_024,
            timeout: Duration::from_nanos(4_096 << 14),
            retries: 7,
            dcqcn: None,
            notification_level: Level::saturating(6),
            throttle: Throttle::pauses(link_rate),
            backlog: Duration::ZERO,
            entropy: 0,
            link: Link::ethernet(link_rate),
        }
    }

    fn packets(&self, length: u32) -> u64 {
        length.div_ceil(self.mtu).max(1).into()
    }
}

/// The far end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its host.
    pub address: Address,
    /// Its queue pair's number.
    pub queue_pair: u32,
    /// The sequence number of the first packet that it sends.
    pub psn: u32,
}

/// A packet that has not been built yet.
#[derive(Clone, Copy)]
struct Outgoing {
    kind: Kind,
    psn: u64,
    wants_ack: bool,
    payload: Option<Slice>,
}

struct Connection {
    peer: Option<Peer>,
    level: Level,
    requester: Requester,
    responder: Responder,
    rate: Rate,
    /// When the rate lets it send data again, and when it may notify its peer again.
    paced_until: Time,
    quiet_until: Time,
    is_in_line: bool,
}

/// One host's adapter. Drive it through [`Engine`], and give it work through [`Device`].
pub struct Roce<M> {
    address: Address,
    config: Config,
    verbs: Verbs<M>,
    connections: Vec<Connection>,
    /// Each counts the frames of its level and above, so that none waits for a lower level's.
    clocks: [LinkClock; Level::COUNT],
    line: PriorityQueues<QueuePair>,
    notifications: VecDeque<QueuePair>,
    timers: Timers,
    now: Time,
}

impl<M: Memory> Roce<M> {
    /// An adapter with no queue pairs.
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            address,
            config: Config { mtu: config.mtu.clamp(256, 8_192) & !3, ..config },
            verbs: Verbs::new(),
            connections: Vec::new(),
            clocks: std::array::from_fn(|_| LinkClock::new(config.link)),
            line: PriorityQueues::default(),
            notifications: VecDeque::new(),
            timers: Timers::default(),
            now: Time::ZERO,
        }
    }

    /// Makes a queue pair whose packets take `level` and count from `psn`. Its work waits until it is connected.
    pub fn create_pair(&mut self, queue: CompletionQueue, level: Level, psn: u32) -> QueuePair {
        self.connections.push(Connection {
            peer: None,
            level,
            requester: Requester::new(wire::first_number(psn)),
            responder: Responder::default(),
            rate: Rate::default(),
            paced_until: Time::ZERO,
            quiet_until: Time::ZERO,
            is_in_line: false,
        });
        self.verbs.create_pair(queue)
    }

    /// Joins a queue pair to its peer, which must do the same.
    pub fn connect(&mut self, pair: QueuePair, peer: Peer) {
        let connection = &mut self.connections[pair.0];
        (connection.peer, connection.responder) = (Some(peer), Responder::new(wire::first_number(peer.psn)));
        self.schedule(pair);
    }

    /// How many packets have been sent again.
    pub fn retransmissions(&self) -> u64 {
        self.connections.iter().map(|connection| connection.requester.retransmissions).sum()
    }

    fn schedule(&mut self, pair: QueuePair) {
        let connection = &mut self.connections[pair.0];
        let answer = connection.responder.next_has_data();
        let has_data = connection.peer.is_some() && (answer == Some(true) || connection.requester.can_send());
        let is_paced = has_data && connection.paced_until > self.now;
        if (answer == Some(false) || (has_data && !is_paced)) && !std::mem::replace(&mut connection.is_in_line, true) {
            self.line.push(connection.level, pair);
        }
        self.timers
            .wake(pair.0, Time::earliest(connection.requester.deadline(), is_paced.then_some(connection.paced_until)));
    }

    /// Ends a queue pair if its work or its peer's has failed.
    fn settle(&mut self, pair: QueuePair, outcome: Result<(), Error>, is_own_work: bool) {
        if let Err(cause) = outcome {
            let blame = if is_own_work { cause } else { Error::Flushed };
            self.verbs.fail(pair, cause, blame, self.connections[pair.0].requester.unfinished());
        }
        self.schedule(pair);
    }

    /// When a level may next send, if it has anything. `None` while it waits for credit.
    fn turn_of(&self, level: Level) -> Option<Time> {
        let allowed = self.config.throttle.open_at(level).filter(|_| self.line.len_at(level) > 0)?;
        Some(allowed.max(self.clocks[level.index()].idle_at() - self.config.backlog))
    }

    fn next_packet(&mut self, now: Time) -> Option<(QueuePair, Outgoing)> {
        loop {
            let level = self.line.levels().find(|level| self.turn_of(*level).is_some_and(|turn| turn <= now))?;
            let pair = self.line.pop_at(level)?;
            let Connection { requester, responder, paced_until, is_in_line, .. } = &mut self.connections[pair.0];
            *is_in_line = false;
            let packet = match (responder.next_has_data(), *paced_until <= now) {
                (Some(false), _) | (Some(true), true) => responder.take(&self.config),
                (None, true) => requester.take(now, &self.config),
                _ => None,
            };
            match packet {
                Some(packet) if packet.payload.is_none_or(|it| self.verbs.regions.check(it, None).is_ok()) => {
                    return Some((pair, packet));
                }
                // Its memory has been deregistered since it was checked.
                Some(packet) => {
                    self.settle(pair, Err(Error::LocalProtection), !matches!(packet.kind, Kind::ReadResponse(..)))
                }
                None => self.schedule(pair),
            }
        }
    }
}

impl<M: Memory> Device for Roce<M> {
    type Memory = M;

    fn verbs(&mut self) -> &mut Verbs<M> {
        &mut self.verbs
    }

    fn post(&mut self, pair: QueuePair, work: Work) -> Result<(), Error> {
        self.verbs.admit(pair, &work)?;
        self.connections[pair.0].requester.post(work, &self.config);
        self.schedule(pair);
        Ok(())
    }
}

impl<M: Memory> Engine for Roce<M> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        self.now = now;
        if self.config.throttle.receive(now, frame) {
            return;
        }
        let Some((sender, is_marked, packet)) = self.config.version.open(self.address.ip, frame) else { return };
        let Some((header, payload)) = Header::parse(packet) else { return };
        let Some(pair) = QueuePair::numbered(header.queue_pair) else { return };
        let is_theirs = |connection: &&mut Connection| connection.peer.is_some_and(|peer| peer.address.ip == sender);
        let Some(connection) = self.connections.get_mut(pair.0).filter(is_theirs) else { return };
        if let Some(dcqcn) = self.config.dcqcn.filter(|_| is_marked && connection.quiet_until <= now) {
            connection.quiet_until = now + dcqcn.notify_every;
            self.notifications.push_back(pair);
        }
        let context = (&mut self.verbs, pair, &self.config);
        let (outcome, is_own_work) = match header.kind {
            Kind::Congestion => return self.config.dcqcn.iter().for_each(|dcqcn| connection.rate.cut(now, dcqcn)),
            Kind::Ack(..) | Kind::AtomicAck(..) | Kind::ReadResponse(..) => {
                (connection.requester.receive(now, &header, payload, context), true)
            }
            _ => (connection.responder.receive(&header, payload, context), false),
        };
        self.settle(pair, outcome, is_own_work);
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        self.now = now;
        while let Some(index) = self.timers.pop(now) {
            let outcome = self.connections[index].requester.expire(now, &self.config);
            self.settle(QueuePair(index), outcome, true);
        }
        let notification = Outgoing { kind: Kind::Congestion, psn: 0, wants_ack: false, payload: None };
        let (pair, packet) =
            self.notifications.pop_front().map(|pair| (pair, notification)).or_else(|| self.next_packet(now))?;
        let (connection, config) = (&mut self.connections[pair.0], &mut self.config);
        let (peer, dcqcn) = (connection.peer?, config.dcqcn.filter(|_| packet.payload.is_some()));
        let level = if packet.kind == Kind::Congestion { config.notification_level } else { connection.level };
        let header = Header {
            kind: packet.kind,
            queue_pair: peer.queue_pair,
            psn: packet.psn as u32,
            wants_ack: packet.wants_ack,
        };
        let (port, tos) =
            (0xC000 | config.entropy.wrapping_add(pair.number() as u16), level.tos() | dcqcn.map_or(0, |_| ECN_ECT));
        config.version.build([self.address, peer.address], port, tos, frame, |frame| {
            header.emit(frame, |frame| {
                // It was checked when the packet was chosen.
                let _ = packet.payload.map(|slice| self.verbs.regions.read(slice, None, frame));
            });
        });
        config.throttle.charge(level, frame.len());
        for clock in &mut self.clocks[..=level.index()] {
            clock.send(now, frame.len());
        }
        if let Some(share) =
            dcqcn.map(|dcqcn| connection.rate.send(now, frame.len(), &dcqcn)).filter(|share| *share < 1.0)
        {
            // A turn that came a little late, behind another's frame, costs no rate.
            let on_wire = config.link.frame_time(frame.len());
            connection.paced_until =
                connection.paced_until.max(now - on_wire - config.backlog) + on_wire.div_f64(share);
        }
        self.schedule(pair);
        Some(peer.address.ip)
    }

    fn deadline(&self) -> Option<Time> {
        let turns = self.line.levels().filter_map(|level| self.turn_of(level));
        turns.chain(self.timers.deadline()).chain(self.notifications.front().map(|_| Time::ZERO)).min()
    }
}
