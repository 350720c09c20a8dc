//! The smoothed RTT and the timeouts that follow from it.
//!
//! All are in nanoseconds, since each ACK would otherwise multiply and divide several [`Duration`]s.

use std::time::Duration;

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A longer sample counts as this, which keeps the sums below from overflowing. It is 52 days.
const LONGEST_SAMPLE: u64 = 1 << 52;

/// SRTT and RTTVAR, by [RFC 6298, 2](https://www.rfc-editor.org/rfc/rfc6298#section-2).
#[derive(Clone, Copy)]
pub(super) struct RttEstimator {
    srtt: u64,
    rttvar: u64,
    has_sample: bool,
}

impl RttEstimator {
    /// Goes by `initial` until the first sample.
    pub(super) fn new(initial: u64) -> Self {
        let srtt = initial.min(LONGEST_SAMPLE);
        Self { srtt, rttvar: srtt / 2, has_sample: false }
    }

    pub(super) fn update(&mut self, sample: u64) {
        let sample = sample.min(LONGEST_SAMPLE);
        if self.has_sample {
            self.rttvar = (self.rttvar * 3 + self.srtt.abs_diff(sample)) / 4;
            self.srtt = (self.srtt * 7 + sample) / 8;
        } else {
            *self = Self { has_sample: true, ..Self::new(sample) };
        }
    }

    /// `srtt + max(rto_min, 4 x rttvar)`. As in Linux, the minimum bounds the second term and not the sum.
    pub(super) fn rto(&self, rto_min: u64) -> u64 {
        self.srtt.saturating_add(rto_min.max(4 * self.rttvar))
    }

    /// The probe timeout of [RFC 8985, 7.2](https://www.rfc-editor.org/rfc/rfc8985#section-7.2): `2 x srtt`, or more
    /// where the RTT varies much. No ACK is delayed, so it makes no allowance for that.
    pub(super) fn pto(&self) -> u64 {
        self.srtt + self.srtt.max(4 * self.rttvar)
    }
}
