//! Links and switches that slow, lose frames, fail and come back.

use serde_json::Value;

use crate::common::finish;
use crate::common::race::{folder_with, race_with, read_json, run_in};

const TWO_SPINES: &str = "
backend: sim
topology: { leaves: 2, spines: 2, hosts_per_leaf: 2, link: 10Gbit, uplink: 20Gbit }
transports: [homa]
duration: 3ms
warmup: 0s
traffic: [{ pattern: all-to-all, sizes: 2KB, load: 0.4 }]
";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn link<'a>(run: &'a Value, a: &str, b: &str) -> &'a Value {
    run["links"].as_array().unwrap().iter().find(|link| link["a"] == a && link["b"] == b).unwrap()
}

/// The first run of a race in which messages may fail, and what the command printed.
fn troubled(experiment: &str) -> (Value, String) {
    let folder = folder_with(experiment);
    let finished = finish(&mut run_in(&folder, "--out out"));
    let printed = finished.err.clone() + &finished.succeeded();
    let run = read_json(&folder.path().join("out/results.json"))["runs"][0].take();
    assert_eq!(run["valid"], true, "{}", run["invalid_reasons"]);
    (run, printed)
}

#[test]
fn a_dead_link_loses_frames_until_the_routes_are_mended() {
    let experiment = TWO_SPINES.replace("[homa]", "[homa, dctcp]")
        + "controller: { reroute_after: 200us }\nevents: [{ at: 1ms, link: [spine1, leaf1], state: down }]";
    let runs = race_with(&experiment, "");
    for run in &runs {
        let event = &run["events"][0];
        assert_eq!((number(&event["at_us"]), number(&event["rerouted_us"])), (1_000.0, 200.0));
        assert!(number(&event["frames_lost"]) > 0.0);
        assert_eq!(event["frames_lost"], link(run, "leaf1", "spine1")["drops"]);
        assert_eq!(event["frames_lost"], run["frames"]["fault_drops"]);
        assert!(number(&event["outage_us"]) < 230.0, "{event}");
        assert!(number(&event["recovery_us"]) > 100.0, "{event}");
    }
    assert_eq!(race_with(&experiment, "--threads 2"), runs);
}

#[test]
fn a_slow_link_is_weighted_by_its_rate_from_both_sides() {
    let run = &race_with(
        &format!(
            "{TWO_SPINES}homa: {{ learn_paths: false }}\ncontroller: {{ reroute_after: 0s }}\nevents: [{{ at: 0s, link: [leaf1, spine1], rate: 5Gbit }}]"
        ),
        "",
    )[0];
    for leaf in ["leaf1", "leaf2"] {
        let [slow, fast] = ["spine1", "spine2"].map(|spine| number(&link(run, leaf, spine)["bytes_from_a"]));
        assert!((3.0..4.6).contains(&(fast / slow)), "{leaf}: {fast} / {slow}");
    }
}

#[test]
fn a_switch_that_comes_back_is_used_again() {
    let share_of_spine1 = |events: &str| {
        let run = &race_with(&format!("{TWO_SPINES}controller: {{ reroute_after: 10us }}\nevents: [{events}]"), "")[0];
        let [one, two] = ["spine1", "spine2"].map(|spine| number(&link(run, "leaf2", spine)["bytes"]));
        one / (one + two)
    };
    let down = "{ at: 0s, switch: spine1, state: down }";
    assert!(share_of_spine1(down) < 0.1);
    assert!(share_of_spine1(&format!("{down}, {{ at: 1ms, switch: spine1, state: up }}")) > 0.25);
}

#[test]
fn a_lossy_link_keeps_its_routes() {
    let run = &race_with(&format!("{TWO_SPINES}events: [{{ at: 0s, link: [h1, leaf1], loss: 5% }}]"), "")[0];
    assert_eq!(run["events"][0]["event"], "the link h1-leaf1 loses 5%");
    assert!(run["events"][0]["rerouted_us"].is_null());
    assert!(number(&link(run, "h1", "leaf1")["drops"]) > 50.0);
}

#[test]
fn a_host_with_two_planes_outlives_the_loss_of_one() {
    let rails = TWO_SPINES.replace(
        "leaves: 2, spines: 2, hosts_per_leaf: 2, link: 10Gbit, uplink: 20Gbit",
        "servers: 3, gpus_per_server: 1, planes: 2, link: 10Gbit",
    );
    let run = &race_with(&format!("{rails}events: [{{ at: 500us, link: [h1, leaf2], state: down }}]"), "")[0];
    assert!(number(&run["events"][0]["outage_us"]) < 1_100.0, "{}", run["events"]);
    assert!(run["incidents"].is_null());
}

#[test]
fn a_partition_a_black_hole_and_an_event_that_came_too_late_are_named() {
    let cases = [
        (
            "events: [{ at: 1ms, switch: leaf2, state: down }]",
            "partitioned when leaf2 goes down, at 1ms: no path leads from h1, h2 to h3, h4",
        ),
        (
            "controller: { reroute_after: never }\nevents: [{ at: 1ms, switch: spine1, state: down }]",
            "a black hole opens",
        ),
        ("events: [{ at: 1s, switch: spine1, state: down }]", "the traffic had ended before the event"),
    ];
    for (keys, incident) in cases {
        let (run, printed) = troubled(&format!("{TWO_SPINES}timeout: 5ms\n{keys}"));
        assert!(run["incidents"][0].as_str().unwrap().contains(incident), "{}", run["incidents"]);
        assert!(printed.contains(incident), "{printed}");
    }
}

#[test]
fn a_pfc_deadlock_is_named() {
    // Each host sends two switches round a ring of five, so each link's queue waits for the next one's.
    let flows = (1..=5).map(|from| {
        format!(
            "- {{ name: f{from}, pattern: incast, from: h{from}, to: h{}, sizes: 5MB, rounds: 1 }}\n",
            (from + 1) % 5 + 1
        )
    });
    let links = (1..=5).map(|n| format!("[h{n}, s{n}], [s{n}, s{}], ", n % 5 + 1));
    let (run, _) = troubled(&format!(
        "backend: sim\ntopology: {{ link: 100Gbit, buffer: 64KB, graph: {{ hosts: 5, switches: 5, links: [{}] }} }}\n\
         transports: [roce]\nroce: {{ dcqcn: off }}\ntimeout: 5ms\ntraffic:\n{}",
        String::from_iter(links),
        String::from_iter(flows)
    ));
    let circle =
        "deadlocked: s1, which waits for s2, which waits for s3, which waits for s4, which waits for s5, which";
    assert!(run["incidents"][0].as_str().unwrap().contains(circle), "{}", run["incidents"]);
}

#[test]
fn a_wrong_event_is_refused_at_its_line() {
    let cases = [
        ("at: 0s, link: [leaf1, leaf2], state: down", "no link joins leaf1 and leaf2"),
        ("at: 0s, link: [leaf1, spine9], state: down", "its switches run from leaf1 to spine2"),
        ("at: 0s, link: [leaf1, spine1], rate: 40Gbit", "from 1Mbit to 20Gbit"),
        ("at: 0s, link: [leaf1, spine1], member: 2, state: up", "from 1 to 1"),
        ("at: 0s, link: [leaf1, spine1]", "say what happens"),
        ("at: 0s, switch: h1, state: down", "h1 is a host"),
        ("at: 0s, switch: spine1, state: off", "line 8"),
        ("switch: spine1, state: down", "`at` is missing"),
    ];
    for (event, cause) in cases {
        finish(&mut run_in(&folder_with(&format!("{TWO_SPINES}events: [{{ {event} }}]")), "")).failed(2, cause);
    }
}
