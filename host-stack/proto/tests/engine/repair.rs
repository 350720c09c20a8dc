//! Fast repair, against an RTO of 10 ms and an RTT of under 10 us.

use std::time::Duration;

use homafab_base::{Faults, Time};
use homafab_proto::Config;

use crate::net::*;

fn repairing(fast_repair: bool) -> Config {
    let mut config = config(10_000);
    (config.resend_after, config.fast_repair) = (10 * MS, fast_repair);
    config
}

/// How long an echo takes if the frame with that number is lost, and how many frames there were.
fn losing(number: usize, length: usize, server_repairs: bool) -> (Duration, u64) {
    let (mut net, mut seen) = (Net::new(2, repairing(true)), 0);
    net.restart(1, repairing(server_repairs));
    net.filter = Box::new(move |_, _| {
        seen += 1;
        seen != number
    });
    let call = net.call(0, 1, body(1, length));
    assert_eq!(net.finish(call), Ok(body(1, length)));
    assert_eq!(net.hosts[1].served.len(), 1);
    (net.now - Time::ZERO, net.hosts.iter().map(|host| host.engine.metrics().packets_sent).sum())
}

#[test]
fn whichever_packet_is_lost_costs_a_few_round_trips() {
    for length in [100, 4_000, 60_000] {
        let (clean, frames) = losing(0, length, true);
        for number in 1..=frames as usize {
            let delay = losing(number, length, true).0.saturating_sub(clean);
            assert!(delay < Duration::from_micros(60), "frame {number} of {length} bytes cost {delay:?}");
        }
    }
}

#[test]
fn a_server_without_it_still_runs_each_request_once() {
    assert!(losing(1, 100, false).0 < MS);
    for number in 2..10 {
        assert!(losing(number, 4_000, false).0 < 25 * MS);
    }
}

#[test]
fn reordering_is_soon_no_longer_taken_for_loss() {
    let faults = Faults { reorder: 0.2, ..Faults::default() };
    let mut net = Net::new(2, repairing(true)).with_faults(faults, Duration::from_micros(40), 1);
    for tag in 0..10 {
        let call = net.call(0, 1, body(tag, 1_000_000));
        assert_eq!(net.finish(call), Ok(body(tag, 1_000_000)));
    }
    let metrics = net.hosts[0].engine.metrics();
    assert!(metrics.packets_retransmitted > 0);
    assert!(metrics.packets_retransmitted < metrics.packets_sent / 100, "{metrics:?}");
}

#[test]
fn a_loss_amid_a_long_message_is_repaired_before_its_end() {
    let packet_time = Duration::from_nanos(1_231);
    let clean = losing(0, 500_000, true).0;
    // One of two frames in a row is DATA, and the other its GRANT.
    let delay = (100..102).map(|number| losing(number, 500_000, true).0).max().unwrap().saturating_sub(clean);
    assert!(delay > Duration::ZERO);
    assert!(delay < 3 * packet_time, "{delay:?}");
}
