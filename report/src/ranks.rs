//! A job's timeline: a row for each rank, dark while it computes and light while it waits.

use std::io;

use homafab_results::Timeline;
use plotters::prelude::*;

use crate::axis::Axis;
use crate::charts::time_label;
use crate::plot::{self, Event, Key};

/// From waiting to computing. They differ in lightness, and not only in hue.
const SHADES: [(RGBColor, &str); 3] = [
    (RGBColor(253, 208, 162), "waiting"),
    (RGBColor(107, 154, 200), "some of each"),
    (RGBColor(8, 48, 107), "computing"),
];
const LABELS: usize = 8;

pub(super) fn length_us(timeline: &Timeline) -> f64 {
    timeline.interval_us * timeline.ranks.iter().map(|rank| rank.computing.len()).max().unwrap_or(0) as f64
}

fn shade(digit: u8) -> usize {
    match digit {
        ..=b'2' => 0,
        b'3'..=b'6' => 1,
        _ => 2,
    }
}

pub(super) fn chart(timeline: &Timeline, end_us: f64, events: &[Event]) -> io::Result<String> {
    let rows = timeline.ranks.len().max(1);
    let top_of = |row: usize| (rows - row) as f64;
    let labelled = timeline.ranks.iter().enumerate().step_by(rows.div_ceil(LABELS));
    let ticks = labelled.map(|(row, rank)| (top_of(row) - 0.5, rank.host.to_string()));
    let up = Axis::with_ticks("rank", 0.0..rows as f64, ticks.collect());
    let across = Axis::linear("time", [end_us].into_iter(), time_label);
    let keys = SHADES.map(|(colour, name)| Key { name: name.into(), style: colour.stroke_width(12) });
    plot::figure(&keys, events, |area| {
        let mut chart = plot::axes(area, &across, &up)?;
        for (row, rank) in timeline.ranks.iter().enumerate() {
            let mut start = 0.0;
            for stretch in rank.computing.as_bytes().chunk_by(|a, b| shade(*a) == shade(*b)) {
                let end = start + stretch.len() as f64 * timeline.interval_us;
                let corners = [(start, top_of(row)), (end, top_of(row) - 0.85)];
                chart.draw_series([Rectangle::new(corners, SHADES[shade(stretch[0])].0.filled())])?;
                start = end;
            }
        }
        plot::mark_events(&mut chart, &up, events)
    })
}
