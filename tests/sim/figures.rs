//! The figures mean what they say, and the rivals are not handicapped.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::race::{folder_with, race_with, read_json, run_in};
use crate::common::{finish, homafab};

fn simulate(experiment: &str) -> (Value, TempDir) {
    let folder = folder_with(experiment);
    finish(&mut run_in(&folder, "--backend sim --out out")).succeeded();
    (read_json(&folder.path().join("out/results.json")), folder)
}

fn rows(folder: &TempDir, file: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_path(folder.path().join(file)).unwrap().into_records().map(Result::unwrap).collect()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn no_message_is_faster_than_the_best_time() {
    let sizes = [1, 900, 1_030, 1_473, 1_500, 3_000, 9_000, 100_000];
    let entry = |(index, size)| format!("{{ pattern: incast, from: h2, sizes: {size}, rate: 1/s, start: {index}0ms }}");
    let traffic = Vec::from_iter(sizes.iter().enumerate().map(entry)).join(", ");
    for core in ["spines: 1", "spines: 3", "spines: 3, uplink: 200Mbit", "spines: 2, uplink: 4Gbit"] {
        let (_, folder) = simulate(&format!(
            "topology: {{ leaves: 2, hosts_per_leaf: 1, link: 1Gbit, {core} }}\nduration: 80ms\ntraffic: [{traffic}]\n\
             transports: [homa, dctcp, udp, roce, iwarp, infiniband, omni-path]"
        ));
        for row in rows(&folder, "out/messages.csv") {
            assert!(row[9].parse::<f64>().unwrap() >= 1.0, "{core}: {row:?}");
        }
    }
}

#[test]
fn the_idle_median_is_that_of_the_median_size_and_costs_little() {
    let folder = folder_with(
        "backend: sim\ntopology: { hosts: 3, link: 100Mbit }\ntransports: [homa]\nduration: 1ms\nsweep: { seed: [1, 2, 3] }\n\
         traffic: [{ pattern: fan-in, sizes: sizes.csv, interpolate: step, rate: 1/s }]",
    );
    fs::write(folder.path().join("sizes.csv"), "size,cdf\n1000,0.8\n2000000,1\n").unwrap();
    finish(&mut run_in(&folder, "--out out")).succeeded();
    for seed in 1..=3 {
        let run = &read_json(&folder.path().join(format!("out/seed={seed}/results.json")))["runs"][0];
        // Two links of 1,114 bytes each, a switch and a host.
        assert_eq!(run["traffic"][0]["idle"]["p50_us"], 179.99);
        assert!(number(&run["frames"]["sent"]) < 6_000.0);
    }
}

#[test]
fn a_failed_message_stops_its_job() {
    let (results, folder) = simulate(
        "topology: { hosts: 5, link: 1Gbit, buffer: 8KiB }\ntransports: [udp]\ntimeout: 50ms\n\
         traffic: [{ pattern: barrier, sizes: 100KB, compute: 1ms, rounds: 3 }]",
    );
    let job = &results["runs"][0]["traffic"][0];
    assert_eq!([&job["sent"], &job["abandoned"]], [24, 20]);
    assert_eq!([&job["steps"], &job["job_failed"]], [&Value::Null, &json!(true)]);
    assert_eq!(rows(&folder, "out/messages.csv").iter().filter(|row| &row[10] == "abandoned").count(), 20);
}

const LIGHT: &str = "backend: sim\ntopology: { hosts: 3, link: 1Gbit }\ntransports: [homa]\nduration: 5ms\n\
                     traffic: [{ name: t, pattern: fan-in, sizes: sizes.csv, load: 0.3 }]";

fn run_seed(folder: &TempDir, sizes: &str, seed: u32) {
    fs::write(folder.path().join("sizes.csv"), format!("size,count\n{sizes}")).unwrap();
    finish(&mut run_in(folder, &format!("--seed {seed} --out r{seed}"))).succeeded();
}

#[test]
fn runs_with_different_sizes_are_not_averaged() {
    let folder = folder_with(LIGHT);
    run_seed(&folder, "100,5\n1000,5\n", 1);
    run_seed(&folder, "100,5\n2000,5\n", 2);
    let table = finish(homafab("report r1 r2").current_dir(&folder)).succeeded();
    assert!(!table.contains("2 simulated"), "{table}");
}

#[test]
fn a_mean_leaves_out_the_figures_that_an_invalid_run_does_not_support() {
    let folder = folder_with(LIGHT);
    (1..=3).for_each(|seed| run_seed(&folder, "1000,1\n", seed));
    let spoil = |seed: u32, is_only_fault: bool| {
        let path = folder.path().join(format!("r{seed}/results.json"));
        let mut results = read_json(&path);
        let run = &mut results["runs"][0];
        run["valid"] = json!(false);
        run["stalls"] = json!({ "lost_us": 9e5, "is_only_fault": is_only_fault });
        run["traffic"][0]["set_by_stalls"] = json!(["p99"]);
        fs::write(path, results.to_string()).unwrap();
    };
    spoil(2, true);
    spoil(3, false);
    let table = finish(homafab("report r1 r2 r3 --out all").current_dir(&folder)).succeeded();
    assert!(table.contains("3 simulated, 2 invalid"), "{table}");
    let summary = rows(&folder, "all/summary.csv");
    let seeds =
        |figure| summary.iter().find(|row| &row[5] == figure).map(|row| [row[4].to_owned(), row[10].to_owned()]);
    assert_eq!(
        ["p50_us", "p99_us", "goodput_bps"].map(|figure| seeds(figure).unwrap()),
        [["2", "1"], ["1", "2"], ["1", "2"]]
    );
}

const BUSY: &str = "topology: { leaves: 2, spines: 2, hosts_per_leaf: 2, link: 100Gbit }\nduration: 100us\n\
                    traffic: [{ pattern: all-to-all, sizes: 20KB, load: 0.5 }]\n";

#[test]
fn homas_settings_change_no_rival() {
    let rivals =
        |homa: &str| simulate(&format!("{BUSY}transports: [tcp-prio, dctcp, roce-prio]\n{homa}")).0["runs"].take();
    assert_eq!(rivals(""), rivals("homa: { unsched_bytes: 1KB, ecn: false }"));
}

#[test]
fn the_report_says_what_the_fabric_did_for_one_transport_only() {
    let (results, folder) = simulate(&format!("{BUSY}transports: [homa, tcp-prio]"));
    let help = |run: usize| results["runs"][run]["fabric_help"].to_string();
    assert_eq!([0, 1].map(|run| help(run).contains("the hosts spray")), [true, false]);
    assert_eq!([0, 1].map(|run| help(run).contains("a higher class")), [false, true]);
    assert!(fs::read_to_string(folder.path().join("out/report.html")).unwrap().contains("the hosts spray"));
}

#[test]
fn dctcp_by_default_is_near_its_best_threshold() {
    let short_p99 = |threshold: &str| {
        let (results, _) = simulate(&format!(
            "topology: {{ hosts: 3, link: 100Gbit{threshold} }}\ntransports: [dctcp]\nduration: 1ms\ntraffic:\n\
             - {{ pattern: incast, sizes: 3MB, load: 0.8 }}\n- {{ pattern: fan-in, sizes: 50B, rate: 1000000/s }}"
        ));
        number(&results["runs"][0]["traffic"][1]["p99_us"])
    };
    let default = short_p99("");
    assert!(default < 1.5 * short_p99(", ecn_threshold: 10KB"), "{default}");
    assert!(3.0 * default < short_p99(", ecn_threshold: 300KB"), "{default}");
}

#[test]
fn short_calls_get_a_level_that_the_papers_rule_leaves_unused() {
    let runs = race_with(
        "topology: { hosts: 5, link: 400Gbit }\ntransports: [homa]\nduration: 100us\nwarmup: 0s\ntraffic:\n\
         - { pattern: incast, sizes: 128KB, load: 0.9 }\n- { pattern: fan-in, sizes: 256B, rate: 2000000/s }",
        "--backend sim",
    );
    assert!(number(&runs[0]["traffic"][1]["p99_slowdown"]) < 1.2);
}
