//! The traffic manager, and ECN.

use std::time::Duration;

use homafab_base::frame::IpPacket;
use homafab_base::{Port, Time};

use crate::bench::*;

#[test]
fn a_saturated_port_delivers_its_rate_for_any_sizes_and_levels() {
    let mixes: [&[(u8, usize)]; 4] =
        [&[(0, 64)], &[(0, 1514)], &[(7, 64), (0, 1514)], &[(1, 900), (3, 64), (4, 1514), (6, 300)]];
    for mix in mixes {
        let mut bench = Bench::new();
        for (level, length) in mix.iter().cycle().take(10_000) {
            bench.receive(&udp(level << 5, *length));
            bench.now += LINK.frame_time(*length) / 3;
        }
        let sent = bench.drain();
        let bits: usize = sent.iter().map(|(_, _, frame)| (frame.len() + 24) * 8).sum();
        let rate = bits as f64 / (bench.now - Time::ZERO).as_secs_f64();
        assert!((rate / 100e6 - 1.0).abs() < 1e-6, "{mix:?}: {rate}");
        assert!(bench.controller.target().counts().buffer_drops > 0);
    }
}

#[test]
fn a_full_high_queue_starves_the_low_one() {
    let mut bench = Bench::new();
    for _ in 0..1_000 {
        [6, 6, 5].into_iter().for_each(|level| bench.receive(&udp(level << 5, 1514)));
        bench.now += LINK.frame_time(1514);
    }
    let levels: Vec<_> = bench.drain().iter().map(|(_, _, frame)| tos(frame) >> 5).collect();
    assert!(levels.is_sorted_by(|a, b| a >= b) && levels[1_000] == 6 && levels.last() == Some(&5));
}

#[test]
fn one_queue_leaves_room_in_the_buffer_for_the_others() {
    let mut bench = Bench::new();
    (0..500).for_each(|_| bench.receive(&udp(0, 1514)));
    let peak = bench.controller.target().take_port_stats(Port(1)).peak_bytes;
    assert!(peak.abs_diff(BUFFER * 8 / 9) < 1514, "{peak}");
    bench.receive(&udp(7 << 5, 100));
    assert_eq!(bench.drain()[1].2.len(), 100);
}

#[test]
fn a_late_caller_costs_no_bandwidth() {
    let mut bench = Bench::new();
    (0..100).for_each(|_| bench.receive(&udp(0, 1226)));
    bench.now += Duration::from_secs(1);
    bench.receive(&udp(0, 1226));
    assert_eq!(bench.sent.last().unwrap().0, Time::ZERO + Duration::from_millis(10));
}

#[test]
fn an_incast_marks_ect_packets_and_no_others() {
    for (to, port) in [(H1, 1), (H2_V6, 2)] {
        for ecn in [0b00, 0b01, 0b10] {
            let mut bench = Bench::new();
            (0..100).for_each(|_| bench.receive(&ip(to, UDP, ecn, &[0; 1400])));
            let sent = bench.drain();
            assert!(
                sent.iter().all(|(_, out, frame)| out.0 == port && IpPacket::from_frame(frame).unwrap().is_intact())
            );
            // One is on the wire, and about 30,000 bytes wait unmarked behind it.
            let unmarked = if ecn == 0 { 100 } else { 1 + 375usize.div_ceil(sent[0].2.len().div_ceil(80)) };
            let expected = (0..100).map(|index| if index < unmarked { ecn } else { 0b11 });
            assert!(sent.iter().map(|(_, _, frame)| tos(frame) & 3).eq(expected), "{to} {ecn}");
            assert_eq!(bench.controller.queues().unwrap()[0].marks, 100 - unmarked as u64);
        }
    }
}

#[test]
fn a_link_without_a_queue_marks_nothing() {
    let mut bench = Bench::new();
    for _ in 0..500 {
        bench.receive(&udp(0b10, 1514));
        bench.now += LINK.frame_time(1514);
    }
    assert_eq!(bench.drain().iter().filter(|(_, _, frame)| tos(frame) == 0b10).count(), 500);
}

#[test]
fn forwarding_allocates_nothing_once_the_buffers_exist() {
    let mut bench = Bench::new();
    let frames =
        [udp(2, 1514), homa(H1, 0, homafab_proto::wire::Content::Data(first(50))), ip("10.9.9.9", UDP, 0, &[0; 1400])];
    let (switch, mut now) = (bench.controller.target(), Time::ZERO);
    let mut burst = || {
        frames.iter().cycle().take(60).for_each(|frame| switch.receive(now, Port(4), frame, &mut |_, _, _| {}));
        now += Duration::from_secs(1);
    };
    (0..200).for_each(|_| burst());
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| burst())).count_total, 0);
}
