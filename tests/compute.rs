//! `homafab cutoffs compute`, as a user runs it.

mod common;

use common::{finish, homafab};
use serde_json::{Value, json};

#[test]
fn standard_input_gives_json_and_a_plot() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sizes"), "size;count\n100;900\n1000;90\n100000;1\n").unwrap();
    let input = std::fs::File::open(folder.path().join("sizes")).unwrap();
    let mut command = homafab("cutoffs compute - --priorities 4 --unsched-bytes 10KB --format json --plot p.svg");
    let plan: Value = serde_json::from_str(&finish(command.stdin(input).current_dir(&folder)).succeeded()).unwrap();
    assert_eq!(
        (&plan["unscheduled_levels"], &plan["cutoffs"]),
        (&json!(3), &json!([1_000_000, 1_000_000, 1_000, 100, 0, 0, 0, 0]))
    );
    assert_eq!(plan["mean_bytes"].as_f64().unwrap().round(), 283.0);
    assert!(std::fs::read_to_string(folder.path().join("p.svg")).unwrap().contains("2: to 1000"));
}

#[test]
fn sysctl_lines_are_those_of_the_linux_module() {
    let lines = finish(&mut homafab("cutoffs compute W4 --unsched-bytes 10000 --format sysctl")).succeeded();
    assert!(
        lines.ends_with("net.homa.unsched_cutoffs = 1000000 1000000 1000000 1000000 1000000 1000000 1000000 10000\n"),
        "{lines}"
    );
}

#[test]
fn bad_input_exits_2() {
    finish(&mut homafab("cutoffs compute w6")).failed(2, "w6: No such file");
    finish(&mut homafab("cutoffs compute w1 --priorities 9")).failed(2, "1..=8");
    finish(&mut homafab("cutoffs compute w1 --plot sizes.csv")).failed(2, "must end in .svg");
}
