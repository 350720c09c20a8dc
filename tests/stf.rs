//! `homafab stf`

mod common;

use std::fs;
use std::path::Path;

use common::{Finished, finish, homafab};

/// Runs the features' script and program, each with one piece of text replaced.
fn run_with(script: (&str, &str), program: (&str, &str)) -> Finished {
    let (from, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("bmv2-tests/programs"), tempfile::tempdir().unwrap());
    for (name, (old, new)) in [("features.stf", script), ("features.json", program)] {
        fs::write(folder.path().join(name), fs::read_to_string(from.join(name)).unwrap().replace(old, new)).unwrap();
    }
    finish(homafab("stf").arg(folder.path()))
}

const UNCHANGED: (&str, &str) = ("", "");

#[test]
fn registers_stacks_clones_and_recirculation_pass() {
    assert!(
        run_with(("\n", "\r\n"), UNCHANGED).succeeded().ends_with("1 passed, 0 refused at load, 0 failed, 0 skipped\n")
    );
}

#[test]
fn a_wrong_missing_or_extra_packet_fails() {
    let cases = [
        (("07 02 00 $", "07 03 00 $"), "port 1 sent 02"),
        (("mirroring_add 5 3", ""), "port 3 sent 0 packets, not 1"),
        (("expect 2", "# expect 2"), "port 2 sent 1 packets, not 0"),
        (("mirroring_add", "mirror"), "line 18: mirror with 2 arguments"),
    ];
    for (edit, cause) in cases {
        let run = run_with(edit, UNCHANGED);
        run.failed(1, "1 scripts failed");
        assert!(run.out.contains(cause), "{run:?}");
    }
}

#[test]
fn a_program_that_the_switch_cannot_run_is_refused_and_not_failed() {
    let out = run_with(UNCHANGED, ("register_read", "register_peek")).succeeded();
    assert!(out.contains("refused: ") && out.contains("register_peek"), "{out}");
}

#[test]
fn a_folder_without_scripts_is_bad_input() {
    finish(homafab("stf").arg(tempfile::tempdir().unwrap().path())).failed(2, "no file that ends in .stf");
}
