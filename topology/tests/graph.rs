//! Routes and best-case times on small graphs, worked out by hand.

use std::time::Duration;

use homafab_base::{BitRate, Port};
use homafab_topology::{BestTimes, Builder, Cable, Hardware, HostId, LinkId, Routing, SwitchId, Topology};

/// A byte takes one nanosecond.
const RATE: BitRate = BitRate::from_mbps(8_000);
const DELAYS: u64 = 1_500;

/// Four switches in a ring, each with a host. Links 4 to 7 are the ring's.
fn ring() -> Topology {
    let mut builder = Builder::new(Hardware::new(RATE));
    let switches = ["a", "b", "c", "d"].map(|name| builder.add_switch(name));
    for switch in switches {
        builder.add_host_on(switch);
    }
    for index in 0..4 {
        builder.join([switches[index], switches[(index + 1) % 4]], Cable::new(RATE, Duration::from_nanos(100)));
    }
    builder.build().unwrap()
}

fn ports_to_each_host(topology: &Topology) -> Vec<Vec<u16>> {
    Routing::of(topology)
        .routes(SwitchId(0))
        .map(|route| route.next_hops.iter().map(|hop| hop.port.0).collect())
        .collect()
}

fn nanos(topology: &Topology, to: u32, bytes: u64) -> u64 {
    BestTimes::of(topology).unwrap().one_way(HostId(0), HostId(to), bytes, 1_500).as_nanos() as u64
}

#[test]
fn routes_take_every_shortest_path_that_is_up() {
    let mut topology = ring();
    assert_eq!(ports_to_each_host(&topology), [vec![1], vec![2], vec![2, 3], vec![3]]);
    topology.set_up(LinkId(4), false);
    assert_eq!(ports_to_each_host(&topology), [[1], [3], [3], [3]]);
    assert_eq!(Routing::of(&topology).flood_ports(SwitchId(0)), [Port(3), Port(1)]);
}

#[test]
fn the_best_time_follows_the_links_that_are_up() {
    let mut topology = ring();
    // Two full frames of 1,538 bytes: the first over three links, and the second behind it.
    assert_eq!(nanos(&topology, 1, 2 * 1_472), 4 * 1_538 + 100 + 2 * 250 + DELAYS);
    topology.set_up(LinkId(4), false);
    assert_eq!(nanos(&topology, 1, 2 * 1_472), 6 * 1_538 + 3 * 100 + 4 * 250 + DELAYS);
}

#[test]
fn on_two_paths_a_short_last_packet_costs_nothing() {
    assert_eq!(nanos(&ring(), 2, 1_473), nanos(&ring(), 2, 1_472));
}

#[test]
fn a_second_nic_has_its_own_address_and_halves_the_time_of_a_long_message() {
    let mut builder = Builder::new(Hardware::new(RATE));
    let rails = ["rail1", "rail2"].map(|name| builder.add_switch(name));
    for _ in 0..2 {
        let host = builder.add_host_on(rails[0]);
        builder.add_nic(host, rails[1], builder.cable());
    }
    let topology = builder.build().unwrap();
    assert_eq!(topology.host_at([10, 1, 0, 2].into()), Some(HostId(1)));
    assert_eq!(nanos(&topology, 1, 1_000 * 1_472), 501 * 1_538 + 250 + DELAYS);
}

#[test]
fn a_partition_and_a_port_in_two_links_are_named() {
    let mut topology = ring();
    topology.set_up(LinkId(4), false);
    topology.set_up(LinkId(5), false);
    assert_eq!(BestTimes::of(&topology).unwrap_err().message, "no working links lead from h2 to h1");
    let mut builder = Builder::new(Hardware::new(RATE));
    let switch = builder.add_switch("s1");
    builder.join([switch, switch], builder.cable());
    assert_eq!(builder.build().unwrap_err().message, "port 1 of s1 is in two links");
}
