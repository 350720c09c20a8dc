//! [`Engine`], the interface of whole Ethernet frames, on top of [`PacketEngine`].

use std::net::IpAddr;

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::packet::{Envelope, Packet, PacketEngine, Payload};
use homafab_base::{Engine, Time};

use crate::engine::Sink;
use crate::wire::is_homa;
use crate::{Body, Homa};

/// Builds a packet straight into the caller's frame, which saves a copy from a batch.
struct Frame<'a> {
    bytes: &'a mut Vec<u8>,
    destination: Option<IpAddr>,
}

impl Sink for Frame<'_> {
    fn elides(&self) -> bool {
        false
    }

    fn push(&mut self, header: IpHeader, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        header.build(self.bytes, |frame| _ = fill(frame));
        self.destination = Some(header.dst);
        self.bytes.len()
    }
}

/// New code should use [`PacketEngine`].
impl<B: Body> Engine for Homa<B> {
    fn receive(&mut self, now: Time, frame: &[u8]) {
        let Ok(ip) = IpPacket::from_frame(frame) else { return };
        // A damaged packet goes in with no content, so that the engine counts it as invalid.
        let bytes = if is_homa(ip.header.protocol, ip.payload) && !ip.is_intact() { &[] } else { ip.payload };
        let packet = Packet::new(Envelope::Ip(ip.header), Payload::new(bytes, ip.payload.len() - bytes.len()));
        self.receive_packet(now, packet);
        if self.is_unserved(packet) {
            self.refuse(now, frame);
        }
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        let mut sink = Frame { bytes: frame, destination: None };
        self.send_one(now, &mut sink);
        sink.destination
    }

    fn deadline(&self) -> Option<Time> {
        self.next_wake()
    }
}
