//! Routes from a topology, and the topology format of p4lang/tutorials.

use homafab_base::{BitRate, Port};
use homafab_controller::{Change, Controller, Fabric, Host};
use homafab_switch::{Switch, Units};
use homafab_topology::{Builder, Hardware, HostId, LinkId, SwitchId, Topology};

use crate::rig::*;

const TRIANGLE: &str = r#"{
  "hosts": {
    "h1": { "ip": "10.0.0.1/24", "mac": "08:00:00:00:01:11", "commands": [] },
    "h2": { "ip": "10.0.0.2/24", "mac": "08:00:00:00:02:22" },
    "h3": { "ip": "10.0.0.3/24", "mac": "08:00:00:00:03:33" }
  },
  "switches": { "s10": {}, "s2": { "runtime_json": "s2.json" }, "s1": {} },
  "links": [["h1", "s1-p1"], ["s2-p1", "h2"], ["h3", "s10-p1"],
            ["s1-p2", "s2-p2", "1ms", 0.5], ["s1-p3", "s10-p2"], ["s2-p3", "s10-p3"]]
}"#;

#[test]
fn a_triangle_is_routed_by_its_shortest_paths() {
    let fabric = Fabric::from_tutorials(TRIANGLE).unwrap();
    assert_eq!(fabric.switches, ["s1", "s2", "s10"]);
    let mut controller = routed(&fabric);
    assert_eq!([1, 2, 3].map(|to| send(controller.target(), host(to), 50).0), [1, 2, 3]);
}

#[test]
fn each_mistake_is_named() {
    let cases = [
        ("s1-p3", "s1-p2", "s1-p2 is in two links"),
        ("s1-p3", "s7-p3", "s7-p3 is not a switch's port"),
        ("10.0.0.2/24", "10.0.0.1/24", "h2 has the address of h1"),
        ("08:00:00:00:03:33", "08:00", "h3 has the bad MAC"),
        (r#"["h3", "s10-p1"],"#, "", "h3 is in no link"),
        (r#""s1": {}"#, r#""s1": {}, "s4": {}"#, "no links lead from s1 to s4"),
        (r#""mac": "08:00:00:00:02:22""#, "", "line 4"),
    ];
    for (from, to, cause) in cases {
        let error = Fabric::from_tutorials(&TRIANGLE.replace(from, to)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

fn blank_switch() -> Controller<Switch> {
    Controller::install(Switch::new([], Units::Tofino, 1), false).unwrap()
}

/// The changes that write to this table.
fn written(changes: &[Change], table: &str) -> Vec<String> {
    changes.iter().map(Change::to_string).filter(|change| change.contains(table)).collect()
}

/// Two leaves with one host each, and two spines. The links of leaf1 to the spines are links 2 and 3.
fn two_by_two() -> Builder {
    let mut builder = Builder::new(Hardware::new(BitRate::from_mbps(1_000)));
    let [leaf1, leaf2, spine1, spine2] = ["leaf1", "leaf2", "spine1", "spine2"].map(|name| builder.add_switch(name));
    builder.add_host_on(leaf1);
    builder.add_host_on(leaf2);
    for ends in [[leaf1, spine1], [leaf1, spine2], [leaf2, spine1], [leaf2, spine2]] {
        builder.join(ends, builder.cable());
    }
    builder
}

#[test]
fn a_topology_and_its_fabric_get_the_same_entries() {
    let (topology, fabric) = (two_by_two().build().unwrap(), Fabric::leaf_spine(2, 2, 1));
    assert_eq!(Fabric::from(&topology), fabric);
    for switch in topology.switch_ids() {
        let changes = blank_switch().program_routes(&topology, switch).unwrap();
        assert_eq!(changes, blank_switch().route(&fabric, switch.index()).unwrap());
    }
}

#[test]
fn every_nic_is_a_destination() {
    let mut builder = two_by_two();
    builder.add_nic(HostId(1), SwitchId(0), builder.cable());
    let changes = blank_switch().program_routes(&builder.build().unwrap(), SwitchId(0)).unwrap();
    assert_eq!(written(&changes, "insert ipv4_routes").len(), 3);
    assert_eq!(written(&changes, "insert ipv4_destinations").len(), 2);
}

#[test]
fn an_ecmp_group_goes_when_one_of_its_two_links_is_down() {
    let (mut topology, mut controller) = (two_by_two().build().unwrap(), blank_switch());
    controller.program_routes(&topology, SwitchId(0)).unwrap();
    topology.set_up(LinkId(2), false);
    let changes = controller.program_routes(&topology, SwitchId(0)).unwrap();
    assert_eq!(written(&changes, "delete next_hops").len(), 2);
    assert_eq!(written(&changes, "modify ipv4_routes").len(), 1);
}

#[test]
fn a_switch_that_the_topology_lacks_is_refused() {
    let error = blank_switch().program_routes(&Topology::from_tutorials(TRIANGLE).unwrap(), SwitchId(3)).unwrap_err();
    assert_eq!(error.to_string(), "the topology has no switch with the index 3");
}

#[test]
fn a_fabric_may_have_two_addresses_on_one_port() {
    let mut fabric = Fabric::star(2);
    fabric.hosts.push(Host { address: host(3), ..fabric.hosts[1].clone() });
    assert_eq!(Port(send(routed(&fabric).target(), host(3), 50).0), fabric.hosts[1].at.port);
}
