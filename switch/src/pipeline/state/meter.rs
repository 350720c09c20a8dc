//! The token buckets of a meter.

use homafab_base::Time;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// A token bucket, in bytes or packets. It starts full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bucket {
    pub per_second: u64,
    pub burst: u64,
    /// How far below full it was at `at`, in billionths of a token.
    spent: u128,
    at: Time,
}

impl Bucket {
    pub(crate) fn new(per_second: u64, burst: u64) -> Self {
        Self { per_second, burst, spent: 0, at: Time::ZERO }
    }

    pub(super) fn take(&mut self, now: Time, tokens: usize) -> bool {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        self.spent = self.spent.saturating_sub(elapsed.as_nanos() * u128::from(self.per_second));
        let after = self.spent + tokens as u128 * NANOS_PER_SECOND;
        let is_enough = after <= u128::from(self.burst) * NANOS_PER_SECOND;
        if is_enough {
            self.spent = after;
        }
        is_enough
    }
}

/// RFC 2698's committed and peak buckets. A meter without them says green.
pub(crate) type MeterCell = Option<[Bucket; 2]>;
