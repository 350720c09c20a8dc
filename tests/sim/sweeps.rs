//! Sweeps, and `homafab report`.

use std::fs;

use crate::MIXED;
use crate::common::race::{folder_with, run_in};
use crate::common::{finish, homafab};

#[test]
fn a_sweep_goes_on_where_it_stopped() {
    let sweep = format!(
        "{MIXED}transports: [homa]\ncases: [{{ name: '=a/b' }}, {{ priorities: 1 }}]\nsweep: {{ seed: [1, 2], load: [0.3, 60%] }}"
    );
    let folder = folder_with(&sweep);
    let (out, run) = (folder.path().join("out"), || finish(&mut run_in(&folder, "--out out")));
    let table = run().succeeded();
    let summary = fs::read_to_string(out.join("summary.csv")).unwrap();
    assert!(table.contains(" ± ") && summary.contains("\"'=a/b, load=0.3\",<i>mix,homa,sim,2,p99_us,"), "{summary}");
    let report = fs::read_to_string(out.join("report.html")).unwrap();
    assert!(report.contains("against load") && !report.contains("<i>"));

    fs::remove_file(out.join("priorities=1_load=60-_seed=2/results.json")).unwrap();
    assert!(run().err.contains("1 of 8 experiments to run"));
    assert_eq!(fs::read_to_string(out.join("summary.csv")).unwrap(), summary);
    fs::write(folder.path().join("e.yaml"), sweep.replace("300us", "301us")).unwrap();
    run().failed(2, "a different set-up");
}

#[test]
fn report_compares_runs_and_refuses_damaged_ones() {
    let folder = folder_with(&format!("{MIXED}transports: [homa, tcp]"));
    let report = |folders: &str| finish(homafab(&format!("report {folders}")).current_dir(&folder));
    for options in ["--out a", "--out b --seed 2"] {
        finish(&mut run_in(&folder, options)).succeeded();
    }
    fs::write(folder.path().join("e.yaml"), format!("{MIXED}transports: [homa]\npriorities: 2")).unwrap();
    finish(&mut run_in(&folder, "--out c")).succeeded();
    let table = report("a b c").succeeded();
    assert!(table.contains("2 simulated") && table.contains("1 simulated"), "{table}");
    assert!(fs::read_to_string(folder.path().join("results/comparison-1/report.html")).unwrap().contains("homa, c"));

    let path = folder.path().join("a/results.json");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{FEFF}{}", text.replace('\n', "\r\n"))).unwrap();
    report("a").succeeded();
    for (damaged, cause) in [
        (&text[..text.len() / 2], "EOF while parsing"),
        (&text.replace("\"format\": 1", "\"format\": 2"), "a later homafab"),
    ] {
        fs::write(&path, damaged).unwrap();
        report("b a").failed(2, cause);
    }
    report("results").failed(2, "it has no results.json");
}
