//! How far each machine's clock is from the conductor's, and how well that is known.
//!
//! A question that leaves at `sent`, is answered at `theirs` on the other clock and is back at `received` shows that
//!
//! ```text
//! theirs - received  <=  their clock - our clock  <=  theirs - sent
//! ```
//!
//! whatever the two directions' delays are (Cristian's algorithm). Many such exchanges narrow the range to about the
//! shortest round trip. Each host compares its clock with the first host's over the experiment's own network, before the
//! run and again after it. SSH, which is slower, only ties the first host's clock to ours, and no latency depends on that.

use std::time::Duration;

use homafab_base::Time;
use serde::{Deserialize, Serialize};

/// The range in which another clock, less ours, lies. It is in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Offset {
    least: i64,
    most: i64,
}

fn difference(a: Time, b: Time) -> i64 {
    a.as_nanos().wrapping_sub(b.as_nanos()) as i64
}

fn shifted(time: Time, nanos: i64) -> Time {
    Time::from_nanos(time.as_nanos().saturating_add_signed(nanos))
}

impl Offset {
    pub(super) fn of_exchange(sent: Time, theirs: Time, received: Time) -> Self {
        Self { least: difference(theirs, received), most: difference(theirs, sent) }
    }

    /// What both ranges allow.
    pub(super) fn and(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }

    fn middle(self) -> i64 {
        self.least.midpoint(self.most)
    }

    fn error(self) -> Duration {
        Duration::from_nanos(self.most.abs_diff(self.least).div_ceil(2))
    }
}

/// One comparison of all the clocks.
pub(super) struct Comparison {
    /// When it was made, on our clock.
    pub at: Time,
    /// For each host, the first host's clock less its own.
    pub offsets: Vec<Offset>,
}

pub(super) struct Clocks {
    /// The first host's clock less ours.
    pub first: Offset,
    pub before: Comparison,
}

impl Clocks {
    fn ahead_of_ours(&self, host: usize) -> i64 {
        self.first.middle().saturating_sub(self.before.offsets[host].middle())
    }

    pub(super) fn theirs(&self, host: usize, ours: Time) -> Time {
        shifted(ours, self.ahead_of_ours(host))
    }

    pub(super) fn ours(&self, host: usize, theirs: Time) -> Time {
        shifted(theirs, self.ahead_of_ours(host).saturating_neg())
    }

    /// Takes the drift out of the `end` of a message that began on one host's clock and ended on another's.
    ///
    /// `at` is when that was. Each clock is taken to have run at a steady rate between the two comparisons.
    pub(super) fn without_drift(&self, after: &Comparison, [from, to]: [usize; 2], at: Time, end: Time) -> Time {
        let gained = |host: usize| self.before.offsets[host].middle() as i128 - after.offsets[host].middle() as i128;
        let share = difference(at, self.before.at) as f64 / difference(after.at, self.before.at).max(1) as f64;
        shifted(end, ((gained(from) - gained(to)) as f64 * share) as i64)
    }

    /// The most that the difference between any two hosts' clocks is then wrong by.
    pub(super) fn error(&self, after: &Comparison) -> Duration {
        let pairs = self.before.offsets.iter().zip(&after.offsets);
        let mut errors: Vec<_> = pairs.map(|(before, after)| before.error().max(after.error())).collect();
        errors.sort();
        errors.iter().rev().take(2).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(micros: u64) -> Time {
        Time::from_nanos(1_000 * micros)
    }

    #[test]
    fn the_quickest_trip_in_each_direction_bounds_the_offset() {
        // Their clock is 5,000 us ahead. One exchange takes 10 us out and 90 back, and the other 70 out and 20 back.
        let first = Offset::of_exchange(micros(0), micros(5_010), micros(100));
        let both = first.and(Offset::of_exchange(micros(200), micros(5_270), micros(290)));
        assert_eq!(both, Offset { least: 4_980_000, most: 5_010_000 });
        assert_eq!((both.middle(), both.error()), (4_995_000, Duration::from_micros(15)));
    }

    #[test]
    fn drift_is_taken_out_in_proportion_to_the_time() {
        let around =
            |middle: i64, error: i64| Offset { least: 1_000 * (middle - error), most: 1_000 * (middle + error) };
        // The second host starts 300 us behind the first, and gains 80 us. The third keeps time.
        let before = Comparison { at: micros(0), offsets: vec![around(0, 0), around(300, 5), around(0, 2)] };
        let after = Comparison { at: micros(4_000), offsets: vec![around(0, 0), around(220, 4), around(0, 7)] };
        let clocks = Clocks { first: around(1_000, 50), before };
        assert_eq!(clocks.theirs(1, micros(10)), micros(710));
        assert_eq!(clocks.ours(1, micros(710)), micros(10));
        assert_eq!(clocks.without_drift(&after, [0, 1], micros(1_000), micros(500)), micros(480));
        assert_eq!(clocks.without_drift(&after, [1, 2], micros(2_000), micros(500)), micros(540));
        assert_eq!(clocks.error(&after), Duration::from_micros(12));
    }
}
