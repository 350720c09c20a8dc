//! Runs `homafab run` in a folder of its own, and reads what it wrote.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{finish, homafab};

pub(crate) const SMALL: &str = "
topology: { hosts: 5, link: 20Mbit, buffer: 64KiB }
duration: 400ms
timeout: 30s
traffic:
  - { name: '<b>bulk', pattern: incast, to: h2, sizes: 60KB, load: 0.8 }
  - { name: '=short', pattern: fan-in, to: h2, sizes: 50B, rate: 200/s, response: 50B }
";

pub(crate) fn folder_with(experiment: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("e.yaml"), experiment).unwrap();
    folder
}

pub(crate) fn run_in(folder: &TempDir, arguments: &str) -> Command {
    let mut command = homafab(&format!("run e.yaml {arguments}"));
    command.current_dir(folder);
    command
}

/// Reads a race's runs, and checks what must hold for every one.
pub(crate) fn sound_runs(out: &Path) -> Vec<Value> {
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

pub(crate) fn race_with(experiment: &str, options: &str) -> Vec<Value> {
    let folder = folder_with(experiment);
    finish(&mut run_in(&folder, &format!("--out out {options}"))).succeeded();
    sound_runs(&folder.path().join("out"))
}

pub(crate) fn race(experiment: &str) -> Vec<Value> {
    race_with(experiment, "")
}

#[track_caller]
pub(crate) fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
