//! From each message's outcome to percentiles and goodput.

use std::time::Duration;

use homafab_base::Stalls;
use serde::Serialize;

use super::statistics::{Figures, Timing, rank, rounded};
use crate::Workload;
use crate::ledger::{Log, Outcome, Record};
use crate::workload::{Job, Message, Phase};

/// The most slices in `by_size`, and the messages that each needs.
const SLICES: (usize, usize) = (50, 1_000);
/// The even steps of `latency_cdf`. Its tail has more.
const CDF_STEPS: usize = 100;

/// A slice of an entry's messages by size. Messages of one size are never parted.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
pub(crate) struct Bucket {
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
    pub(crate) buckets: Vec<Bucket>,
    /// As many slices as leave each enough messages for its P99.
    pub(crate) by_size: Vec<Bucket>,
    /// Latencies, each with the share of the messages that took no longer.
    pub(crate) latency_cdf: Vec<(f64, f64)>,
}

type Sample<'a> = (&'a Message, &'a Record);

impl Record {
    pub(crate) fn latency(&self) -> Option<Duration> {
        match self.outcome {
            Outcome::Completed(latency) => Some(latency),
            _ => None,
        }
    }
}

impl Workload {
    /// One entry's messages in one phase, each with its record.
    fn samples<'a>(&'a self, records: &'a [Record], entry: usize, phase: Phase) -> Vec<Sample<'a>> {
        self.messages
            .iter()
            .zip(records)
            .filter(|(message, _)| message.entry == entry && message.phase == phase)
            .collect()
    }
}

/// What judges a message's latency.
#[derive(Clone, Copy)]
struct Judge<'a> {
    workload: &'a Workload,
    stalls: &'a Stalls,
}

impl Judge<'_> {
    fn figures(self, samples: &[Sample<'_>]) -> Figures {
        let timing = |(message, record): &Sample<'_>| {
            let latency = record.latency()?;
            let stalled = self.stalls.lost_between(record.start, record.start + latency);
            Some(Timing { latency, best: self.workload.best_time(message), stalled })
        };
        Figures::of(&Vec::from_iter(samples.iter().filter_map(timing)), samples.len())
    }
}

/// The samples must be in the order of their sizes.
fn buckets(judge: Judge<'_>, samples: &[Sample<'_>], slices: usize) -> Vec<Bucket> {
    let (mut buckets, mut start) = (Vec::new(), 0);
    for slice in 1..=slices {
        let rank = (samples.len() * slice).div_ceil(slices);
        if rank > start {
            let max_bytes = samples[rank - 1].0.size;
            let bucket = &samples[start..samples.partition_point(|(message, _)| message.size <= max_bytes)];
            buckets.push(Bucket {
                min_bytes: bucket[0].0.size,
                max_bytes,
                count: bucket.len(),
                figures: judge.figures(bucket),
            });
            start += bucket.len();
        }
    }
    buckets
}

fn latency_cdf(samples: &[Sample<'_>]) -> Vec<(f64, f64)> {
    let mut latencies: Vec<_> = samples.iter().filter_map(|(_, record)| record.latency()).collect();
    latencies.sort();
    let (mut points, mut done) = (Vec::new(), 1);
    while let Some(latency) = latencies.get(done - 1) {
        points.push((rounded(latency.as_secs_f64() * 1e6), (1e7 * done as f64 / samples.len() as f64).round() / 1e7));
        done += (latencies.len() / CDF_STEPS).min((latencies.len() - done) / 4).max(1);
    }
    points
}

fn steps(job: &Job, compute: Duration, log: &Log) -> Option<Steps> {
    let of_step = |ends: &[usize]| {
        let (start, end) = (ends[0], ends[1]);
        (0..job.gpus).map(move |gpu| (log.ready[end + gpu] - log.ready[start + gpu]).as_secs_f64() * 1e6)
    };
    let mut times: Vec<_> = job.boundaries.windows(2).flat_map(of_step).collect();
    times.sort_by(f64::total_cmp);
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let [p50_us, p99_us] = [500, 990].map(|per_mille| rounded(times[rank(times.len(), per_mille)]));
    let gpu_idle = rounded(100.0 * (1.0 - compute.as_secs_f64() * 1e6 / mean)) / 100.0;
    (mean > 0.0).then_some(Steps { mean_us: rounded(mean), p50_us, p99_us, gpu_idle })
}

fn goodput(samples: &[Sample<'_>]) -> Option<f64> {
    let completed = || samples.iter().filter_map(|(message, record)| Some((message, record.start + record.latency()?)));
    let bytes: u64 = completed().map(|(message, _)| u64::from(message.request + message.response.unwrap_or(0))).sum();
    let span = completed().map(|(_, end)| end).max()? - samples.iter().map(|(_, record)| record.start).min()?;
    (!span.is_zero()).then(|| (bytes as f64 * 8.0 / span.as_secs_f64()).round())
}

impl TrafficResult {
    /// One for each of the workload's entries.
    pub(crate) fn all(workload: &Workload, log: &Log, stalls: &Stalls) -> Vec<Self> {
        let (records, judge) = (&log.records, Judge { workload, stalls });
        let summarise = |(index, entry): (usize, &crate::experiment::Traffic)| {
            let mut samples = workload.samples(records, index, Phase::Measured);
            samples.sort_by_key(|(message, _)| message.size);
            let [median, ninetieth] = [500, 900]
                .map(|per_mille| samples.get(rank(samples.len(), per_mille)).map(|(message, _)| message.size));
            let shorter = samples.partition_point(|(message, _)| Some(message.size) <= median);
            let longest = samples.partition_point(|(message, _)| Some(message.size) < ninetieth);
            let job = workload.jobs.iter().find(|job| job.entry == index);
            let count = |test: fn(&Record) -> bool| samples.iter().filter(|(_, record)| test(record)).count();
            let job_failed = job.is_some() && count(|record| record.latency().is_none()) > 0;
            Self {
                name: entry.name.clone(),
                sent: samples.len(),
                completed: count(|record| record.latency().is_some()),
                failed: count(|record| record.latency().is_none()),
                corrupt: count(|record| record.outcome == Outcome::Corrupt),
                abandoned: count(|record| record.outcome == Outcome::Abandoned),
                duplicated: count(|record| record.deliveries > 1),
                goodput_bps: goodput(&samples).unwrap_or(0.0),
                figures: judge.figures(&samples),
                idle: judge.figures(&workload.samples(records, index, Phase::Idle)),
                shorter_half: judge.figures(&samples[..shorter]),
                longest_tenth: judge.figures(&samples[longest..]),
                steps: job.filter(|_| !job_failed).and_then(|job| steps(job, entry.compute?.0, log)),
                job_failed,
                buckets: buckets(judge, &samples, 10),
                by_size: buckets(judge, &samples, (samples.len() / SLICES.1).clamp(10, SLICES.0)),
                latency_cdf: latency_cdf(&samples),
            }
        };
        workload.experiment.traffic.iter().enumerate().map(summarise).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::run;
    use crate::workload::tests::workload;

    #[test]
    fn failed_messages_rank_as_slowest() {
        let workload = workload("timeout: 1s", "{ pattern: incast, sizes: 1KB, rate: 20/s, start: 0s }");
        let first = workload.probes.len();
        // The nth measured message takes n ms, and the fastest one or two are lost.
        for (lost, p50_us, p99_us) in [(1, 51_000.0, Some(100_000.0)), (2, 52_000.0, None)] {
            let latency = |id: usize| Duration::from_millis(id.saturating_sub(first) as u64 + 1);
            let ledger = run(&workload, |id| (!(first..first + lost).contains(&id)).then(|| latency(id)));
            let result = &TrafficResult::all(&workload, &ledger.log, &Stalls::default())[0];
            assert_eq!((result.sent, result.completed, result.failed), (100, 100 - lost, lost));
            assert_eq!((result.figures.p50_us, result.figures.p99_us), (Some(p50_us), p99_us));
            assert_eq!((result.idle.p99_us, result.buckets.len()), (Some(1_000.0), 1));
        }
    }

    #[test]
    fn goodput_runs_from_the_first_start_to_the_last_completion() {
        let workload = workload("", "{ pattern: incast, sizes: 1KB, rounds: 5 }");
        let ledger = run(&workload, |_| Some(Duration::from_millis(2)));
        assert_eq!(TrafficResult::all(&workload, &ledger.log, &Stalls::default())[0].goodput_bps, 16e6);
    }
}
