//! `decode` and sizes from a capture, on Homa as real hosts and switches show it.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common::{Finished, finish, homafab};
use crate::frames::*;

fn text(file: &NamedTempFile) -> String {
    finish(homafab("decode").arg(file.path())).succeeded()
}

fn compute(file: &NamedTempFile) -> Finished {
    finish(homafab("cutoffs compute --format json").arg(file.path()))
}

/// How many messages a capture has, and their mean size.
fn messages(file: &NamedTempFile) -> (u64, f64) {
    let plan: Value = serde_json::from_str(&compute(file).succeeded()).unwrap();
    (plan["input"]["rows"].as_u64().unwrap(), plan["input"]["mean"].as_f64().unwrap().round())
}

pub(crate) fn decode_reads_every_encapsulation_and_layout() {
    let (mut frames, expected): (Vec<_>, Vec<_>) = specimens().into_iter().unzip();
    frames.extend(strangers());
    let (out, expected) = (text(&whole(ETHERNET, &frames)), expected.concat());
    for (line, expected) in out.lines().zip(&expected) {
        let content = line.split_once("  id ").and_then(|(_, rest)| rest.split_once("  ")).map(|(_, content)| content);
        assert!(content.is_some_and(|content| content.starts_with(expected)), "expected {expected:?} in {line:?}");
    }
    assert_eq!(out.lines().count(), expected.len(), "{out}");
}

pub(crate) fn decode_says_how_a_packet_travels() {
    let packet = data(2, 50, 0, 50);
    let frames = [ipv4(146, &packet), ipv4(6, &packet), ipv6(17, &udp(4_433, &sealed(packet)))];
    let found = decode(whole(101, &frames));
    let keys = ["encapsulation", "src_port", "dst_port", "level", "sealed", "payload_bytes"];
    assert_eq!(
        json!(found.iter().map(|packet| keys.map(|key| &packet[key])).collect::<Vec<_>>()),
        json!([
            ["ip", 40_000, 4_000, 5, null, 50],
            ["tcp", 40_000, 4_000, 5, null, 50],
            ["udp", 50_000, 4_433, 3, true, 50]
        ])
    );
}

pub(crate) fn every_link_type_and_tunnel_gives_the_same_packet() {
    let packet = ipv4(146, &data(2, 100, 0, 100));
    let cooked = |tags| [fields(&[(0, 2), (1, 2), (6, 2), (0, 8)]), tagged(tags, &packet)].concat();
    let cooked_2 = [fields(&[(0x8100, 2), (0, 8), (0, 8), (0, 2), (100, 2), (0x0800, 2)]), packet.clone()].concat();
    let loopback = [vec![2, 0, 0, 0], packet.clone()].concat();
    for (link, frames) in [
        (ETHERNET, wrappings()),
        (113, vec![cooked(&[]), cooked(&[0x8100])]),
        (276, vec![cooked_2]),
        (0, vec![loopback]),
    ] {
        let out = text(&whole(link, &frames));
        let expected = "10.0.0.1:40000 > 10.0.0.2:4000  level 5  id 2  DATA 0+100 of 100,";
        assert_eq!(out.lines().filter(|line| line.contains(expected)).count(), frames.len(), "{out}");
    }

    // BIG TCP: 16 bits cannot hold the length, so the field is zero.
    let big = data(2, 500_000, 0, 100_000);
    let frames = [with(ipv4(6, &big), 2, &[0, 0]), with(ipv6(6, &big), 4, &[0, 0])];
    for file in [whole(101, &frames), pcap(101, frames.iter().map(|frame| (frame, 128)))] {
        assert_eq!(decode(file).iter().map(|packet| &packet["payload_bytes"]).collect::<Vec<_>>(), [100_000; 2]);
    }
}

pub(crate) fn a_message_counts_once_however_it_was_captured() {
    let native = |packet: Vec<u8>| ipv4(146, &packet);
    let forwarded = native(data(2, 100, 0, 100));
    let frames = [
        // As it enters a router, as it leaves, and as it is sent again.
        forwarded.clone(),
        with(forwarded.clone(), 8, &[63]),
        with(forwarded.clone(), 20 + 48, &[1]),
        // Its response, and another host's request with the same id.
        native(data(3, 200, 0, 200)),
        with(forwarded, 15, &[9]),
        // Announced twice, and sent by two paths.
        native(homa(0x19, 4, &[(50_000, 4)])),
        native(homa(0x19, 4, &[(50_000, 4)])),
        native(data(4, 50_000, 0, 1_424)),
        native(with(with(data(4, 50_000, 1_424, 1_424), 8, &[0xC0, 1]), 0, &40_001u16.to_be_bytes())),
        // GRO has hidden the first packet, or a switch has trimmed it.
        native(data(6, 3_000, 1_424, 1_424)),
        native(with(data(8, 2_000, 0, 0), 11, &[0x90])),
        ipv4(6, &data(10, 20_000, 0, 20_000)),
        native(batch(12, 4_000, 0, 4_000, 1_424)),
        ipv4(17, &udp(4_433, &[14, 16].map(|id| sealed(data(id, 300, 0, 300))).concat())),
        native(homa(0x11, 99, &[(70_000, 4), (0, 1)])),
    ];
    let total = 100 + 200 + 100 + 50_000 + 3_000 + 2_000 + 20_000 + 4_000 + 2 * 300;
    assert_eq!(messages(&whole(101, &frames)), (10, f64::from(total) / 10.0));
}

pub(crate) fn a_short_snap_length_gives_what_it_kept_or_says_so() {
    let frames = [data(2, 100, 0, 100), data(4, 1_000, 0, 1_000)].map(|packet| ethernet(&ipv4(146, &packet)));
    let snapped = |length| pcap(ETHERNET, frames.iter().map(|frame| (frame, length)));
    assert_eq!(messages(&snapped(68)), (2, 550.0));
    assert!(text(&snapped(68)).contains("id 2  DATA of 100, the rest unreadable: the capture kept only 34 of its 156"));
    assert_eq!(decode(snapped(68))[1]["partial"]["message_length"], 1_000);
    compute(&snapped(64)).failed(2, "in 2 frames the snap length may have cut off a message's length");

    // The first of two messages in a super-datagram is all that is left.
    let datagram = ethernet(&ipv4(17, &udp(4_433, &[data(2, 300, 0, 300), data(4, 300, 0, 300)].concat())));
    let file = pcap(ETHERNET, [(&datagram, 128)]);
    assert!(compute(&file).err.contains("note: in 1 frames the snap length"));
    assert!(
        text(&file).contains("DATA 0+300 of 300, incoming 0, cutoff version 0  (over UDP, a super-packet, cut short)")
    );

    // The first boundary of a batch gives all the others.
    let batch = ethernet(&ipv4(146, &batch(2, 9_000, 0, 3_000, 1_424)));
    let found = decode(pcap(ETHERNET, [(&batch, 1_600)]));
    assert_eq!(found.iter().map(|packet| &packet["payload_bytes"]).collect::<Vec<_>>(), [1_424, 1_424, 152]);
}

pub(crate) fn damaged_frames_do_no_harm() {
    let mut frames = Vec::new();
    for frame in specimens().into_iter().map(|(frame, _)| frame).chain(wrappings()) {
        let frame = &frame[..frame.len().min(1_600)];
        for at in 12..frame.len().min(110) {
            frames.extend([0, 0xFF].map(|byte| with(frame.into(), at, &[byte])));
            frames.push(frame[..at].into());
        }
    }
    let file = whole(ETHERNET, &frames);
    assert!(text(&file).lines().count() > frames.len() / 2);
    assert!(messages(&file).0 > 100);
}
