//! What the controller installs for an experiment, and what the Homa hosts are told.

use std::collections::BTreeSet;
use std::time::Duration;

use homafab_base::{ByteSize, Cutoffs, Level};
use homafab_controller::{
    Controller, Decision, DepthUnit, Distribution, Error, Plan, Policy, Settings, WatchOptions, Watcher,
};
use homafab_p4runtime::Target;
use homafab_proto::Config;
use homafab_switch::FlowControl;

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
        None => use_spare_levels(experiment, &sizes, Plan::compute(&sizes, experiment.priorities, unsched_bytes)),
    }
}

/// The paper's rule balances bytes, so where one size has most of them it leaves levels unused, and 256-byte calls share
/// a level with 128 KB messages. This gives each spare level to the next shortest entry.
fn use_spare_levels(experiment: &Experiment, sizes: &Distribution, plan: Plan) -> Plan {
    let priorities = usize::from(experiment.priorities);
    let has_scheduled = sizes.max() > plan.unsched_bytes.into();
    let allotted = (priorities as f64 * plan.unscheduled_share).round() as usize;
    let spare = allotted.min(priorities - usize::from(has_scheduled)).saturating_sub(plan.unscheduled_levels);
    let mut limits: BTreeSet<u32> = plan.levels.iter().filter_map(|level| level.max_bytes).collect();
    let longest_of_each: BTreeSet<_> = experiment.traffic.iter().map(|entry| entry.sizes.distribution.max()).collect();
    let bound = sizes.max().min(Cutoffs::UNBOUNDED.into());
    let new = longest_of_each.range(..bound).map(|size| *size as u32).filter(|size| !limits.contains(size));
    let new: Vec<_> = new.take(spare).collect();
    if new.is_empty() || experiment.controller.mode == Mode::Watch {
        return plan;
    }
    limits.extend(new);
    let cutoffs = Cutoffs::from_limits(Level::top_of(experiment.priorities), &Vec::from_iter(limits));
    Plan::evaluate(sizes, cutoffs, plan.unsched_bytes)
}

/// The queue depth from which a transport's packets are all marked, if it heeds ECN.
fn ecn_threshold(experiment: &Experiment, transport: Transport) -> Option<ByteSize> {
    match transport {
        Transport::Homa => experiment.homa.ecn.then_some(experiment.topology.ecn_threshold),
        Transport::Dctcp | Transport::Iwarp => Some(experiment.tcp.ecn_threshold),
        Transport::Tcp | Transport::TcpPrio | Transport::TcpBbr => {
            experiment.tcp.ecn.then_some(experiment.tcp.ecn_threshold)
        }
        _ => Lossless::of(experiment, transport).dcqcn.map(|dcqcn| dcqcn.kmax),
    }
}

/// What the fabric does for a transport, in a few words each.
pub(crate) fn fabric_help(experiment: &Experiment, transport: Transport) -> Vec<String> {
    let (is_homa, has_levels) = (transport == Transport::Homa, experiment.priorities > 1);
    let mut help = Vec::new();
    if experiment.topology.paths() > 1 {
        let is_sprayed = is_homa && experiment.controller.spray;
        help.push(if is_sprayed { "packet spraying" } else { "one ECMP path for each flow" }.into());
    }
    if is_homa && has_levels {
        help.push(format!("{} priorities, with cutoffs from the traffic's sizes", experiment.priorities));
    }
    if is_homa && experiment.homa.trim {
        help.push("trimming".into());
    }
    if let Some(bytes) = experiment.short_class(transport).filter(|_| has_levels) {
        help.push(format!("a higher class for messages up to {bytes}"));
    }
    if let Some(threshold) = ecn_threshold(experiment, transport) {
        help.push(format!("ECN marks from {threshold}"));
    }
    match Lossless::of(experiment, transport).control(experiment.topology.link) {
        Some(FlowControl::Pause { .. }) => help.push("PFC".into()),
        Some(_) => help.push("link credits".into()),
        None => {}
    }
    if help.is_empty() {
        help.push("forwarding only".into());
    }
    help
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
    settings.ecn_threshold = ecn_threshold(experiment, transport).unwrap_or(topology.ecn_threshold);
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
