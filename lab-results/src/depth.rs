//! Queue depth over time, in a bounded number of samples.

use std::time::Duration;

use homafab_base::Level;
use serde::Serialize;

/// The fullest port's buffer over time.
#[derive(Clone, Debug, Default, serde::Deserialize, Serialize)]
#[doc(hidden)]
pub struct QueueDepth {
    pub interval_us: f64,
    /// For each interval, the bytes at each level when the port was fullest.
    pub bytes: Vec<[u64; Level::COUNT]>,
}

impl QueueDepth {
    /// A run that outlasts its plan halves its resolution each time that it has this many samples.
    const MAX_SAMPLES: usize = 1_000;

    /// With 500 samples for a run of this length, unless they would be closer than `least`.
    #[doc(hidden)]
    pub fn over(duration: Duration, least: Duration) -> Self {
        Self { interval_us: (duration / 500).max(least).as_nanos() as f64 / 1e3, bytes: Vec::new() }
    }

    #[doc(hidden)]
    pub fn interval(&self) -> Duration {
        Duration::from_nanos((self.interval_us * 1e3).round() as u64)
    }

    #[doc(hidden)]
    pub fn push(&mut self, sample: [u64; Level::COUNT]) {
        self.bytes.push(sample);
        if self.bytes.len() == Self::MAX_SAMPLES {
            self.bytes = self.bytes.chunks(2).map(|pair| Level::fullest(pair.iter().copied())).collect();
            self.interval_us *= 2.0;
        }
    }

    #[doc(hidden)]
    pub fn totals(&self) -> impl Iterator<Item = u64> {
        self.bytes.iter().map(|levels| levels.iter().copied().fold(0, u64::saturating_add))
    }

    #[doc(hidden)]
    pub fn peak(&self) -> u64 {
        self.totals().max().unwrap_or(0)
    }
}
