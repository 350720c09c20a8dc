//! InfiniBand's reliable connections over Ethernet, with go-back-N, DCQCN and the link's flow control.
//!
//! It behaves as a ConnectX-4 or 5 does: there is no selective repeat, and each queue pair keeps to one path.

mod config;
mod dcqcn;
mod framing;
mod requester;
mod responder;
mod wire;

use std::collections::VecDeque;
use std::net::IpAddr;

pub use config::Config;
use config::Context;
pub(crate) use dcqcn::Rate;
pub use dcqcn::{Dcqcn, Preset};
use foldhash::HashMap;
use framing::Addressing;
pub(crate) use framing::destination;
pub use framing::{Address, PORT, Version};
use homafab_base::frame::ECN_ECT;
use homafab_base::packet::{Batch, Packet, PacketEngine, Payload};
use homafab_base::{Level, LinkClock, PriorityQueues, Time, Timers};
use requester::Requester;
use responder::Responder;
use wire::{Header, Kind, Outgoing};

use crate::verbs::{CompletionQueue, Device, Error, Memory, QueuePair, Verbs, Work, read_from};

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

struct Connection {
    peer: Option<Peer>,
    level: Level,
    requester: Requester,
    responder: Responder,
    rate: Rate,
    /// When DCQCN's rate lets it send data again.
    paced_until: Time,
    /// When it may send its next congestion notification (CNP).
    next_cnp_at: Time,
    is_in_line: bool,
}

/// One host's adapter. Drive it through [`PacketEngine`], and give it work through [`Device`].
pub struct Roce<M> {
    address: Address,
    config: Config,
    verbs: Verbs<M>,
    connections: Vec<Connection>,
    /// Each connected queue pair, by its peer's address and the number that the peer calls it.
    by_number: HashMap<(IpAddr, u32), QueuePair>,
    /// Each counts the frames of its level and above, so that none waits for a lower level's.
    clocks: [LinkClock; Level::COUNT],
    line: PriorityQueues<QueuePair>,
    notifications: VecDeque<QueuePair>,
    timers: Timers,
    now: Time,
    /// Whether the driver elides payloads, as its last batch said.
    pub(crate) elides: bool,
}

impl<M: Memory> Roce<M> {
    /// An adapter with no queue pairs.
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            address,
            config: Config { mtu: config.mtu.clamp(256, 8_192) & !3, ..config },
            verbs: Verbs::new(),
            connections: Vec::new(),
            by_number: HashMap::default(),
            clocks: std::array::from_fn(|_| LinkClock::new(config.link)),
            line: PriorityQueues::default(),
            notifications: VecDeque::new(),
            timers: Timers::default(),
            now: Time::ZERO,
            elides: false,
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
            next_cnp_at: Time::ZERO,
            is_in_line: false,
        });
        self.verbs.create_pair(queue)
    }

    /// Joins a queue pair to its peer, which must do the same.
    pub fn connect(&mut self, pair: QueuePair, peer: Peer) {
        self.connect_as(pair, pair.number(), peer);
    }

    /// The same for a queue pair that its peer knows by a number of the caller's choice.
    pub(crate) fn connect_as(&mut self, pair: QueuePair, number: u32, peer: Peer) {
        self.by_number.insert((peer.address.ip, number), pair);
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

    /// Takes a packet.
    ///
    /// The ICRC covers the IP header. Without `raw_ip_header`, that is taken to be as [`Packet::write_frame`] builds it.
    /// `accept` may make a queue pair for a sender and a number that have none.
    pub(crate) fn receive_with(
        &mut self,
        now: Time,
        packet: Packet<'_>,
        raw_ip_header: Option<&[u8]>,
        accept: impl FnOnce(&mut Self, IpAddr, u32) -> Option<QueuePair>,
    ) {
        self.now = now;
        if self.config.throttle.receive_packet(now, packet) {
            return;
        }
        let Some(opened) = self.config.version.open(self.address.ip, packet, raw_ip_header, self.elides) else {
            return;
        };
        let Some((header, payload)) = Header::parse(opened.content) else { return };
        let known = self.by_number.get(&(opened.sender, header.queue_pair)).copied();
        let Some(pair) = known.or_else(|| accept(self, opened.sender, header.queue_pair)) else { return };
        let connection = &mut self.connections[pair.0];
        // The queue pair may since have been connected to another peer.
        if connection.peer.is_none_or(|peer| peer.address.ip != opened.sender) {
            return;
        }
        if let Some(dcqcn) = &self.config.dcqcn
            && opened.is_marked
            && connection.next_cnp_at <= now
        {
            connection.next_cnp_at = now + dcqcn.notify_every;
            self.notifications.push_back(pair);
        }
        self.dispatch(now, pair, &header, payload);
    }

    fn dispatch(&mut self, now: Time, pair: QueuePair, header: &Header, payload: Payload<'_>) {
        let connection = &mut self.connections[pair.0];
        let mut context = Context { verbs: &mut self.verbs, pair, config: &self.config };
        match header.kind {
            Kind::Congestion => {
                if let Some(dcqcn) = &self.config.dcqcn {
                    connection.rate.cut(now, dcqcn);
                }
            }
            Kind::Ack(..) | Kind::AtomicAck(..) | Kind::ReadResponse(..) => {
                let outcome = connection.requester.receive(now, header, payload, &mut context);
                self.settle(pair, outcome, true);
            }
            _ => {
                let outcome = connection.responder.receive(header, payload, &mut context);
                self.settle(pair, outcome, false);
            }
        }
    }

    fn run_timers(&mut self, now: Time) {
        while let Some(index) = self.timers.pop(now) {
            let outcome = self.connections[index].requester.expire(now, &self.config);
            self.settle(QueuePair(index), outcome, true);
        }
    }

    fn emit(&mut self, now: Time, pair: QueuePair, packet: Outgoing, batch: &mut Batch) {
        let (connection, config) = (&mut self.connections[pair.0], &mut self.config);
        let Some(peer) = connection.peer else { return };
        // DCQCN governs data alone.
        let dcqcn = config.dcqcn.as_ref().filter(|_| packet.payload.is_some());
        let level = if packet.kind == Kind::Congestion { config.notification_level } else { connection.level };
        let header = Header {
            kind: packet.kind,
            queue_pair: peer.queue_pair,
            psn: packet.psn as u32,
            wants_ack: packet.wants_ack,
        };
        let addressing = Addressing {
            from: self.address,
            to: peer.address,
            src_port: 0xC000 | config.entropy.wrapping_add(pair.number() as u16),
            tos: level.tos() | if dcqcn.is_some() { ECN_ECT } else { 0 },
        };
        // The memory was checked when the packet was chosen.
        let source = packet.payload.and_then(|slice| self.verbs.regions.check(slice, None).ok());
        let elides = batch.elides();
        let length = config.version.push(addressing, batch, |out| {
            header.emit(out, |out| source.map_or(0, |(memory, range)| read_from(memory, range, elides, out)))
        });
        config.throttle.charge(level, length);
        for clock in self.clocks[..=level.index()].iter_mut().skip(config.lowest_level.index()) {
            clock.send(now, length);
        }
        let share = dcqcn.map_or(1.0, |dcqcn| connection.rate.send(now, length, dcqcn));
        if share < 1.0 {
            // A turn that came a little late, behind another's frame, costs no rate.
            let on_wire = config.link.frame_time(length);
            connection.paced_until =
                connection.paced_until.max(now - on_wire - config.backlog) + on_wire.div_f64(share);
        }
        self.schedule(pair);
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

/// A packet's envelope lacks IPv4's identification field, which the ICRC covers. So this takes only packets in which
/// that is zero, as it is in its own. For other peers, such as Linux, use [`Engine`](homafab_base::Engine).
impl<M: Memory> PacketEngine for Roce<M> {
    fn receive_packet(&mut self, now: Time, packet: Packet<'_>) {
        self.receive_with(now, packet, None, |_, _, _| None);
    }

    fn send_packets(&mut self, now: Time, batch: &mut Batch) {
        const CNP: Outgoing = Outgoing { kind: Kind::Congestion, psn: 0, wants_ack: false, payload: None };
        self.now = now;
        self.elides = batch.elides();
        while !batch.is_full() {
            self.run_timers(now);
            let notification = self.notifications.pop_front().map(|pair| (pair, CNP));
            let Some((pair, packet)) = notification.or_else(|| self.next_packet(now)) else { return };
            self.emit(now, pair, packet, batch);
        }
    }

    fn next_wake(&self) -> Option<Time> {
        let turns = self.line.levels().filter_map(|level| self.turn_of(level));
        turns.chain(self.timers.deadline()).chain(self.notifications.front().map(|_| Time::ZERO)).min()
    }
}
