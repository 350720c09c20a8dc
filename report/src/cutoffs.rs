//! Figures of cutoffs.

use std::io;

use homafab_base::Level;
use homafab_controller::{Distribution, Plan};

use crate::axis::Axis;
use crate::charts::{bytes_label, percent_axis, time_label};
use crate::plot::{Series, draw, xs};
use homafab_results::{Results, Run};

/// The points in a curve of sizes.
const RESOLUTION: u32 = 600;

/// The next power of ten above a size.
fn decade_above(size: f64) -> f64 {
    10f64.powf(size.max(1.0).log10().floor() + 1.0)
}

/// Draws the CDFs of messages and of unscheduled bytes, with a line at each cutoff, as an SVG file.
pub fn cutoffs_chart(sizes: &Distribution, plan: &Plan) -> io::Result<String> {
    let end = decade_above(sizes.max() as f64);
    let curve = |name: &str, share: &dyn Fn(f64) -> f64| {
        let sizes = (0..=RESOLUTION).map(|step| end.powf(f64::from(step) / f64::from(RESOLUTION)));
        Series::line(name, sizes.map(|size| (size, share(size))))
    };
    let cap = f64::from(plan.unsched_bytes);
    let unscheduled = sizes.bytes_up_to(f64::INFINITY, cap);
    let mut series = vec![
        curve("messages", &|size| sizes.share_up_to(size)),
        curve("unsched. bytes", &|size| sizes.bytes_up_to(size, cap) / unscheduled),
    ];
    series.extend(plan.levels.iter().filter_map(|level| {
        let size = level.max_bytes?;
        Some(Series::line(format!("{}: to {size}", level.level), [(size.into(), 0.0), (size.into(), 1.0)]))
    }));
    draw(&Axis::log("message size", xs(&series), bytes_label), &percent_axis("share up to that size"), &series)
}

pub(super) fn over_time(results: &Results) -> io::Result<String> {
    let changes: Vec<_> = results.runs.iter().flat_map(|run| &run.cutoff_changes).collect();
    let busiest =
        changes.iter().max_by_key(|change| (change.decision.plan.mean_bytes * change.decision.messages as f64) as u64);
    let own =
        changes.iter().filter(|change| Some(change.decision.destination) == busiest.map(|c| c.decision.destination));
    let plans: Vec<_> =
        [(0.0, &results.plan)].into_iter().chain(own.map(|c| (c.at_us.max(0.0), &c.decision.plan))).collect();
    let lengths = results.runs.iter().map(|run| run.queue_depth.interval_us * run.queue_depth.bytes.len() as f64);
    let end = plans.iter().map(|(at, _)| *at).chain(lengths).fold(0.0, f64::max);
    let limits = plans.iter().flat_map(|(_, plan)| &plan.levels).filter_map(|level| level.max_bytes);
    // A level with no limit, or one left to scheduled bytes, is drawn at the top.
    let top = decade_above(limits.max().unwrap_or(1).into());
    let curve = |level: Level| {
        let ends = plans.iter().skip(1).map(|(at, _)| *at).chain([end]);
        let steps = plans.iter().zip(ends).flat_map(|((at, plan), until)| {
            [*at, until].map(|time| (time, f64::from(plan.cutoffs.0[level.index()]).min(top)))
        });
        Series::line(format!("level {level}"), steps)
    };
    let has_limit = |series: &Series| series.points.iter().any(|(_, size)| (1.0..top).contains(size));
    let series: Vec<_> = Level::all().rev().map(curve).filter(has_limit).collect();
    draw(
        &Axis::linear("time", xs(&series), time_label),
        &Axis::log("cutoff", [1.0, top].into_iter(), bytes_label),
        &series,
    )
}

pub(super) fn bytes_per_level(results: &Results) -> io::Result<String> {
    let width = 0.8 / results.runs.len().max(1) as f64;
    let bars = |(index, run): (usize, &Run)| {
        let total = run.level_bytes.iter().map(|bytes| *bytes as f64).sum::<f64>().max(1.0);
        let outline = Level::all().flat_map(|level| {
            let (left, share) =
                (f64::from(level.get()) - 0.4 + index as f64 * width, run.level_bytes[level.index()] as f64 / total);
            [(left, 0.0), (left, share), (left + width, share), (left + width, 0.0)]
        });
        Series { is_filled: true, ..Series::line(run.transport.label(), outline) }
    };
    let ticks = Level::all().map(|level| (level.get().into(), level.to_string()));
    let levels = Axis::with_ticks("level; its bars are in the order of the legend", -0.5..7.5, ticks.collect());
    draw(&levels, &percent_axis("share of bytes"), &Vec::from_iter(results.runs.iter().enumerate().map(bars)))
}
