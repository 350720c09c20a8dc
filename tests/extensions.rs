//! Homa's extensions against plain Homa, simulated. `validation/extensions.py` makes the wider comparison.

mod common;

use common::race::race;
use serde_json::Value;

const PLAIN: &str = "{ ecn: false, trim: false }";
/// Without incast control too, which would keep the buffers from overflowing.
const NO_TRIM: &str = "{ trim: false, incast_control: false }";
const DEFAULT: &str = "{}";
/// The most that an extension may cost.
const TOLERANCE: f64 = 1.1;

/// An all-to-all that overflows the buffers, on a core that marks.
const MOE: &str = "
topology: { leaves: 2, spines: 1, hosts_per_leaf: 4, link: 100Gbit, uplink: 200Gbit, buffer: 128KiB }
traffic: [{ name: moe, pattern: moe, sizes: 32KB, compute: 200us, rounds: 2 }]";

/// So many short responses that incast control makes each wait for a grant, though the buffer would hold them all.
const GATHER: &str = "
topology: { hosts: 129, link: 100Gbit, buffer: 4MiB }
traffic: [{ name: gather, pattern: gather, sizes: 3KB, rounds: 2 }]";

/// Simulates an experiment with these settings of Homa, and returns its run from `results.json`.
fn simulate(experiment: &str, homa: &str) -> Value {
    race(&format!("backend: sim\ntransports: [homa]\nhoma: {homa}{experiment}\n")).remove(0)
}

#[track_caller]
fn figure(run: &Value, pointer: &str) -> f64 {
    run.pointer(pointer).and_then(Value::as_f64).expect(pointer)
}

#[test]
fn marks_and_drops_together_do_not_stall_an_moe_step() {
    let plain = figure(&simulate(MOE, PLAIN), "/traffic/0/steps/mean_us");
    let no_trim = simulate(MOE, NO_TRIM);
    assert!(figure(&no_trim, "/ecn_marks") > 0.0);
    assert!(figure(&no_trim, "/drops") > 0.0);
    for (name, run) in [("without trimming", no_trim), ("with trimming", simulate(MOE, DEFAULT))] {
        let step = figure(&run, "/traffic/0/steps/mean_us");
        assert!(step <= TOLERANCE * plain, "a step takes {step} us {name}, and {plain} us with plain Homa");
    }
}

#[test]
fn incast_control_keeps_the_link_full_of_short_responses() {
    let [plain, ours] = [PLAIN, DEFAULT].map(|homa| figure(&simulate(GATHER, homa), "/traffic/0/goodput_bps"));
    assert!(plain <= TOLERANCE * ours, "{ours} bit/s, and {plain} bit/s with plain Homa");
}
