//! Figures of queues, marks, trims, drops and pauses over time, with the experiment's events marked.

use std::io;

use homafab_base::Level;
use homafab_results::{Congestion, Run};

use crate::axis::{Axis, plain};
use crate::charts::{bytes_label, count_label, time_label};
use crate::distinct;
use crate::page::Page;
use crate::plot::{Event, Series, draw_with_events, xs, ys};

/// The most points in a curve. More would be finer than a pixel.
const POINTS: usize = 250;
/// The most events that are marked.
const MAX_EVENTS: usize = 20;

/// Every run has the same events, unless its traffic ended before some.
pub(super) fn events(runs: &[&Run]) -> Vec<Event> {
    let all = runs.iter().flat_map(|run| run.event_times().take(MAX_EVENTS));
    distinct(all.map(|(at, title)| Event { at, title: title.into() }))
}

/// A curve with a point for every few intervals, whose values `sum_up` turns into one.
fn curve(run: &Run, name: String, values: &[f64], sum_up: fn(&[f64]) -> f64) -> Series {
    let group = values.len().div_ceil(POINTS).max(1);
    let width = group as f64 * run.queue_depth.interval_us;
    Series::line(name, values.chunks(group).zip(0..).map(|(values, index)| (f64::from(index) * width, sum_up(values))))
}

fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn over_time(up: &Axis, series: &[Series], events: &[Event]) -> io::Result<String> {
    draw_with_events(&Axis::linear("time", xs(series), time_label), up, series, events)
}

fn queues(series: &[Series], events: &[Event]) -> io::Result<String> {
    over_time(&Axis::linear("queued", ys(series).chain([1_000.0]), bytes_label), series, events)
}

fn is_ever_above_zero(series: &Series) -> bool {
    series.points.iter().any(|(_, value)| *value > 0.0)
}

/// Each curve keeps its run's place, and so its colour.
fn rates(runs: &[Run], per_microsecond: impl Fn(&Congestion) -> f64) -> Vec<Series> {
    let of = |run: &Run| {
        let rates = run.queue_depth.congestion.iter().map(|it| per_microsecond(it) / run.queue_depth.interval_us);
        curve(run, run.transport.label(), &Vec::from_iter(rates), mean)
    };
    runs.iter().map(of).collect()
}

pub(super) fn figures(page: &mut Page, runs: &[Run], featured: &[&Run]) -> io::Result<()> {
    let events = events(&Vec::from_iter(runs));
    // A real network's buffers are not known.
    if runs.iter().any(|run| !run.queue_depth.bytes.is_empty()) {
        let totals = |run: &Run| Vec::from_iter(run.queue_depth.totals().map(|bytes| bytes as f64));
        let series = Vec::from_iter(runs.iter().map(|run| curve(run, run.transport.label(), &totals(run), peak)));
        page.figure("The fullest port's buffer, at its peak in each interval.", queues(&series, &events))?;
    }
    for run in featured {
        let of = |level: Level| {
            let bytes = run.queue_depth.bytes.iter().map(|all| all[level.index()] as f64);
            curve(run, format!("level {level}"), &Vec::from_iter(bytes), peak)
        };
        let series = Vec::from_iter(Level::all().map(of).filter(is_ever_above_zero));
        if series.len() > 1 {
            page.figure(&format!("The same for {}, by level.", run.transport.label()), queues(&series, &events))?;
        }
    }
    let counts = [
        ("ECN marks", rates(runs, |it| it.marks as f64 * 1e6)),
        ("Trimmed packets", rates(runs, |it| it.trims as f64 * 1e6)),
        ("Drops", rates(runs, |it| it.drops as f64 * 1e6)),
    ];
    for (title, series) in counts.iter().filter(|(_, series)| series.iter().any(is_ever_above_zero)) {
        let up = Axis::linear("packets per second", ys(series), count_label);
        page.figure(&format!("{title}, in all switches."), over_time(&up, series, &events))?;
    }
    let paused = rates(runs, |it| it.paused_ns as f64 / 1e3);
    if paused.iter().any(is_ever_above_zero) {
        let up = Axis::linear("ports", ys(&paused), plain);
        page.figure("Ports that were pausing their neighbour with PFC.", over_time(&up, &paused, &events))?;
    }
    Ok(())
}
