//! One host's connections, and their turns on its link.
//!
//! ACKs, NACKs and pulls leave at once. Connections then take turns packet by packet, the short class first. There is no
//! handshake: a receiver makes its end of a connection when the first packet comes.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use homafab_base::flow::Throttle;
use homafab_base::frame::{ECN_CE, ECN_ECT, IpHeader};
use homafab_base::packet::{Batch, Envelope, Packet};
use homafab_base::{Level, Link, LinkClock, PriorityQueues, Time, Timers};
use homafab_topology::{HostId, Topology};
use homafab_transport::trimming::{TRIMMABLE, Trimmed};
use homafab_transport::{Event, Host, HostContext, Message, MessageId, payload, telemetry};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::config::Config;
use super::control::Control;
use super::pulls::{Demand, Pacer};
use super::receiver::Receiver;
use super::sender::{Sender, Transfer, Transmission};
use super::wire::{Datagram, Header, Kind, Place, flag};
use crate::udp;

/// In a connection's number, above its place in its pool: it is in the class for short messages.
const SHORT_BIT: u8 = Config::MAX_CONNECTIONS as u8;

struct Outbound<C> {
    sender: Sender<C>,
    peer: HostId,
    address: IpAddr,
    level: Level,
    is_in_line: bool,
}

struct Inbound {
    receiver: Receiver,
    peer: HostId,
    address: IpAddr,
    number: u8,
}

/// A packet with no payload.
struct Signal {
    to: IpAddr,
    level: Level,
    src_port: u16,
    header: Header,
    records: Option<[u8; telemetry::LENGTH]>,
}

pub(super) struct Endpoint<C> {
    id: HostId,
    address: IpAddr,
    topology: Arc<Topology>,
    config: Config,
    new_control: C,
    rng: ChaCha8Rng,
    clock: LinkClock,
    throttle: Throttle,
    outbound: Vec<Outbound<C>>,
    /// Indices into `outbound`, by peer and by whether they are in the short class.
    pools: HashMap<(IpAddr, bool), Vec<usize>>,
    /// Those that may send, waiting for the link.
    line: PriorityQueues<usize>,
    sender_timers: Timers,
    inbound: Vec<Inbound>,
    /// Indices into `inbound`, by peer and connection number.
    by_number: HashMap<(IpAddr, u8), usize>,
    ack_timers: Timers,
    pacer: Option<Pacer>,
    signals: VecDeque<Signal>,
    events: VecDeque<Event>,
    retransmissions: u64,
    /// Whether the driver elides payloads, so that zeros are no damage.
    elides: bool,
}

impl<C: Control> Endpoint<C> {
    pub(super) fn new(context: &HostContext<'_>, mut config: Config, new_control: C) -> Self {
        let (address, mut rng) = (context.nic().address, ChaCha8Rng::seed_from_u64(context.seed));
        rng.set_stream(context.id.0.into());
        config.ip_header = IpHeader::len_for(address);
        config.path.link = context.link_rate();
        Self {
            id: context.id,
            address,
            topology: context.topology.clone(),
            config,
            new_control,
            rng,
            clock: LinkClock::new(Link::ethernet(config.path.link)),
            throttle: config.needs.throttle(config.path.link),
            outbound: Vec::new(),
            pools: HashMap::default(),
            line: PriorityQueues::default(),
            sender_timers: Timers::default(),
            inbound: Vec::new(),
            by_number: HashMap::default(),
            ack_timers: Timers::default(),
            pacer: config.credit.map(Pacer::new),
            signals: VecDeque::new(),
            events: VecDeque::new(),
            retransmissions: 0,
            elides: true,
        }
    }

    /// A transfer takes the connection with least to do. A pool grows only when all its connections are busy.
    fn start(&mut self, now: Time, peer: HostId, transfer: Transfer) {
        let is_short = self.config.needs.short_class.is_some_and(|most| u64::from(transfer.place.length) <= most.0);
        let address = self.topology.nic(peer).address;
        let pool = self.pools.entry((address, is_short)).or_default();
        let lightest = pool.iter().map(|index| (self.outbound[*index].sender.load(), *index)).min();
        let index = match lightest {
            Some((load, index)) if load == 0 || pool.len() == self.config.connections => index,
            _ => {
                let number = pool.len() as u8 | flag::when(is_short, SHORT_BIT);
                let sender = Sender::new(number, self.new_control.clone(), &self.config, &mut self.rng);
                let level = self.config.data_level(is_short);
                pool.push(self.outbound.len());
                self.outbound.push(Outbound { sender, peer, address, level, is_in_line: false });
                self.outbound.len() - 1
            }
        };
        self.outbound[index].sender.push(now, transfer, &self.config);
        self.schedule(now, index);
    }

    /// Puts a connection in line if it may send, and asks for its next wake-up.
    fn schedule(&mut self, now: Time, index: usize) {
        let Outbound { sender, level, is_in_line, .. } = &mut self.outbound[index];
        let mut wake = sender.deadline(&self.config);
        if !*is_in_line && let Some(ready_at) = sender.ready_at(&self.config) {
            if ready_at <= now {
                *is_in_line = true;
                self.line.push(*level, index);
            } else {
                wake = Time::earliest(wake, Some(ready_at));
            }
        }
        self.sender_timers.wake(index, wake);
    }

    /// Takes an ACK, a NACK or a pull.
    fn receive_feedback(&mut self, now: Time, from: IpAddr, datagram: &Datagram<'_>) {
        let header = &datagram.header;
        let pool = self.pools.get(&(from, header.connection & SHORT_BIT != 0));
        let Some(&index) = pool.and_then(|pool| pool.get(usize::from(header.connection & !SHORT_BIT))) else { return };
        let sender = &mut self.outbound[index].sender;
        match header.kind {
            Kind::Ack(sack) => sender.on_ack(now, header, sack, datagram.records, &self.config),
            Kind::Pull { granted } => sender.on_pull(now, header, granted),
            _ => sender.on_nack(now, header),
        }
        self.schedule(now, index);
    }

    fn inbound_for(&mut self, address: IpAddr, header: &Header) -> Option<usize> {
        let number = header.connection;
        let index = self.by_number.get(&(address, number)).copied().or_else(|| {
            let peer = self.topology.host_at(address)?;
            self.by_number.insert((address, number), self.inbound.len());
            self.inbound.push(Inbound { receiver: Receiver::default(), peer, address, number });
            Some(self.inbound.len() - 1)
        })?;
        self.inbound[index].receiver.is_in_reach(header.psn).then_some(index)
    }

    /// An answer has the source port of the packet that it answers. One that answers none takes any path.
    fn reply(&mut self, index: usize, header: Header, to: Option<&Datagram<'_>>) {
        let src_port = to.map_or_else(|| 0xC000 | self.rng.random::<u16>(), |datagram| datagram.src_port);
        let (level, records) = (self.config.control_level(), to.and_then(|datagram| datagram.records.copied()));
        self.signals.push_back(Signal { to: self.inbound[index].address, level, src_port, header, records });
    }

    fn receive_probe(&mut self, index: usize, datagram: &Datagram<'_>, target: u32) {
        if let Some(ack) = self.inbound[index].receiver.flush() {
            self.reply(index, ack, Some(datagram));
        }
        self.reply(index, self.inbound[index].receiver.answer(&datagram.header, flag::OF_PROBE), Some(datagram));
        if let Some(pacer) = &mut self.pacer {
            pacer.ask(index, &Demand { target, trimmed: 0, is_drained: false, psn: None });
        }
    }

    fn receive_data(&mut self, now: Time, index: usize, tos: u8, datagram: &Datagram<'_>, target: u32, place: Place) {
        let (header, is_marked, trimmed) = (&datagram.header, tos & ECN_CE == ECN_CE, Trimmed::of(tos));
        let end = u64::from(place.offset) + datagram.payload.len() as u64;
        if trimmed.is_none() && (datagram.missing > 0 || end > u64::from(place.length)) {
            return;
        }
        let Inbound { receiver, peer, .. } = &mut self.inbound[index];
        let bytes = (datagram.payload.len() + datagram.missing) as u64 + self.config.overhead();
        let (is_new, marked) = (!receiver.has(header.psn), flag::when(is_marked, flag::MARKED));
        if let Some(pacer) = &mut self.pacer {
            pacer.observe(now, is_marked, trimmed, &self.config);
            let (trimmed, is_drained) =
                (if is_new && trimmed.is_some() { bytes } else { 0 }, header.has(flag::DRAINED));
            pacer.ask(index, &Demand { target, trimmed, is_drained, psn: Some(header.psn) });
        }
        let answer = if !is_new {
            Some(receiver.answer(header, marked))
        } else if let Some(trimmed) = trimmed {
            let flags = marked | flag::when(trimmed == Trimmed::AtLastHop, flag::LAST_HOP);
            Some(Header { kind: Kind::Nack, flags, ..*header })
        } else {
            let is_response = header.has(flag::RESPONSE);
            let id = MessageId { client: if is_response { self.id } else { *peer }, sequence: place.message };
            if let Some(integrity) = receiver.place(payload::key(id, is_response), place, datagram.payload) {
                let is_intact = integrity.is_intact(self.elides);
                let event =
                    if is_response { Event::Response { id, is_intact } } else { Event::Request { id, is_intact } };
                self.events.push_back(event);
            }
            receiver.accept(now, header, bytes, is_marked, self.config.ack_every)
        };
        match answer {
            Some(answer) => self.reply(index, answer, Some(datagram)),
            None => self.ack_timers.wake(index, self.ack_due(index)),
        }
    }

    /// An ACK waits for at most a quarter of the RTO, so that a slow sender's packets do not time out.
    fn ack_due(&self, index: usize) -> Option<Time> {
        self.inbound[index].receiver.unreported_since().map(|since| since + self.config.timeout / 4)
    }

    fn run_timers(&mut self, now: Time) {
        while let Some(index) = self.sender_timers.pop(now) {
            let Outbound { sender, address, level, .. } = &mut self.outbound[index];
            // A probe queues with the data that it asks about. While that is paused, there is nothing to ask.
            let is_paused = self.throttle.open_at(*level).is_none_or(|open| open > now);
            sender.expire(now, &self.config, &mut self.rng, |Transmission { header, src_port }| {
                if !is_paused {
                    self.signals.push_back(Signal { to: *address, level: *level, src_port, header, records: None });
                }
            });
            self.schedule(now, index);
        }
        while let Some(index) = self.ack_timers.pop(now) {
            if self.ack_due(index).is_some_and(|due| due > now) {
                self.ack_timers.wake(index, self.ack_due(index));
            } else if let Some(ack) = self.inbound[index].receiver.flush() {
                self.reply(index, ack, None);
            }
        }
        while let Some(pull) = self.pacer.as_mut().and_then(|pacer| pacer.poll(now, &self.config)) {
            let (kind, connection) = (Kind::Pull { granted: pull.granted }, self.inbound[pull.receiver].number);
            self.reply(pull.receiver, Header { kind, flags: 0, connection, entropy: 0, psn: pull.seen }, None);
        }
    }

    fn envelope(&self, dst: IpAddr, tos: u8) -> Envelope {
        Envelope::Ip(IpHeader { src: self.address, dst, protocol: udp::PROTOCOL, tos })
    }

    /// When the next signal may leave.
    fn signal_turn(&self) -> Option<Time> {
        self.signals.front().and_then(|_| self.throttle.open_at(self.config.control_level()))
    }

    /// When a level may next send data.
    fn data_turn(&self, level: Level) -> Option<Time> {
        Some(self.throttle.open_at(level)?.max(self.clock.idle_at() - self.config.path.send_ahead()))
    }

    /// Returns the length of the frame, if there was one to send.
    fn emit_signal(&mut self, now: Time, batch: &mut Batch) -> Option<usize> {
        self.signal_turn().filter(|turn| *turn <= now)?;
        let Signal { to, level, src_port, header, records } = self.signals.pop_front()?;
        Some(batch.push(self.envelope(to, level.tos()), |out| {
            header.emit(src_port, false, out, |out| {
                out.extend(records.iter().flatten());
                0
            })
        }))
    }

    fn next_data(&mut self, now: Time) -> Option<(usize, Transmission)> {
        // The wait in this host's own NIC is no part of the RTT.
        let departure = now.max(self.clock.idle_at());
        loop {
            let level = self.line.levels().find(|level| self.data_turn(*level).is_some_and(|turn| turn <= now))?;
            let (senders, index) = (self.line.len_at(level), self.line.pop_at(level)?);
            let outbound = &mut self.outbound[index];
            outbound.is_in_line = false;
            // Its window may have shrunk while it waited.
            let next = outbound.sender.take(now, departure, senders, &self.config, &mut self.rng);
            self.schedule(now, index);
            if let Some(next) = next {
                return Some((index, next));
            }
        }
    }

    /// Returns the length of the frame, if there was one to send.
    fn emit_data(&mut self, now: Time, batch: &mut Batch) -> Option<usize> {
        let (index, Transmission { header, src_port }) = self.next_data(now)?;
        let Kind::Data { place, .. } = header.kind else { return None };
        self.retransmissions += u64::from(header.has(flag::RESENT));
        let (Outbound { peer, address, level, .. }, needs) = (&self.outbound[index], &self.config.needs);
        let tos = level.tos()
            | flag::when(needs.marking.is_some(), ECN_ECT)
            | flag::when(needs.dscp_trimming.is_some(), TRIMMABLE);
        let is_response = header.has(flag::RESPONSE);
        let id = MessageId { client: if is_response { *peer } else { self.id }, sequence: place.message };
        let range = place.offset as usize..(place.length as usize).min((place.offset + self.config.payload()) as usize);
        Some(batch.push(self.envelope(*address, tos), |out| {
            header.emit(src_port, needs.telemetry.is_some(), out, |out| {
                if self.elides {
                    return range.len();
                }
                payload::generate(payload::key(id, is_response), range, out);
                0
            })
        }))
    }
}

impl<C: Control> Host for Endpoint<C> {
    fn send(&mut self, now: Time, message: Message) {
        let place = Place { message: message.id.sequence, length: message.bytes, offset: 0 };
        self.start(now, message.server, Transfer { place, is_response: false });
    }

    fn respond(&mut self, now: Time, id: MessageId, bytes: Option<u32>) {
        if let Some(length) = bytes {
            let place = Place { message: id.sequence, length, offset: 0 };
            self.start(now, id.client, Transfer { place, is_response: true });
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        let Envelope::Ip(ip) = packet.envelope else {
            self.throttle.receive_packet(now, packet);
            return;
        };
        if ip.dst != self.address || ip.protocol != udp::PROTOCOL {
            return;
        }
        let Some(datagram) = Datagram::parse(packet.content) else { return };
        match datagram.header.kind {
            Kind::Data { pull_target, place } => {
                if let Some(index) = self.inbound_for(ip.src, &datagram.header) {
                    self.receive_data(now, index, ip.tos, &datagram, pull_target, place);
                }
            }
            Kind::Probe { pull_target } => {
                if let Some(index) = self.inbound_for(ip.src, &datagram.header) {
                    self.receive_probe(index, &datagram, pull_target);
                }
            }
            Kind::Ack(_) | Kind::Nack | Kind::Pull { .. } => self.receive_feedback(now, ip.src, &datagram),
        }
    }

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        self.events.pop_front()
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.elides = batch.elides();
        self.run_timers(now);
        while !batch.is_full()
            && let Some(length) = self.emit_signal(now, batch).or_else(|| self.emit_data(now, batch))
        {
            self.clock.send(now, length);
        }
    }

    fn deadline(&self) -> Option<Time> {
        if !self.events.is_empty() {
            return Some(Time::ZERO);
        }
        let pull = self.pacer.as_ref().and_then(Pacer::deadline);
        let timers = [self.signal_turn(), self.sender_timers.deadline(), self.ack_timers.deadline(), pull];
        self.line.levels().map(|level| self.data_turn(level)).chain(timers).flatten().min()
    }

    fn retransmissions(&self) -> Option<u64> {
        Some(self.retransmissions)
    }
}
