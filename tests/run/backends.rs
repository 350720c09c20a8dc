//! The same race in Mininet, in containers, on stock BMv2 and with an edited program.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::common::race::{SMALL, folder_with, race_with, run_in, sound_runs};
use crate::common::{BINARY, Daemon, finish};

/// Rails, and a spine that fails.
const FAILING_RAILS: &str = "
topology: { servers: 2, gpus_per_server: 2, spines: 2, link: 10Mbit, shared_buffer: 1MB }
transports: [homa]
duration: 600ms
timeout: 30s
controller: { reroute_after: 100ms }
events: [{ at: 100ms, switch: spine1, state: down }]
traffic: [{ pattern: all-to-all, sizes: 10KB, load: 0.4 }]
";

#[track_caller]
fn assert_rerouted(runs: &[serde_json::Value]) {
    let event = &runs[0]["events"][0];
    assert!(event["frames_lost"].as_u64() > Some(0), "{event}");
    assert_eq!(event["frames_lost"], runs[0]["frames"]["fault_drops"]);
    assert!(event["rerouted_us"].as_f64() >= Some(100_000.0), "{event}");
}

pub(crate) fn rails_with_two_planes_come_through_a_failure() {
    assert_rerouted(&race_with(&FAILING_RAILS.replace("spines: 2", "spines: 2, planes: 2"), ""));
}

pub(crate) fn a_fabric_from_a_file_comes_through_a_failure_in_containers() {
    let folder = folder_with(&FAILING_RAILS.replace("servers: 2, gpus_per_server: 2, spines: 2", "file: f.yaml"));
    let fabric =
        "hosts: 2\nswitches: [a, b, c, spine1]\nlinks: [[h1, a], [h2, b], [a, spine1], [b, spine1], [a, c], [b, c]]";
    fs::write(folder.path().join("f.yaml"), fabric).unwrap();
    finish(&mut run_in(&folder, "--backend docker --out out")).succeeded();
    assert_rerouted(&sound_runs(&folder.path().join("out")));
}

const LEAF_SPINE: &str = "
topology: { leaves: 2, spines: 2, hosts_per_leaf: 2, link: 10Mbit, uplink: 20Mbit }
transports: [homa]
duration: 400ms
timeout: 30s
traffic: [{ pattern: all-to-all, sizes: 10KB, load: 0.3 }]
";

fn short_incast() -> String {
    include_str!("../../experiments/incast.yaml")
        .replace("125Mbit", "100Mbit")
        .replace("5s", "300ms\ntimeout: 30s")
        .replace(", tcp-bbr, tcp-prio", "")
}

/// Mininet's clean-up kills processes by name, so it gets PID and mount namespaces of its own.
fn race_in_mininet(experiment: &str) -> Vec<serde_json::Value> {
    let folder = folder_with(experiment);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", BINARY]);
    finish(command.args(["run", "e.yaml", "--backend", "mininet", "--out", "out"]).current_dir(&folder)).succeeded();
    sound_runs(&folder.path().join("out"))
}

pub(crate) fn the_incast_and_rails_with_a_failure_run_in_mininet() {
    assert_eq!(race_in_mininet(&short_incast()).len(), 2);
    assert_rerouted(&race_in_mininet(FAILING_RAILS));
}

pub(crate) fn on_bmv2_an_incast_is_marked_and_an_idle_link_is_not() {
    let incast = format!("{SMALL}transports: [homa, tcp]\ntcp: {{ ecn: true }}");
    let runs = race_with(&incast, "--switch bmv2");
    assert!(runs[1]["ecn_marks"].as_u64() > Some(0));
    assert_eq!(race_with(&incast.replace("60KB, load: 0.8", "1KB, load: 0.05"), "--switch bmv2")[1]["ecn_marks"], 0);
    race_with(LEAF_SPINE, "--switch bmv2");
}

/// How many containers and images a process has.
fn belongings(pid: u32) -> [usize; 2] {
    [("container", "{{.Names}}"), ("image", "{{.Repository}}-{{.Tag}}")].map(|(kind, format)| {
        let names = finish(Command::new("docker").args([kind, "ls", "--all", "--format", format])).succeeded();
        names.lines().filter(|name| name.starts_with("homafab-") && name.contains(&format!("-{pid}-"))).count()
    })
}

pub(crate) fn containers_run_the_incast_and_go_after_an_interruption_or_a_crash() {
    let folder = folder_with(&SMALL.replace("400ms", "600s").replace("hosts: 5", "hosts: 2"));
    let stopped_by = |signal| {
        let mut race = Daemon::start(&mut run_in(&folder, "--backend docker"));
        while belongings(race.child.id()) != [4, 1] {
            assert!(race.child.try_wait().unwrap().is_none());
        }
        race.stop(signal);
        race.child.id()
    };
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        assert_eq!(belongings(stopped_by(signal)), [0, 0], "{signal}");
    }
    let crashed = stopped_by(Signal::SIGKILL);
    assert_eq!(belongings(crashed)[1], 1);
    assert_eq!(race_with(&short_incast(), "--backend docker --pcap").len(), 2);
    assert_eq!(belongings(crashed), [0, 0]);
}

pub(crate) fn an_edited_program_is_what_runs() {
    let folder = folder_with(&format!("{SMALL}transports: [homa]"));
    let source = folder.path().join("p4src");
    finish(Command::new("cp").args(["-R", concat!(env!("CARGO_MANIFEST_DIR"), "/p4src")]).arg(&source)).succeeded();
    let forwarding = source.join("shared/forwarding.p4");
    fs::write(&forwarding, fs::read_to_string(&forwarding).unwrap().replace("hdr.ipv4.ttl - 1", "42")).unwrap();
    finish(Command::new(source.join("compile")).arg("edited").current_dir(&folder)).succeeded();
    finish(&mut run_in(&folder, "--program edited --pcap --out out")).succeeded();
    // The first frame's TTL, past the file's and the record's headers.
    assert_eq!(fs::read(folder.path().join("out/homa.pcap")).unwrap()[24 + 16 + 22], 42);
}
