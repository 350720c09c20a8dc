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

/// Eight long flows into one link of 100 Gbit/s, with an unloaded RTT of 11.7 us.
fn long_flows(transport: &str, settings: &str) -> Value {
    let experiment = format!(
        "topology: {{ hosts: 9, link: 100Gbit, link_delay: 2us }}\ntransports: [{transport}]\n{settings}\n\
         duration: 2ms\ntraffic: [{{ pattern: incast, to: h1, sizes: 3MB, rounds: 1 }}]"
    );
    results(&experiment)["runs"][0].take()
}

/// A percentile of the fullest queue's samples, in bytes.
fn queue(run: &Value, percentile: usize) -> u64 {
    let samples = run["queue_depth"]["bytes"].as_array().unwrap();
    let mut peaks: Vec<_> = samples.iter().map(|levels| levels[0].as_u64().unwrap()).collect();
    peaks.sort_unstable();
    peaks[peaks.len() * percentile / 100]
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

#[test]
fn swift_holds_its_target_delay_and_fills_the_link() {
    for target in [25.0, 50.0] {
        let run = long_flows("swift", &format!("swift: {{ target_delay: {target}us, scaling_range: 0s }}"));
        // The link carries 12,500 bytes in a microsecond.
        let rtt = 11.7 + queue(&run, 50) as f64 / 12_500.0;
        assert!((rtt / target - 1.0).abs() < 0.1, "an RTT of {rtt} us for a target of {target}");
        assert!(number(&run["traffic"][0]["goodput_bps"]) > 0.93e11);
    }
}

#[test]
fn hpcc_holds_its_utilisation_with_a_near_empty_queue() {
    for aim in [0.95, 0.8] {
        let run = long_flows("hpcc", &format!("hpcc: {{ utilisation: {aim} }}"));
        // A packet takes 1,538 bytes of the link for 1,406 of payload.
        let utilisation = number(&run["traffic"][0]["goodput_bps"]) / 1e11 * 1_538.0 / 1_406.0;
        assert!((utilisation - aim).abs() < 0.02, "{utilisation} for an aim of {aim}");
        // The first RTT's burst is over 1 MB. After that the queue is no more than a packet of each flow.
        assert!(queue(&run, 90) <= 8 * 1_514, "{}", queue(&run, 90));
    }
}

#[test]
fn a_named_case_may_replace_the_traffic_and_one_transport_may_differ_from_its_section() {
    let experiment = format!(
        "{INCAST}transports: [uet, uet-prio]\nuet: {{ window: 2 }}\ncases:\n\
         - {{ name: one, traffic: [{{ pattern: incast, sizes: 300KB, rounds: 1 }}], per_transport: {{ uet: {{ trim: false }} }} }}"
    );
    let folder = folder_with(&experiment);
    finish(&mut run_in(&folder, "--backend sim --out out")).succeeded();
    let results = read_json(&folder.path().join("out/one/results.json"));
    assert_eq!(results["experiment"]["per_transport"]["uet"]["window"], 2.0);
    assert_eq!(results["runs"][0]["traffic"].as_array().unwrap().len(), 1);
    assert_eq!(results["runs"][0]["trims"], 0);
    assert!(number(&results["runs"][1]["trims"]) > 0.0);
    for (from, to, error) in [("uet: { trim", "uett: { trim", "uett"), ("trim: false", "paths: 3", "power of two")] {
        finish(&mut run_in(&folder_with(&experiment.replace(from, to)), "--backend sim")).failed(2, error);
    }
}
