//! Frames and applications that try to exhaust or upset the engine.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use homafab_base::Engine;
use homafab_proto::wire::{Content, Data};
use homafab_proto::{Config, Error, Refused};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::net::*;

/// Requests that are arriving or unread may take a quarter of this.
const CAP: usize = 32 << 20;

fn capped(max_message: u32) -> Config {
    let mut config = config(100_000);
    (config.memory, config.max_message) = (CAP.max(7 * max_message as usize), max_message);
    config
}

/// The first packet of a message, from a host that will never be heard from again.
fn opening(sender: u32, to: SocketAddr, message_length: u32, offset: u32) -> Vec<u8> {
    let data = Data {
        message_length,
        incoming: 10_000,
        offset,
        ack: None,
        cutoff_version: 0,
        retransmit: false,
        extensions: Default::default(),
        payload: &[1; 1_400],
    };
    frame((Ipv4Addr::from_bits(0x0B00_0000 + sender), 9).into(), to, 2, Content::Data(data))
}

/// The most heap that was in use while 100,000 strangers each sent one such packet.
fn flood(net: &mut Net, message_length: u32) -> usize {
    let (to, mut out) = (net.address(1), Vec::new());
    let heap = allocation_counter::measure(|| {
        for sender in 0..100_000 {
            net.now += Duration::from_micros(1);
            net.hosts[1].engine.receive(net.now, &opening(sender, to, message_length, 0));
            while net.hosts[1].engine.transmit(net.now, &mut out).is_some() {}
        }
    });
    heap.bytes_max as usize
}

#[test]
fn a_claimed_length_is_not_allocated() {
    let mut net = Net::new(2, capped(Config::LONGEST_MESSAGE));
    let frames = [0, (64 << 20) - 1_400].map(|offset| opening(offset, net.address(1), 64 << 20, offset));
    let heap =
        allocation_counter::measure(|| frames.iter().for_each(|frame| net.hosts[1].engine.receive(net.now, frame)));
    assert!(heap.bytes_max < 20_000 && net.hosts[1].engine.metrics().rpcs == 2, "{heap:?}");
}

#[test]
fn half_sent_messages_stay_under_the_cap_and_shut_nobody_out_and_expire() {
    let mut net = Net::new(2, capped(1_000_000));
    let heap = flood(&mut net, 1_000_000);
    let metrics = net.hosts[1].engine.metrics();
    assert!(metrics.memory as usize <= CAP / 4 && metrics.messages_evicted > 90_000, "{metrics:?}");
    assert!(heap < CAP / 4, "{heap}");

    for length in [50, 1_000_000] {
        let call = net.call(0, 1, body(1, length));
        assert!(net.finish(call) == Ok(body(1, length)));
    }
    net.run_for(Duration::from_secs(90));
    let metrics = net.hosts[1].engine.metrics();
    assert_eq!((metrics.rpcs, metrics.peers, metrics.memory), (0, 0, 0));
}

#[test]
fn a_server_that_never_reads_stays_under_the_cap_and_recovers() {
    let mut net = Net::new(2, capped(1_000_000));
    net.hosts[1].is_reading = false;
    let heap = flood(&mut net, 1_400);
    assert!(net.hosts[1].engine.metrics().memory as usize <= CAP / 4 && heap < CAP / 4, "{heap}");
    // Nobody asks after the strangers' requests, so they expire.
    net.run_for(2_000 * MS);
    assert_eq!(net.hosts[1].engine.metrics().memory, 0);
}

#[test]
fn a_full_server_times_new_calls_out_and_keeps_those_that_it_has() {
    let mut net = Net::new(2, capped(1_000_000));
    net.restart(0, config(100_000));
    net.hosts[1].is_reading = false;
    let calls: Vec<_> = (0..12).map(|tag| net.call(0, 1, body(tag, 1_000_000))).collect();
    net.run_for(Duration::from_secs(30));
    assert!(net.hosts[1].engine.metrics().memory as usize <= CAP / 4);
    net.hosts[1].is_reading = true;
    let results: Vec<_> = calls.into_iter().map(|call| net.finish(call).map(|response| response.len())).collect();
    assert_eq!(results.iter().filter(|result| **result == Ok(1_000_000)).count(), 8, "{results:?}");
    assert_eq!(results.iter().filter(|result| **result == Err(Error::TimedOut)).count(), 4);
}

#[test]
fn a_caller_gets_its_request_back_when_memory_is_full() {
    let mut net = Net::new(2, capped(1_000_000));
    let (peer, first) = (net.address(1), net.call(0, 1, body(0, 1_000_000)));
    (1..8).for_each(|tag| _ = net.call(0, 1, body(tag, 1_000_000)));
    let Err(Refused::Full(request)) = net.hosts[0].engine.call(net.now, peer, body(8, 1_000_000)) else {
        panic!("not full")
    };
    net.finish(first).unwrap();
    assert!(net.hosts[0].engine.call(net.now, peer, request).is_ok());
}

#[test]
fn mangled_packets_of_live_rpcs_never_cause_a_panic_or_a_leak() {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut net = Net::new(2, config(100));
    net.hosts.iter_mut().for_each(|host| host.respond = |_| body(0, 9_000));
    let frames = net.record();
    for round in 0..3_000 {
        net.call(round % 2, 1 - round % 2, body(1, rng.random_range(1..20_000)));
        net.run_for(MS * rng.random_range(1..5));
        let recent = frames.take();
        for _ in 0..20 {
            let mut frame = recent.choose(&mut rng).unwrap().clone();
            let header = frame.len().min(90);
            let (place, noise) = (rng.random_range(34..header), rng.random());
            frame[place] = *[0, 0xFF, 0x10 + noise % 10, noise].choose(&mut rng).unwrap();
            frame[45] = if rng.random_bool(0.2) { rng.random_range(0x10..0x1A) } else { frame[45] };
            net.hosts.iter_mut().for_each(|host| host.engine.receive(net.now, &frame));
        }
    }
    net.filter = Box::new(|_, _| false);
    net.run_for(Duration::from_secs(200));
    assert_eq!(net.results.len(), 3_000);
    assert!(net.hosts.iter().map(|host| host.engine.metrics()).all(|m| m.memory == 0 && m.packets_invalid > 0));
}
