//! Paths that carry only shorter packets than a host would send.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use homafab_base::frame::{ETHERNET_HEADER, IpHeader};
use homafab_base::{Engine, Faults, Time};
use homafab_proto::Error;

use crate::module::{BUILDS, From, Pair, live_config};
use crate::net::*;

fn jumbo(is_ipv6: bool) -> Net {
    let mut config = live_config();
    config.mtu = 9_000;
    if is_ipv6 { Net::ipv6(2, config) } else { Net::new(2, config) }
}

/// From now on, drops longer packets without a word. Returns where it keeps the length of the longest that it has passed.
fn limit_path(net: &mut Net, mtu: usize) -> Rc<Cell<usize>> {
    let longest = Rc::new(Cell::new(0));
    let own = longest.clone();
    net.filter = Box::new(move |_, frame| {
        let length = frame.len() - ETHERNET_HEADER;
        if length <= mtu {
            own.set(own.get().max(length));
        }
        length <= mtu
    });
    longest
}

fn timed_call(net: &mut Net, length: usize) -> Duration {
    let (start, call) = (net.now, net.call(0, 1, body(1, length)));
    assert!(net.finish(call) == Ok(body(1, length)), "{length} bytes");
    net.now - start
}

fn reductions(net: &Net) -> Vec<u64> {
    net.hosts.iter().map(|host| host.engine.metrics().mtu_reductions).collect()
}

/// Has a router answer the client's first full packet with "too big".
fn report_too_big(net: &mut Net, mtu: u16) {
    let (mut sent, mut icmp, client) = (Vec::new(), Vec::new(), net.address(0).ip());
    while sent.len() < 9_000 {
        net.hosts[0].engine.transmit(net.now, &mut sent).unwrap();
    }
    let (protocol, kind) = if client.is_ipv4() { (1, [3, 4]) } else { (58, [2, 0]) };
    let message = [&kind[..], &[0; 4], &mtu.to_be_bytes(), &sent[ETHERNET_HEADER..ETHERNET_HEADER + 200]].concat();
    IpHeader { src: net.address(1).ip(), dst: client, protocol, tos: 0 }.build(&mut icmp, |out| out.extend(&message));
    net.hosts[0].engine.receive(net.now, &icmp);
}

#[test]
fn icmp_too_big_shrinks_the_packets_of_the_call_at_once() {
    for is_ipv6 in [false, true] {
        let mut net = jumbo(is_ipv6);
        net.hosts[1].respond = |request| body(request.len() as u64, 8);
        let (longest, call) = (limit_path(&mut net, 1_337), net.call(0, 1, body(1, 100_000)));
        report_too_big(&mut net, 1_337);
        assert_eq!(net.finish(call), Ok(body(100_000, 8)));
        assert!(net.now - Time::ZERO < MS);
        assert_eq!(longest.get(), 1_337);
    }
}

#[test]
fn an_mtu_below_the_least_ends_the_call() {
    let mut net = jumbo(false);
    let call = net.call(0, 1, body(1, 100_000));
    report_too_big(&mut net, 575);
    assert_eq!(net.finish(call), Err(Error::PacketTooBig { mtu: 575 }));
}

#[test]
fn a_black_hole_is_found_by_each_end_and_remembered() {
    for (mtu, found) in [(8_999, 4_000), (1_500, 1_500), (1_460, 1_450), (1_280, 1_280), (1_000, 576)] {
        // All of the first is lost, the end of the second arrives, and the third needs grants.
        for (length, is_ipv6) in [(17_808, true), (18_000, false), (300_000, false)] {
            let mut net = jumbo(is_ipv6);
            limit_path(&mut net, mtu);
            assert!(timed_call(&mut net, length) < 100 * MS, "{length} bytes at MTU {mtu}");
            let longest = limit_path(&mut net, 9_000);
            assert!(timed_call(&mut net, length) < MS, "{length} bytes at MTU {mtu}");
            assert_eq!(longest.get(), found);
            assert_eq!(reductions(&net), [1, 1]);
        }
    }
}

#[test]
fn a_path_may_shrink_twice_under_one_message() {
    let mut net = jumbo(false);
    let call = net.call(0, 1, body(1, 1_000_000));
    net.run_for(MS / 10);
    limit_path(&mut net, 1_500);
    while reductions(&net)[0] == 0 {
        net.run_for(MS / 50);
    }
    limit_path(&mut net, 1_400);
    assert!(net.finish(call) == Ok(body(1, 1_000_000)));
    assert_eq!(reductions(&net), [2, 1]);
}

#[test]
fn full_packets_are_tried_again_after_ten_minutes() {
    let mut net = jumbo(false);
    limit_path(&mut net, 1_500);
    timed_call(&mut net, 20_000);
    let longest = limit_path(&mut net, 9_000);
    for (calls, expected) in [(19, 1_500), (2, 9_000)] {
        for _ in 0..calls {
            net.run_for(Duration::from_secs(30));
            timed_call(&mut net, 20_000);
        }
        assert_eq!(longest.get(), expected);
    }
}

#[test]
fn heavy_loss_and_an_outage_are_not_taken_for_a_black_hole() {
    let faults = Faults { loss: 0.2, duplicate: 0.1, reorder: 0.2 };
    let mut net = jumbo(false).with_faults(faults, 2 * MS, 1);
    for _ in 0..300 {
        timed_call(&mut net, 100_000);
    }
    let (call, end) = (net.call(0, 1, body(1, 100_000)), net.now + 500 * MS);
    net.filter = Box::new(move |now, _| now > end);
    assert!(net.finish(call).is_ok());
    assert!(net.hosts[0].engine.metrics().packets_retransmitted > 500);
    assert_eq!(reductions(&net), [0, 0]);
}

/// The module drops a packet that overlaps what it has, so shorter packets must fit the holes that longer ones left.
#[test]
fn linux_of_any_generation_takes_the_shorter_packets() {
    for (build, caller) in BUILDS.into_iter().flat_map(|build| [(build, From::Us), (build, From::Linux)]) {
        for length in [18_000, 100_000] {
            let mut config = live_config();
            config.mtu = 9_000;
            let mut pair = Pair::with(build, config);
            pair.filter = Box::new(|_, packet| packet.len() + 20 <= 1_500);
            assert!(pair.call(caller, body(1, length)).is_ok(), "{build:?}, {caller:?}, {length}");
            assert!(pair.call(caller, body(2, length)).unwrap() < MS, "{build:?}, {caller:?}, {length}");
        }
    }
}
