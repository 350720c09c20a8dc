//! Figures of latency and of queues.

use std::io;

use homafab_base::Level;

use crate::axis::{Axis, plain};
use crate::plot::{Series, draw, xs, ys};

use homafab_results::{Estimate, Figures, Run, TrafficResult};

/// One traffic entry in several runs, each with its name in the legend.
pub(super) type Curves<'a> = [(String, &'a TrafficResult)];

fn scaled(value: f64, units: &[&str]) -> String {
    let power = (0..units.len()).rfind(|power| value >= 0.9999 * 1e3f64.powi(*power as i32)).unwrap_or(0);
    if value == 0.0 { "0".into() } else { plain(value / 1e3f64.powi(power as i32)) + units[power] }
}

pub(super) fn time_label(micros: f64) -> String {
    scaled(micros, &[" us", " ms", " s"])
}

pub(super) fn bytes_label(bytes: f64) -> String {
    // Three digits, so that ten such labels fit side by side.
    scaled(format!("{bytes:.2e}").parse().unwrap_or(bytes), &["B", "KB", "MB", "GB"])
}

pub(super) fn percent_axis(title: &str) -> Axis {
    Axis::linear(title, [1.0].into_iter(), |share| format!("{:.0}%", 100.0 * share))
}

/// A curve ends below 100% by the share of its messages that failed.
pub(super) fn latency_cdf(curves: &Curves<'_>) -> io::Result<String> {
    let series: Vec<_> =
        curves.iter().map(|(name, entry)| Series::line(name, entry.latency_cdf.iter().copied())).collect();
    draw(&Axis::log("latency", xs(&series), time_label), &percent_axis("messages done"), &series)
}

/// Where each of an entry's slices by size begins and ends, as shares of its messages.
fn slices(entry: &TrafficResult) -> impl Iterator<Item = ([f64; 2], u64, Figures)> {
    entry.by_size.iter().scan(0.0, |done, slice| {
        let start = std::mem::replace(done, *done + slice.count as f64 / entry.sent.max(1) as f64);
        Some(([start, *done], slice.max_bytes, slice.figures))
    })
}

/// On the Homa paper's axis: linear in the number of messages, with a tick at each tenth of them.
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
    let ticks: Vec<_> = (1..=10).map(tick).collect();
    // Runs of different workloads have no sizes in common.
    let has_sizes = ticks[..9].iter().all(|(_, size)| size.is_some());
    let label = |(share, size): (f64, Option<f64>)| match has_sizes {
        true => (share, size.map(bytes_label).unwrap_or_default()),
        false => (share, format!("{:.0}%", 100.0 * share)),
    };
    let across = if has_sizes { "message size, at each tenth of the messages" } else { "messages, from the shortest" };
    let sizes = Axis::with_ticks(across, 0.0..1.0, ticks.into_iter().map(label).collect());
    draw(&sizes, &Axis::log(title, ys(&series).chain([1.0]), plain), &series)
}

fn over_time(series: &[Series]) -> io::Result<String> {
    let queued = Axis::linear("queued", ys(series).chain([1_000.0]), bytes_label);
    draw(&Axis::linear("time", xs(series), time_label), &queued, series)
}

fn timeline(run: &Run, name: String, values: impl Iterator<Item = u64>) -> Series {
    Series::line(
        name,
        values.zip(0..).map(|(bytes, index)| (f64::from(index) * run.queue_depth.interval_us, bytes as f64)),
    )
}

pub(super) fn queue_depth(runs: &[Run]) -> io::Result<String> {
    over_time(&Vec::from_iter(runs.iter().map(|run| timeline(run, run.transport.label(), run.queue_depth.totals()))))
}

/// `None` for a run whose queues were all at one level.
pub(super) fn queue_depth_by_level(run: &Run) -> Option<io::Result<String>> {
    let of = |level: Level| {
        timeline(run, format!("level {level}"), run.queue_depth.bytes.iter().map(|all| all[level.index()]))
    };
    let series: Vec<_> =
        Level::all().map(of).filter(|series| series.points.iter().any(|(_, bytes)| *bytes > 0.0)).collect();
    (series.len() > 1).then(|| over_time(&series))
}

/// Means against the values of a swept key, with a whisker for each confidence interval.
pub(super) fn swept(
    key: &str,
    values: &[&str],
    title: &str,
    curves: &[(String, Vec<Option<Estimate>>)],
    label: fn(f64) -> String,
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
    let ticks = values.iter().zip(0..).map(|(value, index)| (f64::from(index), (*value).to_owned())).collect();
    draw(&Axis::with_ticks(key, -0.3..values.len() as f64 - 0.7, ticks), &Axis::log(title, ys(&series), label), &series)
}
