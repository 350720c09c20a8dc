//! What acts on the whole network at one instant: the experiment's events, and the controller.

use std::sync::Arc;

use homafab_base::Time;
use homafab_controller::{Controller, Decision};
use homafab_network::control::ClosedLoop;
use homafab_network::{Account, Core, Course, Error, Race, Repairs};
use homafab_switch::SharedSwitch;

use crate::post::NEVER;
use crate::world::World;

pub(crate) struct Interventions<'a> {
    race: &'a Race<'a>,
    /// The start of the measurement.
    origin: Time,
    course: Course,
    repairs: Option<Repairs<'a>>,
    closed_loop: Option<ClosedLoop>,
    next_poll: Time,
    /// What the closed loop has pushed, and when.
    pub pushes: Vec<(Time, Decision)>,
}

impl<'a> Interventions<'a> {
    /// The warm-up begins at `epoch`.
    pub(crate) fn new(race: &'a Race<'a>, epoch: Time) -> Self {
        let closed_loop = ClosedLoop::of(race);
        Self {
            race,
            origin: epoch + race.workload.warmup,
            course: Course::new(&race.topology, &race.timeline),
            repairs: Repairs::of(race),
            next_poll: if closed_loop.is_some() { epoch } else { NEVER },
            closed_loop,
            pushes: Vec::new(),
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let repair = self.repairs.as_ref().and_then(Repairs::deadline);
        repair.map_or(NEVER, |after| self.origin + after).min(self.next_poll)
    }

    /// Does what is due at the deadline, up to which every node has run.
    pub(crate) fn act(
        &mut self,
        world: &mut World<'_>,
        core: &Core,
        controllers: &mut [Controller<SharedSwitch>],
    ) -> Result<(), Error> {
        let now = self.deadline();
        if let Some(repairs) = self.repairs.as_mut().filter(|_| now >= self.origin) {
            core.change_links(&self.course.advance_to(now - self.origin));
            let routing = repairs.step(|| now - self.origin, controllers)?;
            for node in world.hosts() {
                node.follow(&self.course.topology);
                if let Some((bond, routing)) = node.bond.as_mut().zip(routing.as_ref()) {
                    bond.routing = Arc::clone(routing);
                }
            }
        }
        if let Some(closed_loop) = self.closed_loop.as_mut().filter(|_| now == self.next_poll) {
            for decision in closed_loop.step(controllers)? {
                if let Some(host) = decision.destination.and_then(|address| self.race.topology.host_at(address)) {
                    world.host(host).set_cutoffs(decision.plan.cutoffs);
                }
                self.pushes.push((now, decision));
            }
            self.next_poll = now + closed_loop.interval;
        }
        Ok(())
    }

    pub(crate) fn account(&self, core: &Core, deadlock: Option<Vec<String>>) -> Account {
        let rerouted = self.repairs.as_ref().map(|repairs| repairs.rerouted.clone()).unwrap_or_default();
        Account { traffic: core.traffic(), events_done: self.course.events_done(), rerouted, deadlock }
    }
}
