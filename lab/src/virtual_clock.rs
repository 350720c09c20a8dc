//! The controller, the switch and two Homa hosts on a virtual clock, with no socket.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::{Engine, Time};
use homafab_proto::Homa;

use crate::control;
use crate::experiment::{Experiment, HostId};
use crate::network::Network;
use crate::payload::Generated;

const EXPERIMENT: &str = "
topology: { hosts: 2, link: 100Mbit }
traffic:
  - { pattern: incast, to: h1, sizes: 500KB, load: 0.8 }
  - { pattern: fan-in, to: h1, sizes: 50B, rate: 400/s }
";

#[test]
fn a_short_call_overtakes_a_bulk_one_and_both_arrive_intact() {
    let experiment = Experiment::parse(EXPERIMENT, "test.yaml".as_ref()).unwrap();
    let (mut network, cutoffs) = (Network::new(&experiment), control::plan(&experiment).cutoffs);
    let switch = network.switches().next().unwrap().clone();
    let mut controller = control::program([switch], &experiment, &Default::default()).unwrap().remove(0);
    let addresses = [0, 1].map(|host| SocketAddr::new(network.fabric.hosts[host].address, 4000));
    let mut hosts = addresses.map(|address| Homa::new(address, control::homa_config(&experiment, cutoffs), 2).unwrap());

    let mut calls = vec![(Time::ZERO + Duration::from_millis(10), 50), (Time::ZERO, 500_000)];
    let (mut now, mut frame, mut arrivals, mut responses) = (Time::ZERO, Vec::new(), Vec::new(), 0);
    while responses < 2 {
        network.advance(now, &mut |at, host, frame| hosts[host.index()].receive(at, frame));
        if let Some((_, length)) = calls.pop_if(|(start, _)| *start <= now) {
            hosts[1].call(now, addresses[0], Generated::new(hosts[1].next_id(), length)).unwrap();
        }
        while let Some((rpc, request)) = hosts[0].accept() {
            arrivals.push((request.length, request.is_intact, (now - Time::ZERO).as_micros()));
            hosts[0].respond(now, rpc, Generated::new(rpc.id, 1)).unwrap();
        }
        for (index, host) in (0..).zip(&mut hosts) {
            while host.transmit(now, &mut frame).is_some() {
                network.send(now, HostId(index), &frame);
            }
            responses += std::iter::from_fn(|| host.poll_event())
                .filter(|event| event.result.as_ref().unwrap().is_intact)
                .count();
        }
        let deadlines = [network.deadline(), hosts[0].deadline(), hosts[1].deadline(), calls.last().map(|call| call.0)];
        now = deadlines.into_iter().flatten().min().unwrap().max(now);
    }

    // The short one waits for at most one full packet on each link. The bulk one needs 43.2 ms of link time.
    assert!(matches!(arrivals[..], [(50, true, 10_000..10_280), (500_000, true, 43_200..43_500)]), "{arrivals:?}");
    let queues = controller.queues().unwrap();
    let to_h1: Vec<_> = queues.iter().filter(|queue| queue.port == 1).map(|queue| queue.level.get()).collect();
    assert_eq!(to_h1, [0, 6, 7]);
    assert_eq!(network.losses().drops() + hosts[1].metrics().packets_retransmitted, 0);
}
