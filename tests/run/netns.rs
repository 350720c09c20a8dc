//! Live races in namespaces.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::machine::NOBODY;
use crate::common::race::{SMALL, folder_with, race, run_in, sound_runs};
use crate::common::{BINARY, Daemon, finish, homafab};

pub(crate) fn a_race_writes_every_file_and_loses_nothing() {
    let folder = folder_with(&format!("{SMALL}tcp: {{ ecn: false }}"));
    let table = finish(&mut run_in(&folder, "--pcap --seed 7")).succeeded();
    let out = folder.path().join("results/e-1");
    let runs = sound_runs(&out);
    assert!(runs.len() >= 3 && table.contains("tcp-prio") && runs[1..].iter().all(|run| run["ecn_marks"] == 0));

    let rows: Vec<_> =
        csv::Reader::from_path(out.join("messages.csv")).unwrap().into_records().map(Result::unwrap).collect();
    let schedule = |transport| {
        rows.iter().filter(move |row| &row[0] == transport).map(|row| row.iter().skip(1).take(7).collect::<Vec<_>>())
    };
    assert!(schedule("homa").eq(schedule("tcp")) && schedule("homa").any(|row| row[0] == "'=short"));

    let report = fs::read_to_string(out.join("report.html")).unwrap();
    assert!(report.matches("<svg").count() >= 4 && report.contains("&lt;b&gt;bulk") && !report.contains("<b>"));

    let packets = finish(homafab("decode --format json").arg(out.join("homa.pcap"))).succeeded();
    let packets: Vec<Value> = serde_json::from_str(&packets).unwrap();
    assert_eq!(packets.len(), runs[0]["frames"]["received"]);
    let levels = |length: u32| -> BTreeSet<_> {
        let first = |packet: &&Value| {
            packet["message_length"] == length && packet["offset"] == 0 && packet["retransmit"] == false
        };
        packets.iter().filter(first).map(|packet| packet["level"].as_u64().unwrap()).collect()
    };
    assert_eq!((levels(50), levels(60_000)), ([7].into(), [6].into()));
}

pub(crate) fn jumbo_frames_reach_the_hosts_whole() {
    let folder = folder_with(&format!("{}transports: [homa, tcp]", SMALL.replace("64KiB", "256KiB, mtu: 9216")));
    finish(&mut run_in(&folder, "--pcap --out out")).succeeded();
    for run in sound_runs(&folder.path().join("out")) {
        let capture = fs::read(folder.path().join(format!("out/{}.pcap", run["transport"].as_str().unwrap()))).unwrap();
        // The start of an IPv4 header after its ethertype, with any TOS and a total length of 9,216.
        assert!(capture.windows(6).any(|bytes| matches!(bytes, [0x08, 0, 0x45, _, 0x24, 0])), "{}", run["transport"]);
    }
}

pub(crate) fn tcp_that_asks_for_ecn_is_marked_under_incast() {
    let runs = race(&format!("{SMALL}transports: [homa, tcp]\nhoma: {{ ecn: false }}"));
    assert!(runs[0]["ecn_marks"] == 0 && runs[1]["ecn_marks"].as_u64() > Some(0));
}

pub(crate) fn every_reliable_transport_runs_live() {
    let runs = race(&format!("{SMALL}transports: [homa, roce, roce-prio, roce-v1, iwarp, infiniband]"));
    assert!(runs.len() == 5 && runs[1]["pfc"]["ports"][0]["paused_us"].as_f64() > Some(0.0));
    let modern = "transports: [homa, uet, uet-rccc, roce-sr-prio, swift, hpcc]";
    let runs = race(&format!("{}{modern}", SMALL.replace("400ms", "200ms")));
    assert_eq!(runs.len(), 6);
    assert!(runs[1]["trims"].as_u64() > Some(0));
}

pub(crate) fn an_incast_past_the_buffer_is_trimmed() {
    let runs = race(
        "topology: { hosts: 17, link: 20Mbit, buffer: 24KiB }\ntransports: [homa]\ntimeout: 30s\n\
         homa: { unsched_bytes: 10KB }\ntraffic: [{ pattern: incast, sizes: 20KB, rounds: 2 }]",
    );
    assert!(runs[0]["trims"].as_u64() > Some(0));
}

pub(crate) fn every_message_survives_loss_duplication_and_reordering() {
    let runs = race(&format!("{SMALL}transports: [homa]\nfaults: {{ loss: 0.05, duplicate: 0.05, reorder: 0.05 }}"));
    assert!(runs[0]["frames"]["fault_drops"].as_u64() > Some(0) && runs[0]["frames"]["copies"].as_u64() > Some(0));
}

pub(crate) fn the_other_patterns_run_on_a_leaf_spine() {
    race(
        "
topology: { kind: leaf-spine, leaves: 3, spines: 2, hosts_per_leaf: 2, link: 20Mbit }
transports: [homa, tcp]
priorities: 3
timeout: 30s
traffic:
  - { pattern: gather, to: h6, sizes: 30KB, rounds: 4 }
  - { pattern: all-to-all, sizes: 3KB, load: 0.2 }
",
    );
}

pub(crate) fn the_closed_loop_finds_traffic_that_it_was_not_told_of() {
    let folder = folder_with(
        "
topology: { hosts: 3, link: 20Mbit }
transports: [homa]
duration: 2s
timeout: 30s
controller: { mode: watch, interval: 100ms }
traffic:
  - { pattern: fan-in, sizes: 50B, rate: 100/s, stop: 200ms }
  - { pattern: fan-in, sizes: sizes.csv, rate: 600/s, start: 200ms }
",
    );
    fs::write(folder.path().join("sizes.csv"), "bytes,cdf\n100,0.7\n300,0.9\n900,1\n").unwrap();
    finish(&mut run_in(&folder, "--out out")).succeeded();
    let runs = sound_runs(&folder.path().join("out"));
    let push = &runs[0]["cutoff_changes"][0];
    assert!(push["destination"] == "10.0.0.1" && push["plan"]["unscheduled_levels"].as_u64() >= Some(3), "{push}");
    assert!(fs::read_to_string(folder.path().join("out/report.html")).unwrap().contains("The closed loop"));
}

pub(crate) fn stalls_that_set_the_p99_make_a_run_invalid() {
    let folder = folder_with(
        "topology: { hosts: 2, link: 20Mbit }\ntransports: [homa]\nduration: 1s\ntimeout: 30s\n\
         traffic: [{ name: calls, pattern: fan-in, sizes: 50B, rate: 1000/s }]",
    );
    let mut race = Daemon::start(&mut run_in(&folder, "--out out"));
    let pid = nix::unistd::Pid::from_raw(race.child.id() as i32);
    // Each stop is far too short to count as a stretch with no idle moment, and they hold up one call in ten.
    while race.child.try_wait().unwrap().is_none() {
        for (signal, millis) in [(Signal::SIGSTOP, 3), (Signal::SIGCONT, 27)] {
            nix::sys::signal::kill(pid, signal).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(millis));
        }
    }
    let run = &sound_runs(&folder.path().join("out"))[0];
    assert_eq!(run["valid"], false);
    assert!(run["invalid_reasons"].to_string().contains("stalls of the CPU set the P99 of calls"), "{run}");
}

pub(crate) fn a_link_that_no_cpu_can_fill_is_not_valid() {
    let runs = race(
        "topology: { hosts: 3, link: 400Gbit }\ntransports: [homa]\ntimeout: 60s\ntraffic: [{ pattern: incast, sizes: 4MB, rounds: 1 }]",
    );
    assert!(
        runs[0]["valid"] == false && runs[0]["invalid_reasons"][0].as_str().unwrap().contains("CPU"),
        "{}",
        runs[0]
    );
}

/// Runs the binary as a user with no privilege, from a copy that such a user can read.
fn unprivileged(folder: &TempDir) -> Command {
    if !nix::unistd::geteuid().is_root() {
        let mut command = Command::new(BINARY);
        command.current_dir(folder);
        return command;
    }
    let copy = folder.path().join("homafab");
    if !copy.exists() {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        fs::copy(BINARY, &copy).unwrap();
    }
    let mut command = Command::new(copy);
    command.uid(NOBODY).gid(NOBODY).current_dir(folder);
    command
}

pub(crate) fn two_unprivileged_races_at_once_do_not_collide() {
    let folder = folder_with(&format!("{SMALL}transports: [homa, tcp]"));
    let mut races = [(); 2].map(|()| Daemon::start(unprivileged(&folder).args(["run", "e.yaml"]).env("PATH", "")));
    assert!(races.iter_mut().all(|race| race.child.wait().unwrap().success()));
    for out in ["results/e-1", "results/e-2"] {
        assert_eq!(sound_runs(&folder.path().join(out)).len(), 2);
    }
}

/// The network namespaces that any process is in or holds open.
fn held_namespaces(process: &str) -> BTreeSet<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let processes = list("/proc".into()).filter(|path| process.is_empty() || path.ends_with(process));
    let links = processes.flat_map(|process| list(process.join("fd")).chain([process.join("ns/net")]));
    links
        .filter_map(|link| fs::read_link(link).ok())
        .filter(|target| target.to_string_lossy().starts_with("net:"))
        .collect()
}

pub(crate) fn a_killed_race_leaves_nothing_behind() {
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap().matches("nsfs").count();
    let interfaces = || fs::read_to_string("/proc/self/net/dev").unwrap().lines().count();
    // Not SIGINT, which a shell's background jobs ignore.
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (folder, before) = (folder_with(&SMALL.replace("400ms", "60s")), (mounts(), interfaces()));
        let mut race = Daemon::start(&mut run_in(&folder, ""));
        race.wait_for("running homa");
        let pid = race.child.id().to_string();
        while held_namespaces(&pid).len() < 7 {
            assert!(race.child.try_wait().unwrap().is_none());
        }
        let held = held_namespaces(&pid);
        race.stop(signal);
        assert_eq!(race.child.wait().unwrap().signal(), Some(signal as i32));
        assert!(held_namespaces("").is_disjoint(&held));
        assert_eq!((mounts(), interfaces()), before);
    }
}

pub(crate) fn where_namespaces_are_forbidden_it_says_what_to_do_and_simulates() {
    let folder = folder_with(SMALL);
    let run = |options: &str| {
        let script = format!("echo 0 > /proc/sys/user/max_net_namespaces && exec {BINARY} run e.yaml {options}");
        finish(Command::new("unshare").args(["-Ur", "sh", "-c", &script]).current_dir(&folder))
    };
    run("--backend netns").failed(1, "sudo sysctl user.max_net_namespaces=");
    assert!(!folder.path().join("results").exists());
    let simulated = run("");
    assert!(simulated.err.contains("so this run is simulated") && simulated.succeeded().starts_with("Simulated"));
}
