//! What the transports do in virtual time.

use std::fs;

use serde_json::Value;

use crate::MIXED;
use crate::common::finish;
use crate::common::race::{SMALL, folder_with, race_with, run_in, sound_runs};

fn simulate(experiment: &str) -> Vec<Value> {
    race_with(experiment, "--backend sim")
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let folder = folder_with(MIXED);
    let files = |out: &str, options: &str| {
        finish(&mut run_in(&folder, &format!("--pcap --out {out} {options}"))).succeeded();
        ["results.json", "messages.csv", "homa.pcap", "dctcp.pcap"]
            .map(|name| fs::read(folder.path().join(out).join(name)).unwrap())
    };
    let first = files("a", "");
    assert!(first == files("b", "") && first.iter().zip(files("c", "--seed 2")).all(|(one, other)| *one != other));
    assert_eq!(sound_runs(&folder.path().join("a")).len(), 4);
}

#[test]
fn an_idle_message_takes_the_closed_form_time() {
    // Each transport's headers, and the payload of a full packet. Ethernet and IP add 58 bytes.
    for (index, header, full) in [(0, 56, 1_424), (1, 32, 1_448)] {
        for packets in [0, 1, 6] {
            let (size, frame) = if packets == 0 { (100, 158 + header) } else { (packets * full, 1_538) };
            let runs = simulate(&format!(
                "topology: {{ leaves: 2, spines: 1, hosts_per_leaf: 1, link: 10Gbit, uplink: 40Gbit }}\n\
                 transports: [homa, tcp]\ntraffic: [{{ pattern: incast, sizes: {size}, rounds: 1 }}]"
            ));
            // Two links at 0.8 ns a byte and two at 0.2, three switches, one host, and the packets behind the first.
            let nanos = f64::from(frame) * (2.0 + 0.8 * f64::from(packets.max(1) - 1)) + 3.0 * 250.0 + 1_500.0;
            let measured = 1e3 * number(&runs[index]["traffic"][0]["idle"]["p50_us"]);
            assert!((measured - nanos).abs() <= 4.0, "{size} bytes took {measured} ns, not {nanos}");
        }
    }
}

#[test]
fn every_transport_survives_faults() {
    let runs = simulate(&format!("{SMALL}faults: {{ loss: 0.05, duplicate: 0.05, reorder: 0.05 }}"));
    assert!(runs.len() == 4 && runs.iter().all(|run| number(&run["retransmissions"]) > 0.0));
}

#[test]
fn a_short_call_overtakes_an_incast_only_with_priorities() {
    let short_p99 = |run: &Value| number(&run["traffic"][1]["p99_slowdown"]);
    let (runs, flat) = (simulate(SMALL), simulate(&format!("{SMALL}priorities: 1\ntransports: [homa]")));
    let [homa, tcp, _, tcp_prio] = [0, 1, 2, 3].map(|index| short_p99(&runs[index]));
    assert!(10.0 * homa < tcp && 10.0 * tcp_prio < tcp && 3.0 * homa < short_p99(&flat[0]), "{homa} {tcp} {tcp_prio}");
    assert_eq!(runs[0]["drops"], 0);
    // Fast repair may send a packet again that was only late.
    let patient = simulate(&format!("{SMALL}homa: {{ fast_repair: false }}\ntransports: [homa]"));
    assert_eq!(patient[0]["retransmissions"], patient[0]["trims"]);
}

const PLAIN: &str = "homa: { ecn: false, trim: false }";

/// The same Homa experiment with our extensions and without.
fn ours_and_plain(experiment: &str) -> [Value; 2] {
    ["", PLAIN].map(|settings| simulate(&format!("{experiment}\ntransports: [homa]\n{settings}")).remove(0))
}

#[test]
fn an_incast_far_past_the_buffer_keeps_the_link_full() {
    for pattern in ["incast", "gather"] {
        let [ours, plain] = ours_and_plain(&format!(
            "topology: {{ hosts: 101, link: 100Gbit, buffer: 128KiB }}\nduration: 500us\ntraffic:\n\
             - {{ pattern: {pattern}, sizes: 64KB, rounds: 1 }}\n- {{ pattern: fan-in, sizes: 50B, rate: 200000/s }}"
        ));
        let goodput = |run: &Value| number(&run["traffic"][0]["goodput_bps"]);
        assert!(goodput(&ours) > 80e9 && goodput(&plain) < 50e9, "{} {}", goodput(&ours), goodput(&plain));
        assert!(number(&ours["traffic"][1]["p99_slowdown"]) < 3.0);
        assert!(number(&ours["trims"]) > 0.0 && plain["trims"] == 0 && plain["ecn_marks"] == 0);
    }
}

#[test]
fn marks_keep_a_congested_core_short() {
    let [ours, plain] = ours_and_plain(
        "topology: { leaves: 2, spines: 1, hosts_per_leaf: 8, link: 10Gbit, uplink: 10Gbit, buffer: 64MiB }\n\
         duration: 10ms\ntraffic: [{ pattern: all-to-all, sizes: 1MB, load: 0.2 }]",
    );
    let figures = |run: &Value| [&run["peak_buffer_bytes"], &run["traffic"][0]["goodput_bps"]].map(number);
    let (ours, plain) = (figures(&ours), figures(&plain));
    assert!(3.0 * ours[0] < plain[0] && ours[1] > 0.95 * plain[1], "{ours:?} {plain:?}");
}

#[test]
fn dctcp_keeps_the_queue_near_the_threshold_and_the_link_full() {
    let runs = simulate(
        "topology: { hosts: 3, link: 1Gbit, delay: 50us, ecn_threshold: 30KB }\ntransports: [homa, tcp, dctcp]\n\
         traffic: [{ pattern: incast, sizes: 10MB, rounds: 1 }]\nduration: 80ms\ntcp: { ecn: false }",
    );
    let (tcp, dctcp) = (&runs[1], &runs[2]);
    assert!(number(&tcp["mean_buffer_bytes"]) > 120e3 && number(&tcp["drops"]) > 0.0 && tcp["ecn_marks"] == 0);
    assert!((20e3..36e3).contains(&number(&dctcp["mean_buffer_bytes"])) && dctcp["drops"] == 0);
    assert!(number(&dctcp["traffic"][0]["goodput_bps"]) > 0.93e9);
}

#[test]
fn a_pool_frees_short_messages_from_long_ones() {
    let tail = |connections: u8| {
        let runs = simulate(&format!(
            "topology: {{ hosts: 2, link: 10Gbit }}\ntransports: [homa, dctcp]\nduration: 20ms\n\
             tcp: {{ connections: {connections} }}\ntraffic: [{{ pattern: fan-in, sizes: w4, load: 0.7 }}]"
        ));
        number(&runs[1]["traffic"][0]["shorter_half"]["p99_us"])
    };
    assert!(10.0 * tail(32) < tail(1));
}

#[test]
fn jobs_send_their_messages_and_wait_for_them() {
    // With each: its messages in one step, and the microseconds that a GPU may wait for them at 1 Gbit/s.
    let jobs = [
        ("kv-cache, fan_in: 2, sizes: 50KB", 8, 800.0..1_600.0),
        ("barrier, sizes: 1KB", 6, 32.0..80.0),
        ("all-reduce, sizes: 100KB", 24, 1_200.0..1_500.0),
        ("moe, sizes: 20KB", 24, 480.0..1_500.0),
    ];
    for (job, messages, waits) in jobs {
        let traffic = format!("traffic: [{{ pattern: {job}, gpus: 4, compute: 1ms, rounds: 5 }}]");
        for run in simulate(&format!("topology: {{ hosts: 6, link: 1Gbit }}\ntransports: [homa, dctcp]\n{traffic}")) {
            let (traffic, steps) = (&run["traffic"][0], &run["traffic"][0]["steps"]);
            let waited = number(&steps["mean_us"]) - 1_000.0;
            assert!(traffic["sent"] == 5 * messages && waits.contains(&waited), "{job}: {steps}");
            assert!((number(&steps["gpu_idle"]) - waited / (waited + 1_000.0)).abs() < 1e-4);
        }
    }
}

#[test]
fn the_closed_loop_runs_in_virtual_time() {
    let runs = simulate(
        "topology: { hosts: 3, link: 10Gbit }\ntransports: [homa]\nduration: 3ms\n\
         controller: { mode: watch, interval: 1ms, cutoffs: w5 }\ntraffic: [{ pattern: fan-in, sizes: w2, load: 0.5 }]",
    );
    let push = &runs[0]["cutoff_changes"][0];
    assert!(push["at_us"] == 700.0 && number(&push["plan"]["unscheduled_levels"]) >= 5.0, "{push}");
}

#[test]
fn each_cable_adds_its_delay() {
    let latency = |link_delay: &str| {
        let runs = simulate(&format!(
            "topology: {{ leaves: 2, spines: 1, hosts_per_leaf: 1, link: 10Gbit, link_delay: {link_delay} }}\n\
             transports: [homa]\ntraffic: [{{ pattern: incast, sizes: 100, rounds: 1 }}]"
        ));
        number(&runs[0]["traffic"][0]["p50_us"])
    };
    assert_eq!((latency("5us") - latency("0s")).round(), 20.0);
}
