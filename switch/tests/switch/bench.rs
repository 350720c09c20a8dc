//! A programmed switch, and frames to put through it.

use std::net::IpAddr;

use homafab_base::frame::{IpHeader, IpPacket, checksum};
use homafab_base::{BitRate, ByteSize, Cutoffs, Link, Port, Time};
use homafab_controller::{Controller, DepthUnit, Fabric, Policy, Settings};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};
use homafab_switch::{PortConfig, Switch, Units};

pub(crate) const LINK: Link = Link::ethernet(BitRate::from_mbps(100));
pub(crate) const BUFFER: u64 = 256 << 10;
pub(crate) const CUTOFFS: Cutoffs = Cutoffs([0, 0, 0, 0, 1_000_000, 15_000, 2_800, 200]);
pub(crate) const H1: &str = "10.0.0.1";
pub(crate) const H2_V6: &str = "fd00::2";
pub(crate) const UDP: u8 = 17;

pub(crate) type Sent = (Time, Port, Vec<u8>);

pub(crate) fn bare_switch() -> Switch {
    Switch::new(
        (1..=4).map(|port| (Port(port), PortConfig { link: Some(LINK), buffer: ByteSize(BUFFER) })),
        Units::Tofino,
        1,
    )
}

pub(crate) struct Bench {
    pub controller: Controller<Switch>,
    pub sent: Vec<Sent>,
    pub now: Time,
}

impl Bench {
    /// Four hosts on ports 1 to 4. The second has an IPv6 address.
    pub(crate) fn new() -> Self {
        let mut fabric = Fabric::star(4);
        fabric.hosts[1].address = H2_V6.parse().unwrap();
        Self::in_fabric(&fabric)
    }

    pub(crate) fn in_fabric(fabric: &Fabric) -> Self {
        let mut settings = Settings::default();
        settings.depth_unit = DepthUnit::Cells;
        let mut controller = Controller::install(bare_switch(), false).unwrap();
        controller.configure(&settings).unwrap();
        controller.route(fabric, 0).unwrap();
        controller.push(&Policy::uniform(CUTOFFS)).unwrap();
        Self { controller, sent: Vec::new(), now: Time::ZERO }
    }

    /// A frame arrives on port 4 at the current time.
    pub(crate) fn receive(&mut self, frame: &[u8]) {
        self.controller
            .target()
            .receive(self.now, Port(4), frame, &mut |at, port, frame| self.sent.push((at, port, frame.into())));
    }

    /// Runs until every queue is empty, and returns all that has left.
    pub(crate) fn drain(&mut self) -> Vec<Sent> {
        let switch = self.controller.target();
        while let Some(due) = switch.deadline() {
            self.now = due;
            switch.advance(due, &mut |at, port, frame| self.sent.push((at, port, frame.into())));
        }
        let counts = switch.counts();
        assert_eq!(counts.received + counts.copies, counts.sent + counts.dropped());
        std::mem::take(&mut self.sent)
    }

    /// What becomes of one frame on an idle switch.
    pub(crate) fn pass(&mut self, frame: &[u8]) -> Vec<Sent> {
        self.receive(frame);
        self.drain()
    }

    /// The level that a frame leaves with, after checking that it is also the queue that it took.
    pub(crate) fn level_of(&mut self, frame: &[u8]) -> u8 {
        let before = self.controller.queues().unwrap();
        let [(_, _, out)] = &self.pass(frame)[..] else { panic!("one frame should leave") };
        let packet = IpPacket::from_frame(out).unwrap();
        assert!(packet.is_intact());
        let used: Vec<_> =
            self.controller.queues().unwrap().into_iter().filter(|queue| !before.contains(queue)).collect();
        assert_eq!(used.iter().map(|queue| queue.level).collect::<Vec<_>>(), [packet.level()]);
        packet.level().get()
    }
}

pub(crate) fn ip(to: &str, protocol: u8, tos: u8, payload: &[u8]) -> Vec<u8> {
    let dst: IpAddr = to.parse().unwrap();
    let src = if dst.is_ipv4() { "10.0.0.4" } else { "fd00::4" }.parse().unwrap();
    let mut frame = Vec::new();
    IpHeader { src, dst, protocol, tos }.build(&mut frame, |frame| frame.extend(payload));
    frame
}

/// An IPv4 frame of this length for h1.
pub(crate) fn udp(tos: u8, length: usize) -> Vec<u8> {
    ip(H1, UDP, tos, &vec![7; length - 34])
}

pub(crate) fn with_ipv4_header(mut frame: Vec<u8>, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    change(&mut frame);
    frame[24..26].fill(0);
    let sum = checksum(&frame[14..14 + usize::from(frame[14] & 15) * 4]);
    frame[24..26].copy_from_slice(&sum.to_be_bytes());
    frame
}

pub(crate) fn homa(to: &str, level: u8, content: Content<'_>) -> Vec<u8> {
    let mut payload = Vec::new();
    Packet { src_port: 1, dst_port: 2, sender_id: 2, content }.emit(&mut payload);
    ip(to, PROTOCOL, level << 5, &payload)
}

/// The first packet of a message with 10,000 unscheduled bytes.
pub(crate) fn first(message_length: u32) -> Data<'static> {
    let incoming = message_length.min(10_000);
    Data { message_length, incoming, payload: b"x", ..Data::default() }
}

pub(crate) fn tos(frame: &[u8]) -> u8 {
    IpPacket::from_frame(frame).unwrap().header.tos
}
