//! The report's figures, as SVG.

use std::io;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::results::{Results, time_text};
use crate::workload::Phase;

/// Okabe and Ito's colours, which stay distinct under colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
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

fn lines<X>(x_range: X, y_max: f64, [x, y]: [Axis<'_>; 2], series: Vec<Series>) -> io::Result<String>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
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
            .build_cartesian_2d(x_range, 0.0..y_max)?;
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
    lines((10f64.powf(low)..10f64.powf(high)).log_scale(), 100.0, axes, series)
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
    lines(0.0..end, results.experiment.topology.buffer.0 as f64 / 1e3, axes, series)
}
