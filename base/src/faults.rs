use std::collections::BTreeMap;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Time;

/// The chance, from 0 to 1, that a packet meets each fault on its way through the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Faults {
    /// It vanishes.
    pub loss: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// It is held back, so that later packets pass it.
    pub reorder: f64,
}

/// How many frames a [`FaultInjector`] has removed and added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultCounts {
    /// Frames removed.
    pub lost: u64,
    /// Frames added.
    pub duplicated: u64,
}

/// A stretch of network that loses, duplicates and reorders frames, the same way for the same seed.
#[derive(Debug)]
pub struct FaultInjector<T> {
    faults: Faults,
    longest_hold: Duration,
    rng: ChaCha8Rng,
    /// By the time of release, then by arrival.
    held: BTreeMap<(Time, u64), T>,
    arrivals: u64,
    counts: FaultCounts,
}

impl<T: Clone> FaultInjector<T> {
    /// A reordered frame is held for a random time up to `longest_hold`.
    pub fn new(faults: Faults, longest_hold: Duration, seed: u64) -> Self {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        Self { faults, longest_hold, rng, held: BTreeMap::new(), arrivals: 0, counts: FaultCounts::default() }
    }

    /// Takes a frame in, and returns it unless it is lost or held. A duplicate is always held.
    pub fn pass(&mut self, now: Time, frame: T) -> Option<T> {
        if self.strikes(self.faults.loss) {
            self.counts.lost += 1;
            return None;
        }
        if self.strikes(self.faults.duplicate) {
            self.counts.duplicated += 1;
            self.hold(now, frame.clone());
        }
        if self.strikes(self.faults.reorder) {
            self.hold(now, frame);
            return None;
        }
        Some(frame)
    }

    /// Takes a held frame that is due by `now`, with the time at which it was.
    pub fn pop(&mut self, now: Time) -> Option<(Time, T)> {
        let first = self.held.first_entry().filter(|first| first.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }

    /// When the next held frame is due.
    pub fn deadline(&self) -> Option<Time> {
        self.held.keys().next().map(|(due, _)| *due)
    }

    /// What has been done so far.
    pub fn counts(&self) -> FaultCounts {
        self.counts
    }

    fn strikes(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.random::<f64>() < chance
    }

    fn hold(&mut self, now: Time, frame: T) {
        let due = now + self.longest_hold.mul_f64(self.rng.random());
        self.arrivals += 1;
        self.held.insert((due, self.arrivals), frame);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_strikes_at_its_rate_and_is_counted() {
        let faults = Faults { loss: 0.1, duplicate: 0.2, reorder: 0.3 };
        let mut injector = FaultInjector::new(faults, Duration::from_millis(1), 1);
        let passed = (0..10_000).filter_map(|n| injector.pass(Time::ZERO, n)).count() as u64;
        let held = std::iter::from_fn(|| injector.pop(Time::from_nanos(1_000_000))).count() as u64;
        let FaultCounts { lost, duplicated } = injector.counts();
        assert_eq!(10_000 + duplicated, passed + held + lost);
        assert!(lost.abs_diff(1_000) < 100 && duplicated.abs_diff(1_800) < 150 && passed.abs_diff(6_300) < 150);
    }
}
