//! A switch, and Homa packets to classify with it.

use std::net::IpAddr;
use std::path::Path;

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::{ByteSize, Port, Time};
use homafab_controller::{Controller, Distribution, Fabric, ReadOptions, Reading, Settings};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};
use homafab_switch::{PortConfig, SharedSwitch, Switch, Units};

pub(crate) fn host(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

pub(crate) fn preset(name: &str) -> Distribution {
    Reading::open(name, Path::new(""), &ReadOptions::default()).unwrap().distribution
}

pub(crate) fn bare_switch() -> SharedSwitch {
    let ports = (1..=4).map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(1 << 20) }));
    Switch::new(ports, Units::Bmv2, 1).into_shared()
}

/// The first switch of a fabric, with no cutoffs yet.
pub(crate) fn routed(fabric: &Fabric) -> Controller<SharedSwitch> {
    let mut controller = Controller::install(bare_switch(), false).unwrap();
    controller.configure(&Settings::default()).unwrap();
    controller.route(fabric, 0).unwrap();
    controller
}

/// Sends a message's first packet at level 0, and returns the port and the level that it leaves with.
pub(crate) fn send(switch: &SharedSwitch, dst: IpAddr, message_length: u32) -> (u16, u8) {
    send_with_incoming(switch, dst, message_length, 1)
}

pub(crate) fn send_with_incoming(switch: &SharedSwitch, dst: IpAddr, message_length: u32, incoming: u32) -> (u16, u8) {
    let data = Data { message_length, incoming, payload: b"x", ..Data::default() };
    let packet = Packet { src_port: 1, dst_port: 1, sender_id: 2, content: Content::Data(data) };
    let (mut frame, mut left) = (Vec::new(), None);
    IpHeader { src: host(4), dst, protocol: PROTOCOL, tos: 0 }.build(&mut frame, |frame| packet.emit(frame));
    let mut output =
        |_, port: Port, frame: &[u8]| left = Some((port.0, IpPacket::from_frame(frame).unwrap().level().get()));
    switch.lock().receive(Time::ZERO, Port(4), &frame, &mut output);
    left.expect("the packet was dropped")
}
