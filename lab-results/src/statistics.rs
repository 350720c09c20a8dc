//! The latency statistics of a set of messages, and how far each can be trusted.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A percentile needs this many samples beyond it: 20 in all for P50, 1,000 for P99 and 10,000 for P99.9.
const TAIL_SAMPLES: usize = 10;
/// Stalls have set a figure if, without the time that they took, it would fall by more than this share.
const MAX_STALLED_SHARE: f64 = 1.0 / 3.0;

/// One way to sum up latencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Statistic {
    Mean,
    P50,
    P99,
    P999,
    Max,
}

impl Statistic {
    const ALL: [Self; 5] = [Self::Mean, Self::P50, Self::P99, Self::P999, Self::Max];

    pub(crate) fn title(self) -> &'static str {
        ["mean", "P50", "P99", "P99.9", "maximum"][self as usize]
    }

    /// Its rank in thousandths, if it is a percentile.
    fn per_mille(self) -> Option<usize> {
        match self {
            Self::P50 => Some(500),
            Self::P99 => Some(990),
            Self::P999 => Some(999),
            Self::Mean | Self::Max => None,
        }
    }

    /// `sorted` has the values of those of `count` messages that completed. The others rank as slowest, so a statistic
    /// that depends on one of them has no value.
    pub(crate) fn of(self, sorted: &[f64], count: usize) -> Option<f64> {
        let value = match self {
            Self::Mean => (count > 0 && sorted.len() == count).then(|| sorted.iter().sum::<f64>() / count as f64),
            _ => sorted.get(rank(count, self.per_mille().unwrap_or(1_000))).copied(),
        };
        value.map(rounded)
    }
}

/// A set of statistics. Files have it as a list, such as `["p99", "p999"]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "Vec<Statistic>", into = "Vec<Statistic>")]
pub(crate) struct Statistics([bool; Statistic::ALL.len()]);

impl Statistics {
    fn matching(test: impl Fn(Statistic) -> bool) -> Self {
        Self(Statistic::ALL.map(test))
    }

    pub(crate) fn contains(self, statistic: Statistic) -> bool {
        self.0[statistic as usize]
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<Vec<Statistic>> for Statistics {
    fn from(list: Vec<Statistic>) -> Self {
        Self::matching(|statistic| list.contains(&statistic))
    }
}

impl From<Statistics> for Vec<Statistic> {
    fn from(set: Statistics) -> Self {
        Statistic::ALL.into_iter().filter(|statistic| set.contains(*statistic)).collect()
    }
}

/// What one message took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub latency: Duration,
    /// What it would take on an idle network at best.
    pub best: Duration,
    /// For how much of its latency one of a live run's threads was stalled.
    pub stalled: Duration,
}

/// Latency statistics, with percentiles by nearest rank. One is `None` if it depends on a message that failed, or
/// there are none.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The mean latency.
    pub mean_us: Option<f64>,
    /// The median latency.
    pub p50_us: Option<f64>,
    /// The 99th percentile of latency.
    pub p99_us: Option<f64>,
    /// The 99.9th percentile of latency.
    pub p999_us: Option<f64>,
    /// The longest latency.
    pub max_us: Option<f64>,
    /// The median of latency over the best time on an idle network.
    pub p50_slowdown: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_slowdown: Option<f64>,
    #[serde(default, skip_serializing_if = "Statistics::is_empty")]
    pub(crate) too_few_samples: Statistics,
    #[serde(default, skip_serializing_if = "Statistics::is_empty")]
    pub(crate) set_by_stalls: Statistics,
}

/// Three decimals: nanoseconds, or a thousandth of a slowdown.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// The index of a percentile, given in thousandths, among that many sorted values.
pub(crate) fn rank(count: usize, per_mille: usize) -> usize {
    (count * per_mille).div_ceil(1_000).saturating_sub(1)
}

/// The 95% confidence interval of the percentile at `share`, among `count` messages of which `values` completed.
///
/// The number of samples below the true percentile is binomial, so the interval runs between the ranks
/// `count x share ± 1.96 x sqrt(count x share x (1 - share))`.
pub(crate) fn interval(mut values: Vec<f64>, count: usize, share: f64) -> Option<[f64; 2]> {
    let (middle, last) = (count as f64 * share, values.len().checked_sub(1)?);
    let margin = 1.96 * (middle * (1.0 - share)).sqrt();
    Some([(middle - margin).floor(), (middle + margin).ceil()].map(|rank| {
        rounded(*values.select_nth_unstable_by((rank as usize).saturating_sub(1).min(last), f64::total_cmp).1)
    }))
}

impl Figures {
    /// `timings` are those of the messages that completed, of `count` in all.
    pub(crate) fn of(timings: &[Timing], count: usize) -> Self {
        let sorted = |measure: fn(&Timing) -> f64| {
            let mut values: Vec<_> = timings.iter().map(measure).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let latencies = sorted(|timing| timing.latency.as_secs_f64() * 1e6);
        let slowdowns = sorted(|timing| timing.latency.div_duration_f64(timing.best));
        let unstalled = sorted(|timing| timing.latency.saturating_sub(timing.stalled).as_secs_f64() * 1e6);
        let [mean_us, p50_us, p99_us, p999_us, max_us] =
            Statistic::ALL.map(|statistic| statistic.of(&latencies, count));
        Self {
            mean_us,
            p50_us,
            p99_us,
            p999_us,
            max_us,
            p50_slowdown: Statistic::P50.of(&slowdowns, count),
            p99_slowdown: Statistic::P99.of(&slowdowns, count),
            too_few_samples: Statistics::matching(|statistic| {
                statistic.per_mille().is_some_and(|per_mille| count * (1_000 - per_mille) < TAIL_SAMPLES * 1_000)
            }),
            set_by_stalls: Statistics::matching(|statistic| {
                let both = statistic.of(&latencies, count).zip(statistic.of(&unstalled, count));
                both.is_some_and(|(measured, without)| without < measured * (1.0 - MAX_STALLED_SHARE))
            }),
        }
    }

    pub(crate) fn latency_us(&self, statistic: Statistic) -> Option<f64> {
        [self.mean_us, self.p50_us, self.p99_us, self.p999_us, self.max_us][statistic as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::Statistic::*;
    use super::*;

    fn timing(latency_us: u64, stalled_us: u64) -> Timing {
        let [latency, best, stalled] = [latency_us, 1, stalled_us].map(Duration::from_micros);
        Timing { latency, best, stalled }
    }

    fn ramp(count: u64) -> Vec<Timing> {
        (1..=count).map(|micros| timing(micros, 0)).collect()
    }

    #[test]
    fn each_statistic_has_its_textbook_value_and_none_depends_on_a_failed_message() {
        let values = |figures: Figures| Statistic::ALL.map(|statistic| figures.latency_us(statistic));
        assert_eq!(values(Figures::of(&ramp(2_000), 2_000)), [1_000.5, 1_000.0, 1_980.0, 1_998.0, 2_000.0].map(Some));
        assert_eq!(values(Figures::of(&ramp(1_997), 2_000)), [None, Some(1_000.0), Some(1_980.0), None, None]);
    }

    #[test]
    fn the_medians_interval_among_a_hundred_is_the_textbooks() {
        assert_eq!(interval((1..=100).rev().map(f64::from).collect(), 100, 0.5), Some([40.0, 60.0]));
        assert_eq!(interval(Vec::new(), 3, 0.5), None);
    }

    #[test]
    fn a_percentile_needs_ten_samples_beyond_it() {
        let marked = |count| Vec::from(Figures::of(&ramp(count), count as usize).too_few_samples);
        assert_eq!([19, 20, 1_000, 10_000].map(marked), [vec![P50, P99, P999], vec![P99, P999], vec![P999], vec![]]);
    }

    #[test]
    fn stalls_spoil_the_figures_that_they_set_and_no_others() {
        let marked = |held_up: usize| {
            let timings = [vec![timing(100, 5); 1_000 - held_up], vec![timing(900, 800); held_up]].concat();
            Vec::from(Figures::of(&timings, 1_000).set_by_stalls)
        };
        assert_eq!([0, 5, 20].map(marked), [vec![], vec![P999, Max], vec![P99, P999, Max]]);
    }
}
