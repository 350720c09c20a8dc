//! `host_model`: simulated hosts that have a CPU. Each expected figure is worked out by hand.

use std::fs;

use serde_json::Value;

use crate::MIXED;
use crate::common::finish;
use crate::common::race::{folder_with, race, read_json, run_in, sound_runs};

/// The first entry's results. The links are so fast that they add next to nothing.
fn traffic(hosts: u32, entry: &str, model: &str) -> Value {
    let text = format!(
        "backend: sim\ntopology: {{ hosts: {hosts}, link: 400Gbit }}\ntransports: [homa]\ntraffic: [{{ {entry} }}]\n\
         host_model: {model}"
    );
    race(&text)[0]["traffic"][0].clone()
}

fn costs(keys: &str) -> String {
    format!("{{ transports: {{ homa: {{ {keys} }} }} }}")
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    let found = found.as_f64().unwrap();
    assert!((found / expected - 1.0).abs() <= tolerance, "{found}, and not {expected}");
}

#[test]
fn a_call_pays_each_cost_at_both_ends_and_both_ways() {
    let call = "pattern: incast, sizes: 100, response: 100, rounds: 1";
    let latency = |model: &str| traffic(2, call, model)["idle"]["p50_us"].clone();
    let free = latency("none").as_f64().unwrap();
    assert_near(&latency(&costs("per_packet: 3us")), free + 4.0 * 3.0, 1e-6);
    assert_near(&latency(&costs("per_message: 5us")), free + 4.0 * 5.0, 1e-6);
    assert_near(&latency(&costs("delay: 7us")), free + 2.0 * 7.0, 1e-6);
    // The frame has 14 bytes of Ethernet, 20 of IP and 56 of Homa.
    assert_near(&latency(&costs("per_kilobyte: 10us")), free + 4.0 * 10.0 * 0.190, 1e-6);
}

#[test]
fn the_cores_set_the_goodput() {
    let flow = "pattern: incast, sizes: 1424KB, rounds: 2";
    // A packet carries 1,424 bytes.
    let one_core = 1_424.0 * 8.0 / 2e-6;
    let goodput = |model: &str| traffic(2, flow, model)["goodput_bps"].clone();
    assert_near(&goodput(&costs("per_packet: 2us")), one_core, 0.02);
    assert_near(&goodput(&costs("per_packet: 2us, cores: 4")), 4.0 * one_core, 0.03);
    assert_near(&goodput("{ shared: true, transports: { homa: { per_packet: 2us } } }"), one_core / 2.0, 0.02);
}

#[test]
fn a_receiver_that_cannot_keep_up_drops_frames_and_counts_them() {
    let text = "backend: sim\ntopology: { hosts: 5, link: 100Gbit }\ntransports: [homa]\n\
                traffic: [{ pattern: incast, sizes: 1500KB, rounds: 1 }]\n\
                host_model: { transports: { homa: { per_packet: 1us } } }";
    let run = &race(text)[0];
    assert!(run["frames"]["socket_drops"].as_u64() > Some(0), "{}", run["frames"]);
}

#[test]
fn costs_that_the_cores_can_bear_leave_the_link_full() {
    let goodputs = |model: &str| {
        let text = format!(
            "backend: sim\ntopology: {{ hosts: 3, link: 10Gbit }}\ntransports: [homa, dctcp]\nhost_model: {model}\n\
             traffic: [{{ pattern: permutation, sizes: 4MB, rounds: 1 }}]"
        );
        Vec::from_iter(race(&text).iter().map(|run| run["traffic"][0]["goodput_bps"].clone()))
    };
    let light = goodputs("{ transports: { homa: { per_packet: 200ns }, dctcp: { per_packet: 200ns } } }");
    for (light, free) in light.iter().zip(goodputs("none")) {
        // It may be a little higher, since a host model has larger windows.
        assert!((0.97 * free.as_f64().unwrap()..30e9).contains(&light.as_f64().unwrap()), "{light} against {free}");
    }
}

#[test]
fn every_kind_of_transport_runs_with_costs_and_the_same_on_any_threads() {
    let names = ["homa", "homa-linux", "tcp", "dctcp", "roce", "iwarp", "uet", "roce-sr", "swift", "hpcc"];
    let all = names.map(|name| format!("{name}: {{ per_packet: 200ns, per_message: 1us, delay: 2us }}")).join(", ");
    for keys in ["cores: 2", "shared: true"] {
        let model = format!("host_model: {{ {keys}, transports: {{ {all} }} }}");
        let folder =
            folder_with(&format!("{}transports: [{}]\n{model}", MIXED.replace("0.7", "0.2"), names.join(", ")));
        finish(&mut run_in(&folder, "--out one")).succeeded();
        finish(&mut run_in(&folder, "--out three --threads 3 --verify")).succeeded();
        let [one, three] = ["one", "three"].map(|out| sound_runs(&folder.path().join(out)));
        assert_eq!(one.len(), names.len());
        assert!(one == three, "they differ with {keys}");
    }
}

#[test]
fn the_results_say_which_costs_were_used() {
    let folder = folder_with(&format!("{MIXED}transports: [homa, roce]"));
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(!finish(&mut run_in(&folder, "--out off")).succeeded().contains("CPU"));
    assert!(!read("off/results.json").contains("host_model"));
    assert!(read("off/report.html").contains("There was no host model"));

    fs::write(folder.path().join("c.yaml"), "transports:\n  homa: { per_packet: 123ns, delay: 4us }").unwrap();
    let model = "host_model: { file: c.yaml, cores: 3, transports: { homa: { delay: 1us }, roce: {} } }";
    fs::write(folder.path().join("e.yaml"), format!("{MIXED}transports: [homa, roce]\n{model}")).unwrap();
    let printed = finish(&mut run_in(&folder, "--out on")).succeeded();
    assert!(printed.contains("with the hosts' CPU costs"), "{printed}");
    assert!(read("on/report.html").contains(">123ns<"));
    let experiment = read_json(&folder.path().join("on/results.json"))["experiment"].clone();
    let homa =
        serde_json::json!({ "per_packet": "123ns", "per_kilobyte": "0ns", "per_message": "0ns", "delay": "1us" });
    assert_eq!(experiment["host_model"]["transports"]["homa"], homa);
    assert_eq!(experiment["host_model"]["cores"], 3);

    // The stored experiment needs the file no more.
    fs::remove_file(folder.path().join("c.yaml")).unwrap();
    fs::write(folder.path().join("e.yaml"), experiment.to_string()).unwrap();
    finish(&mut run_in(&folder, "--out again --backend sim")).succeeded();
    assert!(read("again/messages.csv") == read("on/messages.csv"));
}

#[test]
fn a_wrong_model_is_refused() {
    for (model, cause) in [
        ("{ transports: { tcp: {} } }", "homa has no costs"),
        ("{ transports: { hona: {} } }", "hona"),
        ("{ transports: { homa: { per_byte: 1ns } } }", "per_byte"),
        ("{ transports: { homa: { delay: 1s } } }", "from 0ns to 10ms"),
        ("{ cores: 0, transports: { homa: {} } }", "from 1 to 1024"),
        ("{ shared: true, transports: { homa: { cores: 2 } } }", "one core between them"),
        ("missing.yaml", "missing.yaml"),
        ("c.yaml", "c.yaml, line 2"),
        ("e.yaml", "backend"),
    ] {
        let folder = folder_with(&format!("{MIXED}transports: [homa]\nhost_model: {model}"));
        fs::write(folder.path().join("c.yaml"), "transports:\n  homa: { per_packet: 5 }").unwrap();
        finish(&mut run_in(&folder, "")).failed(2, cause);
    }
}
