//! Draws one figure, as SVG.

use std::io;

use plotters::coord::Shift;
use plotters::coord::cartesian::Cartesian2d;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::axis::Axis;

/// The most curves that one figure tells apart.
pub(super) const MAX_CURVES: usize = 16;
/// Okabe and Ito's colours and then Paul Tol's, which stay distinct under the common kinds of colour blindness.
/// Each has its own pattern of dashes too, for print and for the other kinds.
const PENS: [(RGBColor, &str); MAX_CURVES] = [
    (RGBColor(0, 114, 178), "none"),
    (RGBColor(213, 94, 0), "10 4"),
    (RGBColor(0, 158, 115), "2 3"),
    (RGBColor(204, 121, 167), "12 3 2 3"),
    (RGBColor(230, 159, 0), "5 5"),
    (RGBColor(86, 180, 233), "20 4"),
    (RGBColor(1, 1, 1), "8 3 2 3 2 3"),
    (RGBColor(150, 150, 150), "none"),
    (RGBColor(51, 34, 136), "2 7"),
    (RGBColor(136, 34, 85), "14 3 6 3"),
    (RGBColor(153, 153, 51), "2 2 2 8"),
    (RGBColor(68, 170, 153), "10 10"),
    (RGBColor(17, 119, 51), "5 2"),
    (RGBColor(170, 68, 153), "20 3 2 3 2 3"),
    (RGBColor(204, 102, 119), "5 2 5 9"),
    (RGBColor(102, 17, 0), "28 7"),
];
pub(super) const FONT: (&str, u32) = ("sans-serif", 21);
const GRID: RGBColor = RGBColor(228, 228, 228);
const EVENT: RGBColor = RGBColor(70, 70, 70);
/// In pixels, without the legend. A phone shows it at half the size, where the text can still be read.
const WIDTH: u32 = 680;
const HEIGHT: u32 = 340;
/// About what a letter takes, and what a line of the legend does.
const LETTER: i32 = 9;
const LINE: i32 = 24;
const SWATCH: i32 = 44;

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

pub(super) fn xs(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|(x, _)| *x)
}

pub(super) fn ys(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|(_, y)| *y)
}

/// Something that happened to the fabric.
#[derive(PartialEq)]
pub(super) struct Event {
    pub at: f64,
    pub title: String,
}

/// An item of the legend.
pub(super) struct Key {
    pub name: String,
    pub style: ShapeStyle,
}

impl Key {
    pub(super) fn new(name: &str, style: ShapeStyle) -> Self {
        Self { name: name.into(), style }
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<&'a Axis, &'a Axis>>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<io::Error>>;

pub(super) fn axes<'a, 'b: 'a>(area: &'a Area<'b>, x: &'a Axis, y: &'a Axis) -> Drawn<Chart<'a, 'b>> {
    let mut chart = ChartBuilder::on(area)
        .margin_top(22)
        .margin_right(32)
        .margin_left(8)
        .x_label_area_size(54)
        .y_label_area_size(96)
        .build_cartesian_2d(x, y)?;
    chart.configure_mesh().x_desc(&x.title).y_desc(&y.title).label_style(FONT).bold_line_style(GRID).draw()?;
    Ok(chart)
}

/// Draws an upright line at each event, under the number that the legend explains.
pub(super) fn mark_events<'a, 'b: 'a>(chart: &mut Chart<'a, 'b>, y: &Axis, events: &[Event]) -> Drawn {
    let (span, above) = (y.range(), TextStyle::from(FONT).pos(Pos::new(HPos::Center, VPos::Bottom)));
    for (event, number) in events.iter().zip(1..) {
        chart.draw_series([PathElement::new([(event.at, span.start), (event.at, span.end)], EVENT.stroke_width(2))])?;
        // Events at one instant share the first one's number.
        if events.iter().find(|other| other.at == event.at) == Some(event) {
            chart.draw_series([Text::new(format!("{number}"), (event.at, span.end), &above)])?;
        }
    }
    Ok(())
}

/// A figure whose legend is below it, where it hides no curve and leaves a phone the whole width.
pub(super) fn figure(keys: &[Key], events: &[Event], draw: impl FnOnce(&Area<'_>) -> Drawn) -> io::Result<String> {
    let events = events.iter().zip(1..).map(|(event, number)| (format!("{number}: {}", event.title), EVENT.into()));
    let (mut legend, mut x, mut y) = (Vec::new(), 0, 0);
    for (name, style) in keys.iter().map(|key| (key.name.clone(), key.style)).chain(events) {
        let name = String::from_iter(name.chars().take(((WIDTH as i32 - SWATCH) / LETTER) as usize));
        let width = SWATCH + 32 + LETTER * name.chars().count() as i32;
        if x > 0 && x + width > WIDTH as i32 {
            (x, y) = (0, y + LINE);
        }
        legend.push((name, style, x, y + LINE - 8));
        x += width;
    }
    let mut svg = String::new();
    let draw_all = |root: Area<'_>| {
        root.fill(&WHITE)?;
        let (plot, below) = root.split_vertically(HEIGHT);
        draw(&plot)?;
        let beside = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        for (name, style, x, y) in legend {
            below.draw(&PathElement::new([(x, y), (x + SWATCH, y)], style))?;
            below.draw_text(&name, &beside, (x + SWATCH + 6, y))?;
        }
        root.present()
    };
    let size = (WIDTH, HEIGHT + (y + LINE + 4) as u32);
    draw_all(SVGBackend::with_string(&mut svg, size).into_drawing_area()).map_err(io::Error::other)?;
    Ok(svg)
}

pub(super) fn draw(x: &Axis, y: &Axis, series: &[Series]) -> io::Result<String> {
    draw_with_events(x, y, series, &[])
}

pub(super) fn draw_with_events(x: &Axis, y: &Axis, series: &[Series], events: &[Event]) -> io::Result<String> {
    let pens = || series.iter().zip(PENS.iter().cycle());
    let key = |(series, (colour, _)): (&Series, &(RGBColor, _))| {
        Key::new(&series.name, colour.stroke_width(if series.is_filled { 12 } else { 3 }))
    };
    let mut svg = figure(&Vec::from_iter(pens().map(key)), events, |area| {
        let mut chart = axes(area, x, y)?;
        // The first is Homa's as a rule, and it should lie on top.
        for (series, (colour, _)) in Vec::from_iter(pens()).into_iter().rev() {
            let known = series.points.iter().filter(|(across, up)| !across.is_nan() && !up.is_nan()).copied();
            if series.is_filled {
                chart.draw_series([Polygon::new(Vec::from_iter(known), colour)])?;
            } else {
                chart.draw_series(LineSeries::new(known, colour.stroke_width(2)))?;
            }
        }
        mark_events(&mut chart, y, events)
    })?;
    // plotters would draw each dash as an element of its own. It has escaped any quotes in users' text.
    for (_, (RGBColor(red, green, blue), dashes)) in pens().take(MAX_CURVES).filter(|(series, _)| !series.is_filled) {
        let stroke = format!("stroke=\"#{red:02X}{green:02X}{blue:02X}\"");
        svg = svg.replace(&stroke, &format!("{stroke} stroke-dasharray=\"{dashes}\""));
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::axis::plain;

    #[test]
    fn any_numbers_give_a_figure_of_modest_size() {
        let values = [f64::NAN, f64::NEG_INFINITY, -1.0, 0.0, 1e-300, 1.0, 1.0 + 1e-15, 30.0, 1e17, f64::MAX];
        let pairs = values.iter().flat_map(|a| values.iter().map(move |b| vec![(*a, *b), (*b, *a)]));
        for points in pairs.chain([Vec::new()]) {
            let series = [Series::line("a", points.clone())];
            let (x, y) = (Axis::linear("x", xs(&series), plain), Axis::log("y", ys(&series), plain));
            assert!(draw(&x, &y, &series).unwrap().len() < 20_000, "{points:?}");
        }
    }

    #[test]
    fn a_figure_may_have_no_curve_and_no_tick() {
        let axis = Axis::with_ticks("nothing", -0.3..-0.7, Vec::new());
        assert!(draw(&axis, &axis, &[]).unwrap().contains("nothing"));
    }

    #[test]
    fn curves_differ_in_their_dashes_as_well_as_their_colours() {
        let series = ["a", "b"].map(|name| Series::line(name, [(0.0, 0.0), (1.0, 1.0)]));
        let axis = Axis::linear("x", xs(&series), plain);
        // Once for the curve, and once for its key.
        assert_eq!(draw(&axis, &axis, &series).unwrap().matches("stroke-dasharray=\"10 4\"").count(), 2);
    }

    #[test]
    fn names_stay_text() {
        let axis = Axis::with_ticks("<b>", 0.0..1.0, vec![(0.5, "<b>".into())]);
        let svg = draw(&axis, &axis, &[Series::line("<b>", [])]).unwrap();
        assert_eq!(svg.matches("&lt;b&gt;").count(), 5);
    }
}
