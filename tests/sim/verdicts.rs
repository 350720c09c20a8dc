//! The verdict, the report's explanations, traces, and the commands that get a newcomer started.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::race::{folder_with, read_json, run_in};
use crate::common::{finish, homafab};

const INCAST: &str = "
backend: sim
topology: { hosts: 5, link: 10Gbit }
transports: [homa, dctcp]
duration: 2ms
traffic:
  - { name: bulk, pattern: incast, to: h1, sizes: 200KB, load: 0.8 }
  - { name: '<i>short', pattern: fan-in, to: h1, sizes: 50B, rate: 600000/s, response: 50B }
";

const JOB: &str = "
backend: sim
topology: { leaves: 2, spines: 2, hosts_per_leaf: 2, link: 10Gbit, uplink: 5Gbit }
transports: [homa, roce]
events: [{ at: 300us, link: [leaf1, spine1], state: down }]
controller: { reroute_after: 200us }
traffic: [{ name: job, pattern: all-to-all, sizes: 400KB, compute: 100us, rounds: 2 }]
";

struct Ran {
    folder: TempDir,
    printed: String,
}

impl Ran {
    fn new(experiment: &str, options: &str) -> Self {
        let folder = folder_with(experiment);
        Self { printed: finish(&mut run_in(&folder, &format!("--out out {options}"))).succeeded(), folder }
    }

    fn json(&self, name: &str) -> Value {
        read_json(&self.folder.path().join("out").join(name))
    }

    fn report(&self) -> String {
        fs::read_to_string(self.folder.path().join("out/report.html")).unwrap()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn the_verdict_follows_from_the_figures_and_comes_first_in_the_terminal_and_the_page() {
    let ran = Ran::new(INCAST, "");
    let (results, report) = (ran.json("results.json"), ran.report());
    let verdicts = results["verdict"].as_array().unwrap();
    assert_eq!(verdicts.len(), 4);
    for verdict in verdicts {
        let figure = |place: &str| {
            let run =
                results["runs"].as_array().unwrap().iter().find(|run| run["transport"] == verdict[place]).unwrap();
            let entry = run["traffic"].as_array().unwrap().iter().find(|entry| entry["name"] == verdict["traffic"]);
            number(&entry.unwrap()[verdict["figure"].as_str().unwrap()])
        };
        assert!((figure("runner_up") / figure("best") - number(&verdict["ratio"])).abs() < 0.001, "{verdict}");
        assert!(number(&verdict["ratio"]) >= 1.0);
        let text = verdict["text"].as_str().unwrap();
        assert!(ran.printed.find(text).unwrap() < ran.printed.find("P99.9").unwrap());
        assert!(report.find(&text.replace("<i>", "&lt;i&gt;")).unwrap() < report.find("<table").unwrap());
    }
    assert_eq!(verdicts[3]["homa"]["outcome"], "wins");
    assert_eq!([&verdicts[1]["too_few_samples"], &verdicts[3]["too_few_samples"]], [true, false]);
    for caveat in ["Not tuned for this traffic", "The fabric did more for homa", "One seed cannot show"] {
        assert!(ran.printed.contains(caveat) && report.contains(caveat), "{caveat}");
    }
    assert!(!report.contains("<i>"));
}

#[test]
fn a_loss_a_tie_and_a_tuned_rival_are_each_called_so() {
    let settings = "controller: { cutoffs: '99999999 0 0 0 0 0 0 0' }\ntcp: { connections: 4 }";
    let ran = Ran::new(&(INCAST.replace("dctcp", "tcp-prio") + settings), "");
    assert_eq!(ran.json("results.json")["verdict"][3]["homa"]["outcome"], "loses");
    assert!(ran.printed.contains("So Homa loses.") && ran.printed.contains("It does worst on the "), "{}", ran.printed);
    assert!(ran.printed.contains("in place of the defaults: tcp-prio."));

    // With only long messages, the higher class is never used.
    let alike = INCAST.replace("[homa, dctcp]", "[tcp, tcp-prio]").replace("  - { name: '<i>", "#");
    let verdict = &Ran::new(&alike, "").json("results.json")["verdict"][0];
    assert_eq!((&verdict["tie"], &verdict["homa"]), (&json!(true), &Value::Null));
}

#[test]
fn a_sweep_gives_the_seeds_range_and_the_settings_of_homas_best_case() {
    let cases = "cases: [{ name: flat, priorities: 1 }, { name: eight }]\nsweep: { seed: [1, 2] }";
    let ran = Ran::new(&format!("{INCAST}{cases}"), "");
    let ratios =
        [1, 2].map(|seed| number(&ran.json(&format!("eight_seed={seed}/results.json"))["verdict"][3]["ratio"]));
    let line = ran.printed.lines().rfind(|line| line.contains("short, P99 latency")).unwrap();
    let (least, _) = line.rsplit_once('(').unwrap().1.split_once("x to ").unwrap();
    assert!((least.parse::<f64>().unwrap() / ratios[0].min(ratios[1]) - 1.0).abs() < 0.01, "{line}");
    assert!(line.contains("over 2 seeds") && !ran.printed.contains("One seed"));
    let report = ran.report();
    assert!(report.contains("--priorities 8") && !report.contains("--priorities 1"));
}

#[test]
fn what_happens_over_time_adds_up_to_the_totals_and_the_slowest_to_their_latency() {
    let ran = Ran::new(JOB, "");
    let results = ran.json("results.json");
    let sum = |run: usize, key: &str| -> u64 {
        let intervals = results["runs"][run]["queue_depth"]["congestion"].as_array().unwrap();
        intervals.iter().filter_map(|interval| interval[key].as_u64()).sum()
    };
    assert!(sum(0, "drops") > 0 && sum(1, "marks") > 0);
    for run in [0, 1] {
        // The totals also have the idle probes, and the frames that were left at the end.
        for (key, total) in [("drops", "drops"), ("marks", "ecn_marks"), ("trims", "trims")] {
            let total = number(&results["runs"][run][total]);
            assert!((0.8 * total..=total).contains(&(sum(run, key) as f64)), "{key} of run {run}");
        }
    }
    let job = &results["runs"][0]["traffic"][0];
    let parts = ["best_us", "stalled_us", "outage_us", "receiver_us", "sender_us", "other_us"];
    let slowest: f64 = parts.iter().map(|part| number(&job["slowest"][part])).sum();
    assert!((number(&job["p50_us"])..number(&job["max_us"]) + 0.01).contains(&slowest));
    assert!(number(&results["runs"][1]["traffic"][0]["slowest"]["outage_us"]) > 0.0);

    let timeline = &job["timeline"];
    assert_eq!(timeline["ranks"].as_array().unwrap().len(), 4);
    let ninths: u32 =
        timeline["ranks"][0]["computing"].as_str().unwrap().chars().filter_map(|it| it.to_digit(10)).sum();
    assert!((f64::from(ninths) / 9.0 * number(&timeline["interval_us"]) - 200.0).abs() < 15.0, "{timeline}");
    let report = ran.report();
    for figure in
        ["Each rank of job with homa", "hot links with roce", "Drops, in all", "ECN marks, in all", "1: the link"]
    {
        assert!(report.contains(figure), "{figure}");
    }
}

#[test]
fn a_trace_has_the_chosen_messages_at_their_times_and_the_whole_job() {
    let slices = |ran: &Ran, category: &str, phase: &str| {
        let events = ran.json("homa.trace.json")["traceEvents"].take();
        Vec::from_iter(
            events.as_array().unwrap().iter().filter(|it| it["cat"] == category && it["ph"] == phase).cloned(),
        )
    };
    let ran = Ran::new(INCAST, "--trace=2,20-21");
    let (begins, ends) = (slices(&ran, "message", "b"), slices(&ran, "message", "e"));
    assert_eq!(Vec::from_iter(begins.iter().map(|it| &it["args"]["message"])), [2, 20, 21]);
    let rows = fs::read_to_string(ran.folder.path().join("out/messages.csv")).unwrap();
    let row = Vec::from_iter(rows.lines().nth(2).unwrap().split(',').map(|cell| cell.parse().unwrap_or(0.0)));
    assert_eq!(number(&begins[0]["ts"]), row[7]);
    assert!((number(&ends[0]["ts"]) - row[7] - row[8]).abs() < 0.002);

    let ran = Ran::new(JOB, "--trace=1");
    assert_eq!(slices(&ran, "message", "b").len(), ran.json("results.json")["runs"][0]["traffic"][0]["sent"]);
    let computed = |phase| slices(&ran, "compute", phase).iter().map(|it| number(&it["ts"])).sum::<f64>();
    assert!((computed("e") - computed("b") - 4.0 * 2.0 * 100.0).abs() < 0.1);
    finish(&mut run_in(&ran.folder, "--trace=fastest")).failed(2, "numbers from messages.csv");
}

#[test]
fn init_writes_an_experiment_and_never_over_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let command = |arguments: &str| finish(homafab(arguments).current_dir(&folder));
    command("init").succeeded();
    command("init --from incast").failed(2, "experiment.yaml exists already");
    assert!(fs::read_to_string(folder.path().join("experiment.yaml")).unwrap().starts_with("# Would Homa help"));
    command("init copy.yaml --from nothing").failed(2, "run --list");
    command("init copy.yaml --from rounds").succeeded();
    assert_eq!(
        fs::read_to_string(folder.path().join("copy.yaml")).unwrap(),
        include_str!("../../experiments/rounds.yaml")
    );
    let list = command("run --list").succeeded();
    assert!(
        list.lines().any(|line| line.starts_with("load-sweep") && line.ends_with("simulated  W3's tail against load."))
    );
}
