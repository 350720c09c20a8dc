//! What the controller installs for an experiment, and what the Homa hosts are told.

use std::collections::BTreeSet;
use std::time::Duration;

use homafab_controller::{
    Controller, Decision, DepthUnit, Distribution, Error, Plan, Policy, Settings, WatchOptions, Watcher,
};
use homafab_p4runtime::Target;
use homafab_proto::Config;

use crate::experiment::{Experiment, Mode};
use crate::lossless::Lossless;
use crate::results::QueueTotals;
use crate::{SwitchKind, Switches, Transport, model};

/// The cutoffs for every Homa message of the experiment, requests and responses alike.
pub(crate) fn plan(experiment: &Experiment) -> Plan {
    let reverse: Vec<_> = experiment.traffic.iter().map(|entry| Distribution::fixed(entry.reverse_bytes())).collect();
    let parts = experiment.traffic.iter().zip(&reverse).flat_map(|(entry, reverse)| {
        let active = entry.active(Duration::ZERO, experiment.duration.0);
        // The closed loop is not told of traffic that starts later.
        let seconds = match experiment.controller.mode {
            Mode::Static => active.end - active.start,
            Mode::Watch => f64::from(active.start == 0.0),
        };
        let rate = model::message_rate(&experiment.topology, entry) * seconds;
        [(&entry.sizes.distribution, rate), (reverse, rate)]
    });
    let sizes = Distribution::mixture(parts).unwrap_or_else(|| Distribution::fixed(1));
    let unsched_bytes = experiment.homa.unsched_bytes.0 as u32;
    match experiment.controller.cutoffs {
        Some(cutoffs) => Plan::evaluate(&sizes, cutoffs, unsched_bytes),
        None => Plan::compute(&sizes, experiment.priorities, unsched_bytes),
    }
}

/// Installs the program, the routes, the ECN threshold and the cutoffs on each switch, in the fabric's order.
pub(crate) fn program<T: Target>(
    targets: impl IntoIterator<Item = T>,
    experiment: &Experiment,
    transport: Transport,
    switches: &Switches,
) -> Result<Vec<Controller<T>>, Error> {
    let (topology, is_bmv2) = (&experiment.topology, switches.kind == SwitchKind::Bmv2);
    let (fabric, policy) = (topology.fabric(), Policy::uniform(plan(experiment).cutoffs));
    let mut settings = Settings::default();
    settings.priorities = experiment.priorities;
    settings.spray = experiment.controller.spray;
    let dcqcn = Lossless::of(experiment, transport).dcqcn;
    settings.ecn_threshold = dcqcn.map_or(topology.ecn_threshold, |dcqcn| dcqcn.kmax);
    settings.ecn_ramp = dcqcn.map(|dcqcn| (dcqcn.kmin, dcqcn.pmax));
    settings.depth_unit = if is_bmv2 { DepthUnit::Packets } else { DepthUnit::Cells };
    let program = |(index, target)| {
        let mut controller = Controller::install_program(target, &switches.program, false)?;
        controller.configure(&settings)?;
        let links: Vec<_> = topology.links(&fabric, index).into_iter().map(|(port, link)| (Some(port), link)).collect();
        if is_bmv2 {
            controller.set_virtual_queues(&links, topology.buffer, settings.depth_unit)?;
        }
        if transport == Transport::Homa && experiment.homa.trim {
            controller.set_trimming(&links, topology.buffer, settings.depth_unit)?;
        }
        controller.route(&fabric, index)?;
        controller.push(&policy).map(|_| controller)
    };
    targets.into_iter().enumerate().map(program).collect()
}

pub(crate) fn count_queues<T: Target>(
    controllers: &mut [Controller<T>],
    experiment: &Experiment,
) -> Result<QueueTotals, Error> {
    let (mut totals, hosts) = (QueueTotals::default(), experiment.topology.fabric().hosts);
    let last_hops: BTreeSet<_> = hosts.iter().map(|host| (host.at.switch, host.at.port.0)).collect();
    for (switch, controller) in controllers.iter_mut().enumerate() {
        for queue in controller.queues()? {
            totals.marks += queue.marks;
            totals.trims += queue.trims;
            totals.level_bytes[queue.level.index()] +=
                if last_hops.contains(&(switch, queue.port)) { queue.bytes } else { 0 };
        }
    }
    Ok(totals)
}

/// Every switch's closed loop.
pub(crate) struct ClosedLoop(Vec<Watcher>);

impl ClosedLoop {
    /// `None` for a run that has no use for one.
    pub(crate) fn of(experiment: &Experiment, transport: Transport, switches: usize) -> Option<Self> {
        let options = WatchOptions::new(experiment.priorities, experiment.homa.unsched_bytes.0 as u32);
        let watches = transport == Transport::Homa && experiment.controller.mode == Mode::Watch;
        watches.then(|| Self((0..switches).map(|_| Watcher::new(options)).collect()))
    }

    /// Looks at each switch once, and returns what it pushed.
    pub(crate) fn step<T: Target>(&mut self, controllers: &mut [Controller<T>]) -> Result<Vec<Decision>, Error> {
        let mut pushes = Vec::new();
        for (watcher, controller) in self.0.iter_mut().zip(controllers) {
            pushes.extend(watcher.step(controller)?.into_iter().filter(|decision| decision.pushed));
        }
        Ok(pushes)
    }
}

pub(crate) fn homa_config(experiment: &Experiment) -> Config {
    let mut config = Config::for_path(experiment.topology.link, experiment.round_trip);
    config.mtu = model::MTU as usize;
    config.unsched_bytes = experiment.homa.unsched_bytes.0 as u32;
    config.overcommit = experiment.homa.overcommit;
    config.max_incoming = experiment.homa.max_incoming.0 as u32;
    (config.ecn, config.trim) = (experiment.homa.ecn, experiment.homa.trim);
    config.incast_control = experiment.homa.incast_control;
    config.resend_after = experiment.homa.resend_after.0;
    config.cutoffs = plan(experiment).cutoffs;
    // Only the experiment's own limits apply: no size is capped, and nothing fails before its timeout.
    config.max_message = Config::LONGEST_MESSAGE;
    config.memory = usize::MAX / 2;
    config.timeout = config.timeout.max(experiment.timeout.0).max(config.resend_after);
    config.at_most_once_window = config.timeout * 2;
    config
}
