//! The report's figures, as SVG.

use std::io;

use homafab_base::Level;
use homafab_controller::{Distribution, Plan};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::results::{Results, time_text};
use crate::workload::Phase;

/// Okabe and Ito's colours, which stay distinct under colour blindness.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];
const FONT: (&str, u32) = ("sans-serif", 16);
/// The most points in one curve.
const RESOLUTION: usize = 600;

/// A named curve.
type Series = (String, Vec<(f64, f64)>);

struct Axis<'a> {
    title: &'a str,
    label: &'a dyn Fn(&f64) -> String,
}

fn lines<X, Y>(x_range: X, y_range: Y, [x, y]: [Axis<'_>; 2], series: Vec<Series>) -> io::Result<String>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut svg = String::new();
    let draw = |root: DrawingArea<SVGBackend<'_>, Shift>| {
        // The legend has a strip of its own, where it hides no curve.
        let (plot, legend) = root.split_horizontally(770);
        let mut chart = ChartBuilder::on(&plot)
            .margin(12)
            .margin_right(28)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(x_range, y_range)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(RGBColor(228, 228, 228)).label_style(FONT).y_labels(6);
        mesh.x_desc(x.title).x_label_formatter(x.label).y_desc(y.title).y_label_formatter(y.label).draw()?;
        for (((name, points), colour), row) in series.into_iter().zip(COLOURS.iter().cycle()).zip(1..) {
            chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
            legend.draw(&PathElement::new([(0, 22 * row), (20, 22 * row)], colour.stroke_width(3)))?;
            legend.draw(&Text::new(name, (26, 22 * row - 6), FONT))?;
        }
        root.present()
    };
    draw(SVGBackend::with_string(&mut svg, (900, 320)).into_drawing_area()).map_err(io::Error::other)?;
    Ok(svg)
}

/// A curve ends below 100% by the share of its messages that failed.
pub(super) fn latency_cdf(results: &Results<'_>, entry: usize) -> io::Result<String> {
    let curve = |run: &crate::Run| {
        let samples = results.workload.samples(&run.records, entry, Phase::Measured);
        let mut micros: Vec<_> =
            samples.iter().filter_map(|(_, record)| Some(record.latency()?.as_secs_f64() * 1e6)).collect();
        micros.sort_by(f64::total_cmp);
        let step = micros.len().div_ceil(RESOLUTION);
        // The slowest few are all kept, since the tail is what matters.
        let kept = micros.iter().enumerate().filter(|(rank, _)| rank % step == 0 || rank + 20 >= micros.len());
        let point = |(rank, micros): (usize, &f64)| {
            [rank, rank + 1].map(|below| (micros.max(0.1), 100.0 * below as f64 / samples.len() as f64))
        };
        (run.transport.to_string(), kept.flat_map(point).collect::<Vec<_>>())
    };
    let series: Vec<Series> = results.runs.iter().map(curve).collect();
    let times = || series.iter().flat_map(|(_, points)| points).map(|(micros, _)| micros.log10());
    let (low, high) =
        (times().reduce(f64::min).unwrap_or(0.0).floor(), times().reduce(f64::max).unwrap_or(0.0).floor() + 1.0);
    let axes = [
        Axis { title: "latency", label: &|micros| time_text(*micros).replace(".00 ", " ").replace(".0 ", " ") },
        Axis { title: "messages done", label: &|percent| format!("{percent:.0}%") },
    ];
    lines((10f64.powf(low)..10f64.powf(high)).log_scale(), 0.0..100.0, axes, series)
}

pub(super) fn queue_depth(results: &Results<'_>) -> io::Result<String> {
    let curve = |run: &crate::Run| {
        let point = |(index, bytes)| (index as f64 * run.queue_depth.interval_us / 1e6, bytes as f64 / 1e3);
        (run.transport.to_string(), run.queue_depth.totals().enumerate().map(point).collect::<Vec<_>>())
    };
    let series: Vec<Series> = results.runs.iter().map(curve).collect();
    let end = series.iter().filter_map(|(_, points)| points.last()).map(|(seconds, _)| *seconds).fold(1e-6, f64::max);
    let axes = [
        Axis { title: "seconds", label: &|seconds| format!("{}", (seconds * 1e6).round() / 1e6) },
        Axis { title: "KB queued", label: &|kilobytes| format!("{kilobytes:.0}") },
    ];
    lines(0.0..end, 0.0..results.experiment.topology.buffer.0 as f64 / 1e3, axes, series)
}

fn bytes_label(bytes: &f64) -> String {
    homafab_base::ByteSize(bytes.round() as u64).to_string()
}

/// The next power of ten above every size.
fn decade_above(size: f64) -> f64 {
    10f64.powf(size.max(1.0).log10().floor() + 1.0)
}

/// Draws the CDFs of messages and of unscheduled bytes, with a line at each cutoff, as an SVG file.
pub fn cutoffs_chart(sizes: &Distribution, plan: &Plan) -> io::Result<String> {
    let end = decade_above(sizes.max() as f64);
    let curve = |name: &str, share: &dyn Fn(f64) -> f64| {
        let sizes = (0..=RESOLUTION).map(|step| end.powf(step as f64 / RESOLUTION as f64));
        (name.to_owned(), sizes.map(|size| (size, 100.0 * share(size))).collect())
    };
    let cap = f64::from(plan.unsched_bytes);
    let unscheduled = sizes.bytes_up_to(f64::INFINITY, cap);
    let curves = [
        curve("messages", &|size| sizes.share_up_to(size)),
        curve("unsched. bytes", &|size| sizes.bytes_up_to(size, cap) / unscheduled),
    ];
    let cutoffs = plan.levels.iter().filter_map(|level| {
        let size = level.max_bytes?;
        Some((format!("{}: to {size}", level.level), vec![(size.into(), 0.0), (size.into(), 100.0)]))
    });
    let axes = [
        Axis { title: "message size", label: &bytes_label },
        Axis { title: "share up to that size", label: &|percent| format!("{percent:.0}%") },
    ];
    lines((1.0..end).log_scale(), 0.0..100.0, axes, curves.into_iter().chain(cutoffs).collect())
}

pub(super) fn cutoffs_over_time(results: &Results<'_>) -> io::Result<String> {
    let changes: Vec<_> = results.runs.iter().flat_map(|run| &run.cutoff_changes).collect();
    let busiest = changes.iter().max_by_key(|change| change.decision.plan.mean_bytes as u64 * change.decision.messages);
    let own =
        changes.iter().filter(|change| Some(change.decision.destination) == busiest.map(|c| c.decision.destination));
    let plans: Vec<_> =
        [(0.0, &results.plan)].into_iter().chain(own.map(|c| (c.at_us.max(0.0) / 1e6, &c.decision.plan))).collect();
    let end = plans.iter().map(|(at, _)| *at).fold(results.experiment.duration.0.as_secs_f64(), f64::max);
    let limits = plans.iter().flat_map(|(_, plan)| &plan.levels).filter_map(|level| level.max_bytes);
    // A level with no limit, or one left to scheduled bytes, is drawn at the top.
    let top = decade_above(limits.max().unwrap_or(1).into());
    let curve = |level: Level| {
        let ends = plans.iter().skip(1).map(|(at, _)| *at).chain([end]);
        let steps = plans
            .iter()
            .zip(ends)
            .map(|((at, plan), until)| (*at, until, f64::from(plan.cutoffs.0[level.index()]).min(top)));
        (format!("level {level}"), steps.flat_map(|(at, until, size)| [(at, size), (until, size)]).collect::<Vec<_>>())
    };
    let curves =
        Level::all().rev().map(curve).filter(|(_, points)| points.iter().any(|(_, size)| (1.0..top).contains(size)));
    let axes = [
        Axis { title: "seconds", label: &|seconds| format!("{seconds:.1}") },
        Axis { title: "cutoff", label: &bytes_label },
    ];
    lines(0.0..end, (1.0..top).log_scale(), axes, curves.collect())
}
