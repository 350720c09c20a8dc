//! Measures what a transport costs this machine's hosts.
//!
//! A few workloads run live, on links too fast for the CPU to fill. The costs are those with which the simulator, with all
//! hosts on one core as they are live, comes closest to the goodput and the median latency of each.

mod fit;

use std::fmt;
use std::io;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_network::{Error, Switches};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::catalog::BackendKind;
use crate::experiment::Overrides;
use crate::race::{Backend, Heat, Workload};
use crate::registry::Registry;
use crate::sim::Sim;

/// Simulated rounds are all alike, but for the first few.
const SIMULATED_ROUNDS: u32 = 12;
/// Where the search starts: nanoseconds for each packet, kilobyte and message, and of delay.
const FIRST_GUESS: [f64; 4] = [1_000.0, 300.0, 1_000.0, 4_000.0];
/// The largest cost that an experiment may give, in nanoseconds.
const MAX_COST: f64 = 1e7;

/// A workload in rounds, each of which starts when the last has ended.
struct Probe {
    name: &'static str,
    pattern: &'static str,
    hosts: u32,
    bytes: u32,
    has_response: bool,
    mtu: u32,
    live_rounds: u32,
}

impl Probe {
    const fn calls(name: &'static str, hosts: u32, live_rounds: u32) -> Self {
        Self { name, pattern: "incast", hosts, bytes: 64, has_response: true, mtu: 1_500, live_rounds }
    }

    const fn bulk(name: &'static str, bytes: u32, mtu: u32) -> Self {
        Self { name, pattern: "permutation", hosts: 4, bytes, has_response: false, mtu, live_rounds: 150 }
    }

    fn experiment(&self, transport: &str, rounds: u32) -> Value {
        let mut traffic = json!({ "pattern": self.pattern, "sizes": self.bytes, "rounds": rounds });
        if self.has_response {
            traffic["response"] = self.bytes.into();
        }
        let topology = json!({ "hosts": self.hosts, "link": "25Gbit", "mtu": self.mtu });
        json!({ "topology": topology, "transports": [transport], "traffic": [traffic] })
    }
}

/// The first shows the delay, and the second the cost of a message. The MTUs tell packets from bytes.
const PROBES: [Probe; 5] = [
    Probe::calls("one call of 64 B", 2, 3_000),
    Probe::calls("8 calls of 64 B", 9, 800),
    Probe::bulk("4 x 24 KB, MTU 576", 24_000, 576),
    Probe::bulk("4 x 64 KB, MTU 1500", 64_000, 1_500),
    Probe::bulk("4 x 160 KB, MTU 4000", 160_000, 4_000),
];

/// The figures that the costs are fitted to.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Performance {
    pub goodput_bps: f64,
    pub p50_us: f64,
}

impl Performance {
    fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| {
            let mut values = Vec::from_iter(runs.iter().map(figure));
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self { goodput_bps: of(|run| run.goodput_bps), p50_us: of(|run| run.p50_us) }
    }
}

/// How well the costs explain one workload.
#[derive(Debug)]
#[doc(hidden)]
pub struct Agreement {
    pub workload: &'static str,
    pub live: Performance,
    pub simulated: Performance,
}

/// One transport's costs. It prints as their entry in a `host_model`.
#[derive(Debug)]
#[doc(hidden)]
pub struct Calibration {
    costs: [f64; 4],
    pub agreements: Vec<Agreement>,
}

fn cost_keys(costs: [f64; 4]) -> String {
    let [packet, kilobyte, message, delay] =
        costs.map(|nanos| Span(Duration::from_nanos(nanos.min(MAX_COST).round() as u64)));
    format!("{{ per_packet: {packet}, per_kilobyte: {kilobyte}, per_message: {message}, delay: {delay} }}")
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&cost_keys(self.costs))
    }
}

/// The workloads, for one transport.
#[doc(hidden)]
pub struct Calibrator<'a> {
    registry: &'a Registry,
    transport: &'a str,
    simulator: Sim,
}

impl<'a> Calibrator<'a> {
    /// Fails unless the registry has the transport.
    pub fn new(registry: &'a Registry, transport: &'a str) -> Result<Self, Error> {
        registry.check_transport(transport)?;
        Ok(Self { registry, transport, simulator: Sim { switches: Switches::default() } })
    }

    fn run(&self, probe: &Probe, text: &str, place: BackendKind, backend: &dyn Backend) -> Result<Performance, Error> {
        let parsed = self.registry.parse(text, probe.name.as_ref(), Overrides { backend: Some(place), seed: None });
        let (_, experiment) = parsed.map_err(|error| Error::Unsuited(error.to_string()))?.points.remove(0);
        let (transport, workload) = (experiment.transports()[0], Workload::new(experiment));
        let run = backend.run(Heat { workload: &workload, transport, capture: None, progress: &mut |_| {} })?;
        let traffic = &run.traffic[0];
        match traffic.figures.p50_us.filter(|_| traffic.failed == 0) {
            Some(p50_us) => Ok(Performance { goodput_bps: traffic.goodput_bps, p50_us }),
            None => Err(io::Error::other(format!("messages failed in \"{}\" on {place}", probe.name)).into()),
        }
    }

    fn simulate(&self, costs: [f64; 4]) -> Result<Vec<Performance>, Error> {
        let model = format!("{{ shared: true, transports: {{ {}: {} }} }}", self.transport, cost_keys(costs));
        let one = |probe: &Probe| {
            let keys = probe.experiment(self.transport, SIMULATED_ROUNDS).to_string();
            let text = format!("{{ host_model: {model}, {}", keys.trim_start_matches('{'));
            self.run(probe, &text, BackendKind::Sim, &self.simulator)
        };
        PROBES.par_iter().map(one).collect()
    }

    /// Runs each workload on `netns`, which must have the machine to itself.
    fn measure(&self, netns: &dyn Backend, repeats: u8) -> Result<Vec<Performance>, Error> {
        let mut runs = vec![Vec::new(); PROBES.len()];
        // The repeats of one workload lie apart, so that one slow second cannot spoil them all.
        for _ in 0..repeats.max(1) {
            for (probe, runs) in PROBES.iter().zip(&mut runs) {
                let text = probe.experiment(self.transport, probe.live_rounds).to_string();
                runs.push(self.run(probe, &text, BackendKind::Netns, netns)?);
            }
        }
        Ok(runs.iter().map(|runs| Performance::median(runs)).collect())
    }

    fn fit(&self, live: &[Performance]) -> Result<Calibration, Error> {
        // Each error is a ratio of times, since times grow in step with the costs.
        let errors = |(live, simulated): (&Performance, Performance)| {
            [live.goodput_bps / simulated.goodput_bps - 1.0, simulated.p50_us / live.p50_us - 1.0]
        };
        let errors_at = |costs| Ok::<_, Error>(live.iter().zip(self.simulate(costs)?).flat_map(errors).collect());
        let costs = fit::least_squares(FIRST_GUESS, errors_at)?;
        let all = PROBES.iter().zip(live).zip(self.simulate(costs)?);
        let agreements =
            all.map(|((probe, live), simulated)| Agreement { workload: probe.name, live: *live, simulated });
        Ok(Calibration { costs, agreements: agreements.collect() })
    }

    /// Measures the transport on the `netns` backend, and finds its costs. The median of the `repeats` counts.
    pub fn calibrate(&self, netns: &dyn Backend, repeats: u8) -> Result<Calibration, Error> {
        // A transport that cannot be simulated should fail before the long part.
        self.simulate(FIRST_GUESS)?;
        self.fit(&self.measure(netns, repeats)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_finds_the_costs_that_made_the_figures() {
        let (registry, truth) = (Registry::default(), [1_700.0, 150.0, 2_500.0, 9_000.0]);
        let calibrator = Calibrator::new(&registry, "homa").unwrap();
        let found = calibrator.fit(&calibrator.simulate(truth).unwrap()).unwrap();
        for (found, truth) in found.costs.into_iter().zip(truth) {
            assert!((found / truth - 1.0).abs() < 0.15, "{found} for {truth}");
        }
    }
}
