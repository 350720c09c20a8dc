//! The time that a live run's threads lost, to other processes or to the hypervisor.

use std::time::Duration;

use crate::Time;

/// A stretch in which a thread should have been running, and was not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
#[non_exhaustive]
pub struct Stall {
    /// When it began.
    pub start: Time,
    /// When the thread ran again.
    pub end: Time,
}

impl Stall {
    /// The stall from `start` to `end`.
    pub fn new(start: Time, end: Time) -> Self {
        Self { start, end }
    }

    /// How long it lasted.
    pub fn length(self) -> Duration {
        self.end - self.start
    }
}

/// The moments at which any of several threads was stalled.
///
/// ```text
/// thread A    ####     ##
/// thread B      ####          #
/// union       ######   ##     #
/// message         |-------|        lost_between counts 4
/// ```
#[derive(Clone, Debug, Default)]
pub struct Stalls {
    /// In order, with no overlap.
    union: Vec<Stall>,
    /// For each of those, the time lost before it began.
    lost_before: Vec<Duration>,
}

impl FromIterator<Stall> for Stalls {
    fn from_iter<I: IntoIterator<Item = Stall>>(stalls: I) -> Self {
        let mut union = Vec::from_iter(stalls);
        union.sort();
        union.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        let (mut lost_before, mut lost) = (Vec::with_capacity(union.len()), Duration::ZERO);
        for stall in &union {
            lost_before.push(lost);
            lost += stall.length();
        }
        Self { union, lost_before }
    }
}

impl Stalls {
    /// For how much of the time from `start` to `end` some thread was stalled.
    pub fn lost_between(&self, start: Time, end: Time) -> Duration {
        self.lost_until(end).saturating_sub(self.lost_until(start))
    }

    fn lost_until(&self, time: Time) -> Duration {
        let Some(last) = self.union.partition_point(|stall| stall.start < time).checked_sub(1) else {
            return Duration::ZERO;
        };
        self.lost_before[last] + (self.union[last].end.min(time) - self.union[last].start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_that_two_threads_lose_at_once_counts_once() {
        let at = Time::from_nanos;
        let stalls: Stalls =
            [(9, 11), (0, 4), (2, 6), (16, 17)].map(|(a, b)| Stall::new(at(a), at(b))).into_iter().collect();
        let lost = [(4, 13), (0, 100), (6, 9), (10, 10)].map(|(a, b)| stalls.lost_between(at(a), at(b)).as_nanos());
        assert_eq!(lost, [4, 9, 0, 0]);
    }
}
