//! Shortest first, the FIFO share, and timers that suit the link.

use std::time::Duration;

use bytes::Bytes;
use homafab_base::Time;
use homafab_proto::Config;
use homafab_proto::wire::Content;

use crate::net::*;

/// The link time of a message in full packets.
fn link_time(config: &Config, length: usize) -> Duration {
    config.link_rate.time_for((length + length.div_ceil(1424) * 114) as u64)
}

fn one_way(hosts: u8, config: Config) -> Net {
    let mut net = Net::new(hosts, config);
    net.hosts.iter_mut().for_each(|host| host.respond = |_| Bytes::from_static(b"k"));
    net
}

fn retransmissions(net: &Net) -> u64 {
    net.hosts.iter().map(|host| host.engine.metrics().packets_retransmitted).sum()
}

#[test]
fn an_incast_finishes_one_message_after_another_with_little_sent_twice_at_any_rate() {
    for mbps in [10, 100, 10_000] {
        let mut net = one_way(9, config(mbps));
        let calls: Vec<_> = (1..9).map(|from| net.call(from, 0, vec![0; 1_000_000].into())).collect();
        calls.into_iter().for_each(|call| drop(net.finish(call).unwrap()));
        let one = link_time(&net.config, 1_000_000);
        let turns: Vec<_> =
            net.hosts[0].served.iter().map(|(_, at)| (*at - Time::ZERO).div_duration_f64(one)).collect();
        assert!((1..).zip(&turns).all(|(place, turn)| *turn < f64::from(place) + 0.4), "{mbps}: {turns:?}");
        assert!(turns[7] < 8.05 && retransmissions(&net) < 30, "{mbps}: {turns:?} {}", retransmissions(&net));
    }
}

#[test]
fn a_sender_serves_its_shortest_message_first() {
    let mut net = one_way(4, config(1_000));
    let calls = [(1, 900_000), (2, 300_000), (3, 600_000)].map(|(to, length)| net.call(0, to, vec![0; length].into()));
    let ends = calls.map(|call| net.finish(call).map(|_| net.results[&call].0 - Time::ZERO).unwrap());
    assert!(ends[1] < link_time(&net.config, 340_000) && ends[2] < link_time(&net.config, 980_000), "{ends:?}");
}

#[test]
fn overcommitment_keeps_the_link_busy_while_the_best_sender_is_not() {
    let time_for_second = |overcommit| {
        let mut config = config(1_000);
        (config.overcommit, config.fifo_share) = (overcommit, 0.0);
        let mut net = one_way(4, config);
        // Host 1 has host 0's best message, but sends its shorter one to host 3 first.
        net.call(1, 0, vec![0; 500_000].into());
        net.run_for(MS / 10);
        net.call(1, 3, vec![0; 400_000].into());
        let second = net.call(2, 0, vec![0; 510_000].into());
        net.finish(second).unwrap();
        net.now - Time::ZERO
    };
    assert!(time_for_second(8) < time_for_second(1) / 2);
}

#[test]
fn a_loss_costs_a_time_that_follows_the_link() {
    for (mbps, most) in [(10, 60 * MS), (400_000, MS / 8)] {
        let mut net = Net::new(2, config(mbps));
        let mut is_first = true;
        net.filter = Box::new(move |_, _| !std::mem::take(&mut is_first));
        let call = net.call(0, 1, body(1, 50));
        net.finish(call).unwrap();
        assert!(net.now - Time::ZERO < most, "{mbps}: {:?}", net.now);
    }
}

#[test]
fn timers_learn_a_round_trip_far_longer_than_the_configured_one() {
    let mut net = Net::new(2, config(400_000)).with_delay(20 * MS);
    let mut resends = Vec::new();
    for tag in 0..3 {
        let (frames, call) = (net.record(), net.call(0, 1, body(tag, 50)));
        net.finish(call).unwrap();
        resends.push(
            frames
                .borrow()
                .iter()
                .filter(|frame| matches!(parse(frame).unwrap().content, Content::Resend { .. }))
                .count(),
        );
    }
    assert!(resends[0] > 0 && resends[1..] == [0, 0], "{resends:?}");
}

/// How long a 1 MB message takes while shorter ones offer `load`, and how long its FIFO share alone would.
///
/// They compete for its receiver's link or, with `at_sender`, for its sender's.
fn beside_shorter_messages(load: f64, fifo_share: f64, at_sender: bool) -> (Option<Duration>, Duration) {
    const SHORTER: usize = 40_000;
    let mut config = config(1_000);
    config.fifo_share = fifo_share;
    let predicted = link_time(&config, 1_000_000).div_f64(0.05);
    let (gap, mut net) = (link_time(&config, SHORTER).div_f64(load), one_way(6, config));
    let long = net.call(1, 0, vec![0; 1_000_000].into());
    for other in (2..6).cycle() {
        let (from, to) = if at_sender { (1, other) } else { (other, 0) };
        net.call(from, to, vec![0; SHORTER].into());
        net.run_for(gap);
        if net.results.contains_key(&long) || net.now > Time::ZERO + predicted.mul_f64(1.5) {
            break;
        }
    }
    (net.results.get(&long).map(|(at, _)| *at - Time::ZERO), predicted)
}

#[test]
fn under_90_percent_load_a_long_message_finishes_within_its_fifo_share() {
    for at_sender in [false, true] {
        let (time, predicted) = beside_shorter_messages(0.9, 0.05, at_sender);
        let ratio = time.unwrap().div_duration_f64(predicted);
        println!("90% load, at sender {at_sender}: {ratio:.3} of {predicted:?}");
        // It gets the idle tenth of the link, and at most its share on top of that.
        assert!((0.33..0.55).contains(&ratio), "{ratio}");
    }
}

#[test]
fn under_overload_only_the_fifo_share_lets_a_long_message_finish() {
    for at_sender in [false, true] {
        let (time, predicted) = beside_shorter_messages(1.1, 0.05, at_sender);
        let ratio = time.unwrap().div_duration_f64(predicted);
        println!("110% load, at sender {at_sender}: {ratio:.3} of {predicted:?}");
        // At a receiver it gains a little more, by sharing the lowest level with the worst of the others.
        assert!((0.6..1.05).contains(&ratio), "{ratio}");
        assert_eq!(beside_shorter_messages(1.1, 0.0, at_sender).0, None);
    }
}
