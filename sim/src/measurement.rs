//! Samples the switches' buffers during the measurement.

use std::time::Duration;

use homafab_base::Time;
use homafab_network::Core;
use homafab_results::QueueDepth;

pub(crate) struct Measurement {
    start: Time,
    /// When measured messages stop starting.
    end: Time,
    pub next_sample: Time,
    depth: QueueDepth,
    mean_buffer_bytes: Option<f64>,
}

impl Measurement {
    pub(crate) fn new(start: Time, duration: Duration) -> Self {
        let depth = QueueDepth::over(duration, Duration::from_nanos(100));
        Self { start, end: start + duration, next_sample: start, depth, mean_buffer_bytes: None }
    }

    pub(crate) fn sample_if_due(&mut self, now: Time, core: &Core) {
        if now < self.next_sample {
            return;
        }
        let peak = core.take_recent_peak();
        if now == self.start {
            // This throws away what the warm-up did.
            core.take_mean_buffer(now);
        } else {
            self.depth.push(peak);
        }
        if now >= self.end {
            self.mean_buffer_bytes.get_or_insert_with(|| core.take_mean_buffer(now));
        }
        self.next_sample += self.depth.interval();
    }

    /// The fullest port over time, and the busiest one's mean.
    pub(crate) fn finish(mut self, now: Time, core: &Core) -> (QueueDepth, f64) {
        self.depth.push(core.take_recent_peak());
        (self.depth, self.mean_buffer_bytes.unwrap_or_else(|| core.take_mean_buffer(now)))
    }
}
