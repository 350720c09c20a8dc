//! Runs and sweeps that end early: what had finished is kept, and the cause is named.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::common::race::{folder_with, read_json, run_in};
use crate::common::{BINARY, Daemon, finish, homafab};

const THREE: &str = "
backend: sim
topology: { hosts: 3, link: 1Gbit }
transports: [homa, tcp, dctcp]
duration: 2ms
traffic: [{ name: calls, pattern: fan-in, sizes: 1KB, load: 0.3 }]
";
const FILES: [&str; 3] = ["results.json", "messages.csv", "report.html"];

fn transports(out: &Path, list: &str) -> Vec<String> {
    let results = read_json(&out.join("results.json"));
    results[list].as_array().unwrap().iter().map(|item| item["transport"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_same_files(one: &Path, other: &Path, names: &[&str]) {
    for name in names {
        assert!(fs::read(one.join(name)).unwrap() == fs::read(other.join(name)).unwrap(), "{name} differs");
    }
}

/// A sweep of two seeds that has begun in `out`, and has no results yet.
fn begun_sweep() -> TempDir {
    let folder = folder_with(&format!("{THREE}sweep: {{ seed: [1, 2] }}"));
    fs::create_dir_all(folder.path().join("out/seed=2")).unwrap();
    fs::write(folder.path().join("out/sweep.json"), r#"{"format": 1, "points": []}"#).unwrap();
    folder
}

/// Starts the sweep, and returns once it is stuck in TCP's run of the second seed, whose capture nobody reads.
fn stuck_sweep(folder: &TempDir, command: &mut Command) -> Daemon {
    finish(Command::new("mkfifo").arg(folder.path().join("out/seed=2/tcp.pcap"))).succeeded();
    command.args(["run", "e.yaml", "--pcap", "--out", "out"]).env("RAYON_NUM_THREADS", "1").current_dir(folder);
    let sweep = Daemon::start(command);
    sweep.wait_for("running tcp seed=2");
    sweep
}

#[test]
fn a_signal_keeps_what_had_finished_and_going_on_gives_the_same_bytes() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        let folder = begun_sweep();
        let (out, whole) = (folder.path().join("out"), folder.path().join("whole"));
        // The tests themselves may have been started with SIGHUP ignored.
        let mut sweep = stuck_sweep(&folder, Command::new("env").args(["--default-signal=HUP", BINARY]));
        sweep.stop(signal);
        assert_eq!(sweep.child.wait().unwrap().signal(), Some(signal as i32));
        if signal != Signal::SIGKILL {
            sweep.wait_for(&format!("stopped by {signal}. What had finished is saved: go on with --out out"));
        }
        assert_eq!(transports(&out.join("seed=2"), "runs"), ["homa"]);
        assert_eq!(transports(&out.join("seed=2"), "skipped"), ["tcp", "dctcp"]);
        assert!(fs::read_to_string(out.join("summary.csv")).unwrap().contains("calls,dctcp,sim,1,"));
        let report = finish(homafab("report out").current_dir(&folder)).succeeded();
        assert!(report.contains("it had not finished"), "{report}");

        let resumed = finish(&mut run_in(&folder, "--out out"));
        assert_eq!(resumed.err.matches("running").count(), 2, "{resumed:?}");
        finish(&mut run_in(&folder, "--out whole")).succeeded();
        assert_same_files(&out.join("seed=2"), &whole.join("seed=2"), &FILES);
        assert_same_files(&out, &whole, &["summary.csv"]);
    }
}

#[test]
fn under_nohup_a_hang_up_is_ignored() {
    let folder = begun_sweep();
    let mut sweep = stuck_sweep(&folder, Command::new("nohup").arg(BINARY));
    kill(Pid::from_raw(sweep.child.id() as i32), Signal::SIGHUP).unwrap();
    sweep.stop(Signal::SIGTERM);
    assert_eq!(sweep.child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
}

/// Runs the sweep with a full disk under TCP's capture of the second seed.
fn failed_sweep() -> TempDir {
    let folder = begun_sweep();
    std::os::unix::fs::symlink("/dev/full", folder.path().join("out/seed=2/tcp.pcap")).unwrap();
    finish(&mut run_in(&folder, "--pcap --out out")).failed(1, "seed=2/tcp.pcap: No space left on device");
    folder
}

#[test]
fn a_failed_transport_costs_neither_its_rivals_nor_the_summary() {
    let folder = failed_sweep();
    let point = folder.path().join("out/seed=2");
    assert_eq!(transports(&point, "runs"), ["homa", "dctcp"]);
    let lack = &read_json(&point.join("results.json"))["skipped"][0];
    assert_eq!(lack["unfinished"], true);
    assert!(lack["reason"].as_str().unwrap().contains("No space left"), "{lack}");
    assert!(fs::read_to_string(folder.path().join("out/summary.csv")).unwrap().contains("calls,dctcp,sim,2,"));

    // A point's folder is a race's, so this also shows that a lone race goes on, and then is never overwritten.
    fs::write(folder.path().join("e.yaml"), THREE).unwrap();
    finish(&mut run_in(&folder, "--seed 3 --out out/seed=2")).failed(2, "a different set-up");
    finish(&mut run_in(&folder, "--seed 2 --out out/seed=2")).succeeded();
    finish(&mut run_in(&folder, "--seed 2 --out whole")).succeeded();
    assert_same_files(&point, &folder.path().join("whole"), &FILES);
    finish(&mut run_in(&folder, "--seed 2 --out out/seed=2")).failed(2, "is not empty");
}

#[test]
fn going_on_notices_rows_that_have_gone() {
    let folder = failed_sweep();
    fs::write(folder.path().join("out/seed=2/messages.csv"), "transport\n").unwrap();
    finish(&mut run_in(&folder, "--out out")).failed(1, "the rows saved for homa are gone");
}

#[test]
fn a_full_disk_at_any_file_is_named_and_leaves_the_point_to_be_run_again() {
    for file in FILES {
        let folder = begun_sweep();
        fs::write(
            folder.path().join("e.yaml"),
            format!("{THREE}sweep: {{ seed: [1, 2] }}").replace(", tcp, dctcp", ""),
        )
        .unwrap();
        let partial = folder.path().join(format!("out/seed=2/{file}.partial"));
        std::os::unix::fs::symlink("/dev/full", partial).unwrap();
        finish(&mut run_in(&folder, "--out out")).failed(1, &format!("seed=2/{file}: No space left on device"));
        let report = finish(homafab("report out").current_dir(&folder));
        assert!(report.err.contains("1 of its experiments have no results, such as seed=2"), "{report:?}");
        assert!(finish(&mut run_in(&folder, "--out out")).err.contains("1 of 2 experiments to run"));
    }
    for file in ["sweep.json", "summary.csv", "report.html"] {
        let folder = begun_sweep();
        // Unlike a link to /dev/full, this is still in the way at the next try.
        fs::create_dir(folder.path().join(format!("out/{file}.partial"))).unwrap();
        finish(&mut run_in(&folder, "--out out")).failed(1, &format!("cannot write out/{file}"));
    }
}

#[test]
fn closed_streams_cost_no_results_and_hide_no_failure() {
    let status = |command: &mut Command| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    let folder = folder_with(THREE);
    assert_eq!(status(&mut run_in(&folder, "--pcap --out out")), Some(0));
    assert_eq!(transports(&folder.path().join("out"), "runs"), ["homa", "tcp", "dctcp"]);
    for command in ["report out", "decode out/homa.pcap", "cutoffs compute w3", "completions bash", "--help"] {
        assert_eq!(status(homafab(command).current_dir(&folder)), Some(0), "{command}");
    }
    assert_eq!(status(&mut homafab("run /nonexistent.yaml")), Some(2));

    let folder = begun_sweep();
    fs::create_dir(folder.path().join("out/seed=2/tcp.pcap")).unwrap();
    assert_eq!(status(&mut run_in(&folder, "--pcap --out out")), Some(1));
    assert!(folder.path().join("out/summary.csv").exists());
}

#[test]
fn a_log_that_cannot_be_written_is_dropped() {
    let mut switch = homafab("switch --grpc-addr 127.0.0.1:0 --until-eof");
    assert_eq!(finish(switch.stderr(File::create("/dev/full").unwrap())).status, Some(0));
}

#[test]
fn a_full_standard_output_is_named() {
    finish(homafab("cutoffs compute w3").stdout(File::create("/dev/full").unwrap()))
        .failed(1, "standard output: No space left");
}

#[test]
fn a_sweep_may_grow_but_never_drops_results() {
    let folder = folder_with("");
    let run = |sweep: &str, options: &str| {
        fs::write(folder.path().join("e.yaml"), format!("{THREE}sweep: {sweep}")).unwrap();
        finish(&mut run_in(&folder, &format!("--out out {options}")))
    };
    let files = || ["sweep.json", "summary.csv"].map(|name| fs::read(folder.path().join("out").join(name)).unwrap());
    run("{ priorities: [1, 8] }", "").succeeded();
    let before = files();
    for (other, options) in
        [("{ load: [0.2] }", ""), ("{ priorities: [1] }", ""), ("{ priorities: [1, 8] }", "--seed 9")]
    {
        run(other, options).failed(2, "a different set-up");
        assert!(files() == before, "{other} changed the folder");
    }
    assert!(run("{ priorities: [1, 2, 8] }", "").err.contains("1 of 3 experiments to run"));
}

#[test]
fn a_name_with_control_characters_is_refused() {
    for varied in
        [r#"cases: [{ name: "a\e[31mb" }]"#, r#"cases: [{ sizes: "a\nb" }]"#, r#"sweep: { sizes: ["\e[0m"] }"#]
    {
        let refused = finish(&mut run_in(&folder_with(&format!("{THREE}{varied}")), ""));
        refused.failed(2, "no control characters");
        assert!(!refused.err.contains('\u{1b}'), "{refused:?}");
    }
}

#[test]
fn stored_names_reach_neither_the_terminal_nor_a_spreadsheet() {
    let (folder, name) = (folder_with(THREE), "\t=1\u{1b}[31m");
    let ran = finish(run_in(&folder, "--out").arg(name)).succeeded();
    assert!(!ran.contains('\u{1b}'), "{ran:?}");
    let path = folder.path().join(name).join("results.json");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("calls", r"\r@a\u009b\n")).unwrap();
    let table = finish(homafab("report --out out").arg(name).current_dir(&folder)).succeeded();
    assert!(!table.contains(|c: char| c.is_control() && c != '\n'), "{table:?}");
    let summary = fs::read_to_string(folder.path().join("out/summary.csv")).unwrap();
    assert!(summary.contains("\n' =1 [31m,' @a  ,homa,"), "{summary:?}");
}

#[test]
fn a_live_run_that_needs_too_many_files_is_refused_with_the_count() {
    let folder = folder_with(
        "topology: { hosts: 12, link: 10Mbit }\ntransports: [homa, tcp]\ntcp: { connections: 2 }\nduration: 1s\n\
         traffic: [{ pattern: all-to-all, sizes: 100B, rate: 5000/s }]",
    );
    let script = format!("ulimit -n 256 && exec {BINARY} run e.yaml --backend netns");
    let refused = finish(Command::new("sh").args(["-c", &script]).current_dir(&folder));
    // Both ends of two connections for each of 12 x 11 pairs, and a listener and an epoll on each host.
    refused.failed(2, "552 sockets, and the hard limit is 256");
    refused.failed(2, "ulimit -n");
    assert!(!folder.path().join("results").exists());
}
