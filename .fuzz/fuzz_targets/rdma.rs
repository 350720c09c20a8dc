//! Arbitrary bytes as a peer's RoCE packets and iWARP segments, with the checksums that get them past the door.

#![no_main]

use std::time::Duration;

use homafab_base::frame::IpHeader;
use homafab_base::{BitRate, Engine, Level, MacAddr, Time};
use homafab_baselines::iwarp::Iwarp;
use homafab_baselines::roce::{Address, Config, Peer, Roce, Version};
use homafab_baselines::verbs::{Access, Device, Operation, QueuePair, Remote, Slice, Work};

const GUARD: [u8; 64] = [0x5A; 64];

/// Gives the peer work to answer, and memory to use. Returns memory that it may not write.
fn prepare(device: &mut impl Device<Memory = Vec<u8>>, pair: QueuePair) -> Slice {
    device.verbs().regions.register(vec![0; 300], &[Access::Read, Access::Write, Access::Atomic]);
    let guarded = device.verbs().regions.register(GUARD.into(), &[Access::Read]);
    let remote = Remote::default();
    let operations = [(Operation::Read(remote), 100), (Operation::FetchAdd(remote, 1), 8), (Operation::Send, 3_000)];
    for (id, (operation, length)) in (0..).zip(operations) {
        let [inbox, local] = [100, length].map(|length| device.verbs().regions.register(vec![0; length], &[]));
        device.verbs().post_receive(pair, id, inbox).unwrap();
        // iWARP has no atomics.
        let _ = device.post(pair, Work { id, local, operation });
    }
    guarded
}

/// Each step is a byte of choices, a byte of length, and that much of a packet.
fn steps(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let [choices, length, rest @ ..] = input else { return None };
        let (packet, after) = rest.split_at(rest.len().min((*length).into()));
        input = after;
        Some((*choices, packet))
    })
}

fn roce_frame(header: IpHeader, packet: &[u8], frame: &mut Vec<u8>) {
    header.build(frame, |frame| {
        frame.extend([0xC0, 0, 0x12, 0xB7]);
        frame.extend((packet.len() as u16 + 12).to_be_bytes());
        frame.extend([&[0; 2], packet, &[0; 4]].concat());
    });
    let end = frame.len() - 4;
    let mut masked = [&[0xFF; 8], &frame[14..end]].concat();
    for index in [1, 8, 10, 11, 26, 27, 32] {
        masked.get_mut(8 + index).into_iter().for_each(|byte| *byte = 0xFF);
    }
    frame[end..].copy_from_slice(&crc32fast::hash(&masked).to_le_bytes());
}

fn roce(version: Version, input: &[u8]) {
    let [ours, theirs] = [1, 2].map(|host| Address { ip: [10, 0, 0, host].into(), mac: MacAddr::zero() });
    let mut config = Config::new(BitRate::from_mbps(10_000));
    config.version = version;
    let (mut adapter, mut now, mut frame) = (Roce::new(ours, config), Time::ZERO, Vec::new());
    let queue = adapter.verbs().create_queue();
    let pair = adapter.create_pair(queue, Level::LOWEST, 0);
    adapter.connect(pair, Peer { address: theirs, queue_pair: 1, psn: 0 });
    let guarded = prepare(&mut adapter, pair);
    for (choices, packet) in steps(input) {
        while adapter.transmit(now, &mut frame).is_some() {
            assert!(frame.len() <= 1514);
        }
        now += Duration::from_micros(1 << ((choices & 7) * 2));
        roce_frame(IpHeader { src: theirs.ip, dst: ours.ip, protocol: 17, tos: choices >> 4 }, packet, &mut frame);
        adapter.receive(now, if choices & 8 == 0 { &frame } else { packet });
    }
    assert_eq!(adapter.verbs().regions.get(guarded.key).unwrap()[..], GUARD);
}

fn iwarp(input: &[u8]) {
    let (mut adapter, mut out) = (Iwarp::default(), Vec::new());
    let queue = adapter.verbs().create_queue();
    let pair = adapter.create_pair(queue, true);
    let guarded = prepare(&mut adapter, pair);
    if input.first().is_none_or(|choices| choices & 16 == 0) {
        adapter.receive(pair, b"MPA ID Rep Frame\x40\x01\0\0");
    }
    for (choices, segment) in steps(input) {
        while adapter.transmit(pair, &mut out) {}
        let mut framed = [&[0, segment.len() as u8], segment].concat();
        framed.resize(framed.len().next_multiple_of(4), 0);
        framed.extend(crc32c::crc32c(&framed).to_le_bytes());
        adapter.receive(pair, if choices & 8 == 0 { &framed } else { segment });
    }
    assert_eq!(adapter.verbs().regions.get(guarded.key).unwrap()[..], GUARD);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    roce(Version::V1, input);
    roce(Version::V2, input);
    iwarp(input);
});
