//! Each collective on an idle fabric, against its textbook time.

use serde_json::Value;

use crate::common::race::race_with;

/// The microseconds that a megabyte takes at 100 Gbit/s. A Homa packet of 8,924 bytes takes 9,038 on the wire.
const MEGABYTE: f64 = 80.0 * 9_038.0 / 8_924.0;
const FLAT: &str = "leaves: 2, spines: 1, hosts_per_leaf: 4, uplink: 400Gbit";

fn run(topology: &str, job: &str) -> Value {
    let experiment = format!(
        "topology: {{ {topology}, link: 100Gbit, mtu: 9000 }}\ntransports: [homa]\ntraffic: [{{ {job}, rounds: 1 }}]"
    );
    race_with(&experiment, "--backend sim")[0]["traffic"][0].take()
}

#[track_caller]
fn assert_within_5_percent(measured: &Value, textbook: f64, what: &str) {
    let ratio = measured.as_f64().unwrap() / textbook;
    println!("{what}: {ratio:.3} of the textbook's {textbook:.0}");
    assert!((0.95..1.05).contains(&ratio), "{what}: {measured}, and the textbook has {textbook}");
}

#[test]
fn each_collective_takes_its_textbook_time() {
    // With each: how often the buffer of 32 MB crosses the busiest link, and nccl-tests' factor for 8 ranks.
    let collectives = [
        ("all-reduce", 2.0 * 7.0 / 8.0, 2.0 * 7.0 / 8.0),
        ("all-reduce, algorithm: tree, chunk: 64KB", 2.0, 2.0 * 7.0 / 8.0),
        ("all-gather", 7.0 / 8.0, 7.0 / 8.0),
        ("reduce-scatter", 7.0 / 8.0, 7.0 / 8.0),
        ("all-to-all", 7.0 / 8.0, 7.0 / 8.0),
        ("broadcast, chunk: 64KB", 1.0, 1.0),
        ("all-reduce, group: 4, stride: 2", 2.0 * 3.0 / 4.0, 2.0 * 3.0 / 4.0),
    ];
    for (name, crossings, factor) in collectives {
        let job = run(FLAT, &format!("pattern: {name}, sizes: 32MB, compute: 1ms"));
        let textbook = crossings * 32.0 * MEGABYTE;
        assert_within_5_percent(&job["finish_us"], textbook, name);
        assert_within_5_percent(&job["steps"]["gpu_idle"], textbook / (textbook + 1_000.0), name);
        assert_within_5_percent(&job["steps"]["bus_bandwidth_bps"], factor * 32.0 * 8e12 / textbook, name);
    }
}

#[test]
fn a_pipeline_takes_its_textbook_time() {
    // p stages and m microbatches take 2 (m + p - 1) turns of computing, and 2 (p - 1) transfers that nothing hides.
    let job = run(FLAT, "pattern: pipeline, hosts: h3-h6, microbatches: 6, sizes: 4MB, compute: 4800us");
    assert_within_5_percent(&job["steps"]["p99_us"], 2.0 * 9.0 * 400.0 + 2.0 * 3.0 * 4.0 * MEGABYTE, "pipeline");
}

#[test]
fn on_rails_a_collective_uses_every_nic_of_a_server() {
    // Six servers of four GPUs. Each NIC carries a quarter of what one ring or tree would put on a link.
    // With each: its hops between servers. It also has 6 x 3 over NVLink.
    let collectives = [("all-reduce", 2.0 * 23.0 / 24.0, 6), ("all-reduce, algorithm: tree, chunk: 64KB", 2.0, 5)];
    for (name, crossings, hops) in collectives {
        let job = run("kind: rail, servers: 6, gpus_per_server: 4", &format!("pattern: {name}, sizes: 64MB"));
        assert_within_5_percent(&job["finish_us"], crossings * 64.0 / 4.0 * MEGABYTE, name);
        assert_eq!(hops * job["nvlink"]["messages"].as_u64().unwrap(), 18 * job["sent"].as_u64().unwrap());
    }
}
