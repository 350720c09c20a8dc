//! Draws one figure, as SVG.

use std::io;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

/// Okabe and Ito's colours and then four of Paul Tol's, which stay distinct under colour blindness.
pub(super) const COLOURS: [RGBColor; 12] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
    RGBColor(51, 34, 136),
    RGBColor(136, 34, 85),
    RGBColor(153, 153, 51),
    RGBColor(68, 170, 153),
];
const FONT: (&str, u32) = ("sans-serif", 16);
const PLOT: (u32, u32) = (740, 340);
/// Values from a file are kept within this, whatever it says.
const SANE: Range<f64> = 1e-9..1e18;

pub(super) struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    /// Whether the points are the outline of a shape.
    pub is_filled: bool,
}

impl Series {
    pub(super) fn line(name: impl ToString, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.to_string(), points: points.into_iter().collect(), is_filled: false }
    }
}

pub(super) struct Axis {
    title: String,
    is_log: bool,
    /// In drawing units: the value, or its logarithm.
    span: Range<f64>,
    ticks: Vec<(f64, String)>,
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let sane = values.map(|value| value.clamp(SANE.start, SANE.end));
    sane.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

/// A number with no more digits than it needs.
pub(super) fn plain(value: f64) -> String {
    format!("{}", format!("{value:.5e}").parse().unwrap_or(value))
}

impl Axis {
    pub(super) fn with_ticks(title: &str, span: Range<f64>, ticks: Vec<(f64, String)>) -> Self {
        Self { title: title.into(), is_log: false, span, ticks }
    }

    /// From zero to a round number that holds the values.
    pub(super) fn linear(title: &str, values: impl Iterator<Item = f64>, label: impl Fn(f64) -> String) -> Self {
        let most = extent(values).1;
        let unit = 10f64.powf((most / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * unit)
            .into_iter()
            .find(|step| most / step <= 6.0)
            .unwrap_or(10.0 * unit);
        let steps = (most / step - 1e-9).ceil().max(1.0);
        let ticks = (0..=steps as u32).map(|index| f64::from(index) * step).map(|at| (at, label(at))).collect();
        Self::with_ticks(title, 0.0..steps * step, ticks)
    }

    /// Between round numbers that hold the values.
    pub(super) fn log(title: &str, values: impl Iterator<Item = f64>, label: impl Fn(f64) -> String) -> Self {
        let (least, most) = extent(values);
        let factors: &[f64] = match most / least {
            ..=5.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
            ..=100.0 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let round: Vec<_> =
            (-10..=19).flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power))).collect();
        let first = round.partition_point(|at| *at <= least).saturating_sub(1);
        let last = round.partition_point(|at| *at < most).max(first + 1);
        let ticks = round[first..=last].iter().map(|at| (at.log10(), label(*at))).collect();
        Self { is_log: true, ..Self::with_ticks(title, round[first].log10()..round[last].log10(), ticks) }
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(&self, drawn: f64) -> f64 {
        ((drawn - self.span.start) / (self.span.end - self.span.start)).clamp(0.0, 1.0)
    }

    fn place(&self, value: f64) -> f64 {
        self.share(if self.is_log { value.max(SANE.start).log10() } else { value })
    }
}

pub(super) fn xs(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|(x, _)| *x)
}

pub(super) fn ys(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|(_, y)| *y)
}

pub(super) fn draw(x: &Axis, y: &Axis, series: &[Series]) -> io::Result<String> {
    use plotters::style::text_anchor::{HPos, Pos, VPos};
    let text = |across, down| TextStyle::from(FONT).pos(Pos::new(across, down));
    let draw = |root: DrawingArea<SVGBackend<'_>, Shift>| {
        root.fill(&WHITE)?;
        // The legend has a strip of its own, where it hides no curve.
        let (plot, legend) = root.split_horizontally(PLOT.0);
        let chart = ChartBuilder::on(&plot)
            .margin(14)
            .margin_left(90)
            .margin_bottom(50)
            .margin_right(30)
            .build_cartesian_2d(0.0..1.0, 0.0..1.0)?;
        let (area, pixel) = (chart.plotting_area(), |x, y| chart.backend_coord(&(x, y)));
        let grid = RGBColor(228, 228, 228);
        for (at, label) in x.ticks.iter().map(|(at, label)| (x.share(*at), label)) {
            area.draw(&PathElement::new([(at, 0.0), (at, 1.0)], grid))?;
            root.draw_text(label, &text(HPos::Center, VPos::Top), (pixel(at, 0.0).0, pixel(at, 0.0).1 + 8))?;
        }
        for (at, label) in y.ticks.iter().map(|(at, label)| (y.share(*at), label)) {
            area.draw(&PathElement::new([(0.0, at), (1.0, at)], grid))?;
            root.draw_text(label, &text(HPos::Right, VPos::Center), (pixel(0.0, at).0 - 8, pixel(0.0, at).1))?;
        }
        area.draw(&PathElement::new([(0.0, 1.0), (0.0, 0.0), (1.0, 0.0)], BLACK))?;
        let (middle, centred) = (pixel(0.5, 0.5), text(HPos::Center, VPos::Center));
        root.draw_text(&x.title, &centred, (middle.0, PLOT.1 as i32 - 12))?;
        root.draw_text(&y.title, &centred.transform(FontTransform::Rotate270), (14, middle.1))?;
        for ((series, colour), row) in series.iter().zip(COLOURS.iter().cycle()).zip(1..) {
            let points: Vec<_> = series.points.iter().map(|(across, up)| (x.place(*across), y.place(*up))).collect();
            match series.is_filled {
                true => area.draw(&Polygon::new(points, colour))?,
                false => area.draw(&PathElement::new(points, colour.stroke_width(2)))?,
            }
            legend.draw(&PathElement::new([(0, 22 * row), (20, 22 * row)], colour.stroke_width(3)))?;
            legend.draw_text(&series.name, &text(HPos::Left, VPos::Center), (26, 22 * row))?;
        }
        root.present()
    };
    let longest = series.iter().map(|series| series.name.chars().count()).fold(14, usize::max).min(80);
    let mut svg = String::new();
    draw(SVGBackend::with_string(&mut svg, (PLOT.0 + 30 + 7 * longest as u32, PLOT.1)).into_drawing_area())
        .map_err(io::Error::other)?;
    Ok(svg)
}
