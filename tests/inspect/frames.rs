//! Frames and captures, written byte by byte so that they owe nothing to our own wire code.

use std::path::Path;

use tempfile::NamedTempFile;

pub(crate) const ETHERNET: u32 = 1;

/// Big-endian fields, each with its length in bytes.
pub(crate) fn fields(all: &[(u64, usize)]) -> Vec<u8> {
    all.iter().flat_map(|(value, length)| value.to_be_bytes().into_iter().skip(8 - length)).collect()
}

pub(crate) fn with(mut bytes: Vec<u8>, at: usize, new: &[u8]) -> Vec<u8> {
    bytes[at..at + new.len()].copy_from_slice(new);
    bytes
}

/// A packet from port 40000 to port 4000.
pub(crate) fn homa(kind: u8, id: u64, rest: &[(u64, usize)]) -> Vec<u8> {
    let data_offset = if matches!(kind, 0x10 | 0x90) { 0xE0 } else { 0x50 };
    let tcp = [(40_000, 2), (4_000, 2), (0, 7), (kind.into(), 1), (data_offset, 1), (6, 1), (0, 4), (0xB97D, 2)];
    [fields(&tcp), fields(&[(id, 8)]), fields(rest)].concat()
}

/// With `incoming` as zero, as today's Linux sends it.
pub(crate) fn data(id: u64, length: u64, offset: u64, payload: usize) -> Vec<u8> {
    [homa(0x10, id, &[(length, 4), (0, 4), (0, 8), (0, 8), (offset, 4)]), vec![0xAA; payload]].concat()
}

pub(crate) fn sealed(packet: Vec<u8>) -> Vec<u8> {
    [with(packet, 8, &[0x20]), fields(&[(5, 4), (9, 8)]), vec![0xCC; 16]].concat()
}

/// What Linux hands to TSO: `total` bytes of a message from `offset` on, in segments of `size`.
pub(crate) fn batch(id: u64, length: u64, offset: u64, total: usize, size: usize) -> Vec<u8> {
    let header = with(data(id, length, 0, 0), 12, &[0xD0])[..52].to_vec();
    let segment = |at: usize| [fields(&[(offset + at as u64, 4)]), vec![0xAA; size.min(total - at)]].concat();
    header.into_iter().chain((0..total).step_by(size).flat_map(segment)).collect()
}

pub(crate) fn udp(port: u64, payload: &[u8]) -> Vec<u8> {
    [fields(&[(50_000, 2), (port, 2), (8 + payload.len() as u64, 2), (0, 2)]), payload.into()].concat()
}

/// From 10.0.0.1 to 10.0.0.2, at level 5.
pub(crate) fn ipv4(protocol: u64, payload: &[u8]) -> Vec<u8> {
    let length = 20 + payload.len() as u64;
    let header = [(0x45A0, 2), (length, 2), (0x4000, 4), (64, 1), (protocol, 1), (0, 2), (0x0A00_0001_0A00_0002, 8)];
    [fields(&header), payload.into()].concat()
}

/// From fd00::1 to fd00::2, at level 3.
pub(crate) fn ipv6(next: u64, payload: &[u8]) -> Vec<u8> {
    let header = [(0x6600_0000, 4), (payload.len() as u64, 2), (next, 1), (64, 1)];
    [fields(&header), fields(&[(0xFD << 56, 8), (1, 8), (0xFD << 56, 8), (2, 8)]), payload.into()].concat()
}

/// The ethertype of each VLAN tag, and then that of the packet.
pub(crate) fn tagged(tags: &[u64], packet: &[u8]) -> Vec<u8> {
    let kind = if packet[0] >> 4 == 4 { 0x0800 } else { 0x86DD };
    let tags = tags.iter().flat_map(|tag| fields(&[(*tag, 2), (100, 2)]));
    tags.chain(fields(&[(kind, 2)])).chain(packet.iter().copied()).collect()
}

pub(crate) fn macs() -> Vec<u8> {
    fields(&[(0x0200_0000_0002, 6), (0x0200_0000_0001, 6)])
}

pub(crate) fn ethernet(packet: &[u8]) -> Vec<u8> {
    [macs(), tagged(&[], packet)].concat()
}

/// A pcap file. Each frame has its own snap length.
pub(crate) fn pcap<'a>(link: u32, frames: impl IntoIterator<Item = (&'a Vec<u8>, usize)>) -> NamedTempFile {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut bytes = words(&[0xA1B2_C3D4, 0x0004_0002, 0, 0, 65_535, link]);
    for (index, (frame, snap_length)) in frames.into_iter().enumerate() {
        let kept = &frame[..frame.len().min(snap_length)];
        bytes.extend(words(&[0, index as u32, kept.len() as u32, frame.len() as u32]));
        bytes.extend(kept);
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub(crate) fn whole(link: u32, frames: &[Vec<u8>]) -> NamedTempFile {
    pcap(link, frames.iter().map(|frame| (frame, usize::MAX)))
}

pub(crate) fn decode(file: impl AsRef<Path>) -> Vec<serde_json::Value> {
    let out = crate::common::finish(crate::common::homafab("decode --format json").arg(file.as_ref())).succeeded();
    serde_json::from_str(&out).unwrap()
}

/// One packet in each thing that may be around it on an Ethernet: 100 bytes of a message of 100.
pub(crate) fn wrappings() -> Vec<Vec<u8>> {
    let packet = ipv4(146, &data(2, 100, 0, 100));
    let frame = ethernet(&packet);
    let outer = |protocol, header: &[(u64, usize)], inner: &[u8]| {
        with(ethernet(&ipv4(protocol, &[&fields(header), inner].concat())), 15, &[0])
    };
    let over_udp =
        |port, header: &[(u64, usize)]| outer(17, &[], &udp(port, &[fields(header), frame.clone()].concat()));
    vec![
        [macs(), tagged(&[0x8100], &packet)].concat(),
        [macs(), tagged(&[0x88A8, 0x8100], &packet)].concat(),
        [macs(), fields(&[(0x8847, 2), (0x0001_0040, 4), (0x0001_1140, 4)]), packet.clone()].concat(),
        // With a frame check sequence, and with no length, as some NICs want it for TSO.
        [frame.clone(), vec![0xEE; 4]].concat(),
        with(frame.clone(), 16, &[0, 0]),
        outer(4, &[], &packet),
        outer(47, &[(0x2000, 2), (0x0800, 2), (7, 4)], &packet),
        outer(47, &[(0, 2), (0x6558, 2)], &frame),
        // ERSPAN's three types.
        outer(47, &[(0, 2), (0x88BE, 2)], &frame),
        outer(47, &[(0x1000, 2), (0x88BE, 2), (1, 4), (0x1000 << 48, 8)], &frame),
        outer(47, &[(0x1000, 2), (0x22EB, 2), (1, 4), (0x2000 << 48, 8), (0, 4)], &frame),
        over_udp(4_789, &[(0x08 << 56 | 0x100, 8)]),
        over_udp(6_081, &[(0x0100, 2), (0x6558, 2), (0x100, 4), (0xFFFF_0000, 4)]),
    ]
}

/// Every type, encapsulation and layout, each with what `decode` must print after the id.
pub(crate) fn specimens() -> Vec<(Vec<u8>, Vec<&'static str>)> {
    let native = |packet: Vec<u8>| ethernet(&ipv4(146, &packet));
    let in_udp = |packets: &[Vec<u8>]| ethernet(&ipv4(17, &udp(4_433, &packets.concat())));
    let older = |packet: Vec<u8>| ethernet(&ipv4(253, &packet));
    let v2 = |kind: u8, rest: &[(u64, usize)]| with(with(homa(0, 2, rest), 13, &[kind]), 18, &[0, 0]);
    let v2_segment = |offset, length: usize| {
        [fields(&[(offset, 4), (length as u64, 4), (6, 8), (1, 2), (80, 2)]), vec![0xAA; length]].concat()
    };
    let in_sequence = |packet| with(with(packet, 52, &[0xFF; 4]), 4, &[0, 0, 0x05, 0x90]);
    let mut old_acks = vec![(2, 2), (4, 8), (1, 2), (80, 2), (6, 8), (1, 2), (81, 2)];
    old_acks.extend([(0, 6); 6]);
    let hop_by_hop = fields(&[(146, 1), (0, 1), (0x0104, 2), (0, 4)]);
    vec![
        (native(data(2, 50, 0, 50)), vec!["DATA 0+50 of 50, incoming 0, cutoff version 0"]),
        (native(in_sequence(data(2, 9_000, 0, 1_424))), vec!["DATA 1424+1424 of 9000"]),
        (
            native(with(
                data(2, 50, 0, 50),
                32,
                &fields(&[(50, 4), (8, 8), (80, 2), (3, 2), (1, 1), (0xF6, 1), (900, 2)]),
            )),
            vec![
                "DATA 0+50 of 50, incoming 50, cutoff version 3, ack 8, retransmit, may be trimmed to level 6, marked at \
                 the last hop, fanning out, response limit 900",
            ],
        ),
        (native(with(homa(0x11, 3, &[(60_000, 4), (2, 1)]), 8, &[0xC0, 5])), vec!["GRANT to 60000 at level 2"]),
        (native(homa(0x12, 3, &[(0, 4), (0xFFFF_FFFF, 4), (7, 1)])), vec!["RESEND 0+all at level 7"]),
        (native(homa(0x13, 3, &[])), vec!["RPC_UNKNOWN"]),
        (native(homa(0x14, 3, &[])), vec!["BUSY"]),
        (
            native(homa(0x15, 3, &[(0, 8), (0, 8), (9 << 32 | 8, 8), (7 << 32 | 6, 8), (4, 2)])),
            vec!["CUTOFFS [0, 0, 0, 0, 9, 8, 7, 6], version 4"],
        ),
        (native(homa(0x16, 3, &[])), vec!["FREEZE"]),
        (native(homa(0x17, 3, &[])), vec!["NEED_ACK"]),
        (
            native([homa(0x18, 2, &[(2, 2), (4, 8), (80, 2), (u64::MAX - 1, 8), (81, 2)]), vec![0; 30]].concat()),
            vec!["ACK, also [4, 18446744073709551614]"],
        ),
        (native(homa(0x19, 2, &[(500_000, 4)])), vec!["START_MSG of 500000"]),
        (native(with(with(data(2, 9_000, 0, 0), 11, &[0x90]), 14, &[5, 0x90])), vec!["TRIMMED DATA 0+1424 of 9000"]),
        (native(homa(0x91, 3, &[(2, 1), (0x0307 << 48, 8), (0, 8)])), vec!["PATHS [3, 7]"]),
        // The build for mainline Linux may leave unused bytes unset, and its RESEND has no priority.
        (native(with(with(data(2, 50, 0, 50), 8, &[0xFF; 3]), 13, &[0xFF; 7])), vec!["DATA 0+50 of 50"]),
        (native(homa(0x12, 3, &[(1_424, 4), (100, 4)])), vec!["RESEND 1424+100"]),
        (ethernet(&ipv6(0, &[hop_by_hop, data(2, 50, 0, 50)].concat())), vec!["DATA 0+50 of 50"]),
        // Batches, and a segment of one on a link with jumbo frames.
        (native(batch(2, 9_000, 1_000, 3_000, 1_424)), vec!["DATA 1000+1424 ", "DATA 2424+1424 ", "DATA 3848+152 "]),
        (ethernet(&ipv6(146, &batch(2, 1_405, 0, 1_405, 1_404))), vec!["DATA 0+1404 ", "DATA 1404+1 "]),
        (native(batch(2, 90_000, 0, 17_848, 8_924)), vec!["DATA 0+8924 ", "DATA 8924+8924 "]),
        (native(batch(2, 90_000, 8_924, 8_924, 8_924)), vec!["DATA 8924+8924 "]),
        (ethernet(&ipv4(6, &in_sequence(data(2, 90_000, 0, 14_240)))), vec!["DATA 1424+14240 of 90000"]),
        (ethernet(&ipv6(6, &homa(0x11, 3, &[(9, 4), (1, 1)]))), vec!["GRANT to 9 at level 1  (as TCP)"]),
        (
            in_udp(&[with(with(data(2, 50, 0, 50), 10, &[0x80]), 14, &[0x47, 0xA2])]),
            vec!["DATA 0+50 of 50, incoming 0, cutoff version 0, timeout 500224us  (over UDP)"],
        ),
        (
            in_udp(&[sealed(with(data(3, 9, 0, 9), 10, &[0x85]))]),
            vec!["DATA 0+9 of 9, incoming 0, cutoff version 0, status NotFound  (over UDP, encrypted)"],
        ),
        (
            in_udp(&[(0, 1_388), (1_388, 1_388), (2_776, 224)].map(|(at, size)| sealed(data(2, 3_000, at, size)))),
            vec!["DATA 0+1388 ", "DATA 1388+1388 ", "DATA 2776+224 "],
        ),
        (
            in_udp(&[data(2, 10, 0, 10), data(4, 10, 0, 10), homa(0x14, 6, &[])]),
            vec!["DATA 0+10 of 10", "DATA 0+10 of 10", "BUSY"],
        ),
        (in_udp(&[sealed(homa(0x11, 3, &[(9, 4), (1, 1), (0, 1)]))]), vec!["GRANT to 9 at level 1"]),
        (in_udp(&[homa(0x92, 77, &[(3, 1), (0, 8)])]), vec!["SESSION Hello  (over UDP)"]),
        (
            older(
                [
                    homa(0x10, 2, &[(9, 4), (9, 4), (6, 8), (1, 2), (80, 2), (3, 2), (1, 1), (0xFF, 1), (4, 4)]),
                    vec![0; 5],
                ]
                .concat(),
            ),
            vec!["DATA 4+5 of 9, incoming 9, cutoff version 3, ack 6, retransmit  (layout of 6.1)"],
        ),
        (older(batch(2, 9_000, 0, 2_000, 1_424)), vec!["DATA 0+1424 ", "DATA 1424+576 "]),
        (older(homa(0x18, 2, &old_acks)), vec!["ACK, also [4, 6]  (layout of 6.1)"]),
        (
            older(
                [v2(0x10, &[(2_000, 4), (2_000, 4), (3, 2), (0, 2)]), v2_segment(0, 1_420), v2_segment(1_420, 580)]
                    .concat(),
            ),
            vec!["DATA 0+1420 of 2000, incoming 2000, cutoff version 3, ack 6  (layout of 2.0)", "DATA 1420+580 "],
        ),
        (older(v2(0x11, &[(9, 4), (1, 1)])), vec!["GRANT to 9 at level 1  (layout of 2.0)"]),
    ]
}

/// TCP, UDP and protocol 253 that come close to Homa's marks.
pub(crate) fn strangers() -> Vec<Vec<u8>> {
    let syn = fields(&[(40_000, 2), (80, 2), (1, 4), (0, 4), (0x5002, 2), (1_000, 2), (0, 2), (0xB97D, 2)]);
    let request = [with(with(syn.clone(), 13, &[0x18]), 7, &[2]), b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".into()].concat();
    let other_offset = with(data(2, 50, 0, 50), 12, &[0x60]);
    [ipv4(6, &syn), ipv4(6, &request), ipv4(17, &udp(4_433, &other_offset)), ipv4(253, &[0; 60])]
        .map(|packet| ethernet(&packet))
        .into()
}
