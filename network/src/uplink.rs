//! A NIC's way into the network: its queues, its link, and the experiment's faults.

use std::time::Duration;

use homafab_base::packet::Frame;
use homafab_base::{FaultInjector, Faults, Level, Link, Nic, Time};
use homafab_results::Frames;
use homafab_topology::End;

use crate::race::Race;
use crate::wire::Wire;

#[doc(hidden)]
pub struct Uplink {
    nic: Nic<Frame>,
    /// `None` if the link is down.
    pub wire: Option<Wire>,
    /// Faults spare the connections' set-up and the idle probes, so there are none at first.
    faults: Option<Box<FaultInjector<Frame>>>,
}

impl Uplink {
    pub fn new(race: &Race<'_>, nic: &homafab_topology::Nic) -> Self {
        let link = race.topology.link(nic.link);
        let model = Nic::idle(Link::ethernet(link.cable.rate));
        Self {
            nic: if race.needs.preemption { model.preempting() } else { model },
            wire: Wire::of(&race.topology, link, End::Port(nic.at)),
            faults: None,
        }
    }

    /// What makes the faults of one NIC. Each has its own random numbers, so that none depends on another's traffic.
    pub fn faults_of(race: &Race<'_>, nic: &homafab_topology::Nic) -> Option<Box<FaultInjector<Frame>>> {
        // Long enough for a few full packets to pass one that is held back.
        let longest_hold: Duration = race.topology.hardware().cable.rate.time_for(8 * u64::from(race.path.mtu));
        let seed = race.workload.seed ^ u64::from(nic.link.0) << 32;
        (race.faults != Faults::default()).then(|| Box::new(FaultInjector::new(race.faults, longest_hold, seed)))
    }

    pub fn set_faults(&mut self, faults: Option<Box<FaultInjector<Frame>>>) {
        self.faults = faults;
    }

    /// Queues a frame. Take what is due with [`pop`](Self::pop) first.
    #[inline]
    pub fn push(&mut self, now: Time, level: Level, frame: Frame) {
        self.nic.push_at(now, level, frame.wire_length(), frame);
    }

    /// When the next frame reaches the wire.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        match &self.faults {
            None => self.nic.deadline(),
            Some(faults) => Time::earliest(self.nic.deadline(), faults.deadline()),
        }
    }

    /// Takes the next frame that has reached the wire by `now`, with the time at which it did.
    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<(Time, Frame)> {
        let Some(faults) = &mut self.faults else { return self.nic.pop(now) };
        // The NIC's frames go first, up to the time of the next that was held back.
        while let Some((at, frame)) = self.nic.pop(faults.deadline().map_or(now, |held| held.min(now))) {
            if let Some(frame) = faults.pass(at, frame) {
                return Some((at, frame));
            }
        }
        faults.pop(now)
    }

    /// Adds what the faults have copied and dropped.
    pub fn count(&self, frames: &mut Frames) {
        let counts = self.faults.as_ref().map(|faults| faults.counts()).unwrap_or_default();
        frames.copies += counts.duplicated;
        frames.fault_drops += counts.lost;
    }
}
