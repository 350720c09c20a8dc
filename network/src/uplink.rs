//! A NIC's way into the network: its queues, its link, and the experiment's faults.

use homafab_base::packet::Frame;
use homafab_base::{FaultInjector, Faults, Level, Link, Nic, Time};
use homafab_results::Frames;
use homafab_topology::{End, LinkId, Topology};

use crate::race::Race;
use crate::wire::Wire;

#[doc(hidden)]
pub struct Uplink {
    nic: Nic<Frame>,
    pub wire: Wire,
    link: LinkId,
    faults: Option<Box<FaultInjector<Frame>>>,
    /// The same before they start. Faults spare the connections' set-up and the idle probes.
    coming_faults: Option<Box<FaultInjector<Frame>>>,
}

impl Uplink {
    pub fn new(race: &Race<'_>, nic: &homafab_topology::Nic) -> Self {
        let link = race.topology.link(nic.link);
        let model = Nic::idle(Link::ethernet(link.cable.rate));
        // Long enough for a few full packets to pass one that is held back.
        let longest_hold = race.topology.hardware().cable.rate.time_for(8 * u64::from(race.path.mtu));
        // Each NIC has its own random numbers, so that its faults do not depend on another's traffic.
        let seed = race.workload.seed ^ u64::from(nic.link.0) << 32;
        let has_faults = race.faults != Faults::default();
        Self {
            nic: if race.needs.preemption { model.preempting() } else { model },
            wire: Wire::of(&race.topology, link, End::Port(nic.at)),
            link: nic.link,
            faults: None,
            coming_faults: has_faults.then(|| Box::new(FaultInjector::new(race.faults, longest_hold, seed))),
        }
    }

    /// Call it once, when the load begins.
    pub fn start_faults(&mut self) {
        self.faults = self.coming_faults.take();
    }

    /// Takes the rate that its link has in this topology.
    pub fn follow(&mut self, topology: &Topology) {
        self.nic.set_rate(topology.link(self.link).cable.rate);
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
