//! RDMA and UDP in the race.

use std::fs;

use serde_json::Value;

use crate::common::finish;
use crate::common::race::{SMALL, folder_with, race_with, run_in};

fn results(experiment: &str) -> (Value, tempfile::TempDir) {
    let folder = folder_with(experiment);
    finish(&mut run_in(&folder, "--backend sim --out out")).succeeded();
    (serde_json::from_slice(&fs::read(folder.path().join("out/results.json")).unwrap()).unwrap(), folder)
}

fn without_sweep(experiment: &str) -> &str {
    experiment.split("sweep:").next().unwrap()
}

#[test]
fn lossless_fabrics_drop_nothing_and_the_rest_recover() {
    let fabric = SMALL.replace("hosts: 5", "leaves: 2, spines: 2, hosts_per_leaf: 3");
    let runs =
        race_with(&format!("{fabric}transports: [homa, roce, roce-prio, infiniband, omni-path]"), "--backend sim");
    assert!(runs.len() == 5 && runs[1..].iter().all(|run| run["drops"] == 0 && run["retransmissions"] == 0));
    let faults = "faults: { loss: 0.02, duplicate: 0.02, reorder: 0.02 }\nroce: { pfc: false }";
    race_with(
        &format!("{}transports: [homa, roce, roce-v1, iwarp]\n{faults}", SMALL.replace("0.8", "0.1")),
        "--backend sim",
    );
}

#[test]
fn udp_shows_lost_messages_as_failed() {
    let run = &results(&format!("{SMALL}transports: [udp]")).0["runs"][0];
    let (bulk, short) = (&run["traffic"][0], &run["traffic"][1]);
    assert!(run["drops"].as_u64() > Some(0) && bulk["failed"].as_u64() > Some(0) && bulk["p99_us"].is_null());
    assert!(
        bulk["corrupt"] == 0
            && short["completed"].as_u64() > Some(50)
            && bulk["idle"]["p50_slowdown"].as_f64() < Some(1.01)
    );
}

#[test]
fn pfc_saves_an_incast_and_stops_its_victim() {
    let experiment = without_sweep(include_str!("../../experiments/pfc-victim.yaml"));
    let [lossless, lossy] =
        [true, false].map(|pfc| results(&format!("{experiment}roce: {{ pfc: {pfc} }}")).0["runs"][0].take());
    let victim = |run: &Value| run["traffic"][1]["p99_slowdown"].as_f64().unwrap();
    assert!(lossless["drops"] == 0 && lossy["drops"].as_u64() > Some(0) && lossy["traffic"][0]["completed"] == 64);
    assert!(victim(&lossless) > 20.0 * victim(&lossy), "{} {}", victim(&lossless), victim(&lossy));
    assert!(lossless["pfc"]["ports"].as_array().unwrap().iter().any(|port| port["neighbour"] == "spine1"));
}

#[test]
fn two_dcqcn_flows_share_the_link_evenly_and_fill_it() {
    for preset in ["connectx", "paper"] {
        let experiment = without_sweep(include_str!("../../experiments/dcqcn-sharing.yaml"));
        let (_, folder) = results(&experiment.replace("queue_pairs: 1", &format!("queue_pairs: 1, dcqcn: {preset}")));
        let rows: Vec<_> =
            csv::Reader::from_path(folder.path().join("out/messages.csv")).unwrap().into_records().flatten().collect();
        let ends_late = |row: &&csv::StringRecord| {
            (50e3..100e3).contains(&(row[7].parse::<f64>().unwrap() + row[8].parse::<f64>().unwrap()))
        };
        // A message is 250 frames of 1,106 bytes on the wire, and 50 ms of the link are 156.25 MB.
        let shares = ["first", "second"].map(|name| {
            rows.iter().filter(ends_late).filter(|row| &row[1] == name).count() as f64 * 276_500.0 / 156.25e6
        });
        let total = shares[0] + shares[1];
        assert!(total > 0.9 && (shares[0] / total - 0.5).abs() < 0.05, "{preset}: {shares:?}");
    }
}

#[test]
fn preemption_spares_a_short_message_the_frame_on_the_wire() {
    let (results, folder) = results(&format!("{SMALL}transports: [infiniband, omni-path]"));
    let [waits, interrupts] = [0, 1].map(|run| results["runs"][run]["traffic"][1]["p99_slowdown"].as_f64().unwrap());
    assert!(waits > 5.0 && interrupts < 2.5, "{waits} {interrupts}");
    assert!(fs::read_to_string(folder.path().join("out/report.html")).unwrap().contains("omni-path (model)"));
}

#[test]
fn roce_v1_is_refused_on_a_routed_fabric() {
    let routed = SMALL.replace("hosts: 5", "leaves: 2, spines: 1, hosts_per_leaf: 2");
    finish(&mut run_in(&folder_with(&format!("{routed}transports: [roce-v1]")), "")).failed(2, "no IP header");
}
