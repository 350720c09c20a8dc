//! What every backend does: it takes one transport through an experiment's workload.

use std::path::Path;

use homafab_controller::Rule;
use homafab_network::{Error, Event, Observer, Race, Switches};
use homafab_results::{Findings, Run, Transport};
use homafab_topology::Host;
use homafab_transport::LinkControl;

use crate::experiment::Experiment;
pub use crate::workload::Workload;

/// Why the model of lossless links does not cover an experiment, if it does not.
fn link_control_problem(control: Option<LinkControl>, experiment: &Experiment) -> Option<&'static str> {
    let control = control?;
    if experiment.network.graph.hosts().iter().any(Host::is_bonded) {
        return Some("PFC and link credits are modelled only for hosts with one link");
    }
    let loses_credits = control != LinkControl::Pause && experiment.timeline.events.iter().any(Event::loses_frames);
    loses_credits.then_some("link credits are not modelled on links that lose frames or go down")
}

impl Workload {
    /// All that a backend needs to run one transport.
    pub(crate) fn race<'a>(
        &'a self,
        transport: Transport,
        switches: &'a Switches,
        is_live: bool,
    ) -> Result<Race<'a>, Error> {
        let race = self.race_elsewhere(transport, switches, is_live)?;
        race.transport.obstacle().map_or(Ok(race), |obstacle| Err(Error::Unavailable(obstacle)))
    }

    /// The same, whether or not this machine could run the transport.
    pub(crate) fn race_elsewhere<'a>(
        &'a self,
        transport: Transport,
        switches: &'a Switches,
        is_live: bool,
    ) -> Result<Race<'a>, Error> {
        let (experiment, mut path) = (&self.experiment, self.experiment.path);
        path.is_live = is_live;
        let host_costs = experiment.host_model.as_ref().and_then(|model| model.costs_of(transport));
        let transport = experiment.build(transport, is_live)?;
        let mut needs = transport.needs();
        if path.is_stock {
            needs.spraying = false;
            needs.trimming = false;
            needs.dscp_trimming = None;
            needs.telemetry = None;
        }
        if let Some(problem) = link_control_problem(needs.link_control, experiment) {
            return Err(Error::Unavailable(problem.into()));
        }
        let rule = if needs.balances_bytes { Rule::Paper } else { experiment.rule };
        Ok(Race {
            topology: experiment.network.graph.clone(),
            routing: experiment.network.routing(),
            timeline: experiment.timeline.clone(),
            workload: &self.programs,
            transport,
            needs,
            path,
            switches,
            duration: experiment.duration,
            faults: experiment.faults,
            cutoffs: experiment.plan(needs.cutoffs_for, rule).cutoffs,
            rule,
            ecn_threshold: experiment.network.ecn_threshold,
            allows_spraying: experiment.allows_spraying,
            watch_interval: experiment.watch_interval,
            host_costs: host_costs.filter(|costs| !costs.is_free()),
        })
    }
}

/// What the fabric does for a transport, in a few words each.
pub(crate) fn fabric_help(race: &Race<'_>, is_multipath: bool) -> Vec<String> {
    let (needs, priorities, mut help) = (race.needs, race.path.priorities, Vec::new());
    if is_multipath {
        let by_ecmp =
            if needs.varies_ports { "ECMP, which the hosts spray over" } else { "one ECMP path for each flow" };
        help.push(if race.is_sprayed() && !needs.varies_ports { "packet spraying" } else { by_ecmp }.into());
    }
    if needs.cutoffs_for.is_some() && priorities > 1 {
        help.push(format!("{priorities} priorities, with cutoffs from the controller"));
    }
    if needs.trimming {
        help.push("trimming".into());
    }
    if let Some(trimming) = needs.dscp_trimming {
        help.push(format!("trimming from {}", trimming.queue));
    }
    if needs.telemetry.is_some() {
        help.push("telemetry".into());
    }
    if let Some(bytes) = needs.short_class.filter(|_| priorities > 1) {
        help.push(format!("a higher class for messages up to {bytes}"));
    }
    if let Some(marking) = needs.marking {
        let when = if marking.on_dequeue { " on dequeue" } else { "" };
        help.push(format!("ECN marks{when} from {}", marking.threshold));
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
        let mut run = workload.with_rules(|rules| Run::new(transport, help, rules, findings));
        run.ecn_threshold_bytes = race.needs.marking.map(|marking| marking.threshold.0);
        Ok(run)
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
