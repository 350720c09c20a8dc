//! What an earlier release stored must open whole.
//!
//! `54bcab0/` has that release's own output. To keep it small, each `results.json` has lost its white space and all
//! but 20 samples of `queue_depth`, and the sweep's `messages.csv` files keep five rows. Never regenerate it.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::race::read_json;
use common::{finish, homafab};
use homafab_controller::Plan;
use homafab_lab::Results;
use serde_json::Value;
use tempfile::TempDir;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/54bcab0");
const POINTS: [&str; 4] = ["load=0.2_seed=1", "load=0.2_seed=2", "load=0.4_seed=1", "load=0.4_seed=2"];

fn stored(name: &str) -> PathBuf {
    Path::new(STORED).join(name)
}

fn copy() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    finish(Command::new("cp").arg("-R").arg(stored(".")).arg(folder.path())).succeeded();
    folder
}

/// Asserts that `new` has every field of `old`, with the same value. It may have more.
#[track_caller]
fn assert_keeps(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (key, value) in fields {
                let path = format!("{path}.{key}");
                assert_keeps(value, new.get(key).unwrap_or_else(|| panic!("{path} is lost")), &path);
            }
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_keeps(item, &new[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

/// The means of a `summary.csv`, each under a key such as `load=0.2/mix/homa/p99_us`.
fn means(path: &Path) -> BTreeMap<String, f64> {
    let rows = csv::Reader::from_path(path).unwrap().into_deserialize::<BTreeMap<String, String>>();
    let entry = |row: BTreeMap<String, String>| {
        let key = ["case", "traffic", "transport", "figure"].map(|column| row[column].as_str()).join("/");
        Some((key, row["mean"].parse().ok()?))
    };
    rows.map(Result::unwrap).filter_map(entry).collect()
}

#[test]
fn results_lose_no_field_when_read_and_written_back() {
    for folder in POINTS.map(|point| stored("sweep").join(point)).into_iter().chain([stored("race")]) {
        let results = Results::read(&folder).unwrap().unwrap();
        assert_eq!(results.unfinished(), []);
        assert_keeps(&read_json(&folder.join("results.json")), &serde_json::to_value(&results).unwrap(), "results");
    }
}

#[test]
fn the_race_is_reported_with_its_own_figures() {
    let folder = copy();
    let table = finish(homafab("report race --out out").current_dir(&folder)).succeeded();
    assert!(table.contains("10.5 us"), "{table}");
    let means = means(&folder.path().join("out/summary.csv"));
    for (transport, p99) in [("homa", 10.514), ("tcp", 178.584), ("dctcp", 103.641), ("roce", 141.598)] {
        assert_eq!(means[&format!("race/calls/{transport}/p99_us")], p99);
    }
    assert_eq!(means["race/bulk/homa/p50_us"], 206.632);
}

#[test]
fn the_sweep_is_reported_with_every_mean_that_it_had() {
    let folder = copy();
    finish(homafab("report sweep --out out").current_dir(&folder)).succeeded();
    let (old, new) = (means(&stored("sweep/summary.csv")), means(&folder.path().join("out/summary.csv")));
    assert_eq!(old["load=0.2/mix/homa/p99_us"], 14.1115);
    for (key, mean) in old {
        assert_eq!(new.get(&format!("sweep: {key}")), Some(&mean), "{key}");
    }
}

#[test]
fn going_on_with_the_sweep_never_damages_it() {
    let folder = copy();
    let resumed = finish(homafab("run sweep.yaml --out sweep").current_dir(&folder));
    let mut kept: Vec<_> = POINTS
        .iter()
        .flat_map(|point| ["results.json", "messages.csv"].map(|file| format!("{point}/{file}")))
        .collect();
    // It is the same set-up only while every default that it was run with still holds.
    if resumed.status == Some(0) {
        assert!(resumed.err.contains("0 of 4 experiments to run"), "{resumed:?}");
    } else {
        resumed.failed(2, "a different set-up");
        kept.extend(["sweep.json".into(), "summary.csv".into()]);
    }
    for name in kept {
        let [now, before] = [folder.path().join("sweep"), stored("sweep")].map(|at| fs::read(at.join(&name)).unwrap());
        assert!(now == before, "{name} has changed");
    }
}

#[test]
fn the_race_file_runs_with_the_settings_that_it_gives() {
    let folder = copy();
    finish(homafab("run race.yaml --out out").current_dir(&folder)).succeeded();
    let (old, new) = (read_json(&stored("race/results.json")), read_json(&folder.path().join("out/results.json")));
    let given = [
        "/topology/uplink",
        "/topology/buffer",
        "/transports",
        "/duration",
        "/seed",
        "/homa/overcommit",
        "/tcp/connections",
        "/tcp/rto_min",
        "/traffic",
    ];
    for key in given {
        assert_keeps(old["experiment"].pointer(key).unwrap(), new["experiment"].pointer(key).unwrap(), key);
    }
    for run in 0..4 {
        for (entry, messages) in [10, 34, 40].into_iter().enumerate() {
            assert_eq!(new["runs"][run]["traffic"][entry]["completed"], messages);
        }
    }
    let header = |path: PathBuf| fs::read_to_string(path).unwrap().lines().next().unwrap().to_owned();
    assert!(header(folder.path().join("out/messages.csv")).starts_with(&header(stored("race/messages.csv"))));
}

#[test]
fn the_sweep_file_gives_the_same_experiments() {
    let folder = copy();
    finish(homafab("run sweep.yaml --out out").current_dir(&folder)).succeeded();
    let both = |name: &str| [stored("sweep"), folder.path().join("out")].map(|at| read_json(&at.join(name)));
    let [old, new] = both("sweep.json");
    assert_keeps(&old, &new, "sweep.json");
    for point in POINTS {
        let [old, new] = both(&format!("{point}/results.json"));
        assert_eq!(new["runs"][0]["traffic"][0]["completed"], old["runs"][0]["traffic"][0]["completed"], "{point}");
    }
}

#[test]
fn the_plan_opens_and_is_what_its_command_still_prints() {
    let mut old = read_json(&stored("w3-plan.json"));
    let printed = finish(&mut homafab("cutoffs compute w3 --format json")).succeeded();
    assert_keeps(&old, &serde_json::from_str(&printed).unwrap(), "printed");

    let plan: Plan = serde_json::from_value(old.clone()).unwrap();
    assert_eq!(plan.cutoffs.0[6..], [27_242, 5_526]);
    // These two are the command's, and not the plan's.
    old.as_object_mut().unwrap().retain(|key, _| key != "format" && key != "input");
    assert_keeps(&old, &serde_json::to_value(&plan).unwrap(), "plan");
}

#[test]
fn every_flag_still_exists() {
    let lines = fs::read_to_string(stored("flags.txt")).unwrap();
    assert_eq!(lines.lines().count(), 14);
    for line in lines.lines() {
        let (command, flags) = line.strip_prefix("homafab").unwrap().split_once(':').unwrap();
        let help = finish(&mut homafab(&format!("{command} --help"))).succeeded();
        // Only where an option is defined, since a description may mention one that has gone.
        let definitions = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        let defined: Vec<_> =
            definitions.filter_map(|line| line.split([' ', '[', '=']).find(|word| word.starts_with("--"))).collect();
        for flag in flags.split_whitespace() {
            assert!(defined.contains(&flag), "homafab{command} has lost {flag}");
        }
    }
}
