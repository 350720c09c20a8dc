//! What every backend does: it takes one transport through an experiment's workload.

use std::path::Path;
use std::time::Duration;

use homafab_network::{Error, Observer, Race, Switches};
use homafab_results::{Findings, Rules, Run, Transport};
use homafab_transport::LinkControl;
use homafab_workload::Record;

use crate::experiment::Experiment;

/// How much link time each traffic entry's idle probes may take.
const IDLE_BUDGET: Duration = Duration::from_millis(150);
/// How many bytes they may have in a simulation, which has no noise to average out.
const SIMULATED_IDLE_BYTES: u64 = 4_000_000;

/// An experiment's messages. They follow from its seed alone, so every transport gets the same.
#[derive(Clone, Debug)]
pub struct Workload {
    experiment: Experiment,
    programs: homafab_workload::Workload,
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
        let one_way = |from, to, bytes: u32| {
            let times =
                self.mtus.iter().map(|mtu| self.experiment.network.best_times.one_way(from, to, bytes.into(), *mtu));
            times.min().unwrap_or_default()
        };
        let response = record.response.map(|bytes| one_way(record.server, record.client, bytes));
        one_way(record.client, record.server, record.bytes) + response.unwrap_or_default()
    }

    pub(crate) fn with_rules<T>(&self, work: impl FnOnce(Rules<'_>) -> T) -> T {
        work(Rules { traffic: &self.programs.traffic, best_time: &|record| self.best_time(record) })
    }

    /// All that a backend needs to run one transport.
    pub(crate) fn race<'a>(
        &'a self,
        transport: Transport,
        switches: &'a Switches,
        is_live: bool,
    ) -> Result<Race<'a>, Error> {
        let (experiment, mut path) = (&self.experiment, self.experiment.path);
        path.is_live = is_live;
        let transport = experiment.build(transport, is_live)?;
        if let Some(obstacle) = transport.obstacle() {
            return Err(Error::Unavailable(obstacle));
        }
        let needs = transport.needs();
        Ok(Race {
            topology: experiment.network.graph.clone(),
            workload: &self.programs,
            transport,
            needs,
            path,
            switches,
            duration: experiment.duration,
            faults: experiment.faults,
            cutoffs: experiment.plan(needs.cutoffs_for).cutoffs,
            ecn_threshold: experiment.network.ecn_threshold,
            allows_spraying: experiment.allows_spraying,
            watch_interval: experiment.watch_interval,
        })
    }
}

/// What the fabric does for a transport, in a few words each.
fn fabric_help(race: &Race<'_>, is_multipath: bool) -> Vec<String> {
    let (needs, priorities, mut help) = (race.needs, race.path.priorities, Vec::new());
    if is_multipath {
        let is_sprayed = needs.spraying && race.allows_spraying;
        help.push(if is_sprayed { "packet spraying" } else { "one ECMP path for each flow" }.into());
    }
    if needs.cutoffs_for.is_some() && priorities > 1 {
        help.push(format!("{priorities} priorities, with cutoffs from the controller"));
    }
    if needs.trimming {
        help.push("trimming".into());
    }
    if let Some(bytes) = needs.short_class.filter(|_| priorities > 1) {
        help.push(format!("a higher class for messages up to {bytes}"));
    }
    if let Some(marking) = needs.marking {
        help.push(format!("ECN marks from {}", marking.threshold));
    }
    match needs.link_control {
        Some(LinkControl::Pause) => help.push("PFC".into()),
        Some(LinkControl::Credits(_)) => help.push("link credits".into()),
        None => {}
    }
    if needs.preemption {
        help.push("preemption of frames".into());
    }
    if needs.is_model {
        help.push("a model of links that are not Ethernet".into());
    }
    if help.is_empty() {
        help.push("forwarding only".into());
    }
    help
}

/// One transport's part in a race.
pub struct Heat<'a> {
    /// The messages.
    pub workload: &'a Workload,
    /// What carries them.
    pub transport: Transport,
    /// Where to write the frames that reach the hosts.
    pub capture: Option<&'a Path>,
    /// Gets the share of messages that have ended.
    pub progress: &'a mut dyn FnMut(f64),
}

impl Heat<'_> {
    /// Has a backend `play` the run, and works out its results.
    pub(crate) fn run_with(
        self,
        switches: &Switches,
        is_live: bool,
        play: impl FnOnce(&Race<'_>, Observer<'_>) -> Result<Findings, Error>,
    ) -> Result<Run, Error> {
        let Self { workload, transport, capture, progress } = self;
        let race = workload.race(transport, switches, is_live)?;
        let findings = play(&race, Observer { capture, progress })?;
        let help = fabric_help(&race, workload.experiment.network.best_times.is_multipath());
        Ok(workload.with_rules(|rules| Run::new(transport, help, rules, findings)))
    }
}

/// A place to run experiments.
pub trait Backend: Sync {
    /// Runs one transport on a fresh network.
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error>;

    /// Whether several runs may share the machine without changing each other's results.
    fn is_parallel(&self) -> bool {
        false
    }
}
