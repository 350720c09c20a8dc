//! The topology format of p4lang/tutorials.

use homafab_controller::Fabric;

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
