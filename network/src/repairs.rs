//! What the controller does about a timeline's events.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use homafab_controller::{Controller, Error, Forwarding};
use homafab_p4runtime::Target;
use homafab_topology::Routing;

use crate::control::fit_to_links;
use crate::race::Race;
use crate::timeline::Course;

/// All times here count from the start of the measurement.
#[doc(hidden)]
pub struct Repairs<'a> {
    race: &'a Race<'a>,
    /// The fabric as it is. A port's marking and trimming follow its link's rate at once.
    actual: Course,
    /// The fabric as the routes have it, which is `reroute_after` behind.
    known: Course,
    routing: Arc<Routing>,
    /// For each event, when the routes had been mended for it.
    pub rerouted: Vec<Option<Duration>>,
}

impl<'a> Repairs<'a> {
    /// `None` if nothing is to happen.
    pub fn of(race: &'a Race<'a>) -> Option<Self> {
        let course = (!race.timeline.events.is_empty()).then(|| Course::new(&race.topology, &race.timeline))?;
        let (routing, rerouted) = (Arc::clone(&race.routing), vec![None; race.timeline.events.len()]);
        Some(Self { race, actual: course.clone(), known: course, routing, rerouted })
    }

    /// When [`step`](Self::step) next has work.
    pub fn deadline(&self) -> Option<Duration> {
        let rerouting = self.known.next_at().zip(self.race.timeline.reroute_after).map(|(at, delay)| at + delay);
        self.actual.next_at().into_iter().chain(rerouting).min()
    }

    /// Does what is due by the time that `clock` gives. Returns the routes if they have changed.
    pub fn step<T: Target>(
        &mut self,
        clock: impl Fn() -> Duration,
        controllers: &mut [Controller<T>],
    ) -> Result<Option<Arc<Routing>>, Error> {
        let now = clock();
        for switch in BTreeSet::from_iter(self.actual.advance_to(now).into_iter().map(|(switch, _)| switch)) {
            fit_to_links(&mut controllers[switch.index()], self.race, &self.actual.topology, switch)?;
        }
        let Some(heard) = self.race.timeline.reroute_after.and_then(|delay| now.checked_sub(delay)) else {
            return Ok(None);
        };
        let first = self.known.events_done();
        self.known.advance_to(heard);
        let is_visible = |number: &usize| self.race.timeline.events[*number].is_visible();
        let news: Vec<_> = (first..self.known.events_done()).filter(is_visible).collect();
        if news.is_empty() {
            return Ok(None);
        }
        self.reroute(controllers)?;
        for number in news {
            self.rerouted[number] = Some(clock());
        }
        Ok(Some(Arc::clone(&self.routing)))
    }

    /// Writes to the switches whose routes change, in two rounds so that no packet loops meanwhile.
    fn reroute<T: Target>(&mut self, controllers: &mut [Controller<T>]) -> Result<(), Error> {
        let (topology, next) = (&self.known.topology, Routing::of(&self.known.topology));
        for routing in [self.routing.on_the_way_to(&next), next] {
            for (switch, controller) in topology.switch_ids().zip(&mut *controllers) {
                let wanted = Forwarding::of(topology, &routing, switch)?;
                if wanted != Forwarding::of(topology, &self.routing, switch)? {
                    controller.set_routes(&wanted)?;
                }
            }
            self.routing = Arc::new(routing);
        }
        Ok(())
    }
}
