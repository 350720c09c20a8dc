//! What `homafab run` refuses before anything starts.

use std::fs;
use std::path::Path;

use crate::MIXED;
use crate::common::race::{SMALL, folder_with, run_in};
use crate::common::{finish, homafab};

#[test]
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

#[test]
fn what_is_past_the_limits_is_refused_at_once() {
    let cases = [
        ("300us", "60min", "the limit is 5000000"),
        ("w3, load: 0.7", "60MB, rate: 1e9/s", "the limit is 10000000000"),
        (
            "duration: 300us\ntraffic: [{ name: '<i>mix', pattern: all-to-all, sizes: w3, load: 0.7",
            "duration: 60min\ncontroller: { mode: watch, interval: 100us }\ntraffic: [{ pattern: fan-in, sizes: 1, rate: 1",
            "raise `controller.interval`",
        ),
        (
            "leaves: 3, spines: 2, hosts_per_leaf: 3",
            "leaves: 200, spines: 2, hosts_per_leaf: 200",
            "at most 32768 hosts",
        ),
        ("link: 10Gbit", "link: 10Gbit, mtu: 9217", "from 576B to 9KiB"),
        ("duration", "sweep: { lod: [1] }\nduration", "did you mean `load`?"),
        ("duration", "sweep: { load: [0.5, 2] }\nduration", "line 4, column 22"),
        ("duration", "sweep: { seed: [1, 1] }\nduration", "each needs its own"),
        ("duration", "sweep: { seed: [] }\nduration", "is empty"),
        ("all-to-all", "moe", "`compute` is missing"),
    ];
    for (from, to, cause) in cases {
        let folder = folder_with(&MIXED.replace(from, to));
        finish(&mut run_in(&folder, "")).failed(2, cause);
        assert!(!folder.path().join("results").exists());
    }
    finish(&mut homafab("run paper --switch bmv2")).failed(2, "virtual time");
    finish(&mut homafab("run papre")).failed(2, "paper-w4");
}

#[test]
fn an_earlier_result_is_never_overwritten() {
    let folder = folder_with(SMALL);
    fs::create_dir(folder.path().join("out")).unwrap();
    fs::write(folder.path().join("out/results.json"), "earlier").unwrap();
    finish(&mut run_in(&folder, "--backend sim --out out")).failed(2, "out is not empty");
    assert_eq!(fs::read_to_string(folder.path().join("out/results.json")).unwrap(), "earlier");
}

#[test]
fn a_missing_bmv2_names_its_package() {
    finish(homafab("run --switch bmv2").env("PATH", "")).failed(1, "p4lang-bmv2");
    finish(&mut homafab("run --switch bmv2 --backend docker")).failed(2, "--bmv2-image");
}

#[test]
fn a_program_that_cannot_run_is_bad_input() {
    let (folder, compiled) = (folder_with(SMALL), Path::new(env!("CARGO_MANIFEST_DIR")).join("p4src/compiled"));
    finish(&mut run_in(&folder, "--program .")).failed(2, "it needs one *.json file");
    let json = fs::read_to_string(compiled.join("homa.json")).unwrap().replace("mark_to_drop", "explode");
    fs::write(folder.path().join("homa.json"), json).unwrap();
    fs::copy(compiled.join("homa.p4info.bin"), folder.path().join("homa.p4info.bin")).unwrap();
    finish(&mut run_in(&folder, "--program .")).failed(2, "the primitive explode");
}
