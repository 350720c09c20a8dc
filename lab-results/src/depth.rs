//! Queue depth and signs of congestion over time, in a bounded number of samples.

use std::time::Duration;

use homafab_base::Level;
use serde::{Deserialize, Serialize};

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What the switches did about congestion, added up over all their ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
#[doc(hidden)]
pub struct Congestion {
    #[serde(skip_serializing_if = "is_zero")]
    pub marks: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub trims: u64,
    /// For want of buffer, and on failed links.
    #[serde(skip_serializing_if = "is_zero")]
    pub drops: u64,
    /// How long ports kept their neighbours paused.
    #[serde(skip_serializing_if = "is_zero")]
    pub paused_ns: u64,
}

impl Congestion {
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            marks: with(self.marks, other.marks),
            trims: with(self.trims, other.trims),
            drops: with(self.drops, other.drops),
            paused_ns: with(self.paused_ns, other.paused_ns),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

/// The fullest port's buffer over time.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct QueueDepth {
    pub interval_us: f64,
    /// For each interval, the bytes at each level when the port was fullest.
    pub bytes: Vec<[u64; Level::COUNT]>,
    /// What happened within each. Earlier releases kept none.
    #[serde(default)]
    pub congestion: Vec<Congestion>,
    /// The switches' totals at the start of this interval.
    #[serde(skip)]
    totals: Congestion,
}

impl QueueDepth {
    /// A run that outlasts its plan halves its resolution each time that it has this many samples.
    const MAX_SAMPLES: usize = 1_000;

    /// With 500 samples for a run of this length, unless they would be closer than `least`.
    pub fn over(duration: Duration, least: Duration) -> Self {
        Self { interval_us: (duration / 500).max(least).as_nanos() as f64 / 1e3, ..Self::default() }
    }

    pub fn interval(&self) -> Duration {
        Duration::from_nanos((self.interval_us * 1e3).round() as u64)
    }

    /// Leaves out what the switches had counted before the measurement.
    pub fn begin(&mut self, totals: Congestion) {
        self.totals = totals;
    }

    /// Ends an interval, given its peak and the switches' totals so far.
    pub fn push(&mut self, peak: [u64; Level::COUNT], totals: Congestion) {
        self.bytes.push(peak);
        self.congestion.push(totals.combine(self.totals, u64::saturating_sub));
        self.totals = totals;
        if self.bytes.len() == Self::MAX_SAMPLES {
            self.bytes = self.bytes.chunks(2).map(|pair| Level::fullest(pair.iter().copied())).collect();
            self.congestion = self.congestion.chunks(2).map(|pair| pair[0].plus(pair[1])).collect();
            self.interval_us *= 2.0;
        }
    }

    /// Takes in the samples of other switches, over the same intervals.
    pub fn join(&mut self, other: &Self) {
        for (own, others) in self.bytes.iter_mut().zip(&other.bytes) {
            *own = Level::fullest([*others, *own]);
        }
        for (own, others) in self.congestion.iter_mut().zip(&other.congestion) {
            *own = own.plus(*others);
        }
    }

    pub fn totals(&self) -> impl Iterator<Item = u64> {
        self.bytes.iter().map(|levels| levels.iter().copied().fold(0, u64::saturating_add))
    }

    pub fn peak(&self) -> u64 {
        self.totals().max().unwrap_or(0)
    }
}
