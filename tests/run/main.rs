//! `homafab run`, as a user runs it. Nothing here depends on how fast the machine is.

#[path = "../common/mod.rs"]
mod common;

mod backends;
mod netns;
mod rdma;
mod sim;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{finish, homafab, trials};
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
    let users_may = netns::unprivileged(&scratch).arg("doctor").output();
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
        netns::a_race_writes_every_file_and_loses_nothing,
        netns::tcp_that_asks_for_ecn_is_marked_under_incast,
        netns::an_incast_past_the_buffer_is_trimmed,
        netns::every_message_survives_loss_duplication_and_reordering,
        netns::the_other_patterns_run_on_a_leaf_spine,
        netns::the_closed_loop_finds_traffic_that_it_was_not_told_of,
        netns::a_link_that_no_cpu_can_fill_is_not_valid,
        rdma::every_reliable_transport_runs_live,
        netns::a_killed_race_leaves_nothing_behind,
        netns::an_earlier_result_is_never_overwritten,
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
    all.extend(trials![users_may; netns::two_unprivileged_races_at_once_do_not_collide]);
    all.extend(
        trials![users_may && which::which("unshare").is_ok(); netns::where_namespaces_are_forbidden_it_says_what_to_do_and_simulates],
    );
    // One at a time: each race takes two cores, and the kernel reuses the numbers of namespaces.
    let arguments = libtest_mimic::Arguments { test_threads: Some(1), ..libtest_mimic::Arguments::from_args() };
    libtest_mimic::run(&arguments, all).exit();
}
