//! `homafab run`, as a user runs it. Nothing here depends on how fast the machine is.

#[path = "../common/mod.rs"]
mod common;

mod backends;
mod rdma;
mod sim;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{BINARY, Daemon, finish, homafab, trials};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

const SMALL: &str = "
topology: { hosts: 5, link: 20Mbit, buffer: 64KiB }
duration: 400ms
timeout: 30s
traffic:
  - { name: '<b>bulk', pattern: incast, to: h2, sizes: 60KB, load: 0.8 }
  - { name: '=short', pattern: fan-in, to: h2, sizes: 50B, rate: 200/s, response: 50B }
";

fn folder_with(experiment: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("e.yaml"), experiment).unwrap();
    folder
}

fn run_in(folder: &TempDir, arguments: &str) -> Command {
    let mut command = homafab(&format!("run e.yaml {arguments}"));
    command.current_dir(folder);
    command
}

/// Reads a race's runs, and checks what must hold for every one.
fn sound_runs(out: &Path) -> Vec<Value> {
    let results: Value = serde_json::from_slice(&fs::read(out.join("results.json")).unwrap()).unwrap();
    let runs = results["runs"].as_array().unwrap().clone();
    assert_eq!(runs[0]["transport"], "homa");
    for run in &runs {
        let count = |name: &str| run["frames"][name].as_u64().unwrap();
        assert_eq!(
            count("sent") + count("copies"),
            count("received") + run["drops"].as_u64().unwrap(),
            "{}",
            run["frames"]
        );
        for (traffic, homa) in run["traffic"].as_array().unwrap().iter().zip(runs[0]["traffic"].as_array().unwrap()) {
            assert!(traffic["sent"].as_u64() > Some(0) && traffic["sent"] == homa["sent"]);
            assert!(
                traffic["completed"] == traffic["sent"] && traffic["corrupt"] == 0 && traffic["duplicated"] == 0,
                "{traffic}"
            );
            // The kernel's shapers let a lone frame through with no time on the wire.
            let least = Some(if results["switch"] == "bmv2" { 0.0 } else { 1.0 });
            let medians = [&traffic["p50_slowdown"], &traffic["idle"]["p50_slowdown"]];
            assert!(medians.iter().all(|median| median.as_f64() >= least), "faster than the links: {medians:?}");
        }
    }
    runs
}

fn race_with(experiment: &str, options: &str) -> Vec<Value> {
    let folder = folder_with(experiment);
    finish(&mut run_in(&folder, &format!("--out out {options}"))).succeeded();
    sound_runs(&folder.path().join("out"))
}

fn race(experiment: &str) -> Vec<Value> {
    race_with(experiment, "")
}

fn a_race_writes_every_file_and_loses_nothing() {
    let folder = folder_with(SMALL);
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

fn tcp_that_asks_for_ecn_is_marked_under_incast() {
    let runs = race(&format!("{SMALL}transports: [homa, tcp]\ntcp: {{ ecn: true }}\nhoma: {{ ecn: false }}"));
    assert!(runs[0]["ecn_marks"] == 0 && runs[1]["ecn_marks"].as_u64() > Some(0));
}

fn an_incast_past_the_buffer_is_trimmed() {
    let runs = race(
        "topology: { hosts: 17, link: 20Mbit, buffer: 24KiB }\ntransports: [homa]\ntimeout: 30s\n\
         homa: { unsched_bytes: 10KB }\ntraffic: [{ pattern: incast, sizes: 20KB, rounds: 2 }]",
    );
    assert!(runs[0]["trims"].as_u64() > Some(0));
}

fn every_message_survives_loss_duplication_and_reordering() {
    let runs = race(&format!("{SMALL}transports: [homa]\nfaults: {{ loss: 0.05, duplicate: 0.05, reorder: 0.05 }}"));
    assert!(runs[0]["frames"]["fault_drops"].as_u64() > Some(0) && runs[0]["frames"]["copies"].as_u64() > Some(0));
}

fn the_other_patterns_run_on_a_leaf_spine() {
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

fn the_closed_loop_finds_traffic_that_it_was_not_told_of() {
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

fn a_link_that_no_cpu_can_fill_is_not_valid() {
    let runs = race(
        "topology: { hosts: 3, link: 400Gbit }\ntransports: [homa]\ntimeout: 60s\ntraffic: [{ pattern: incast, sizes: 20MB, rounds: 1 }]",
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
    command.uid(65_534).gid(65_534).current_dir(folder);
    command
}

fn two_unprivileged_races_at_once_do_not_collide() {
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

fn a_killed_race_leaves_nothing_behind() {
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap().matches("nsfs").count();
    let interfaces = || fs::read_to_string("/proc/self/net/dev").unwrap().lines().count();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (folder, before) = (folder_with(&SMALL.replace("400ms", "60s")), (mounts(), interfaces()));
        let mut race = Daemon::start(&mut run_in(&folder, ""));
        race.wait_for("running homa");
        let pid = race.child.id().to_string();
        while held_namespaces(&pid).len() < 7 {
            assert!(race.child.try_wait().unwrap().is_none());
        }
        let held = held_namespaces(&pid);
        race.stop(signal);
        assert!(held_namespaces("").is_disjoint(&held));
        assert_eq!((mounts(), interfaces()), before);
    }
}

fn an_earlier_result_is_never_overwritten() {
    let folder = folder_with(SMALL);
    fs::create_dir(folder.path().join("out")).unwrap();
    fs::write(folder.path().join("out/results.json"), "earlier").unwrap();
    finish(&mut run_in(&folder, "--out out")).failed(2, "out is not empty");
    assert_eq!(fs::read_to_string(folder.path().join("out/results.json")).unwrap(), "earlier");
}

fn where_namespaces_are_forbidden_it_says_what_to_do_and_simulates() {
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

fn a_wrong_file_exits_2_before_anything_starts() {
    let cases = [
        ("to: h2", "to: h6", "line 6"),
        ("0.8", "1.5", "line 6"),
        ("20Mbit", "20MB", "line 2"),
        ("duration", "duraton", "line 3"),
        ("hosts: 5", "hosts: 200", "at most 128 hosts"),
    ];
    for (from, to, cause) in cases {
        let folder = folder_with(&SMALL.replace(from, to));
        finish(&mut run_in(&folder, "")).failed(2, cause);
        assert!(!folder.path().join("results").exists());
    }
    finish(&mut homafab("run /nonexistent.yaml")).failed(2, "/nonexistent.yaml");
}

fn main() {
    let findings = finish(&mut homafab("doctor")).out;
    let has = |what: &str| findings.contains(&format!("has    {what}"));
    let is_ready = has("veth pairs");
    let scratch = tempfile::tempdir().unwrap();
    let users_may = unprivileged(&scratch).arg("doctor").output();
    let users_may = users_may.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("has    veth pairs"));
    drop(scratch);
    let mut all = Vec::from(trials![true; a_wrong_file_exits_2_before_anything_starts]);
    all.extend(trials![true;
        sim::the_same_seed_gives_the_same_bytes,
        sim::an_idle_message_takes_the_closed_form_time,
        sim::every_transport_survives_faults,
        sim::a_short_call_overtakes_an_incast_only_with_priorities,
        sim::an_incast_far_past_the_buffer_keeps_the_link_full,
        sim::marks_keep_a_congested_core_short,
        sim::dctcp_keeps_the_queue_near_the_threshold_and_the_link_full,
        sim::a_pool_frees_short_messages_from_long_ones,
        sim::jobs_send_their_messages_and_wait_for_them,
        sim::the_closed_loop_runs_in_virtual_time,
        sim::a_sweep_goes_on_where_it_stopped,
        sim::report_compares_runs_and_refuses_damaged_ones,
        sim::what_is_past_the_limits_is_refused_at_once,
        rdma::lossless_fabrics_drop_nothing_and_the_rest_recover,
        rdma::udp_shows_lost_messages_as_failed,
        rdma::pfc_saves_an_incast_and_stops_its_victim,
        rdma::two_dcqcn_flows_share_the_link_evenly_and_fill_it,
        rdma::preemption_spares_a_short_message_the_frame_on_the_wire,
        rdma::roce_v1_is_refused_on_a_routed_fabric,
    ]);
    all.extend(trials![is_ready;
        a_race_writes_every_file_and_loses_nothing,
        tcp_that_asks_for_ecn_is_marked_under_incast,
        an_incast_past_the_buffer_is_trimmed,
        every_message_survives_loss_duplication_and_reordering,
        the_other_patterns_run_on_a_leaf_spine,
        the_closed_loop_finds_traffic_that_it_was_not_told_of,
        a_link_that_no_cpu_can_fill_is_not_valid,
        rdma::every_reliable_transport_runs_live,
        a_killed_race_leaves_nothing_behind,
        an_earlier_result_is_never_overwritten,
    ]);
    all.extend(
        trials![true; backends::a_missing_bmv2_names_its_package, backends::a_program_that_cannot_run_is_bad_input],
    );
    all.extend(trials![is_ready && has("Mininet"); backends::the_incast_and_a_leaf_spine_run_in_mininet]);
    all.extend(
        trials![is_ready && has("simple_switch_grpc"); backends::on_bmv2_an_incast_is_marked_and_an_idle_link_is_not],
    );
    all.extend(
        trials![has("a Docker Engine"); backends::containers_run_the_incast_and_go_after_an_interruption_or_a_crash],
    );
    all.extend(trials![is_ready && which::which("p4c-bm2-ss").is_ok(); backends::an_edited_program_is_what_runs]);
    all.extend(trials![users_may; two_unprivileged_races_at_once_do_not_collide]);
    all.extend(
        trials![users_may && which::which("unshare").is_ok(); where_namespaces_are_forbidden_it_says_what_to_do_and_simulates],
    );
    // One at a time: each race takes two cores, and the kernel reuses the numbers of namespaces.
    let arguments = libtest_mimic::Arguments { test_threads: Some(1), ..libtest_mimic::Arguments::from_args() };
    libtest_mimic::run(&arguments, all).exit();
}
