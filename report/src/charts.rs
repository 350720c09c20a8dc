//! Figures of latency, and of a sweep.

use std::io;

use crate::axis::{Axis, plain};
use crate::plot::{Series, draw, ys};

use homafab_results::{Estimate, Figures, Metric, TrafficResult};

/// One traffic entry in several runs, each with its name in the legend.
pub(super) type Curves<'a> = [(String, &'a TrafficResult)];

fn scaled(value: f64, units: &[&str]) -> String {
    let power = (0..units.len()).rfind(|power| value >= 0.9999 * 1e3f64.powi(*power as i32)).unwrap_or(0);
    if value == 0.0 { "0".into() } else { plain(value / 1e3f64.powi(power as i32)) + units[power] }
}

pub(super) fn time_label(micros: f64) -> String {
    scaled(micros, &[" us", " ms", " s"])
}

pub(super) fn count_label(count: f64) -> String {
    scaled(count, &["", "k", "M", "G", "T"])
}

pub(super) fn bytes_label(bytes: f64) -> String {
    // Three digits, so that the labels fit side by side.
    scaled(format!("{bytes:.2e}").parse().unwrap_or(bytes), &["B", "KB", "MB", "GB"])
}

pub(super) fn percent_axis(title: &str) -> Axis {
    Axis::linear(title, [1.0].into_iter(), |share| format!("{:.0}%", 100.0 * share))
}

/// Latency against its percentile, with as much room for each further nine. A curve ends early if messages failed.
pub(super) fn tail(curves: &Curves<'_>) -> io::Result<String> {
    // 0.9 is 1, 0.99 is 2, and 0.999 and above are 3.
    let nines = |share: f64| -(1.0 - share).max(1e-3).log10();
    let steps = |(name, entry): &(String, &TrafficResult)| {
        let mut points = Vec::new();
        let mut start = 0.0;
        for (latency, share) in &entry.latency_cdf {
            if start < nines(1.0) {
                points.extend([(start, *latency), (nines(*share), *latency)]);
            }
            start = nines(*share);
        }
        Series::line(name, points)
    };
    let series: Vec<_> = curves.iter().map(steps).collect();
    let ticks = [(0.5, "P50"), (0.9, "P90"), (0.99, "P99"), (0.999, "P99.9")];
    let ticks = ticks.map(|(share, name)| (nines(share), name.into()));
    let percentiles = Axis::with_ticks("percentile", 0.0..nines(1.0), ticks.into());
    draw(&percentiles, &Axis::log("latency", ys(&series), time_label), &series)
}

/// Where each of an entry's slices by size begins and ends, as shares of its messages.
fn slices(entry: &TrafficResult) -> impl Iterator<Item = ([f64; 2], u64, Figures)> {
    entry.by_size.iter().scan(0.0, |done, slice| {
        let start = std::mem::replace(done, *done + slice.count as f64 / entry.sent.max(1) as f64);
        Some(([start, *done], slice.max_bytes, slice.figures))
    })
}

/// On the Homa paper's axis: linear in the number of messages, with a tick at each fifth of them.
pub(super) fn slowdown(curves: &Curves<'_>, title: &str, figure: fn(Figures) -> Option<f64>) -> io::Result<String> {
    let steps = |(name, entry): &(String, &TrafficResult)| {
        let known = slices(entry)
            .filter_map(|(ends, _, figures)| figure(figures).map(|slowdown| ends.map(|end| (end, slowdown))));
        Series::line(name, known.flatten())
    };
    let series: Vec<_> = curves.iter().map(steps).collect();
    let size_at =
        |entry, share: f64| slices(entry).find(|([_, end], ..)| *end >= share - 1e-9).map(|(_, size, _)| size as f64);
    let tick = |tenth: u8| {
        let share = f64::from(tenth) / 10.0;
        let sizes: Vec<_> = curves.iter().filter_map(|(_, entry)| size_at(entry, share)).collect();
        (share, sizes.first().filter(|first| sizes.iter().all(|size| (0.5..2.0).contains(&(size / *first)))).copied())
    };
    let ticks: Vec<_> = (2..=10).step_by(2).map(tick).collect();
    // Runs of different workloads have no sizes in common.
    let has_sizes = ticks[..4].iter().all(|(_, size)| size.is_some());
    let label = |(share, size): (f64, Option<f64>)| match has_sizes {
        true => (share, size.map(bytes_label).unwrap_or_default()),
        false => (share, format!("{:.0}%", 100.0 * share)),
    };
    let across = if has_sizes { "message size, at each fifth of the messages" } else { "messages, from the shortest" };
    let sizes = Axis::with_ticks(across, 0.0..1.0, ticks.into_iter().map(label).collect());
    draw(&sizes, &Axis::log(title, ys(&series).chain([1.0]), plain), &series)
}

/// Means against the values of a swept key, with a whisker for each confidence interval.
pub(super) fn swept(
    key: &str,
    values: &[&str],
    metric: &Metric,
    curves: &[(String, Vec<Option<Estimate>>)],
) -> io::Result<String> {
    let whiskered = |(name, estimates): &(String, Vec<Option<Estimate>>)| {
        let points = estimates.iter().zip(0..).filter_map(|(estimate, index)| {
            let (Estimate { mean, margin, .. }, at) = ((*estimate)?, f64::from(index));
            // A logarithmic axis cannot show an interval that reaches zero.
            let (low, high) = margin.map_or((mean, mean), |margin| ((mean - margin).max(mean / 3.0), mean + margin));
            Some([(at, mean), (at, low), (at, high), (at, mean)])
        });
        Series::line(name, points.flatten())
    };
    let series: Vec<_> = curves.iter().map(whiskered).collect();
    let labelled = values.iter().zip(0..).step_by(values.len().div_ceil(8).max(1));
    let ticks = labelled.map(|(value, index)| (f64::from(index), (*value).to_owned())).collect();
    let up = match metric.name.rsplit('_').next() {
        Some("us") => Axis::log("time", ys(&series), time_label),
        Some("bps") => Axis::linear("bit/s", ys(&series), count_label),
        _ => Axis::log("slowdown", ys(&series), plain),
    };
    draw(&Axis::with_ticks(key, -0.3..values.len() as f64 - 0.7, ticks), &up, &series)
}
