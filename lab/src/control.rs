//! What the controller installs for an experiment, and what the Homa hosts are told.

use std::time::Duration;

use homafab_base::Cutoffs;
use homafab_controller::{Controller, DepthUnit, Distribution, Error, Plan, Policy, Settings};
use homafab_p4runtime::Target;
use homafab_proto::Config;

use crate::experiment::{Experiment, Mode};
use crate::{SwitchKind, Switches, model};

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
    Plan::compute(&sizes, experiment.priorities, experiment.homa.unsched_bytes.0 as u32)
}

/// Installs the program, the routes, the ECN threshold and the cutoffs on each switch, in the fabric's order.
pub(crate) fn program<T: Target>(
    targets: impl IntoIterator<Item = T>,
    experiment: &Experiment,
    switches: &Switches,
) -> Result<Vec<Controller<T>>, Error> {
    let (topology, is_bmv2) = (&experiment.topology, switches.kind == SwitchKind::Bmv2);
    let (fabric, policy) = (topology.fabric(), Policy::uniform(plan(experiment).cutoffs));
    let mut settings = Settings::default();
    settings.priorities = experiment.priorities;
    settings.ecn_threshold = topology.ecn_threshold;
    settings.depth_unit = if is_bmv2 { DepthUnit::Packets } else { DepthUnit::Cells };
    let program = |(index, target)| {
        let mut controller = Controller::install_program(target, &switches.program, false)?;
        controller.configure(&settings)?;
        if is_bmv2 {
            let links = topology.links(&fabric, index).into_iter().map(|(port, link)| (Some(port), link));
            controller.set_virtual_queues(&Vec::from_iter(links), topology.buffer, settings.depth_unit)?;
        }
        controller.route(&fabric, index)?;
        controller.push(&policy).map(|_| controller)
    };
    targets.into_iter().enumerate().map(program).collect()
}

pub(crate) fn homa_config(experiment: &Experiment, cutoffs: Cutoffs) -> Config {
    let mut config = Config::for_path(experiment.topology.link, model::live_round_trip(&experiment.topology));
    config.mtu = model::MTU as usize;
    config.unsched_bytes = experiment.homa.unsched_bytes.0 as u32;
    config.overcommit = experiment.homa.overcommit;
    config.max_incoming = experiment.homa.max_incoming.0 as u32;
    config.cutoffs = cutoffs;
    // Only the experiment's own limits apply: no size is capped, and nothing fails before its timeout.
    config.max_message = Config::LONGEST_MESSAGE;
    config.memory = usize::MAX / 2;
    config.timeout = config.timeout.max(experiment.timeout.0);
    config.at_most_once_window = config.timeout * 2;
    config
}
