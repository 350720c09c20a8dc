//! Threads, elided payloads, packet sizes and large fabrics.

use std::fs;
use std::process::Command;

use crate::common::race::{folder_with, race_with, run_in};
use crate::common::{BINARY, finish};

/// Has trims, drops, pauses, faults and a closed loop, and hosts that wait for each other's messages.
const BUSY: &str = "
backend: sim
topology: { leaves: 4, spines: 2, hosts_per_leaf: 10, link: 100Gbit, buffer: 100KB, link_delay: 100ns }
transports: [homa, dctcp, roce]
faults: { loss: 0.001, duplicate: 0.001, reorder: 0.01 }
controller: { mode: watch, interval: 100us }
duration: 30us
traffic:
  - { name: mix, pattern: all-to-all, sizes: 20KB, load: 0.4 }
  - { name: rounds, pattern: incast, fan_in: 12, sizes: 20KB, rounds: 2 }
  - { name: ring, pattern: all-reduce, gpus: 8, sizes: 64KB, compute: 1us, rounds: 2 }
";

fn assert_same_files(experiment: &str, files: &[&str], options: &[&str]) {
    let folder = folder_with(experiment);
    let run = |(number, options): (usize, &&str)| {
        finish(&mut run_in(&folder, format!("--out {number} {options}").trim())).succeeded();
        Vec::from_iter(files.iter().map(|name| fs::read(folder.path().join(number.to_string()).join(name)).unwrap()))
    };
    let all: Vec<_> = options.iter().enumerate().map(run).collect();
    for (other, options) in all.iter().zip(options) {
        assert!(*other == all[0], "{options} changed the results");
    }
}

#[test]
fn neither_threads_nor_payloads_change_a_byte() {
    let options = ["", "--threads 2", "--threads 7", "--verify"];
    assert_same_files(BUSY, &["results.json", "messages.csv"], &options);
}

#[test]
fn threads_change_nothing_where_no_wire_has_a_delay() {
    let instant = BUSY.replace("link_delay: 100ns", "delay: 0s, host_delay: 0s").replace(", dctcp, roce", "");
    assert_same_files(&instant, &["results.json", "messages.csv", "homa.pcap"], &["--pcap", "--pcap --threads 3"]);
}

#[test]
fn threads_are_for_simulations_only() {
    let folder = folder_with("topology: { hosts: 2 }\ntraffic: [{ pattern: incast, sizes: 1KB, rounds: 1 }]");
    finish(&mut run_in(&folder, "--backend netns --threads 2")).failed(2, "--backend sim");
}

#[test]
fn every_transport_fills_packets_of_the_mtu_and_each_cable_adds_its_delay() {
    const MESSAGE: f64 = 500_000.0;
    for (mtu, roce_payload) in [(576.0, 512.0), (9_216.0, 4_096.0)] {
        let runs = race_with(
            &format!(
                "topology: {{ hosts: 2, link: 8Gbit, mtu: {mtu}, link_delay: 1us }}\n\
                 transports: [homa, dctcp, udp, roce, iwarp]\ntraffic: [{{ pattern: incast, sizes: {MESSAGE}, rounds: 1 }}]"
            ),
            "--backend sim",
        );
        // A byte takes a nanosecond. Each packet has 38 bytes of Ethernet, and between 28 and 100 of other headers.
        for run in runs {
            let payload = if run["transport"] == "roce" { [roce_payload; 2] } else { [mtu - 28.0, mtu - 100.0] };
            let [least, most] = [(payload[0], 66.0), (payload[1], 138.0)]
                .map(|(payload, headers)| (MESSAGE + payload) * (1.0 + headers / payload) + 2_000.0 + 1_750.0);
            let nanos = 1e3 * run["traffic"][0]["idle"]["p50_us"].as_f64().unwrap();
            assert!((least..most).contains(&nanos), "{} at {mtu}: {least} < {nanos} < {most}", run["transport"]);
        }
    }
}

#[test]
fn a_fabric_with_more_hosts_than_a_switch_has_routes_delivers_everything() {
    let runs = race_with(
        "topology: { leaves: 130, spines: 2, hosts_per_leaf: 33, link: 100Gbit }\ntransports: [homa]\n\
         duration: 10us\ntraffic: [{ pattern: all-to-all, sizes: 100B, rate: 2e9/s }]",
        "--backend sim",
    );
    assert_eq!(runs[0]["drops"], 0);
    assert_eq!(runs[0]["frames"]["copies"], 0, "a frame was flooded");
}

#[test]
fn a_run_that_would_not_fit_is_refused_with_its_estimate() {
    let folder = folder_with(
        "backend: sim\ntopology: { leaves: 32, spines: 4, hosts_per_leaf: 32, link: 100Gbit }\ntransports: [tcp]\n\
         traffic: [{ pattern: moe, sizes: 16KB, compute: 1ms, rounds: 1 }]",
    );
    let script = format!("ulimit -v 1000000 && exec {BINARY} run e.yaml");
    let refused = finish(Command::new("sh").args(["-c", &script]).current_dir(&folder));
    refused.failed(2, "tcp would need about ");
    refused.failed(2, "GB of memory, and 1.02 GB is available");
}
