//! `homafab run --shard`, and what `--slurm` refuses before it needs Slurm.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::MIXED;
use crate::common::race::{folder_with, read_json, run_in};
use crate::common::{Finished, finish, homafab};

fn sweep() -> String {
    format!("{MIXED}transports: [homa, dctcp]\nsweep: {{ load: [0.2, 0.4], seed: [1, 2, 3] }}")
}

fn report(folder: &TempDir, arguments: &str) -> Finished {
    finish(homafab(&format!("report {arguments}")).current_dir(folder))
}

#[test]
fn shards_that_start_at_once_give_the_files_of_one_whole_run() {
    let folder = folder_with(&sweep());
    let whole = finish(&mut run_in(&folder, "--out whole")).succeeded();
    // The last two have no experiment.
    let start = |number| {
        let mut command = run_in(&folder, &format!("--out parts --shard {number}/8"));
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for shard in Vec::from_iter((1..=8).rev().map(start)) {
        let output = shard.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(report(&folder, "parts").succeeded().replace("to parts", "to whole"), whole);
    finish(Command::new("diff").args(["-r", "-x", "sweep.json", "whole", "parts"]).current_dir(&folder)).succeeded();

    report(&folder, "parts --out copy").succeeded();
    let summary = |name: &str| fs::read_to_string(folder.path().join(name).join("summary.csv")).unwrap();
    assert_eq!(summary("copy"), summary("whole"));
}

#[test]
fn the_report_lists_what_is_missing_and_only_that_runs_again() {
    let folder = folder_with(&sweep());
    let run = |options: &str| finish(&mut run_in(&folder, &format!("--out out {options}")));
    run("--shard 7/7").succeeded();
    report(&folder, "out").failed(1, "lacks 6 of its experiments");
    run("--shard 3/3").succeeded();
    run("--shard 1/3").succeeded();
    let path = folder.path().join("out/load=0.4_seed=3/results.json");
    let mut results = read_json(&path);
    results["runs"].as_array_mut().unwrap().pop();
    results["skipped"] = serde_json::json!([{ "transport": "dctcp", "reason": "killed", "unfinished": true }]);
    fs::write(&path, results.to_string()).unwrap();
    let list = "lacks 3 of its experiments:\n  load=0.2_seed=2\n  load=0.4_seed=2\n  load=0.4_seed=3 (lacks dctcp)\n";
    report(&folder, "out").failed(1, list);

    assert!(run("--shard 3/3").err.contains("1 of 2 experiments to run"));
    // A whole run may finish what shards have begun.
    let rest = run("");
    assert!(rest.err.contains("2 of 6 experiments to run"), "{rest:?}");
    rest.succeeded();
}

#[test]
fn a_shard_of_another_set_up_leaves_the_folder_as_it_was() {
    let folder = folder_with(&sweep());
    finish(&mut run_in(&folder, "--out out --shard 1/6")).succeeded();
    let manifest = || fs::read_to_string(folder.path().join("out/sweep.json")).unwrap();
    let before = manifest();
    for other in [sweep().replace("300us", "301us"), sweep().replace("0.2, ", "")] {
        fs::write(folder.path().join("e.yaml"), other).unwrap();
        finish(&mut run_in(&folder, "--out out --shard 2/6")).failed(2, "a different set-up");
        finish(&mut run_in(&folder, "--out out --slurm")).failed(2, "a different set-up");
        assert_eq!(manifest(), before);
    }
}

#[test]
fn wrong_options_are_refused() {
    let folder = folder_with(&sweep());
    for (options, cause) in [
        ("--out out --shard 0/2", "I from 1 to N"),
        ("--out out --shard 3/2", "I from 1 to N"),
        ("--out out --shard 2", "I from 1 to N"),
        ("--shard 1/2", "--out"),
        ("--out . --shard 1/2", "is not empty"),
        ("--out out --shard 1/2 --slurm", "cannot be used with"),
        ("--out out --slurm=0", "--slurm"),
        ("--out out --slurm 4", "--slurm[=N]"),
        ("--out out --slurm -- --array=1-4", "write --slurm=N"),
        ("--out out -- --time 5", "--slurm"),
    ] {
        finish(&mut run_in(&folder, options)).failed(2, cause);
        assert!(!folder.path().join("out").exists(), "{options}");
    }
    finish(run_in(&folder, "--out out --slurm").env("PATH", "")).failed(1, "cannot run sbatch");
    finish(&mut run_in(&folder_with(MIXED), "--out out --shard 1/2")).failed(2, "this file has one experiment");
}
