//! The ssh backend, on four namespaces that each have an sshd.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::common::race::{SMALL, folder_with, race, read_json, run_in};
use crate::common::{Daemon, finish};
use crate::rack::{INVENTORY, Rack, shell};

const INCAST: &str = "
duration: 300ms
warmup: 0s
timeout: 30s
traffic:
  - { name: bulk, pattern: incast, to: h2, sizes: 60KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h2, sizes: 50B, rate: 200/s, response: 50B }
";

/// Each run lasts for over a second, with packets all the while.
const SLOW: &str = "timeout: 30s\ntraffic: [{ pattern: incast, to: h1, sizes: 400KB, rounds: 2 }]\n";

#[track_caller]
fn wait_until(is_true: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until the run that has just begun is sending data from a machine.
fn wait_for_traffic(rack: &Rack, machine: u8) {
    let sent = || {
        let link: Value = serde_json::from_str(&rack.on(machine, "ip -json -statistics link show eth0")).unwrap();
        link[0]["stats64"]["tx"]["bytes"].as_u64().unwrap()
    };
    let before = sent();
    wait_until(|| sent() > before + 50_000);
}

/// All that a run might have changed on the machines, and the sockets that are open there.
fn settings(rack: &Rack) -> Vec<String> {
    let script = "ip -details link show eth0; ip address show eth0; ip route; tc qdisc; ss -Hlnuw0; ss -Hlnt; \
                  cat /proc/sys/net/ipv4/tcp_ecn /proc/sys/net/ipv4/tcp_slow_start_after_idle";
    (1..=4).map(|machine| rack.on(machine, script)).collect()
}

#[track_caller]
fn assert_nothing_is_left(rack: &Rack, before: &[String]) {
    wait_until(|| (1..=4).all(|machine| rack.guests(machine).is_empty()));
    // A process that is ending has lost its name before the kernel has closed its sockets.
    let give_up = Instant::now() + Duration::from_secs(10);
    while settings(rack) != before && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(settings(rack), before);
}

/// Reads the runs in a folder, and checks that each delivered every message.
#[track_caller]
fn whole_runs(rack: &Rack, out: &str) -> Vec<Value> {
    let runs = read_json(&rack.path(out).join("results.json"))["runs"].as_array().unwrap().clone();
    for traffic in runs.iter().flat_map(|run| run["traffic"].as_array().unwrap()) {
        assert!(traffic["sent"].as_u64() > Some(0), "{traffic}");
        assert_eq!(traffic["completed"], traffic["sent"], "{traffic}");
        assert_eq!(traffic["duplicated"], 0, "{traffic}");
        assert!(traffic["p50_slowdown"].as_f64() >= Some(0.95), "faster than the links: {traffic}");
    }
    runs
}

fn transports(runs: &[Value]) -> Vec<&str> {
    runs.iter().map(|run| run["transport"].as_str().unwrap()).collect()
}

pub(crate) fn an_incast_runs_on_four_machines_whose_clocks_differ() {
    let rack = Rack::new();
    let (before, experiment) = (settings(&rack), format!("{INCAST}transports: [homa, homa-udp, tcp, roce]"));
    let finished = finish(&mut rack.run(&experiment, INVENTORY, "out"));
    let said = format!("{}{}", finished.out, finished.err);
    finished.succeeded();
    assert!(said.contains("is timed on two clocks"), "{said}");
    assert!(said.contains("roce was skipped: the ssh backend runs only"), "{said}");
    assert!(!said.contains("minimum RTO") && !said.contains("changes DSCP"), "{said}");
    let runs = whole_runs(&rack, "out");
    assert_eq!(transports(&runs), ["homa", "homa-udp", "tcp"]);
    assert_eq!(runs[0]["real_hosts"]["machines"], json!(["node1", "node2", "node3", "root@node4"]));
    assert!(runs[0]["real_hosts"]["clock_error_us"].as_f64() > Some(0.0));
    assert!(runs[0]["real_hosts"]["handover_us"].is_null());
    // Each run counts only its own bytes, and Homa's levels reach the switch by either carriage.
    let top_level = |run: &Value| run["level_bytes"][7].as_u64().unwrap();
    assert!(top_level(&runs[0]) > 0 && top_level(&runs[1]) > 0);
    assert_eq!(top_level(&runs[2]), 0);
    // Homa's rules for marking and trimming do not stay to handicap TCP, which ran last.
    let entries = finish(&mut crate::common::homafab("tables --target 127.0.0.1:9559")).succeeded();
    assert!(
        entries.contains("congested") && !entries.contains("mark_on_dequeue(") && !entries.contains("trim_by_"),
        "{entries}"
    );
    assert_eq!(fs::read_dir(rack.path("home/.cache/homafab")).unwrap().count(), 1);
    assert_nothing_is_left(&rack, &before);

    // They are the very messages that any other backend sends.
    finish(crate::common::homafab("run e.yaml --backend sim --out sim").current_dir(rack.path(""))).succeeded();
    let messages = |out: &str| {
        let mut file = csv::Reader::from_path(rack.path(out).join("messages.csv")).unwrap();
        let rows = file.deserialize::<std::collections::BTreeMap<String, String>>().map(Result::unwrap);
        let of_homa = rows.filter(|row| row["transport"] == "homa");
        Vec::from_iter(of_homa.map(|row| ["traffic", "src", "dst", "bytes", "start_us"].map(|key| row[key].clone())))
    };
    assert_eq!(messages("out"), messages("sim"));

    // The switch keeps its program, so the network can now be taken as it is. The binary's name is only text.
    let odd = rack.path("it's $(touch odd) `touch odd`");
    std::os::unix::fs::symlink(crate::common::BINARY, &odd).unwrap();
    let inventory = format!("{}binary: {}", INVENTORY.split("switches").next().unwrap(), json!(odd));
    rack.on(2, "ip route change 192.168.7.0/24 dev eth0");
    let ring = "transports: [tcp]\ntimeout: 30s\ntraffic: [{ pattern: all-reduce, sizes: 40KB, rounds: 2 }]";
    finish(&mut rack.run(ring, &inventory, "ring")).succeeded();
    let run = &whole_runs(&rack, "ring")[0];
    assert_eq!(run["fabric_help"], json!(["not known: the network was taken as it is"]));
    assert!(run["real_hosts"]["handover_us"].as_f64() >= Some(1_000.0));
    assert!(run["incidents"].to_string().contains("the minimum RTO was that of h2 (node2), 200ms"), "{run}");
}

pub(crate) fn each_fault_of_a_machine_or_a_path_is_named_before_any_run() {
    let (rack, inventory) = (Rack::new(), Rack::installed());
    let fails = |inventory: &str, cause: &str| {
        finish(&mut rack.run(INCAST, inventory, "out")).failed(1, cause);
        assert!(!rack.path("out").exists());
    };
    let with = |keys: &str| inventory.replace("interface: eth0", keys);
    fails(&with("interface: mgmt"), "on h3 (node3), mgmt does not have the address 192.168.7.13");
    fails(&with("binary: /absent"), "cannot start an agent on h3 (node3): sh: ");
    fs::write(rack.path("old"), "#!/bin/sh\necho '{\"Hello\": {\"version\": \"0.0.1\"}}'\nexec cat >/dev/null\n")
        .unwrap();
    shell(&format!("chmod +x '{}'", rack.path("old").display()));
    fails(&with(&format!("binary: {}", json!(rack.path("old")))), "on h3 (node3), it has homafab 0.0.1, and this is");

    rack.on(3, "ip link set eth0 mtu 1400");
    fails(&inventory, "on h3 (node3), eth0 has an MTU of 1400, and the experiment's is 1500");
    rack.on(3, "ip link set eth0 mtu 1500");
    // One run finds both.
    rack.on(4, "ip route add 192.168.7.11 dev eth0 mtu 1300");
    rack.on(2, "ip route add blackhole 192.168.7.13");
    shell("ip link set port1 mtu 1400");
    let finished = finish(&mut rack.run(INCAST, &inventory, "out"));
    finished.failed(1, "the path from h1 (node1) to h2 (node2) carries short packets, but none of the MTU, 1500 bytes");
    finished.failed(1, "h2 (node2) has no route to h3 (node3) at 192.168.7.13");
    finished.failed(1, "the path from h4 (root@node4) to h1 (node1) has an MTU of 1300");
    let miswired = inventory.replace("h3: 13, h4: 14", "h3: 14, h4: 13");
    fails(&miswired, "h3 (node3) gets no answer from h4 (root@node4) at UDP 192.168.7.14:4001");

    // The user's configuration says not to check host keys.
    let known = fs::read_to_string(rack.path("known_hosts")).unwrap();
    fs::write(rack.path("known_hosts"), known.replace("172.16.*.2", "172.16.*.2,!172.16.2.2")).unwrap();
    let finished = finish(&mut rack.run(INCAST, &inventory, "out"));
    finished.failed(1, "cannot start an agent on h2 (node2)");
    finished.failed(1, "Host key verification failed");
}

pub(crate) fn a_killed_agent_is_named_and_costs_only_its_own_run() {
    let rack = Rack::new();
    let (before, experiment) = (settings(&rack), format!("{SLOW}transports: [homa, tcp]"));
    let mut race = Daemon::start(&mut rack.run(&experiment, &Rack::installed(), "out"));
    race.wait_for("running tcp");
    wait_for_traffic(&rack, 3);
    let [agent] = rack.guests(3)[..] else { panic!("{:?}", rack.guests(3)) };
    kill(Pid::from_raw(agent), Signal::SIGKILL).unwrap();
    race.wait_for("error: the tcp run failed: lost h3 (node3)");
    assert_eq!(race.child.wait().unwrap().code(), Some(1));
    assert_eq!(transports(&whole_runs(&rack, "out")), ["homa"]);
    assert_nothing_is_left(&rack, &before);
}

pub(crate) fn ctrl_c_leaves_nothing_behind_and_the_race_can_go_on() {
    let rack = Rack::new();
    let (before, experiment) = (settings(&rack), format!("{SLOW}transports: [homa-udp, homa]"));
    let mut race = Daemon::start(rack.run(&experiment, &Rack::installed(), "out").process_group(0));
    race.wait_for("ran homa-udp");
    wait_for_traffic(&rack, 3);
    // A terminal signals the whole group, `ssh` too.
    killpg(Pid::from_raw(race.child.id() as i32), Signal::SIGINT).unwrap();
    race.wait_for("stopped by SIGINT");
    assert_eq!(race.child.wait().unwrap().signal(), Some(Signal::SIGINT as i32));
    assert_eq!(transports(&whole_runs(&rack, "out")), ["homa-udp"]);
    assert_nothing_is_left(&rack, &before);
    wait_until(|| shell("ss -Hnt state established dport = 22").is_empty());

    finish(&mut rack.run(&experiment, &Rack::installed(), "out")).succeeded();
    assert_eq!(transports(&whole_runs(&rack, "out")), ["homa-udp", "homa"]);
}

pub(crate) fn a_cut_connection_ends_both_of_its_ends() {
    let rack = Rack::new();
    let (before, experiment) = (settings(&rack), format!("{SLOW}transports: [homa]"));
    let mut race = Daemon::start(&mut rack.run(&experiment, &Rack::installed(), "out"));
    race.wait_for("running homa");
    wait_for_traffic(&rack, 2);
    shell("ip address flush dev mgmt2");
    race.wait_for("lost h2 (node2): it has been silent for 10 s");
    assert_eq!(race.child.wait().unwrap().code(), Some(1));
    assert_nothing_is_left(&rack, &before);
}

pub(crate) fn homa_over_udp_also_runs_in_namespaces() {
    assert_eq!(transports(&race(&format!("{SMALL}transports: [homa, homa-udp]"))), ["homa", "homa-udp"]);
}

pub(crate) fn what_real_hosts_cannot_run_is_refused_before_any_login() {
    let (star, on_ssh) = ("topology: { hosts: 4 }", "--backend ssh --inventory i.yaml");
    let cases = [
        (star, "--backend ssh", "needs --inventory FILE"),
        (star, "--inventory i.yaml", "--inventory is for `--backend ssh`"),
        (star, "--backend ssh --inventory absent.yaml", "absent.yaml: No such file"),
        (star, "--backend ssh --inventory i.yaml --pcap", "no --pcap"),
        ("topology: { hosts: 4 }\nfaults: { loss: 0.01 }", on_ssh, "remove `faults` and `events`"),
        ("topology: { hosts: 4 }\nsweep: { topology.hosts: [4, 5] }", on_ssh, "has a host h5, and the inventory's"),
        ("topology: { leaves: 2, spines: 1, hosts_per_leaf: 2 }", on_ssh, "has a switch leaf1, and the inventory's"),
    ];
    for (network, arguments, cause) in cases {
        let folder = folder_with(&format!("{network}{INCAST}"));
        fs::write(folder.path().join("i.yaml"), INVENTORY.replace("ssh_config: ssh_config", "")).unwrap();
        // With no `ssh` to be found, nothing could be contacted.
        finish(run_in(&folder, arguments).env("PATH", folder.path())).failed(2, cause);
    }
}
