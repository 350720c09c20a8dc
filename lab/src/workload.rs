//! An experiment's messages, and what they are judged by.

use std::time::Duration;

use homafab_results::Rules;
use homafab_workload::{Record, Servers};

use crate::experiment::Experiment;

/// How much link time each traffic entry's idle probes may take.
const IDLE_BUDGET: Duration = Duration::from_millis(150);
/// How many bytes they may have in a simulation, which has no noise to average out.
const SIMULATED_IDLE_BYTES: u64 = 4_000_000;

/// An experiment's messages. They follow from its seed alone, so every transport gets the same.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) experiment: Experiment,
    pub(crate) programs: homafab_workload::Workload,
    /// The sizes of IP packet that the race's transports use.
    mtus: Vec<u32>,
}

impl PartialEq for Workload {
    fn eq(&self, other: &Self) -> bool {
        self.experiment == other.experiment
    }
}

impl Workload {
    /// The workload of an experiment. Its messages are drawn as each run goes.
    pub fn new(experiment: Experiment) -> Self {
        let Experiment { network, path, warmup, duration, .. } = &experiment;
        let traffic = experiment.traffic.iter().map(|entry| entry.to_traffic(network, *warmup, *duration));
        let mut programs = homafab_workload::Workload::new(traffic.collect(), network.hosts());
        programs.servers = Servers::of(&network.graph);
        programs.seed = experiment.seed;
        programs.warmup = *warmup;
        programs.timeout = path.timeout;
        programs.probe_bytes =
            path.link.bytes_in(IDLE_BUDGET).min(if path.is_live { u64::MAX } else { SIMULATED_IDLE_BYTES });
        programs.expected_messages = experiment.messages();
        let transports = experiment.transports().iter().filter_map(|name| experiment.build(*name, path.is_live).ok());
        let mut mtus: Vec<_> = transports.map(|transport| transport.needs().mtu).chain([path.mtu]).collect();
        mtus.sort();
        mtus.dedup();
        Self { experiment, programs, mtus }
    }

    /// The experiment that it was drawn from.
    pub fn experiment(&self) -> &Experiment {
        &self.experiment
    }

    /// The least time for a request and any response on an idle network.
    ///
    /// Small packets pipeline better and large ones have fewer headers, so it takes the best packet size in the race.
    fn best_time(&self, record: &Record) -> Duration {
        let one_way = |from, to, bytes: u64| {
            let times = self.mtus.iter().map(|mtu| self.experiment.network.best_times.one_way(from, to, bytes, *mtu));
            times.min().unwrap_or_default()
        };
        let response = record.response.map(|bytes| one_way(record.server, record.client, bytes));
        one_way(record.client, record.server, record.bytes) + response.unwrap_or_default()
    }

    pub(crate) fn with_rules<T>(&self, work: impl FnOnce(Rules<'_>) -> T) -> T {
        let best_time = |record: &Record| self.best_time(record);
        work(Rules { traffic: &self.programs.traffic, best_time: &best_time, link: self.experiment.path.link })
    }
}
