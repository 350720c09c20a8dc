//! The figures that comparisons show, and their means over seeds.

use crate::figures::TrafficResult;
use crate::run::Run;
use crate::statistics::Figures;
use crate::statistics::Statistic::{self, Max, Mean, P50, P99, P999};
use crate::text::{Marks, three_digits, time_text};

/// Student's t at 97.5%, for 1 to 10 degrees of freedom.
const T_975: [f64; 10] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];
/// Where the seeds' greatest value is this many times their least, a table shows that range beside the mean.
const WIDE_RANGE: f64 = 1.5;

/// Which of an entry's messages a statistic is of.
type Part = fn(&TrafficResult) -> &Figures;
const ALL: Part = |traffic| &traffic.figures;
const SHORTER_HALF: Part = |traffic| &traffic.shorter_half;
const LONGEST_TENTH: Part = |traffic| &traffic.longest_tenth;

#[derive(Clone, Copy)]
enum Source {
    Latency(Part, Statistic),
    /// Only the P50 and the P99 are kept.
    Slowdown(Part, Statistic),
    Other(fn(&Run, &TrafficResult) -> Option<f64>),
}

/// A figure of one traffic entry in one run.
#[doc(hidden)]
pub struct Metric {
    /// Its path in `results.json`.
    pub name: &'static str,
    pub title: &'static str,
    source: Source,
    pub show: fn(f64) -> String,
}

impl Metric {
    const fn latency(name: &'static str, part: Part, statistic: Statistic) -> Self {
        Self { name, title: "", source: Source::Latency(part, statistic), show: time_text }
    }

    const fn slowdown(name: &'static str, part: Part, statistic: Statistic) -> Self {
        Self { name, title: "", source: Source::Slowdown(part, statistic), show: three_digits }
    }

    const fn other(name: &'static str, show: fn(f64) -> String, of: fn(&Run, &TrafficResult) -> Option<f64>) -> Self {
        Self { name, title: "", source: Source::Other(of), show }
    }

    #[doc(hidden)]
    pub const P50: Self = Self { title: "median latency", ..Self::latency("p50_us", ALL, P50) };
    #[doc(hidden)]
    pub const P99: Self = Self { title: "P99 latency", ..Self::latency("p99_us", ALL, P99) };
    #[doc(hidden)]
    pub const SHORT: Self = Self {
        title: "P99 slowdown of the shorter half",
        ..Self::slowdown("shorter_half.p99_slowdown", SHORTER_HALF, P99)
    };
    #[doc(hidden)]
    pub const LONG: Self = Self {
        title: "median slowdown of the longest tenth",
        ..Self::slowdown("longest_tenth.p50_slowdown", LONGEST_TENTH, P50)
    };
    #[doc(hidden)]
    pub const GOODPUT: Self = Self {
        title: "goodput",
        ..Self::other("goodput_bps", |bps| three_digits(bps / 1e6), |_, traffic| Some(traffic.goodput_bps))
    };
    pub(crate) const FINISH: Self =
        Self { title: "time to finish", ..Self::other("finish_us", time_text, |_, traffic| traffic.finish_us) };
    pub(crate) const BUFFER: Self = Self::other(
        "peak_buffer_bytes",
        |bytes| format!("{} KB", three_digits(bytes / 1e3)),
        |run, _| run.real_hosts.is_none().then_some(run.peak_buffer_bytes as f64),
    );
    pub(crate) const DROPS: Self = Self::other(
        "drops",
        |drops| format!("{drops:.0}"),
        |run, _| run.real_hosts.is_none().then_some(run.drops as f64),
    );
    pub(crate) const STEP: Self = Self {
        title: "mean step",
        ..Self::other("steps.mean_us", time_text, |_, traffic| Some(traffic.steps?.mean_us))
    };
    pub(crate) const IDLE: Self = Self::other(
        "steps.gpu_idle",
        |share| format!("{:.1}%", 100.0 * share),
        |_, traffic| Some(traffic.steps?.gpu_idle),
    );

    pub(crate) const TTFT: Self = Self {
        title: "P99 time to first token",
        ..Self::other("inference.ttft_p99_us", time_text, |_, it| it.inference?.ttft_p99_us)
    };
    pub(crate) const NETWORK_SHARE: Self = Self::other(
        "inference.ttft_network_share",
        |share| format!("{}%", three_digits(100.0 * share)),
        |_, traffic| traffic.inference?.ttft_network_share,
    );
    pub(crate) const TBT: Self = Self {
        title: "P99 time between tokens",
        ..Self::other("inference.tbt_p99_us", time_text, |_, it| it.inference?.tbt_p99_us)
    };

    /// The rows of `summary.csv`.
    pub(crate) const ALL: [Self; 22] = [
        Self::P50,
        Self::P99,
        Self::slowdown("p99_slowdown", ALL, P99),
        Self::latency("shorter_half.p99_us", SHORTER_HALF, P99),
        Self::SHORT,
        Self::latency("longest_tenth.p50_us", LONGEST_TENTH, P50),
        Self::LONG,
        Self::slowdown("longest_tenth.p99_slowdown", LONGEST_TENTH, P99),
        Self::GOODPUT,
        Self::other("failed", three_digits, |_, traffic| Some(traffic.failed as f64)),
        Self::STEP,
        Self::IDLE,
        Self::BUFFER,
        Self::DROPS,
        Self::latency("mean_us", ALL, Mean),
        Self::latency("p999_us", ALL, P999),
        Self::latency("max_us", ALL, Max),
        Self::FINISH,
        Self::other("steps.bus_bandwidth_bps", three_digits, |_, traffic| traffic.steps?.bus_bandwidth_bps),
        Self::TTFT,
        Self::NETWORK_SHARE,
        Self::TBT,
    ];

    pub(crate) fn value(&self, run: &Run, traffic: &TrafficResult) -> Option<f64> {
        match self.source {
            Source::Latency(part, statistic) => part(traffic).latency_us(statistic),
            Source::Slowdown(part, P50) => part(traffic).p50_slowdown,
            Source::Slowdown(part, _) => part(traffic).p99_slowdown,
            Source::Other(of) => of(run, traffic),
        }
    }

    pub(crate) fn marks(&self, traffic: &TrafficResult) -> Marks {
        match self.source {
            Source::Latency(part, statistic) | Source::Slowdown(part, statistic) => Marks::of(part(traffic), statistic),
            Source::Other(_) => Marks::default(),
        }
    }

    /// Whether a run can be trusted for this figure. One whose P99 was set by stalls may still support its median.
    pub(crate) fn is_supported(&self, run: &Run, traffic: &TrafficResult) -> bool {
        let is_unspoilt = !self.marks(traffic).set_by_stalls;
        let is_statistic = !matches!(self.source, Source::Other(_));
        is_unspoilt && (run.valid || (is_statistic && run.stalls.is_some_and(|stalls| stalls.is_only_fault)))
    }

    /// Sums the figure up over the runs that support it.
    pub(crate) fn over<'a>(&self, runs: impl Iterator<Item = (&'a Run, &'a TrafficResult)>) -> Summary {
        let (used, left_out): (Vec<_>, Vec<_>) = runs.partition(|(run, traffic)| self.is_supported(run, traffic));
        let values: Option<Vec<_>> = used.iter().map(|(run, traffic)| self.value(run, traffic)).collect();
        Summary {
            estimate: values.and_then(|values| Estimate::of(&values)),
            used: used.len(),
            left_out: left_out.len(),
            too_few_samples: used.iter().any(|(_, traffic)| self.marks(traffic).too_few_samples),
        }
    }
}

/// One figure over several seeds.
#[doc(hidden)]
pub struct Summary {
    /// `None` if no run supports it, or in one that does it depends on a failed message.
    pub estimate: Option<Estimate>,
    pub used: usize,
    /// The runs that were not valid for this figure.
    pub left_out: usize,
    pub too_few_samples: bool,
}

impl Summary {
    pub(crate) fn text(&self, show: fn(f64) -> String) -> String {
        let Some(Estimate { mean, margin, least, most }) = self.estimate else {
            return if self.used == 0 { "invalid" } else { "failed" }.into();
        };
        let mut text = show(mean);
        if let Some(margin) = margin {
            text += &format!(" ± {}", show(margin));
        }
        if most > WIDE_RANGE * least {
            text += &format!(" ({} to {})", show(least), show(most));
        }
        text + &Marks { too_few_samples: self.too_few_samples, set_by_stalls: false }.text()
    }
}

/// A mean over seeds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of its 95% confidence interval. One seed gives none.
    pub margin: Option<f64>,
    pub least: f64,
    pub most: f64,
}

impl Estimate {
    pub(crate) fn of(values: &[f64]) -> Option<Self> {
        let (count, freedom) = (values.len() as f64, values.len().checked_sub(1)?);
        let mean = values.iter().sum::<f64>() / count;
        let margin = (freedom > 0).then(|| {
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom as f64;
            // Past the table, the first terms of Fisher's expansion are right to three places.
            let t = T_975.get(freedom - 1).copied().unwrap_or(1.96 + (2.372 + 3.1 / freedom as f64) / freedom as f64);
            t * (variance / count).sqrt()
        });
        let [least, most] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(values[0], pick));
        Some(Self { mean, margin, least, most })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        assert_eq!(Estimate::of(&[4.0]), Some(Estimate { mean: 4.0, margin: None, least: 4.0, most: 4.0 }));
        let margin = |values: &[f64]| (Estimate::of(values).unwrap().margin.unwrap() * 1e3).round();
        assert_eq!(margin(&[1.0, 2.0, 3.0, 4.0, 5.0]), 1_963.0);
        // The standard error of these is 1, and t for 16 degrees of freedom is 2.120.
        assert_eq!(margin(&[[0.0].as_slice(), &[17f64.sqrt(); 8], &[-(17f64.sqrt()); 8]].concat()), 2_120.0);
    }
}
