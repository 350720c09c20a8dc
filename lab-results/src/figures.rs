//! From each message's outcome to percentiles and goodput.

use std::time::Duration;

use homafab_base::Stalls;
use homafab_workload::{Log, Outcome, Pacing, Phase, Record, Traffic};
use serde::Serialize;

use crate::statistics::{Figures, Timing, rank, rounded};

/// The most slices in `by_size`, and the messages that each needs.
const MAX_SLICES: usize = 50;
const SLICE_MESSAGES: usize = 1_000;
/// The even steps of `latency_cdf`. Its tail has more.
const CDF_STEPS: usize = 100;

/// A slice of an entry's messages by size. Messages of one size are never parted.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
#[doc(hidden)]
pub struct Bucket {
    min_bytes: u32,
    pub max_bytes: u32,
    pub count: usize,
    #[serde(flatten)]
    pub figures: Figures,
}

/// How an AI job fared. Each GPU's step runs from the start of its computing to the start of the next.
#[derive(Clone, Copy, Debug, serde::Deserialize, Serialize)]
pub(crate) struct Steps {
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// The share of the steps' time in which the GPUs were not computing.
    pub gpu_idle: f64,
}

/// What became of one traffic entry's measured messages.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
#[non_exhaustive]
pub struct TrafficResult {
    /// The entry's name.
    pub name: String,
    /// Messages in the workload.
    pub sent: usize,
    /// Those that arrived intact and in time.
    pub completed: usize,
    /// All the others.
    pub failed: usize,
    /// Those of the failed that arrived with the wrong bytes.
    pub corrupt: usize,
    /// Those of the failed that never started, because a message that they depend on failed.
    #[serde(default)]
    pub abandoned: usize,
    /// Messages that their server's application got more than once.
    pub duplicated: usize,
    /// Payload delivered, over the time from the first start to the last completion.
    pub goodput_bps: f64,
    /// Under load.
    #[serde(flatten)]
    pub figures: Figures,
    /// For messages like them, sent one at a time before the load.
    pub idle: Figures,
    /// For the messages up to the median size.
    pub shorter_half: Figures,
    /// For those from the 90th percentile of size.
    pub longest_tenth: Figures,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) steps: Option<Steps>,
    /// Whether this is a job that a failed message kept from finishing. It then has no `steps`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) job_failed: bool,
    /// Tenths.
    #[doc(hidden)]
    pub buckets: Vec<Bucket>,
    /// As many slices as leave each enough messages for its P99.
    #[doc(hidden)]
    pub by_size: Vec<Bucket>,
    /// Latencies, each with the share of the messages that took no longer.
    #[doc(hidden)]
    pub latency_cdf: Vec<(f64, f64)>,
}

/// What the messages of a race are judged by. It is the same for every transport.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub traffic: &'a [Traffic],
    /// The least time that a message could take, which its slowdown is measured against.
    pub best_time: &'a dyn Fn(&Record) -> Duration,
}

/// One message of the entry that is being summed up.
struct Sample {
    /// What the entry's distribution gave: the request's length, or the response's if the pattern pulls.
    size: u32,
    /// `None` if it failed.
    timing: Option<Timing>,
}

fn figures(samples: &[Sample]) -> Figures {
    Figures::of(&Vec::from_iter(samples.iter().filter_map(|sample| sample.timing)), samples.len())
}

/// The samples must be in the order of their sizes.
fn buckets(samples: &[Sample], slices: usize) -> Vec<Bucket> {
    let (mut buckets, mut start) = (Vec::new(), 0);
    for slice in 1..=slices {
        let rank = (samples.len() * slice).div_ceil(slices);
        if rank > start {
            let max_bytes = samples[rank - 1].size;
            let bucket = &samples[start..samples.partition_point(|sample| sample.size <= max_bytes)];
            buckets.push(Bucket {
                min_bytes: bucket[0].size,
                max_bytes,
                count: bucket.len(),
                figures: figures(bucket),
            });
            start += bucket.len();
        }
    }
    buckets
}

fn latency_cdf(samples: &[Sample]) -> Vec<(f64, f64)> {
    let mut latencies: Vec<_> = samples.iter().filter_map(|sample| Some(sample.timing?.latency)).collect();
    latencies.sort();
    let (mut points, mut done) = (Vec::new(), 1);
    while let Some(latency) = latencies.get(done - 1) {
        points.push((rounded(latency.as_secs_f64() * 1e6), (1e7 * done as f64 / samples.len() as f64).round() / 1e7));
        done += (latencies.len() / CDF_STEPS).min((latencies.len() - done) / 4).max(1);
    }
    points
}

fn steps(times: &[Duration], compute: Duration) -> Option<Steps> {
    let mut times: Vec<_> = times.iter().map(|time| time.as_secs_f64() * 1e6).collect();
    times.sort_by(f64::total_cmp);
    let mean = Some(times.iter().sum::<f64>() / times.len() as f64).filter(|mean| *mean > 0.0)?;
    let [p50_us, p99_us] = [500, 990].map(|per_mille| rounded(times[rank(times.len(), per_mille)]));
    let gpu_idle = rounded(100.0 * (1.0 - compute.as_secs_f64() * 1e6 / mean)) / 100.0;
    Some(Steps { mean_us: rounded(mean), p50_us, p99_us, gpu_idle })
}

/// Payload delivered, over the time from the first start to the last completion.
fn goodput<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Option<f64> {
    let completed = records.clone().filter(|record| record.outcome == Outcome::Completed);
    let bytes: u64 = completed.clone().map(|record| u64::from(record.bytes + record.response.unwrap_or(0))).sum();
    let span = completed.map(|record| record.end).max()? - records.map(|record| record.start).min()?;
    (!span.is_zero()).then(|| (bytes as f64 * 8.0 / span.as_secs_f64()).round())
}

impl TrafficResult {
    /// One for each traffic entry.
    pub(crate) fn all(rules: Rules<'_>, log: &Log, stalls: &Stalls) -> Vec<Self> {
        (0..rules.traffic.len()).map(|entry| Self::of(entry, rules, log, stalls)).collect()
    }

    fn of(entry: usize, rules: Rules<'_>, log: &Log, stalls: &Stalls) -> Self {
        let shape = rules.traffic[entry].pattern.shape();
        let records = |phase| {
            log.records.iter().filter(move |record| usize::from(record.entry) == entry && record.phase == phase)
        };
        let sample = |record: &Record| Sample {
            size: record.response.filter(|_| shape.pulls).unwrap_or(record.bytes),
            timing: record.latency().map(|latency| Timing {
                latency,
                best: (rules.best_time)(record),
                stalled: stalls.lost_between(record.start, record.end),
            }),
        };
        let mut samples: Vec<_> = records(Phase::Measured).map(sample).collect();
        samples.sort_by_key(|sample| sample.size);
        let [median, ninetieth] = [500, 900].map(|per_mille| Some(samples.get(rank(samples.len(), per_mille))?.size));
        let shorter = samples.partition_point(|sample| Some(sample.size) <= median);
        let longest = samples.partition_point(|sample| Some(sample.size) < ninetieth);
        let count = |outcome| records(Phase::Measured).filter(|record| record.outcome == outcome).count();
        let completed = count(Outcome::Completed);
        let job_failed = shape.pacing == Pacing::Steps && completed < samples.len();
        Self {
            name: rules.traffic[entry].name.clone(),
            sent: samples.len(),
            completed,
            failed: samples.len() - completed,
            corrupt: count(Outcome::Corrupt),
            abandoned: count(Outcome::Abandoned),
            duplicated: records(Phase::Measured).filter(|record| record.deliveries > 1).count(),
            goodput_bps: goodput(records(Phase::Measured)).unwrap_or(0.0),
            figures: figures(&samples),
            idle: figures(&Vec::from_iter(records(Phase::Idle).map(sample))),
            shorter_half: figures(&samples[..shorter]),
            longest_tenth: figures(&samples[longest..]),
            steps: log.step_times.get(entry).filter(|_| !job_failed).and_then(|times| steps(times, shape.compute)),
            job_failed,
            buckets: buckets(&samples, 10),
            by_size: buckets(&samples, (samples.len() / SLICE_MESSAGES).clamp(10, MAX_SLICES)),
            latency_cdf: latency_cdf(&samples),
        }
    }

    #[doc(hidden)]
    pub fn has_many_sizes(&self) -> bool {
        self.buckets.len() > 1
    }
}
