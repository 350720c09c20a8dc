//! Fat trees, rails, fabrics from files, shared buffers and stock switches.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::common::finish;
use crate::common::race::{folder_with, race_with, read_json, run_in};

const LIGHT: &str = "transports: [homa]\nduration: 50us\ntraffic: [{ pattern: all-to-all, sizes: 5KB, load: 0.3 }]\n";

const TOPO: &str = "# Two pods\nNodes 8\nTiers 3\nPodsize 4\n
Tier 0\nDownlink_speed_Gbps 100\nRadix_Down 2\nRadix_Up 2\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 100\n
Tier 1\nDownlink_speed_Gbps 100\nRadix_Down 2\nRadix_Up 2\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 100\n
Tier 2\nDownlink_speed_Gbps 50\nRadix_Down 4\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 500\nBundle 2\n";

fn simulate(experiment: &str) -> Vec<Value> {
    race_with(experiment, "--backend sim")
}

fn links(run: &Value) -> impl Iterator<Item = (&str, &str, u64)> {
    let links = run["links"].as_array().unwrap().iter();
    links.map(|link| (link["a"].as_str().unwrap(), link["b"].as_str().unwrap(), link["bytes"].as_u64().unwrap()))
}

/// The switches of one tier that have carried anything.
fn busy<'a>(run: &'a Value, tier: &str) -> BTreeSet<&'a str> {
    links(run).filter(|(_, b, bytes)| b.starts_with(tier) && *bytes > 0).map(|(_, b, _)| b).collect()
}

#[test]
fn hashed_flows_reach_every_core_of_a_fat_tree() {
    // With one hash on every switch they would use 4 of the 16.
    let runs = simulate(
        "topology: { kind: fat-tree, k: 8, link: 100Gbit }\ntransports: [homa, udp]\nduration: 5us\n\
         traffic: [{ pattern: all-to-all, sizes: 1KB, load: 0.1 }]",
    );
    assert_eq!(links(&runs[1]).count(), 3 * 128);
    assert_eq!(busy(&runs[1], "core").len(), 16);
}

#[test]
fn oversubscription_takes_cores_away() {
    let runs = simulate(&format!("topology: {{ kind: fat-tree, k: 4, oversubscription: 2, link: 10Gbit }}\n{LIGHT}"));
    assert_eq!(busy(&runs[0], "core"), ["core1", "core2"].into());
}

#[test]
fn a_sprayed_message_fills_every_plane_and_a_hashed_one_keeps_to_one() {
    let runs = simulate(
        "topology: { kind: rail, servers: 2, gpus_per_server: 1, spines: 1, planes: 4, link: 25Gbit }\n\
         transports: [homa, dctcp]\ntraffic: [{ pattern: incast, sizes: 2MB, rounds: 1 }]",
    );
    let goodput = |run: &Value| run["traffic"][0]["goodput_bps"].as_f64().unwrap() / 1e9;
    assert!(goodput(&runs[0]) > 85.0, "{}", goodput(&runs[0]));
    assert!(goodput(&runs[1]) < 25.0, "{}", goodput(&runs[1]));
}

fn run_on(name: &str, fabric: &str, keys: &str) -> (tempfile::TempDir, crate::common::Finished) {
    let folder = folder_with(&format!("backend: sim\ntopology: {{ file: {name}, {keys} }}\n{LIGHT}"));
    fs::write(folder.path().join(name), fabric).unwrap();
    let finished = finish(&mut run_in(&folder, "--out out"));
    (folder, finished)
}

fn results_on(name: &str, fabric: &str, keys: &str) -> Value {
    let (folder, finished) = run_on(name, fabric, keys);
    finished.succeeded();
    read_json(&folder.path().join("out/results.json"))
}

#[test]
fn an_htsim_file_gives_the_rates_the_delays_and_the_bundles() {
    let results = results_on("f.topo", TOPO, "");
    assert_eq!(results["experiment"]["topology"]["link"], "100Gbit");
    assert_eq!(results["experiment"]["topology"]["delay"], "100ns");
    assert_eq!(links(&results["runs"][0]).filter(|(a, b, _)| (*a, *b) == ("agg1", "core1")).count(), 2);
    assert_eq!(links(&results["runs"][0]).count(), 8 + 8 + 8);
    let as_windows_saves_it = format!("\u{FEFF}{}", TOPO.to_uppercase().replace('\n', "\r\n").replace(' ', "\t"));
    assert_eq!(results_on("f.topo", &as_windows_saves_it, ""), results);
    assert_ne!(results_on("f.topo", &TOPO.replace("50", "25"), "")["sizes"], results["sizes"]);
}

#[test]
fn our_list_and_three_formats_of_the_p4_tools_give_the_same_fabric() {
    let ours = "hosts: 2\nswitches: [s1, s2]\nlinks: [[h1, s1], [s2, h2], { a: s1, b: s2, rate: 5Gbit, delay: 2us }]";
    let tutorials = r#"{ "hosts": { "h2": { "ip": "10.0.2.2/24" }, "h1": {} }, "switches": { "s1": {}, "s2": {} },
        "links": [["h1", "s1-p1"], ["h2", "s2-p1"], ["s1-p2", "s2-p2", "2us", 5000]] }"#;
    let older = r#"{ "hosts": ["h1", "h2"], "switches": { "s1": {}, "s2": {} },
        "links": [["h1", "s1"], ["h2", "s2"], ["s1", "s2", 0.002, 5000]] }"#;
    let p4_utils = r#"{ "p4_src": "a.p4", "topology": { "hosts": { "h1": {}, "h2": {} }, "switches": { "s1": {}, "s2": {} },
        "links": [["h1", "s1"], ["h2", "s2"], ["s1", "s2", { "bw": 5000, "delay": "2us" }]] } }"#;
    let expected = results_on("f.json", ours, "link: 10Gbit");
    for fabric in [tutorials, older, p4_utils] {
        assert_eq!(results_on("f.json", fabric, "link: 10Gbit"), expected, "{fabric}");
    }
}

#[test]
fn a_bad_fabric_is_refused_with_its_file_its_line_and_the_cause() {
    let list = "hosts: [h1, h2]\nswitches: [s1, s2]\nlinks:\n- [h1, s1]\n- [h2, s2]\n- [s1, s2]\n";
    let cases = [
        (
            "f.yaml",
            list.replace("- [s1, s2]", "- [s1, s3]"),
            "f.yaml, line 6, column 8: in `links[2][1]`, \"s3\" is not",
        ),
        ("f.yaml", list.replace("- [s1, s2]", "- [h1, h2]"), "both hosts"),
        ("f.yaml", list.replace("- [s1, s2]", "- [s1, s2, 1us, fast]"), "f.yaml, line 6"),
        ("f.yaml", list.replace("- [s1, s2]", ""), "no working links lead from h2 to h1"),
        ("f.yaml", list.replace("- [h2, s2]", ""), "h2 has no NIC"),
        ("f.yaml", list.replace("[h1, h2]", "4000000000"), "there must be 1 to 32768"),
        ("f.yaml", String::new(), "f.yaml: the file is empty"),
        ("f.txt", TOPO.into(), "ends in .topo"),
        ("f.topo", TOPO.replace("Podsize", "Podsise"), "line 4: there is no key \"Podsise\": did you mean `Podsize`?"),
        ("f.topo", TOPO.replace("Podsize 4", "Podsize 3"), "the number of pods would be 8 / 3"),
        ("f.topo", TOPO.replace("Radix_Down 4", "Radix_Down 5"), "tier 2 has a `Radix_Down` of 5"),
    ];
    for (name, fabric, cause) in cases {
        run_on(name, &fabric, "").1.failed(2, cause);
    }
}

#[test]
fn one_congested_port_takes_its_share_of_a_shared_buffer() {
    for (alpha, share) in [(1.0, 0.5), (0.25, 0.2)] {
        let folder = folder_with(&format!(
            "backend: sim\ntopology: {{ hosts: 5, link: 100Gbit, shared_buffer: 1MB, alpha: {alpha} }}\n\
             transports: [udp]\ntimeout: 1ms\ntraffic: [{{ pattern: incast, sizes: 500KB, rounds: 1 }}]"
        ));
        finish(&mut run_in(&folder, "--out out")).succeeded();
        let run = &read_json(&folder.path().join("out/results.json"))["runs"][0];
        let peak = run["peak_buffer_bytes"].as_f64().unwrap();
        assert!((peak - share * 1e6).abs() < 3e3, "{peak}");
        assert_eq!(run["links"][0]["drops"], run["drops"]);
    }
}

#[test]
fn stock_switches_neither_spray_nor_trim() {
    let incast = |switches: &str| {
        simulate(&format!(
            "topology: {{ leaves: 2, spines: 2, hosts_per_leaf: 8, link: 100Gbit, buffer: 128KB, switches: {switches} }}\n\
             transports: [homa]\nhoma: {{ learn_paths: false }}\ntraffic: [{{ pattern: incast, sizes: 100KB, rounds: 1 }}]"
        ))
        .remove(0)
    };
    let (p4, stock) = (incast("p4"), incast("stock"));
    assert!(p4["trims"].as_u64() > Some(0));
    assert_eq!(stock["trims"], 0);
    assert!(p4["fabric_help"].to_string().contains("packet spraying"));
    assert!(!stock["fabric_help"].to_string().contains("packet spraying"));
}
