//! An axis for plotters: one of its scales, with ends and labels that suit the values.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

/// Values from a file are kept within this, whatever it says. plotters would loop or panic on NaN and infinity.
const SANE: Range<f64> = 1e-9..1e18;
/// As many labels as fit side by side.
const MAX_TICKS: usize = 7;

enum Scale {
    Linear(RangedCoordf64),
    Log(LogCoord<f64>),
}

pub(super) struct Axis {
    pub title: String,
    scale: Scale,
    /// Each value that gets a grid line, with its label.
    ticks: Vec<(f64, String)>,
}

/// From the least value to the greatest.
fn extent(values: impl Iterator<Item = f64>) -> Range<f64> {
    let sane = values.filter(|value| !value.is_nan()).map(|value| value.clamp(SANE.start, SANE.end));
    sane.map(|value| value..value).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(1.0..1.0)
}

/// A number with no more digits than it needs.
pub(super) fn plain(value: f64) -> String {
    format!("{}", format!("{value:.5e}").parse().unwrap_or(value))
}

impl Axis {
    pub(super) fn with_ticks(title: &str, span: Range<f64>, ticks: Vec<(f64, String)>) -> Self {
        Self { title: title.into(), scale: Scale::Linear(span.into()), ticks }
    }

    /// From zero to just past the greatest value.
    pub(super) fn linear(title: &str, values: impl Iterator<Item = f64>, label: impl Fn(f64) -> String) -> Self {
        let span = 0.0..1.02 * extent(values).end;
        let ticks = RangedCoordf64::from(span.clone()).key_points(MAX_TICKS);
        Self::with_ticks(title, span, ticks.into_iter().map(|at| (at, label(at))).collect())
    }

    /// Between round numbers that hold the values.
    pub(super) fn log(title: &str, values: impl Iterator<Item = f64>, label: impl Fn(f64) -> String) -> Self {
        let Range { start: least, end: most } = extent(values);
        // plotters marks whole decades, which would leave slowdowns of 1 to 3 with a single label.
        let multiples: &[f64] = match most / least {
            ..=5.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
            ..=100.0 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let decades = least.log10().floor() as i32 - 1..=most.log10().ceil() as i32 + 1;
        let round: Vec<_> = decades.flat_map(|power| multiples.iter().map(move |by| by * 10f64.powi(power))).collect();
        let first = round.partition_point(|at| *at <= least) - 1;
        let last = round.partition_point(|at| *at < most).max(first + 1);
        Self {
            title: title.into(),
            scale: Scale::Log((round[first]..round[last]).log_scale().into()),
            ticks: round[first..=last].iter().map(|at| (*at, label(*at))).collect(),
        }
    }
}

impl Ranged for &Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    /// A value beyond an end is drawn at that end.
    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let value = value.max(self.range().start).min(self.range().end);
        match &self.scale {
            Scale::Linear(scale) => scale.map(&value, pixels),
            Scale::Log(scale) => scale.map(&value, pixels),
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        // plotters asks a second time, for a finer grid.
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.iter().map(|(at, _)| *at).collect() }
    }

    fn range(&self) -> Range<f64> {
        match &self.scale {
            Scale::Linear(scale) => scale.range(),
            Scale::Log(scale) => scale.range(),
        }
    }
}

impl ValueFormatter<f64> for &Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(at, _)| at == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
