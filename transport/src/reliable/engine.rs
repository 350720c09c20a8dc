//! One host's TCP connections, and their turns on its link.
//!
//! Connections are born open, and never close. Every segment is acknowledged at once. Connections take turns
//! on the link and one that has been idle goes first, as under Linux's `fq`, so no queue builds in the host.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use foldhash::HashMap;
use homafab_base::frame::{ECN_CE, ECN_ECT, IpHeader};
use homafab_base::packet::{Batch, Envelope, Packet, PacketEngine, Payload};
use homafab_base::{Level, Link, LinkClock, PriorityQueues, Time, Timers};

use super::congestion::{CongestionControl, Ecn};
use super::receiver::Receiver;
use super::sender::Sender;
use super::settings::Config;
use super::wire::{self, Header};

/// The application's side of a connection. It holds the bytes, or makes and checks them as they pass.
pub trait Stream {
    /// Appends these bytes of what it sends.
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>);

    /// Takes bytes that have arrived. Each comes once, in any order.
    fn write(&mut self, offset: u64, bytes: &[u8]);

    /// Nothing that it has sent below this offset will be read again.
    fn release(&mut self, _offset: u64) {}

    /// Like [`read`](Self::read), but it may leave out the end of the range. Returns how many bytes it left out.
    fn read_eliding(&mut self, range: Range<u64>, frame: &mut Vec<u8>) -> usize {
        self.read(range, frame);
        0
    }

    /// Takes bytes that have arrived as only a length. By default they are written as zeros.
    fn write_elided(&mut self, offset: u64, length: usize) {
        self.write(offset, &vec![0; length]);
    }
}

/// Hands a stream what has arrived at this offset.
pub(super) fn write_payload(stream: &mut impl Stream, offset: u64, payload: Payload<'_>) {
    if !payload.bytes.is_empty() {
        stream.write(offset, payload.bytes);
    }
    if payload.elided > 0 {
        stream.write_elided(offset + payload.bytes.len() as u64, payload.elided);
    }
}

/// One of a host's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub(super) usize);

/// What a host has had to repair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Segments that were sent again, probes among them.
    pub retransmissions: u64,
    /// Retransmission timeouts.
    pub timeouts: u64,
}

/// A segment that has arrived for this host.
pub(super) struct Incoming<'a> {
    pub peer: SocketAddr,
    pub tos: u8,
    pub header: Header,
    pub payload: Payload<'a>,
}

/// A segment that has not been built yet. A bare ACK has an empty range.
struct Outgoing {
    id: ConnectionId,
    header: Header,
    range: Range<u64>,
}

struct Connection<S> {
    port: u16,
    peer: SocketAddr,
    level: Level,
    ecn: Ecn,
    stream: S,
    sender: Sender,
    receiver: Receiver,
    /// The timestamp to echo: TS.Recent.
    ts_recent: u32,
    /// Whether its segments have the ECN-Echo flag.
    ece: bool,
    is_in_line: bool,
    reports_sending: bool,
}

/// One host's TCP. Drive it through [`PacketEngine`].
pub struct Tcp<S> {
    address: IpAddr,
    config: Config,
    clock: LinkClock,
    connections: Vec<Connection<S>>,
    /// By local port and peer.
    by_ports: HashMap<(u16, SocketAddr), ConnectionId>,
    acks: VecDeque<Outgoing>,
    /// The connections that may send, waiting for the link.
    line: PriorityQueues<ConnectionId>,
    timers: Timers,
    readable: VecDeque<ConnectionId>,
    /// Those that have sent since they were [marked](Self::report_sending), until their owner takes them.
    pub(super) have_sent: Vec<ConnectionId>,
    metrics: Metrics,
    now: Time,
}

/// The clock of the timestamp option.
fn micros(time: Time) -> u32 {
    (time.as_nanos() / 1_000) as u32
}

impl<S> Connection<S> {
    fn header(&self, now: Time) -> Header {
        Header {
            src_port: self.port,
            dst_port: self.peer.port(),
            sequence: self.sender.snd_nxt() as u32,
            ack: self.receiver.rcv_nxt as u32,
            timestamp: micros(now),
            echo: self.ts_recent,
            ece: self.ece,
            ..Header::default()
        }
    }
}

impl<S: Stream> Tcp<S> {
    /// A host with no connections.
    pub fn new(address: IpAddr, config: Config) -> Self {
        Self {
            address,
            config,
            clock: LinkClock::new(Link::ethernet(config.link_rate)),
            connections: Vec::new(),
            by_ports: HashMap::default(),
            acks: VecDeque::new(),
            line: PriorityQueues::default(),
            timers: Timers::default(),
            readable: VecDeque::new(),
            have_sent: Vec::new(),
            metrics: Metrics::default(),
            now: Time::ZERO,
        }
    }

    /// Makes this host's end of a connection, whose packets take `level`. The peer must make the other.
    pub fn open(
        &mut self,
        port: u16,
        peer: SocketAddr,
        level: Level,
        congestion: Box<dyn CongestionControl>,
        stream: S,
    ) -> ConnectionId {
        let id = ConnectionId(self.connections.len());
        self.connections.push(Connection {
            port,
            peer,
            level,
            ecn: congestion.ecn(),
            stream,
            sender: Sender::new(congestion, &self.config),
            receiver: Receiver::default(),
            ts_recent: 0,
            ece: false,
            is_in_line: false,
            reports_sending: false,
        });
        self.by_ports.insert((port, peer), id);
        id
    }

    /// A connection's stream.
    pub fn stream(&mut self, id: ConnectionId) -> &mut S {
        &mut self.connections[id.0].stream
    }

    /// Sends that many more bytes of a connection's stream. If they end a record, no later bytes share their segment.
    pub fn send(&mut self, id: ConnectionId, bytes: u64, ends_record: bool) {
        self.connections[id.0].sender.write(bytes, ends_record);
        self.schedule(id, true);
    }

    /// Takes the next connection that has more to read, with how much of its stream has arrived in order.
    pub fn poll_readable(&mut self) -> Option<(ConnectionId, u64)> {
        self.readable.pop_front().map(|id| (id, self.connections[id.0].receiver.rcv_nxt))
    }

    /// What it has had to repair.
    pub fn metrics(&self) -> Metrics {
        self.metrics
    }

    /// How much of a connection's stream the peer has acknowledged.
    pub(super) fn acknowledged(&self, id: ConnectionId) -> u64 {
        self.connections[id.0].sender.snd_una()
    }

    /// How much of a connection's stream waits to be sent for the first time.
    pub(super) fn unsent(&self, id: ConnectionId) -> u64 {
        self.connections[id.0].sender.unsent()
    }

    /// Has a connection join `have_sent` with its next data segment.
    pub(super) fn report_sending(&mut self, id: ConnectionId) {
        self.connections[id.0].reports_sending = true;
    }

    /// The segment in a packet, if it is TCP and for this host.
    #[inline]
    pub(super) fn parse<'a>(&self, packet: Packet<'a>) -> Option<Incoming<'a>> {
        let Envelope::Ip(ip) = packet.envelope else { return None };
        if ip.dst != self.address || ip.protocol != wire::PROTOCOL {
            return None;
        }
        let (header, bytes) = Header::parse(packet.content.bytes)?;
        let payload = Payload::new(bytes, packet.content.elided);
        Some(Incoming { peer: SocketAddr::new(ip.src, header.src_port), tos: ip.tos, header, payload })
    }

    pub(super) fn connection_of(&self, segment: &Incoming<'_>) -> Option<ConnectionId> {
        self.by_ports.get(&(segment.header.dst_port, segment.peer)).copied()
    }

    /// Acts on a segment. `deliver` gets each part of its payload that is new, with its offset in the stream.
    pub(super) fn process(
        &mut self,
        now: Time,
        id: ConnectionId,
        segment: &Incoming<'_>,
        mut deliver: impl FnMut(&mut S, u64, Payload<'_>),
    ) {
        self.now = now;
        let (connection, Incoming { header, payload, .. }) = (&mut self.connections[id.0], segment);
        // Only a bare ACK leaves as soon as the segment that it echoes has come. The clock's tick is added.
        let echoed_rtt = (u64::from(micros(now).wrapping_sub(header.echo)) + 1) * 1_000;
        connection.sender.receive(now, header, payload.is_empty().then_some(echoed_rtt), &self.config);
        connection.stream.release(connection.sender.snd_una());
        if !payload.is_empty() {
            let Connection { receiver, stream, .. } = connection;
            let (before, start) = (receiver.rcv_nxt, wire::unwrap(header.sequence, receiver.rcv_nxt));
            receiver.add(start..start + payload.len() as u64, |new| {
                deliver(stream, new.start, payload.slice((new.start - start) as usize..(new.end - start) as usize));
            });
            if receiver.rcv_nxt > before {
                self.readable.push_back(id);
            }
            let repeats_mark = connection.ece && !header.cwr && connection.ecn != Ecn::PerPacket;
            connection.ece = repeats_mark || segment.tos & ECN_CE == ECN_CE;
            connection.ts_recent = header.timestamp;
            let header = Header { blocks: connection.receiver.blocks(), ..connection.header(now) };
            self.acks.push_back(Outgoing { id, header, range: 0..0 });
        }
        self.schedule(id, false);
    }

    /// Puts a connection in line if it may send, and asks for its next wake-up.
    fn schedule(&mut self, id: ConnectionId, was_idle: bool) {
        let connection = &mut self.connections[id.0];
        let mut wake = connection.sender.deadline();
        if !connection.is_in_line
            && let Some(ready_at) = connection.sender.ready_at()
        {
            if ready_at <= self.now {
                connection.is_in_line = true;
                let rank = 2 * usize::from(connection.level > Level::LOWEST) + usize::from(was_idle);
                self.line.push(Level::saturating(rank), id);
            } else {
                wake = Time::earliest(wake, Some(ready_at));
            }
        }
        self.timers.wake(id.0, wake);
    }

    fn run_timers(&mut self, now: Time) {
        while let Some(index) = self.timers.pop(now) {
            self.metrics.timeouts += u64::from(self.connections[index].sender.expire(now, &self.config));
            self.schedule(ConnectionId(index), false);
        }
    }

    /// From when the link takes another data segment.
    fn link_free_at(&self) -> Time {
        self.clock.idle_at() - self.config.send_ahead
    }

    fn next_data(&mut self, now: Time) -> Option<Outgoing> {
        if self.link_free_at() > now {
            return None;
        }
        // The wait in this host's own NIC is no part of the RTT.
        let departure = now.max(self.clock.idle_at());
        loop {
            let (_, id) = self.line.pop()?;
            let connection = &mut self.connections[id.0];
            connection.is_in_line = false;
            let Some(next) = connection.sender.take(now, departure, &self.config) else {
                // Its window has shrunk while it waited.
                self.schedule(id, false);
                continue;
            };
            let header = Header { sequence: next.range.start as u32, cwr: next.cwr, ..connection.header(now) };
            if std::mem::take(&mut connection.reports_sending) {
                self.have_sent.push(id);
            }
            self.metrics.retransmissions += u64::from(next.is_retransmission);
            self.schedule(id, false);
            return Some(Outgoing { id, header, range: next.range });
        }
    }

    fn emit(&mut self, now: Time, Outgoing { id, header, range }: Outgoing, batch: &mut Batch) {
        let Connection { peer, level, ecn, stream, .. } = &mut self.connections[id.0];
        let is_ecn_capable = match ecn {
            Ecn::Off => false,
            Ecn::Classic => !range.is_empty(),
            // As in Linux, DCTCP's bare ACKs are ECN-capable too.
            Ecn::PerPacket => true,
        };
        let tos = level.tos() | if is_ecn_capable { ECN_ECT } else { 0 };
        let (ip, elides) =
            (IpHeader { src: self.address, dst: peer.ip(), protocol: wire::PROTOCOL, tos }, batch.elides());
        let length = batch.push(Envelope::Ip(ip), |bytes| {
            let start = bytes.len();
            header.emit(bytes);
            if elides {
                // A driver that looks at no payload checks no checksum.
                return if range.is_empty() { 0 } else { stream.read_eliding(range, bytes) };
            }
            if !range.is_empty() {
                stream.read(range, bytes);
            }
            let checksum = ip.transport_checksum(&bytes[start..]);
            bytes[start + wire::CHECKSUM_AT..][..2].copy_from_slice(&checksum.to_be_bytes());
            0
        });
        self.clock.send(now, length);
    }
}

impl<S: Stream> PacketEngine for Tcp<S> {
    fn receive_packet(&mut self, now: Time, packet: Packet<'_>) {
        if let Some(segment) = self.parse(packet)
            && let Some(id) = self.connection_of(&segment)
        {
            self.process(now, id, &segment, write_payload);
        }
    }

    fn send_packets(&mut self, now: Time, batch: &mut Batch) {
        self.now = now;
        while !batch.is_full() {
            self.run_timers(now);
            let Some(next) = self.acks.pop_front().or_else(|| self.next_data(now)) else { return };
            self.emit(now, next, batch);
        }
    }

    fn next_wake(&self) -> Option<Time> {
        if !self.acks.is_empty() {
            return Some(Time::ZERO);
        }
        Time::earliest(self.timers.deadline(), (!self.line.is_empty()).then(|| self.link_free_at()))
    }
}
