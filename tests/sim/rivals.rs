//! Ultra Ethernet, RoCE with selective repeat, Swift and HPCC: that each does what its authors say.

use serde_json::Value;

use crate::common::finish;
use crate::common::race::{folder_with, race_with, read_json, run_in};

const ALL: &str = "transports: [homa, uet, uet-prio, uet-rccc, roce-sr, roce-sr-prio, swift, hpcc]";
const INCAST: &str = "
topology: { leaves: 2, spines: 2, hosts_per_leaf: 5, link: 100Gbit }
traffic:
  - { name: bulk, pattern: incast, to: h1, sizes: 300KB, rounds: 2 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 500000/s, response: 50B }
";

fn results(experiment: &str) -> Value {
    let folder = folder_with(experiment);
    finish(&mut run_in(&folder, "--backend sim --out out")).succeeded();
    read_json(&folder.path().join("out/results.json"))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn in_an_incast_nothing_is_dropped_uet_resends_just_what_was_trimmed_and_a_short_class_passes_the_queue() {
    let runs = race_with(&format!("{INCAST}{ALL}"), "--backend sim");
    for run in &runs[1..] {
        let name = run["transport"].as_str().unwrap();
        assert_eq!(run["drops"], 0, "{name}");
        assert_eq!(run["retransmissions"], run["trims"], "{name}");
        assert_eq!(number(&run["trims"]) > 0.0, name.starts_with("uet"), "{name}");
        assert_eq!(run["fabric_help"].to_string().contains("trimming"), name.starts_with("uet"), "{name}");
        assert_eq!(run["fabric_help"].to_string().contains("telemetry"), name == "hpcc", "{name}");
    }
    let [uet, uet_prio, roce, roce_prio] = [1, 2, 4, 5].map(|run| number(&runs[run]["traffic"][1]["p99_slowdown"]));
    assert!(uet_prio < 1.2 && uet > 1.4, "{uet_prio} and {uet}");
    assert!(roce_prio < 1.2 && roce > 1.4, "{roce_prio} and {roce}");
}

#[test]
fn all_recover_from_faults() {
    race_with(&format!("{INCAST}{ALL}\nfaults: {{ loss: 0.02, duplicate: 0.02, reorder: 0.02 }}"), "--backend sim");
}

#[test]
fn stock_switches_trim_nothing_for_uet_and_rule_hpcc_out() {
    let stock = INCAST.replace("100Gbit", "100Gbit, switches: stock, buffer: 200KB");
    let results = results(&format!("{stock}transports: [uet, hpcc]"));
    let uet = &results["runs"][0];
    assert_eq!(uet["trims"], 0);
    assert!(number(&uet["drops"]) > 0.0);
    assert_eq!(uet["traffic"][0]["completed"], 18);
    assert!(results["skipped"][0]["reason"].as_str().unwrap().contains("telemetry"));
}

#[test]
fn mrcs_rule_keeps_packets_off_a_dead_path_and_probes_bring_it_back() {
    let run = |mrc: bool, repair: &str| {
        let experiment = format!(
            "topology: {{ leaves: 2, spines: 2, hosts_per_leaf: 1, link: 100Gbit, mtu: 4000 }}\ntransports: [uet]\n\
             uet: {{ balancing: oblivious, mrc: {mrc} }}\ncontroller: {{ reroute_after: never }}\n\
             events: [{{ at: 0s, link: [spine1, leaf1], loss: 1 }}{repair}]\n\
             traffic: [{{ pattern: incast, to: h1, sizes: 10MB, rounds: 1 }}]"
        );
        results(&experiment)["runs"][0].take()
    };
    let through_spine1 = |run: &Value| {
        let links = run["links"].as_array().unwrap().iter();
        links
            .filter(|link| link["a"] == "leaf2" && link["b"] == "spine1")
            .map(|link| number(&link["bytes"]))
            .sum::<f64>()
    };
    let [plain, retiring] = [false, true].map(|mrc| run(mrc, ""));
    let resent = [&plain, &retiring].map(|run| number(&run["retransmissions"]));
    assert!(resent[0] > 10.0 * resent[1], "{resent:?}");
    let repaired = run(true, ", { at: 300us, link: [spine1, leaf1], loss: 0 }");
    assert!(through_spine1(&repaired) > through_spine1(&retiring) + 2e6);
}
