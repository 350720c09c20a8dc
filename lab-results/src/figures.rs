//! From each message's outcome to percentiles and goodput.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use homafab_base::{Stalls, Time};
use homafab_workload::{EntryLog, Log, Outcome, Pacing, Phase, Record};
use serde::Serialize;

use crate::jobs::{Inference, Steps};
use crate::rules::Rules;
use crate::slowest::Slowest;
use crate::statistics::{Figures, Timing, interval, rank, rounded};
use crate::timeline::Timeline;

/// The most slices in `by_size`, and the messages that each needs.
const MAX_SLICES: usize = 50;
const SLICE_MESSAGES: usize = 1_000;
/// The even steps of `latency_cdf`. Its tail has more.
const CDF_STEPS: usize = 100;

/// A slice of an entry's messages by size. Messages of one size are never parted.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
#[doc(hidden)]
pub struct Bucket {
    min_bytes: u64,
    pub max_bytes: u64,
    pub count: usize,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The messages of an entry that stayed inside a server. No other figure counts them.
#[derive(Clone, Copy, Debug, serde::Deserialize, Serialize)]
pub(crate) struct Nvlink {
    pub messages: u64,
    pub bytes: u64,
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
    /// From the first start to the last completion. It is `None` if a message failed.
    #[serde(default)]
    pub finish_us: Option<f64>,
    /// How many messages `max_size` shortened, if the entry has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) capped: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nvlink: Option<Nvlink>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inference: Option<Inference>,
    /// Whether this is a job that a failed message kept from finishing. It then has no `steps`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) job_failed: bool,
    /// The 95% confidence interval of each percentile that a verdict rests on, by the figure's name.
    #[serde(default)]
    pub(crate) intervals: BTreeMap<String, [f64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) slowest: Option<Slowest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub timeline: Option<Timeline>,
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

/// One message of the entry that is being summed up.
struct Sample {
    /// What the entry's distribution gave: the request's length, or the response's if the pattern pulls.
    size: u64,
    /// `None` if it failed.
    timing: Option<Timing>,
}

fn figures(samples: &[Sample]) -> Figures {
    Figures::of(&Vec::from_iter(samples.iter().filter_map(|sample| sample.timing)), samples.len())
}

fn intervals(all: &[Sample], shorter_half: &[Sample], longest_tenth: &[Sample]) -> BTreeMap<String, [f64; 2]> {
    let latency: fn(Timing) -> f64 = |timing| timing.latency.as_secs_f64() * 1e6;
    let slowdown: fn(Timing) -> f64 = |timing| timing.latency.div_duration_f64(timing.best);
    let figures = [
        ("p50_us", all, latency, 0.5),
        ("p99_us", all, latency, 0.99),
        ("shorter_half.p99_slowdown", shorter_half, slowdown, 0.99),
        ("longest_tenth.p50_slowdown", longest_tenth, slowdown, 0.5),
    ];
    let intervals = figures.into_iter().filter_map(|(name, samples, measure, share)| {
        let values = samples.iter().filter_map(|sample| sample.timing).map(measure);
        Some((name.into(), interval(values.collect(), samples.len(), share)?))
    });
    intervals.collect()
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

/// From the first start to the last completion, if every message completed.
fn finish<'a>(records: impl Iterator<Item = &'a Record> + Clone, log: &EntryLog) -> Option<Duration> {
    let is_whole = records.clone().all(|record| record.outcome == Outcome::Completed);
    let spans = records.map(|record| record.start..record.end).chain(log.nvlink_span.clone());
    let whole = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).filter(|_| is_whole)?;
    Some(whole.end - whole.start)
}

/// Payload delivered, over the time from the first start to the last completion.
fn goodput<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Option<f64> {
    let completed = records.clone().filter(|record| record.outcome == Outcome::Completed);
    let bytes: u64 = completed.clone().map(|record| record.bytes + record.response.unwrap_or(0)).sum();
    let span = completed.map(|record| record.end).max()? - records.map(|record| record.start).min()?;
    (!span.is_zero()).then(|| (bytes as f64 * 8.0 / span.as_secs_f64()).round())
}

impl TrafficResult {
    /// One for each traffic entry.
    pub(crate) fn all(rules: Rules<'_>, log: &Log, stalls: &Stalls, outages: &[Range<Time>]) -> Vec<Self> {
        (0..rules.traffic.len()).map(|entry| Self::of(entry, rules, log, stalls, outages)).collect()
    }

    fn of(entry: usize, rules: Rules<'_>, log: &Log, stalls: &Stalls, outages: &[Range<Time>]) -> Self {
        let (traffic, own) = (&rules.traffic[entry], log.entries.get(entry).cloned().unwrap_or_default());
        let shape = traffic.pattern.shape();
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
        let inference = Inference::of(&own);
        let is_job = shape.pacing == Pacing::Steps || !shape.compute.is_zero() || !own.step_times.is_empty();
        let job_failed = is_job && inference.is_none() && completed < samples.len();
        Self {
            name: traffic.name.clone(),
            sent: samples.len(),
            completed,
            failed: samples.len() - completed,
            corrupt: count(Outcome::Corrupt),
            abandoned: count(Outcome::Abandoned),
            duplicated: records(Phase::Measured).filter(|record| record.deliveries > 1).count(),
            goodput_bps: goodput(records(Phase::Measured)).unwrap_or(0.0),
            finish_us: finish(records(Phase::Measured), &own).map(|time| rounded(time.as_secs_f64() * 1e6)),
            capped: traffic.max_size.map(|_| own.capped),
            nvlink: (own.nvlink_messages > 0)
                .then_some(Nvlink { messages: own.nvlink_messages, bytes: own.nvlink_bytes }),
            figures: figures(&samples),
            idle: figures(&Vec::from_iter(records(Phase::Idle).map(sample))),
            shorter_half: figures(&samples[..shorter]),
            longest_tenth: figures(&samples[longest..]),
            steps: Steps::of(&own, traffic).filter(|_| !job_failed && inference.is_none()),
            inference,
            job_failed,
            intervals: intervals(&samples, &samples[..shorter], &samples[longest..]),
            slowest: Slowest::of(entry, &log.records, rules, stalls, outages),
            timeline: Timeline::of(&own, records(Phase::Measured), log.origin),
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
