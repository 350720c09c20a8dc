//! Whether a link really delivered its rate while it had a backlog.

use std::time::Duration;

use crate::{Link, Time};

/// A shorter run of back-to-back frames is no backlog: one wake-up's delay would dominate it.
const MIN_BURST: Duration = Duration::from_millis(2);
/// A link is judged only once it has had this much backlog in all.
const MIN_TOTAL: Duration = Duration::from_millis(50);
/// Allows for rounding in the link clock.
const SLACK: Duration = Duration::from_nanos(2);

/// Compares when frames really left with their link's schedule.
#[derive(Clone, Debug)]
pub struct LinkMeter {
    link: Link,
    /// The current burst: when it began, when it was due to end, and when it did.
    burst: (Time, Time, Time),
    /// Over the bursts that have ended.
    scheduled: Duration,
    actual: Duration,
    latest: Duration,
}

impl LinkMeter {
    /// A meter that has seen no frame.
    pub fn new(link: Link) -> Self {
        Self {
            link,
            burst: Default::default(),
            scheduled: Duration::ZERO,
            actual: Duration::ZERO,
            latest: Duration::ZERO,
        }
    }

    /// Notes a frame whose last bit was due at `due`, and which went to its host at `sent`.
    pub fn record(&mut self, due: Time, sent: Time, length: usize) {
        self.latest = self.latest.max(sent - due);
        let start = due - self.link.frame_time(length);
        if start > self.burst.1 + SLACK {
            self.end_burst();
            self.burst.0 = start;
        }
        (self.burst.1, self.burst.2) = (due, sent);
    }

    fn end_burst(&mut self) {
        let (start, due, sent) = std::mem::take(&mut self.burst);
        if due - start >= MIN_BURST {
            self.scheduled += due - start;
            self.actual += sent - start;
        }
    }

    /// The share of its rate that the link delivered under backlog, if it had enough to tell.
    pub fn delivered_share(&self) -> Option<f64> {
        let mut ended = self.clone();
        ended.end_burst();
        (ended.scheduled >= MIN_TOTAL).then(|| ended.scheduled.div_duration_f64(ended.actual))
    }

    /// The furthest that a frame has left behind its schedule.
    pub fn latest(&self) -> Duration {
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BitRate;

    /// The share for 100 frames of 1 ms each, due `spacing` apart and sent `pace` apart, in microseconds.
    fn share(spacing: u64, pace: u64) -> Option<f64> {
        let mut meter = LinkMeter::new(Link { rate: BitRate::from_mbps(8), overhead: 0 });
        let at = |frame: u64, step: u64| Time::from_nanos(5_000_000 + frame * step * 1_000);
        (1..=100).for_each(|frame| meter.record(at(frame, spacing), at(frame, pace), 1_000));
        meter.delivered_share()
    }

    #[test]
    fn only_a_backlog_that_falls_behind_lowers_the_share() {
        assert_eq!([share(1_000, 1_000), share(1_000, 1_250), share(3_000, 3_500)], [Some(1.0), Some(0.8), None]);
    }
}
