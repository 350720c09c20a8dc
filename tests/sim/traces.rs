//! Traces and inference, through the command. `traces/tests` has each format.

use std::fs;

use crate::common::finish;
use crate::common::race::{folder_with, read_json, run_in};

const CLUSTER: &str = "
backend: sim
topology: { kind: rail, servers: 8, gpus_per_server: 4, spines: 2, link: 100Gbit, nvlink_delay: 100ns }
transports: [homa, dctcp]
traffic:
  - { name: log, pattern: trace, file: log.csv, hosts: [h1, h2, h9], max_size: 50KB }
  - { name: chat, pattern: inference, prefill: h17-h24, decode: h25-h32, tensor_parallel: 2, requests: 12, request_rate: 1e5,
      prompt_tokens: 50, output_tokens: 5, kv_bytes_per_token: 4KB, layers: 4, prefill_rate: 1e7, token_time: 10us }
  - { name: ring, pattern: all-reduce, hosts: h1-h16, sizes: 1MB, rounds: 2 }
  - { name: tree, pattern: all-reduce, algorithm: tree, hosts: h3-h13, sizes: 100KB, chunk: 5KB, rounds: 2 }
";
const LOG: &str = "start_us,src,dst,bytes,id,after\n5,h1,h3,9000000,a,\n,h2,h1,100,b,a\n,h3,h2,100,c,b\n";

#[test]
fn a_trace_inference_and_training_share_a_fabric_and_threads_change_nothing() {
    let folder = folder_with(CLUSTER);
    fs::write(folder.path().join("log.csv"), LOG).unwrap();
    let [one, two] = ["1", "2"].map(|threads| {
        let tables = finish(&mut run_in(&folder, &format!("--threads {threads} --out {threads}"))).succeeded();
        assert!(tables.contains("network's share") && tables.contains("capped by max_size"), "{tables}");
        read_json(&folder.path().join(threads).join("results.json"))
    });
    assert!(one == two);
    for run in one["runs"].as_array().unwrap() {
        let (log, chat) = (&run["traffic"][0], &run["traffic"][1]["inference"]);
        assert_eq!([&log["completed"], &log["nvlink"]["messages"], &log["capped"]], [2, 1, 1]);
        assert_eq!(chat["requests"], 12);
        assert!((0.1..1.0).contains(&chat["ttft_network_share"].as_f64().unwrap()), "{chat}");
        assert!((14.0..60.0).contains(&chat["tbt_p50_us"].as_f64().unwrap()), "{chat}");
    }
}

#[test]
fn seeds_of_drawn_requests_are_averaged() {
    let folder = folder_with(&format!("{CLUSTER}sweep: {{ seed: [1, 2] }}"));
    fs::write(folder.path().join("log.csv"), LOG).unwrap();
    finish(&mut run_in(&folder, "--out out")).succeeded();
    let summary = fs::read_to_string(folder.path().join("out/summary.csv")).unwrap();
    assert!(summary.contains("chat,homa,sim,2,inference.ttft_p99_us"), "{summary}");
}
