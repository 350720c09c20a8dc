//! Samples the switches' buffers during the measurement. Each switch keeps its own samples, so that none waits for another.

use std::time::Duration;

use homafab_base::Time;
use homafab_network::congestion;
use homafab_results::QueueDepth;
use homafab_switch::Switch;

#[derive(Clone)]
pub(crate) struct Measurement {
    start: Time,
    /// When measured messages stop starting.
    end: Time,
    pub next_sample: Time,
    depth: QueueDepth,
    mean_buffer_bytes: Option<f64>,
}

/// The fullest port over time, and the busiest one's mean.
#[derive(Default)]
pub(crate) struct Buffers {
    pub depth: QueueDepth,
    pub mean_bytes: f64,
}

impl Measurement {
    pub(crate) fn new(start: Time, duration: Duration) -> Self {
        let depth = QueueDepth::over(duration, Duration::from_nanos(100));
        Self { start, end: start + duration, next_sample: start, depth, mean_buffer_bytes: None }
    }

    /// Takes the sample of `next_sample`, up to which the switch has run.
    pub(crate) fn sample(&mut self, switch: &mut Switch) {
        let (now, peak) = (self.next_sample, switch.take_recent_peak());
        if now == self.start {
            // This throws away what the warm-up did.
            switch.take_busiest_mean(now);
            self.depth.begin(congestion(switch, now));
        } else {
            self.depth.push(peak, congestion(switch, now));
        }
        if now >= self.end {
            self.mean_buffer_bytes.get_or_insert_with(|| switch.take_busiest_mean(now));
        }
        self.next_sample += self.depth.interval();
    }

    /// Takes the samples that an idle switch has missed and a last one, and joins them with those of the other switches.
    pub(crate) fn finish(mut self, now: Time, switch: &mut Switch, all: &mut Buffers) {
        while self.next_sample <= now {
            self.sample(switch);
        }
        self.depth.push(switch.take_recent_peak(), congestion(switch, now));
        self.depth.join(&all.depth);
        all.depth = self.depth;
        all.mean_bytes = all.mean_bytes.max(self.mean_buffer_bytes.unwrap_or_else(|| switch.take_busiest_mean(now)));
    }
}
