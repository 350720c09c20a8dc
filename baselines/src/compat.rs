//! The engines behind [`Engine`], which deals in whole Ethernet frames, one at a time.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use homafab_base::frame::IpPacket;
use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::{BitRate, Engine, Level, Time};
use homafab_transport::Path;
use homafab_transport::reliable::{self, CongestionControl, ConnectionId, Metrics, Stream};

use crate::congestion;
use crate::roce::{self, Roce};
use crate::udp::Udp;
use crate::verbs::Memory;

fn receive_frame(engine: &mut impl PacketEngine, now: Time, frame: &[u8]) {
    if let Some(packet) = Packet::from_frame(frame) {
        engine.receive_packet(now, packet);
    }
}

fn transmit_frame(engine: &mut impl PacketEngine, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
    thread_local! {
        /// Kept, so that a frame costs no allocation.
        static SPARE: Cell<Option<Batch>> = const { Cell::new(None) };
    }
    let mut batch = SPARE.take().unwrap_or_else(|| Batch::new(1));
    engine.send_packets(now, &mut batch);
    let destination = batch.packets().next().and_then(|packet| {
        packet.write_frame(frame);
        roce::destination(packet)
    });
    batch.clear();
    SPARE.set(Some(batch));
    destination
}

impl<M: Memory> Engine for Udp<M> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        receive_frame(self, now, frame);
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        transmit_frame(self, now, frame)
    }

    fn deadline(&self) -> Option<Time> {
        self.next_wake()
    }
}

impl<M: Memory> Engine for Roce<M> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        if let Some(packet) = Packet::from_frame(frame) {
            let raw_ip_header = IpPacket::from_frame(frame).ok().map(|ip| ip.raw_header());
            self.receive_with(now, packet, raw_ip_header, |_, _, _| None);
        }
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        transmit_frame(self, now, frame)
    }

    fn deadline(&self) -> Option<Time> {
        self.next_wake()
    }
}

/// A congestion control algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// RFC 9438.
    Cubic,
    /// RFC 8257. It always uses ECN.
    Dctcp,
}

/// A host's settings.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The congestion control.
    pub algorithm: Algorithm,
    /// Whether CUBIC asks for ECN.
    pub ecn: bool,
    /// The minimum retransmission timeout (RTO).
    pub rto_min: Duration,
    /// In segments.
    pub initial_window: u32,
    path: Path,
}

impl Config {
    /// CUBIC over IPv4 with an MTU of 1,500, on a path with this unloaded round trip.
    ///
    /// The initial window fills the path, as that of a connection that has been in use would.
    pub fn for_path(link_rate: BitRate, round_trip: Duration) -> Self {
        let path = Path::new(link_rate, round_trip);
        Self {
            algorithm: Algorithm::Cubic,
            ecn: false,
            rto_min: Duration::from_millis(5),
            initial_window: reliable::initial_cwnd(&path) as u32,
            path,
        }
    }
}

/// One host's TCP. Drive it through [`Engine`].
pub struct Tcp<S> {
    inner: reliable::Tcp<S>,
    config: Config,
}

impl<S: Stream> Tcp<S> {
    /// A host with no connections.
    pub fn new(address: IpAddr, config: Config) -> Self {
        Self { inner: reliable::Tcp::new(address, reliable::Config::new(&config.path, config.rto_min)), config }
    }

    /// Makes this host's end of a connection, whose packets take `level`. The peer must make the other.
    pub fn open(&mut self, port: u16, peer: SocketAddr, level: Level, stream: S) -> ConnectionId {
        let cwnd = self.config.initial_window.into();
        let congestion: Box<dyn CongestionControl> = match self.config.algorithm {
            Algorithm::Cubic => Box::new(congestion::cubic(cwnd, self.config.ecn)),
            Algorithm::Dctcp => Box::new(congestion::dctcp(cwnd)),
        };
        self.inner.open(port, peer, level, congestion, stream)
    }

    /// A connection's stream.
    pub fn stream(&mut self, id: ConnectionId) -> &mut S {
        self.inner.stream(id)
    }

    /// Sends that many more bytes of a connection's stream. If they end a record, no later bytes share their segment.
    pub fn send(&mut self, id: ConnectionId, bytes: u64, ends_record: bool) {
        self.inner.send(id, bytes, ends_record);
    }

    /// Takes the next connection that has more to read, with how much of its stream has arrived in order.
    pub fn poll_readable(&mut self) -> Option<(ConnectionId, u64)> {
        self.inner.poll_readable()
    }

    /// What it has had to repair.
    pub fn metrics(&self) -> Metrics {
        self.inner.metrics()
    }
}

impl<S: Stream> Engine for Tcp<S> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        receive_frame(&mut self.inner, now, frame);
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        transmit_frame(&mut self.inner, now, frame)
    }

    fn deadline(&self) -> Option<Time> {
        self.inner.next_wake()
    }
}
