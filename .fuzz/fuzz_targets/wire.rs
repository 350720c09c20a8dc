//! Arbitrary bytes as a frame, as a Homa packet, and as a conversation with a live engine.

#![no_main]

use std::time::Duration;

use bytes::Bytes;
use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::packet::{self, Batch, Envelope, PacketEngine, Payload};
use homafab_base::{BitRate, Time};
use homafab_proto::wire::{PROTOCOL, Packet};
use homafab_proto::{Config, Homa, PathChoice};

const MEMORY: usize = 256 << 10;

fn round_trip(bytes: &[u8]) {
    if let Ok(packet) = Packet::parse(bytes) {
        let mut emitted = Vec::new();
        packet.emit(&mut emitted);
        assert_eq!(Packet::parse(&emitted), Ok(packet));
    }
}

/// Each step is a byte of choices, a byte of length, and that much of a packet.
fn converse(mut input: &[u8]) {
    let (ours, theirs) = ([10, 0, 0, 1].into(), [10, 0, 0, 2].into());
    let mut config = Config::for_path(BitRate::from_mbps(100), Duration::ZERO);
    (config.max_message, config.memory, config.start_msg) = (20_000, MEMORY, input.len().is_multiple_of(2));
    [config.ecn, config.trim, config.incast_control, config.fast_repair] = [!input.len().is_multiple_of(3); 4];
    config.paths = [PathChoice::Switches, PathChoice::Negotiated, PathChoice::Always][input.len() % 5 % 3];
    let mut engine = Homa::<Bytes>::new((ours, 1).into(), config, 2).unwrap();
    let (mut now, mut batch) = (Time::ZERO, Batch::new(usize::MAX));
    engine.call(now, (theirs, 1).into(), vec![0; 9_000].into()).unwrap();
    while let [choices, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        now += Duration::from_micros(1 << ((choices & 7) * 3));
        let protocol = if choices & 8 == 0 { PROTOCOL } else { 1 };
        let envelope = Envelope::Ip(IpHeader { src: theirs, dst: ours, protocol, tos: *choices });
        let elided = if choices & 32 == 0 { 0 } else { 1_000 };
        engine.receive_packet(now, packet::Packet::new(envelope, Payload::new(bytes, elided)));
        if let Some((rpc, _)) = (choices & 16 == 0).then(|| engine.accept()).flatten() {
            let _ = engine.respond(now, rpc, vec![0; 5_000].into());
        }
        batch.clear();
        engine.send_packets(now, &mut batch);
        assert!(batch.packets().all(|packet| packet.frame_length() <= 1514));
        assert!(engine.metrics().memory <= MEMORY as u64);
        assert!(engine.next_wake().is_none_or(|due| due > now));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(ip) = IpPacket::from_frame(input) {
        round_trip(ip.payload);
    }
    round_trip(input);
    converse(input);
});
