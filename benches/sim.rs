//! How the simulator's time and memory grow with the number of messages, on the `paper-w4` experiment.

use std::time::Instant;

use homafab_lab::{Backend, Experiment, Heat, Sim, Switches, Transport, Workload};

/// Simulates the experiment with this warm-up and duration. Returns its messages and the seconds that it took.
fn simulate(warmup: &str, duration: &str) -> (usize, f64) {
    let text = include_str!("../experiments/paper-w4.yaml").replace("20ms", warmup).replace("105ms", duration);
    let started = Instant::now();
    let workload = Workload::new(Experiment::parse(&text, "paper-w4".as_ref()).expect("it is a ready experiment"));
    let heat = Heat { workload: &workload, transport: Transport::Homa, capture: None, progress: &mut |_| {} };
    let run = Sim { switches: Switches::default() }.run(heat).expect("it is within the limits");
    let (messages, seconds) = (run.traffic[0].completed, started.elapsed().as_secs_f64());
    println!("{messages} measured messages of W4: {seconds:.1} s");
    (messages, seconds)
}

fn main() {
    let (small, large) = (simulate("2ms", "10.5ms"), simulate("20ms", "105ms"));
    println!("{:.1}x the messages took {:.1}x the time", large.0 as f64 / small.0 as f64, large.1 / small.1);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak memory: {}", peak.map_or("not known on this system", str::trim));
}
