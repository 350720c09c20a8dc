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
fn optimizing_gives_the_rule_or_what_beat_it_on_every_fresh_seed() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.yaml"), "topology: { hosts: 4, link: 10Gbit }").unwrap();
    let compute = |options: &str| -> Value {
        let mut command =
            homafab(&format!("cutoffs compute w3 --unsched-bytes 6000 --priorities 4 --format json {options}"));
        serde_json::from_str(&finish(command.current_dir(&folder)).succeeded()).unwrap()
    };
    let (rule, tuned) = (compute(""), compute("--optimize --topology t.yaml --trial-packets 3000"));
    let search = &tuned["optimized"];
    let scores = |name: &str| search[name].as_array().unwrap().iter().map(|score| score.as_f64().unwrap());
    let never_worse = scores("winner_scores").zip(scores("rule_scores")).all(|(winner, rule)| winner <= rule);
    assert!(search["rule_cutoffs"] == rule["cutoffs"] && search["candidates"].as_u64() > Some(3), "{search}");
    assert!(tuned["cutoffs"] == rule["cutoffs"] || never_worse, "{tuned}");
}

#[test]
fn bad_input_exits_2() {
    finish(&mut homafab("cutoffs compute w6")).failed(2, "w6: No such file");
    finish(&mut homafab("cutoffs compute w1 --optimize --topology none.yaml")).failed(2, "none.yaml");
    finish(&mut homafab("cutoffs compute w1 --priorities 9")).failed(2, "1..=8");
    finish(&mut homafab("cutoffs compute w1 --plot sizes.csv")).failed(2, "must end in .svg");
}
