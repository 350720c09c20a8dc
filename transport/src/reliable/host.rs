//! A whole transport on the reliable sender: pools of connections that carry messages.
//!
//! There is no SYN. A server opens its end of a connection when the first segment comes.

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Packet, PacketEngine, Payload};
use homafab_base::{Level, Time};
use homafab_topology::{HostId, Topology};
use homafab_workload::{Message, MessageId};

use super::congestion::{CongestionControl, Ecn};
use super::engine::{ConnectionId, Incoming, Stream, Tcp, write_payload};
use super::messages::{BackToBack, Body, Dispatcher, Framing, Outbox, Pooling, Reader, Route};
use super::settings::{Config, Settings, mss};
use crate::{Event, Host, HostContext, Marking, Needs, Path, Transport};

const SERVER_PORT: u16 = 4000;
/// How many segments ahead of the link a framing with one record for each is asked for them.
const SEGMENTS_AHEAD: u64 = 4;

type Factory = Arc<dyn Fn() -> Box<dyn CongestionControl> + Send + Sync>;

/// Messages over the reliable sender, with one congestion control from `factory` for each end of each connection.
///
/// It runs simulated, and live behind a packet socket. The switches mark from `settings.ecn_threshold` if the
/// congestion control [asks for ECN](CongestionControl::ecn).
pub fn transport<C: CongestionControl + 'static>(
    settings: &Settings,
    path: &Path,
    factory: impl Fn() -> C + Send + Sync + 'static,
) -> Box<dyn Transport> {
    Box::new(Reliable::<BackToBack>::new(settings, path, factory))
}

/// What [`transport`] makes. Use it directly for a class of short messages, or for another [`Framing`].
pub struct Reliable<F = BackToBack> {
    settings: Settings,
    path: Path,
    pooling: Pooling,
    factory: Factory,
    framing: PhantomData<fn() -> F>,
}

impl<F: Framing> Reliable<F> {
    /// With all messages in the lowest queue.
    pub fn new<C: CongestionControl + 'static>(
        settings: &Settings,
        path: &Path,
        factory: impl Fn() -> C + Send + Sync + 'static,
    ) -> Self {
        Self {
            settings: *settings,
            path: *path,
            pooling: Pooling::new(settings.connections, None),
            factory: Arc::new(move || Box::new(factory())),
            framing: PhantomData,
        }
    }

    /// Gives messages of up to `short_bytes` connections of their own, in the top queue.
    pub fn with_short_class(mut self) -> Self {
        self.pooling.short_class = Some(self.settings.short_bytes);
        self
    }
}

impl<F: Framing> Transport for Reliable<F> {
    fn needs(&self) -> Needs {
        let uses_ecn = (self.factory)().ecn() != Ecn::Off;
        Needs {
            mtu: self.path.mtu,
            marking: uses_ecn.then(|| Marking::step(self.settings.ecn_threshold)),
            short_class: self.pooling.short_class,
            connects_ahead: F::HAS_HANDSHAKE,
            ..Needs::default()
        }
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let address = context.nic().address;
        let config = Config {
            link_rate: context.link_rate(),
            mss: mss(self.path.mtu, IpHeader::len_for(address)),
            ..Config::new(&self.path, self.settings.rto_min.0)
        };
        let mut connections = Connections {
            id: context.id,
            topology: context.topology.clone(),
            tcp: Tcp::new(address, config),
            framing: F::new(config.mss),
            factory: self.factory.clone(),
            to_flush: Vec::new(),
            enough_unsent: SEGMENTS_AHEAD * u64::from(config.mss) + config.link_rate.bytes_in(config.send_ahead),
            pool_size: self.pooling.size,
            short_level: Level::top_of(self.path.priorities),
            first_port: 32_768 + (context.seed.wrapping_mul(7_919) % 20_000) as usize,
        };
        let mut dispatcher = Dispatcher::new(self.pooling);
        if F::HAS_HANDSHAKE {
            for route in self.pooling.connections_for(context.flows) {
                dispatcher.add(route, |place| connections.connect(route, place));
            }
        }
        Ok(Box::new(ReliableHost { connections, dispatcher }))
    }
}

/// Bytes that wait for a hole before them to be filled.
struct Held {
    bytes: Vec<u8>,
    elided: usize,
}

/// A connection's buffers.
#[derive(Default)]
struct Socket {
    outbox: Outbox,
    /// How much of the peer's stream the framing has had.
    delivered: u64,
    held: BTreeMap<u64, Held>,
}

impl Stream for Socket {
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>) {
        self.outbox.read(range, false, frame);
    }

    fn read_eliding(&mut self, range: Range<u64>, frame: &mut Vec<u8>) -> usize {
        self.outbox.read(range, true, frame)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.held.insert(offset, Held { bytes: bytes.into(), elided: 0 });
    }

    fn write_elided(&mut self, offset: u64, length: usize) {
        self.held.insert(offset, Held { bytes: Vec::new(), elided: length });
    }

    fn release(&mut self, offset: u64) {
        self.outbox.release(offset);
    }
}

/// One host's connections. The engine and the framing number them alike.
struct Connections<F> {
    id: HostId,
    topology: Arc<Topology>,
    tcp: Tcp<Socket>,
    framing: F,
    factory: Factory,
    /// Those for which the framing may have records.
    to_flush: Vec<ConnectionId>,
    /// The unsent bytes of a connection from which its further records can wait.
    enough_unsent: u64,
    pool_size: usize,
    short_level: Level,
    /// It follows from the seed, so that ECMP hashes each seed's flows onto other paths.
    first_port: usize,
}

impl<F: Framing> Connections<F> {
    fn open(&mut self, port: u16, peer: SocketAddr, level: Level, reader: Reader) -> ConnectionId {
        self.framing.open(reader);
        self.tcp.open(port, peer, level, (self.factory)(), Socket::default())
    }

    fn connect(&mut self, route: Route, place: usize) -> ConnectionId {
        let port = self.first_port + (2 * route.entry + usize::from(route.is_short)) * self.pool_size + place;
        let server = SocketAddr::new(self.topology.nic(route.server).address, SERVER_PORT);
        let level = if route.is_short { self.short_level } else { Level::LOWEST };
        let connection = self.open(port as u16, server, level, Reader::of_responses(self.id));
        self.to_flush.push(connection);
        connection
    }

    /// The server answers in the class that the client chose.
    fn accept(&mut self, segment: &Incoming<'_>) -> Option<ConnectionId> {
        if segment.header.dst_port != SERVER_PORT {
            return None;
        }
        let client = self.topology.host_at(segment.peer.ip())?;
        Some(self.open(SERVER_PORT, segment.peer, Level::from_tos(segment.tos), Reader::of_requests(client)))
    }

    fn send(&mut self, connection: ConnectionId, body: Body) {
        self.framing.send(connection.0, body);
        self.to_flush.push(connection);
    }

    /// Hands TCP what the framing has to send.
    ///
    /// With a record for each segment, a long message's would take a twentieth of its length. So they are made as it
    /// leaves, far enough ahead that TCP never runs out within one batch.
    fn flush(&mut self, elides: bool) {
        for connection in self.to_flush.drain(..) {
            loop {
                if F::ALIGNS_RECORDS && self.tcp.unsent(connection) >= self.enough_unsent {
                    self.tcp.report_sending(connection);
                    break;
                }
                let Some(record) = self.framing.next_record(connection.0, elides) else { break };
                let size = self.tcp.stream(connection).outbox.push(record);
                self.tcp.send(connection, size, F::ALIGNS_RECORDS);
            }
        }
    }
}

struct ReliableHost<F> {
    connections: Connections<F>,
    dispatcher: Dispatcher<ConnectionId>,
}

impl<F: Framing> Host for ReliableHost<F> {
    fn send(&mut self, _: Time, message: Message) {
        self.dispatcher.grow_for(&message, |route, place| self.connections.connect(route, place));
        if let Some(connection) = self.dispatcher.assign(&message) {
            self.connections.send(connection, Body::request(&message));
        }
    }

    fn respond(&mut self, _: Time, id: MessageId, bytes: Option<u32>) {
        if let Some(connection) = self.dispatcher.answer(id)
            && let Some(bytes) = bytes
        {
            self.connections.send(connection, Body::response(id, bytes));
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        let Self { connections, dispatcher } = self;
        let Some(segment) = connections.tcp.parse(packet) else { return };
        let Some(id) = connections.tcp.connection_of(&segment).or_else(|| connections.accept(&segment)) else { return };
        let Connections { tcp, framing, to_flush, .. } = connections;
        let mut deliver = |socket: &mut Socket, payload: Payload<'_>| {
            socket.delivered += payload.len() as u64;
            framing.receive(id.0, payload, dispatcher.elides, |arrival| dispatcher.arrived(id, arrival));
        };
        tcp.process(now, id, &segment, |socket, offset, payload| {
            if offset == socket.delivered {
                deliver(socket, payload);
            } else {
                write_payload(socket, offset, payload);
            }
        });
        // Only this connection can have become readable.
        if tcp.poll_readable().is_some() {
            let socket = tcp.stream(id);
            while let Some(held) = socket.held.remove(&socket.delivered) {
                deliver(socket, Payload::new(&held.bytes, held.elided));
            }
            if F::HAS_HANDSHAKE {
                to_flush.push(id);
            }
        }
        let acknowledged = tcp.acknowledged(id);
        while let Some(message) = tcp.stream(id).outbox.pop_acknowledged(acknowledged) {
            dispatcher.acknowledged(message);
        }
    }

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        self.dispatcher.poll_event()
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.dispatcher.elides = batch.elides();
        let connections = &mut self.connections;
        connections.flush(batch.elides());
        connections.tcp.send_packets(now, batch);
        if !connections.tcp.have_sent.is_empty() {
            connections.to_flush.append(&mut connections.tcp.have_sent);
            connections.flush(batch.elides());
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.dispatcher.has_events() || !self.connections.to_flush.is_empty() {
            return Some(Time::ZERO);
        }
        self.connections.tcp.next_wake()
    }

    fn retransmissions(&self) -> Option<u64> {
        Some(self.connections.tcp.metrics().retransmissions)
    }
}
