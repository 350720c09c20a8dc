//! What the P4 program does with each kind of packet.

use std::collections::BTreeSet;

use homafab_base::{Cutoffs, Level, Port};
use homafab_controller::{Fabric, Policy};
use homafab_proto::wire::{Content, Data};

use crate::bench::*;

#[test]
fn unscheduled_data_takes_the_level_of_its_length_on_both_sides_of_each_cutoff() {
    let mut bench = Bench::new();
    let cases = [
        (1, 7),
        (200, 7),
        (201, 6),
        (2_800, 6),
        (2_801, 5),
        (15_000, 5),
        (15_001, 4),
        ((1 << 20) + 9, 4),
        (u32::MAX, 4),
    ];
    for (to, (length, level)) in [H1, H2_V6].into_iter().flat_map(|to| cases.map(|case| (to, case))) {
        assert_eq!(bench.level_of(&homa(to, 1, Content::Data(first(length)))), level, "{length} to {to}");
    }
}

#[test]
fn scheduled_and_resent_data_keep_the_level_in_the_header() {
    let mut bench = Bench::new();
    let data = |offset, retransmit| homa(H1, 2, Content::Data(Data { offset, retransmit, ..first(50_000) }));
    assert_eq!([data(9_999, false), data(10_000, false), data(0, true)].map(|frame| bench.level_of(&frame)), [4, 2, 2]);
    for (offset, level) in [(9_999, 4), (10_000, 2)] {
        let mut in_sequence = data(offset, false);
        in_sequence[34 + 52..34 + 56].fill(0xFF);
        assert_eq!(bench.level_of(&in_sequence), level);
    }
}

#[test]
fn control_packets_take_the_top_level_in_use() {
    let mut bench = Bench::new();
    let grant = homa(H1, 0, Content::Grant { offset: 1, priority: 0 });
    assert_eq!(bench.level_of(&grant), 7);
    bench.controller.push(&Policy::uniform(Cutoffs::from_limits(Level::top_of(3), &[]))).unwrap();
    assert_eq!(bench.level_of(&grant), 2);
}

#[test]
fn a_destination_with_cutoffs_uses_them_and_with_none_the_sender_decides() {
    let mut bench = Bench::new();
    let mut policy = Policy::default();
    policy.destinations.insert(H2_V6.parse().unwrap(), Cutoffs::from_limits(Level::HIGHEST, &[10]));
    bench.controller.push(&policy).unwrap();
    assert_eq!([H1, H2_V6].map(|to| bench.level_of(&homa(to, 3, Content::Data(first(50))))), [3, 6]);
}

#[test]
fn other_traffic_goes_by_its_dscp() {
    let mut bench = Bench::new();
    let cut_short = ip(H1, 146, 0, &homa(H1, 0, Content::Data(first(50)))[34..80]);
    assert_eq!(
        [udp(56 << 2, 100), udp(8 << 2, 100), udp(46 << 2, 100), cut_short].map(|frame| bench.level_of(&frame)),
        [7, 1, 0, 0]
    );
}

#[test]
fn routing_rewrites_the_addresses_and_the_ttl_and_nothing_else() {
    let frame = udp(0, 100);
    let mut expected = with_ipv4_header(frame.clone(), |frame| frame[22] = 63);
    expected[..12].copy_from_slice(&[2, 0, 10, 0, 0, 1, 2, 1, 0, 0, 0, 0]);
    let sent = Bench::new().pass(&frame);
    assert_eq!((sent.len(), sent[0].1, &sent[0].2), (1, Port(1), &expected));
}

#[test]
fn homa_is_found_behind_ip_options_but_not_in_later_fragments() {
    let mut bench = Bench::new();
    let short = homa(H1, 0, Content::Data(first(50)));
    let with_options = with_ipv4_header(short.clone(), |frame| {
        frame.splice(34..34, [1; 40]);
        (frame[14], frame[17]) = (0x4F, frame[17] + 40);
    });
    assert_eq!(bench.level_of(&with_options), 7);
    assert_eq!(bench.pass(&with_ipv4_header(short, |frame| frame[21] = 1))[0].2[15], 0);
}

#[test]
fn expired_damaged_and_runt_frames_are_dropped_and_counted() {
    let mut bench = Bench::new();
    let mut damaged = udp(0, 100);
    damaged[25] ^= 1;
    let mut expired_v6 = ip(H2_V6, UDP, 0, &[0; 8]);
    expired_v6[21] = 1;
    for frame in [with_ipv4_header(udp(0, 100), |frame| frame[22] = 1), expired_v6, damaged, vec![0; 13], Vec::new()] {
        assert!(bench.pass(&frame).is_empty());
    }
    assert_eq!(bench.controller.target().counts().pipeline_drops, 5);
}

#[test]
fn arp_floods_and_known_macs_do_not() {
    let mut bench = Bench::new();
    let mut arp = [[0xFF; 12].as_slice(), &[0x08, 0x06], &[0; 28]].concat();
    let ports = |sent: Vec<Sent>| sent.iter().map(|(_, port, _)| port.0).collect::<Vec<_>>();
    assert_eq!(ports(bench.pass(&arp)), [1, 2, 3]);
    arp[..6].copy_from_slice(&[2, 0, 10, 0, 0, 3]);
    assert_eq!(ports(bench.pass(&arp)), [3]);
}

#[test]
fn homa_is_sprayed_over_the_spines_and_a_flow_keeps_to_one() {
    let mut bench = Bench::in_fabric(&Fabric::leaf_spine(2, 3, 1));
    let mut uplinks =
        |frames: Vec<Vec<u8>>| frames.iter().map(|frame| bench.pass(frame)[0].1.0).collect::<BTreeSet<_>>();
    let flow = |port: u8| ip("10.0.0.2", 6, 0, &[0, port, 0, 80]);
    assert_eq!(uplinks(vec![homa("10.0.0.2", 0, Content::Data(first(50))); 50]), [2, 3, 4].into());
    assert_eq!(uplinks(vec![flow(1); 50]).len(), 1);
    assert_eq!(uplinks((0..50).map(flow).collect()), [2, 3, 4].into());
}

#[test]
fn no_cut_of_any_frame_upsets_the_switch() {
    let mut bench = Bench::new();
    for frame in [H1, H2_V6].map(|to| homa(to, 0, Content::Data(first(50)))) {
        for length in 14..frame.len() {
            assert!(bench.pass(&frame[..length]).iter().all(|(_, _, out)| out.len() == length));
        }
    }
}
