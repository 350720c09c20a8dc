//! What the controller installs on the switches for a run, and reads back from them.

use homafab_base::{Level, Link};
use homafab_controller::{Controller, Decision, DepthUnit, Error, Forwarding, Policy, Settings, WatchOptions, Watcher};
use homafab_p4runtime::Target;
use homafab_results::QueueTotals;
use homafab_topology::{End, SwitchId, Topology};

use crate::race::Race;
use crate::signals;
use crate::switches::SwitchKind;

fn depth_unit(race: &Race<'_>) -> DepthUnit {
    if race.switches.kind == SwitchKind::Bmv2 { DepthUnit::Packets } else { DepthUnit::Cells }
}

/// Installs whatever depends on the rates of a switch's links, which `topology` has. It is called again if they change.
pub(crate) fn fit_to_links<T: Target>(
    controller: &mut Controller<T>,
    race: &Race<'_>,
    topology: &Topology,
    switch: SwitchId,
) -> Result<(), Error> {
    let (buffer, unit) = (topology.hardware().buffer, depth_unit(race));
    let links: Vec<_> =
        topology.ports(switch).map(|(port, link, _)| (Some(port), Link::ethernet(link.cable.rate))).collect();
    if race.switches.kind == SwitchKind::Bmv2 {
        controller.set_virtual_queues(&links, buffer, unit)?;
    }
    signals::program(controller, race, topology, switch, unit)
}

/// Installs the program, the routes, the ECN threshold and the cutoffs on each switch, in the topology's order.
pub fn program<T: Target>(targets: impl IntoIterator<Item = T>, race: &Race<'_>) -> Result<Vec<Controller<T>>, Error> {
    let (topology, policy) = (&race.topology, Policy::uniform(race.cutoffs));
    let mut settings = Settings::default();
    settings.priorities = race.path.priorities;
    settings.spray = race.is_sprayed();
    settings.ecn_threshold = race.needs.marking.map_or(race.ecn_threshold, |marking| marking.threshold);
    settings.ecn_ramp = race.needs.marking.and_then(|marking| marking.ramp);
    settings.depth_unit = depth_unit(race);
    let program = |(switch, target)| {
        let mut controller = Controller::install_program(target, &race.switches.program, false)?;
        controller.configure(&settings)?;
        // A real switch still has what the last transport asked for.
        controller.clear_signals()?;
        fit_to_links(&mut controller, race, topology, switch)?;
        let forwarding = Forwarding::of(topology, &race.routing, switch)?;
        controller.set_routes(&forwarding)?;
        controller.set_salt(switch, race.workload.seed)?;
        if race.path.is_stock {
            // Such a switch cannot read Homa's headers, so each packet keeps the level in its DSCP.
            controller.set_last_hops(&[])?;
            controller.set_top_level(Level::top_of(race.path.priorities))?;
        } else {
            controller.set_last_hops(&forwarding.local())?;
            controller.push(&policy)?;
        }
        Ok(controller)
    };
    topology.switch_ids().zip(targets).map(program).collect()
}

/// Sums the switches' marks and trims, and the bytes that they sent to hosts at each level.
pub fn count_queues<T: Target>(controllers: &mut [Controller<T>], topology: &Topology) -> Result<QueueTotals, Error> {
    let mut totals = QueueTotals::default();
    for (switch, controller) in topology.switch_ids().zip(controllers) {
        let to_hosts = topology.ports(switch).filter(|(.., far)| matches!(far, End::Nic { .. }));
        let last_hops: Vec<_> = to_hosts.map(|(port, ..)| port.0).collect();
        for queue in controller.queues()? {
            totals.marks += queue.marks;
            totals.trims += queue.trims;
            if last_hops.contains(&queue.port) {
                totals.level_bytes[queue.level.index()] += queue.bytes;
            }
        }
    }
    Ok(totals)
}

/// Every switch's closed loop, in which the cutoffs follow the sizes that the switch sees.
pub struct ClosedLoop {
    watchers: Vec<Watcher>,
    pub interval: std::time::Duration,
}

impl ClosedLoop {
    /// `None` for a run that has no use for one.
    pub fn of(race: &Race<'_>) -> Option<Self> {
        let mut options = WatchOptions::new(race.path.priorities, race.needs.cutoffs_for?);
        options.rule = race.rule;
        let interval = race.watch_interval?;
        Some(Self { watchers: race.topology.switch_ids().map(|_| Watcher::new(options)).collect(), interval })
    }

    /// Reads each switch's histogram once, and returns what it pushed.
    pub fn step<T: Target>(&mut self, controllers: &mut [Controller<T>]) -> Result<Vec<Decision>, Error> {
        let mut pushes = Vec::new();
        for (watcher, controller) in self.watchers.iter_mut().zip(controllers) {
            pushes.extend(watcher.step(controller)?.into_iter().filter(|decision| decision.pushed));
        }
        Ok(pushes)
    }
}
