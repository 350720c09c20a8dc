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

const LOG: &str = "time,prompt,answer\n09:00,1000,7\n09:01,3000,9\n";

#[test]
fn column_picks_the_sizes_from_a_log() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log.csv"), LOG).unwrap();
    finish(homafab("cutoffs compute log.csv").current_dir(&folder)).failed(2, "`--column NAME`");
    let table = finish(homafab("cutoffs compute log.csv --column prompt").current_dir(&folder)).succeeded();
    assert!(table.starts_with("Read a list of 2 sizes in bytes; mean 2000.0 bytes."), "{table}");
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut push = homafab(&format!("cutoffs push log.csv --column reply --target {}", target.local_addr().unwrap()));
    finish(push.current_dir(&folder)).failed(2, "there is no column \"reply\"");
}

#[test]
fn an_experiment_is_told_of_the_column_key_and_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log.csv"), LOG).unwrap();
    let parse = |text: &str| homafab_lab::Experiment::parse(text, &folder.path().join("e.yaml"));
    let text = |keys: &str| {
        format!(
            "topology: {{ hosts: 4, link: 10Gbit }}\ntraffic:\n  - {{ pattern: all-to-all, load: 0.1, sizes: log.csv{keys} }}"
        )
    };
    let error = parse(&text("")).unwrap_err().to_string();
    assert!(error.contains("`column: NAME` settles it"), "{error}");

    let stored = serde_json::to_value(parse(&text(", column: prompt")).unwrap()).unwrap();
    assert_eq!(stored["traffic"][0]["column"], "prompt");
    assert_eq!(serde_json::to_value(parse(&stored.to_string()).unwrap()).unwrap(), stored);
}

#[test]
fn bad_input_exits_2() {
    finish(&mut homafab("cutoffs compute w6")).failed(2, "w6: No such file");
    finish(&mut homafab("cutoffs compute w1 --optimize --topology none.yaml")).failed(2, "none.yaml");
    finish(&mut homafab("cutoffs compute w1 --priorities 9")).failed(2, "1..=8");
    finish(&mut homafab("cutoffs compute w1 --plot sizes.csv")).failed(2, "must end in .svg");
}
