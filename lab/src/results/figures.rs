//! From each message's outcome to percentiles and goodput.

use std::time::Duration;

use serde::Serialize;

use crate::Workload;
use crate::ledger::{Outcome, Record};
use crate::workload::{Message, Phase};

/// Nearest-rank percentiles. One is `None` if it falls on a message that failed, or there are none.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The median latency.
    pub p50_us: Option<f64>,
    /// The 99th percentile of latency.
    pub p99_us: Option<f64>,
    /// The median of latency over the best time on an idle network.
    pub p50_slowdown: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_slowdown: Option<f64>,
}

/// A tenth of an entry's messages by size, or more where many have one size.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
struct Bucket {
    min_bytes: u32,
    max_bytes: u32,
    count: usize,
    #[serde(flatten)]
    figures: Figures,
}

/// What became of one traffic entry's measured messages.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
#[non_exhaustive]
pub struct TrafficResult {
    /// The entry's name.
    pub name: String,
    /// Messages started.
    pub sent: usize,
    /// Those that arrived intact and in time.
    pub completed: usize,
    /// All the others.
    pub failed: usize,
    /// Those of the failed that arrived with the wrong bytes.
    pub corrupt: usize,
    /// Messages that their server's application got more than once.
    pub duplicated: usize,
    /// Payload delivered, over the time from the first start to the last completion.
    pub goodput_bps: f64,
    /// Under load.
    #[serde(flatten)]
    pub figures: Figures,
    /// For messages like them, sent one at a time before the load.
    pub idle: Figures,
    buckets: Vec<Bucket>,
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
    pub(crate) fn samples<'a>(&'a self, records: &'a [Record], entry: usize, phase: Phase) -> Vec<Sample<'a>> {
        self.messages
            .iter()
            .zip(records)
            .filter(|(message, _)| message.entry == entry && message.phase == phase)
            .collect()
    }
}

/// Three decimals: nanoseconds, or a thousandth of a slowdown.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn figures(workload: &Workload, samples: &[Sample<'_>]) -> Figures {
    let percentiles = |measure: &dyn Fn(&Message, Duration) -> f64| {
        let completed = samples.iter().filter_map(|(message, record)| Some(measure(message, record.latency()?)));
        let mut values: Vec<_> = completed.collect();
        values.sort_by(f64::total_cmp);
        // Ranks count the failed messages too, which lie past the end of `values`.
        [50, 99]
            .map(|percent| values.get((samples.len() * percent).div_ceil(100).checked_sub(1)?).copied().map(rounded))
    };
    let [p50_us, p99_us] = percentiles(&|_, latency| latency.as_secs_f64() * 1e6);
    let [p50_slowdown, p99_slowdown] =
        percentiles(&|message, latency| latency.div_duration_f64(workload.best_time(message)));
    Figures { p50_us, p99_us, p50_slowdown, p99_slowdown }
}

fn buckets(workload: &Workload, mut samples: Vec<Sample<'_>>) -> Vec<Bucket> {
    samples.sort_by_key(|(message, _)| message.size);
    let (mut buckets, mut start) = (Vec::new(), 0);
    for decile in 1..=10 {
        let rank = (samples.len() * decile).div_ceil(10);
        if rank > start {
            let max_bytes = samples[rank - 1].0.size;
            let bucket = &samples[start..samples.partition_point(|(message, _)| message.size <= max_bytes)];
            buckets.push(Bucket {
                min_bytes: bucket[0].0.size,
                max_bytes,
                count: bucket.len(),
                figures: figures(workload, bucket),
            });
            start += bucket.len();
        }
    }
    buckets
}

fn goodput(samples: &[Sample<'_>]) -> Option<f64> {
    let completed = || samples.iter().filter_map(|(message, record)| Some((message, record.start + record.latency()?)));
    let bytes: u64 = completed().map(|(message, _)| u64::from(message.request + message.response.unwrap_or(0))).sum();
    let span = completed().map(|(_, end)| end).max()? - samples.iter().map(|(_, record)| record.start).min()?;
    (!span.is_zero()).then(|| (bytes as f64 * 8.0 / span.as_secs_f64()).round())
}

impl TrafficResult {
    /// One for each of the workload's entries.
    pub(crate) fn all(workload: &Workload, records: &[Record]) -> Vec<Self> {
        let summarise = |(index, entry): (usize, &crate::experiment::Traffic)| {
            let samples = workload.samples(records, index, Phase::Measured);
            let count = |test: fn(&Record) -> bool| samples.iter().filter(|(_, record)| test(record)).count();
            Self {
                name: entry.name.clone(),
                sent: samples.len(),
                completed: count(|record| record.latency().is_some()),
                failed: count(|record| record.latency().is_none()),
                corrupt: count(|record| record.outcome == Outcome::Corrupt),
                duplicated: count(|record| record.deliveries > 1),
                goodput_bps: goodput(&samples).unwrap_or(0.0),
                figures: figures(workload, &samples),
                idle: figures(workload, &workload.samples(records, index, Phase::Idle)),
                buckets: buckets(workload, samples),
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
        let workload = workload("timeout: 1s", "{ pattern: incast, sizes: 1KB, rounds: 25 }");
        let first = workload.chains[1][0].start;
        // The nth measured message takes n ms, and the fastest one or two are lost.
        for (lost, p50_us, p99_us) in [(1, 51_000.0, Some(100_000.0)), (2, 52_000.0, None)] {
            let latency = |id: usize| Duration::from_millis(id.saturating_sub(first) as u64 + 1);
            let ledger = run(&workload, |id| (!(first..first + lost).contains(&id)).then(|| latency(id)));
            let result = &TrafficResult::all(&workload, &ledger.records)[0];
            assert_eq!((result.sent, result.completed, result.failed), (100, 100 - lost, lost));
            assert_eq!((result.figures.p50_us, result.figures.p99_us), (Some(p50_us), p99_us));
            assert_eq!((result.idle.p99_us, result.buckets.len()), (Some(1_000.0), 1));
        }
    }

    #[test]
    fn goodput_runs_from_the_first_start_to_the_last_completion() {
        let workload = workload("", "{ pattern: incast, sizes: 1KB, rounds: 5 }");
        let ledger = run(&workload, |_| Some(Duration::from_millis(2)));
        assert_eq!(TrafficResult::all(&workload, &ledger.records)[0].goodput_bps, 16e6);
    }
}
