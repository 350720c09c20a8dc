//! TCP as a datacenter would tune it: SACK, RACK and tail-loss probes, with CUBIC or DCTCP.
//!
//! Connections are born open, and never close. Every segment is acknowledged at once. Connections take turns
//! on the link and one that has been idle goes first, as under Linux's `fq`, so no queue builds in the host.

mod congestion;
mod receiver;
mod scoreboard;
mod sender;
mod wire;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

pub use congestion::Algorithm;
use foldhash::HashMap;
use homafab_base::frame::{ECN_CE, ECN_ECT, IpHeader, IpPacket};
use homafab_base::{BitRate, Engine, Level, Link, LinkClock, PriorityQueues, Time, Timers};
use receiver::Receiver;
use sender::Sender;
use wire::Header;

/// A host's settings.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The congestion control.
    pub algorithm: Algorithm,
    /// Whether CUBIC asks for ECN.
    pub ecn: bool,
    /// The least retransmission timeout.
    pub rto_min: Duration,
    /// In segments.
    pub initial_window: u32,
    link_rate: BitRate,
    segment: u32,
    round_trip: Duration,
}

impl Config {
    /// CUBIC over IPv4 with an MTU of 1,500, on a path with this unloaded round trip.
    ///
    /// The initial window fills the path, as that of a connection that has been in use would.
    pub fn for_path(link_rate: BitRate, round_trip: Duration) -> Self {
        let segment = 1_480 - wire::HEADER as u32;
        Self {
            algorithm: Algorithm::Cubic,
            ecn: false,
            rto_min: Duration::from_millis(5),
            initial_window: link_rate.bytes_in(round_trip).div_ceil(segment.into()).clamp(10, 1 << 16) as u32,
            link_rate,
            segment,
            round_trip,
        }
    }
}

/// The application's side of a connection. It holds the bytes, or makes and checks them as they pass.
pub trait Stream {
    /// Appends these bytes of what it sends.
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>);

    /// Takes bytes that have arrived. Each comes once, in any order.
    fn write(&mut self, offset: u64, bytes: &[u8]);

    /// Nothing that it has sent below this offset will be read again.
    fn release(&mut self, _offset: u64) {}
}

/// One of a host's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(usize);

/// What a host has had to repair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Segments that were sent again, probes among them.
    pub retransmissions: u64,
    /// Retransmission timeouts.
    pub timeouts: u64,
}

struct Connection<S> {
    port: u16,
    peer: SocketAddr,
    level: Level,
    stream: S,
    sender: Sender,
    receiver: Receiver,
    /// The timestamp and the congestion mark to send back.
    echo: (u32, bool),
    is_in_line: bool,
}

/// One host's TCP. Drive it through [`Engine`].
pub struct Tcp<S> {
    address: IpAddr,
    config: Config,
    clock: LinkClock,
    connections: Vec<Connection<S>>,
    by_ports: HashMap<(u16, SocketAddr), ConnectionId>,
    acks: VecDeque<(ConnectionId, Header)>,
    line: PriorityQueues<ConnectionId>,
    timers: Timers,
    grown: VecDeque<ConnectionId>,
    metrics: Metrics,
}

fn micros(time: Time) -> u32 {
    (time.as_nanos() / 1_000) as u32
}

impl<S> Connection<S> {
    fn header(&self, now: Time) -> Header {
        Header {
            src_port: self.port,
            dst_port: self.peer.port(),
            sequence: self.sender.next_sequence() as u32,
            ack: self.receiver.prefix as u32,
            timestamp: micros(now),
            echo: self.echo.0,
            ece: self.echo.1,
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
            grown: VecDeque::new(),
            metrics: Metrics::default(),
        }
    }

    /// Makes this host's end of a connection, whose packets take `level`. The peer must make the other.
    pub fn open(&mut self, port: u16, peer: SocketAddr, level: Level, stream: S) -> ConnectionId {
        let (id, sender, receiver) =
            (ConnectionId(self.connections.len()), Sender::new(&self.config), Receiver::default());
        let (echo, is_in_line) = ((0, false), false);
        self.connections.push(Connection { port, peer, level, stream, sender, receiver, echo, is_in_line });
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
        self.grown.pop_front().map(|id| (id, self.connections[id.0].receiver.prefix))
    }

    /// What it has had to repair.
    pub fn metrics(&self) -> Metrics {
        self.metrics
    }

    fn schedule(&mut self, id: ConnectionId, was_idle: bool) {
        let connection = &mut self.connections[id.0];
        if !connection.is_in_line && connection.sender.can_send() {
            connection.is_in_line = true;
            let rank = 2 * usize::from(connection.level > Level::LOWEST) + usize::from(was_idle);
            self.line.push(Level::saturating(rank), id);
        }
        self.timers.wake(id.0, connection.sender.deadline());
    }

    fn run_timers(&mut self, now: Time) {
        while let Some(index) = self.timers.pop(now) {
            self.metrics.timeouts += u64::from(self.connections[index].sender.expire(now, &self.config));
            self.schedule(ConnectionId(index), false);
        }
    }

    fn next_data(&mut self, now: Time) -> Option<(ConnectionId, Header, Range<u64>)> {
        while self.clock.idle_at() <= now {
            let (_, id) = self.line.pop()?;
            let connection = &mut self.connections[id.0];
            connection.is_in_line = false;
            let Some((range, is_resent)) = connection.sender.take(now, &self.config) else { continue };
            let cwr = !is_resent && std::mem::take(&mut connection.sender.owes_cwr);
            let header = Header { sequence: range.start as u32, cwr, ..connection.header(now) };
            self.metrics.retransmissions += u64::from(is_resent);
            self.schedule(id, false);
            return Some((id, header, range));
        }
        None
    }
}

impl<S: Stream> Engine for Tcp<S> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        let is_ours = |ip: &IpPacket<'_>| (ip.header.dst, ip.header.protocol) == (self.address, wire::PROTOCOL);
        let Some(ip) = IpPacket::from_frame(frame).ok().filter(|ip| is_ours(ip) && ip.is_intact()) else { return };
        let Some((header, payload)) = Header::parse(ip.payload) else { return };
        let Some(&id) = self.by_ports.get(&(header.dst_port, (ip.header.src, header.src_port).into())) else { return };
        let connection = &mut self.connections[id.0];
        // Only a bare ACK leaves as soon as the segment that it echoes has come. The clock's tick is added.
        let round_trip = Duration::from_micros(u64::from(micros(now).wrapping_sub(header.echo)) + 1);
        connection.sender.receive(now, &header, payload.is_empty().then_some(round_trip), &self.config);
        connection.stream.release(connection.sender.acknowledged());
        if !payload.is_empty() {
            let Connection { receiver, stream, echo, .. } = connection;
            let (before, start) = (receiver.prefix, wire::unwrap(header.sequence, receiver.prefix));
            receiver.add(start..start + payload.len() as u64, |new| {
                stream.write(new.start, &payload[(new.start - start) as usize..(new.end - start) as usize]);
            });
            // DCTCP echoes each packet's own mark. RFC 3168 repeats one until the sender has heard it.
            let is_repeated = echo.1 && !header.cwr && self.config.algorithm != Algorithm::Dctcp;
            *echo = (header.timestamp, is_repeated || ip.header.tos & ECN_CE == ECN_CE);
            self.grown.extend((receiver.prefix > before).then_some(id));
            self.acks.push_back((id, Header { blocks: receiver.blocks(), ..connection.header(now) }));
        }
        self.schedule(id, false);
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        self.run_timers(now);
        let ack = self.acks.pop_front().map(|(id, header)| (id, header, 0..0));
        let (id, header, range) = ack.or_else(|| self.next_data(now))?;
        let Connection { peer, level, stream, .. } = &mut self.connections[id.0];
        // As in Linux, DCTCP's bare ACKs are ECN-capable too.
        let is_capable = self.config.algorithm == Algorithm::Dctcp || (self.config.ecn && !range.is_empty());
        let tos = level.tos() | if is_capable { ECN_ECT } else { 0 };
        let ip = IpHeader { src: self.address, dst: peer.ip(), protocol: wire::PROTOCOL, tos };
        ip.build(frame, |frame| {
            let start = frame.len();
            header.emit(frame);
            if !range.is_empty() {
                stream.read(range, frame);
            }
            let checksum = ip.transport_checksum(&frame[start..]);
            frame[start + wire::CHECKSUM_AT..][..2].copy_from_slice(&checksum.to_be_bytes());
        });
        self.clock.send(now, frame.len());
        Some(ip.dst)
    }

    fn deadline(&self) -> Option<Time> {
        if !self.acks.is_empty() {
            return Some(Time::ZERO);
        }
        Time::earliest(self.timers.deadline(), (!self.line.is_empty()).then(|| self.clock.idle_at()))
    }
}
