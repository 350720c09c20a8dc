//! Draws one figure, as SVG.

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::axis::Axis;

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
const GRID: RGBColor = RGBColor(228, 228, 228);
/// In pixels, without the legend.
const WIDTH: u32 = 740;
const HEIGHT: u32 = 340;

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

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

fn draw_curves(area: &Area<'_>, x: &Axis, y: &Axis, series: &[Series]) -> Drawn {
    let mut chart = ChartBuilder::on(area)
        .margin_top(14)
        .margin_right(30)
        .margin_left(4)
        .x_label_area_size(50)
        .y_label_area_size(88)
        .build_cartesian_2d(x, y)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(&x.title).y_desc(&y.title).label_style(FONT).bold_line_style(GRID).draw()?;
    for (series, colour) in series.iter().zip(COLOURS.iter().cycle()) {
        let known = series.points.iter().filter(|(across, up)| !across.is_nan() && !up.is_nan()).copied();
        if series.is_filled {
            chart.draw_series([Polygon::new(Vec::from_iter(known), colour)])?;
        } else {
            chart.draw_series(LineSeries::new(known, colour.stroke_width(2)))?;
        }
    }
    Ok(())
}

/// plotters puts a legend inside its chart, where it would hide curves. So the legend gets an empty chart of its own.
fn draw_legend(area: &Area<'_>, series: &[Series]) -> Drawn {
    let mut chart = ChartBuilder::on(area).build_cartesian_2d(0..1, 0..1)?;
    for (series, colour) in series.iter().zip(COLOURS.iter().cycle()) {
        let swatch = |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3));
        chart.draw_series(LineSeries::new([], colour))?.label(&series.name).legend(swatch);
    }
    let position = SeriesLabelPosition::Coordinate(0, 14);
    chart.configure_series_labels().position(position).margin(0).legend_area_size(26).label_font(FONT).draw()
}

pub(super) fn draw(x: &Axis, y: &Axis, series: &[Series]) -> io::Result<String> {
    let longest_name = series.iter().map(|series| series.name.chars().count()).fold(14, usize::max).min(80);
    let legend_width = 30 + 7 * longest_name as u32;
    let mut svg = String::new();
    let draw_all = |root: Area<'_>| {
        root.fill(&WHITE)?;
        let (plot, legend) = root.split_horizontally(WIDTH);
        draw_curves(&plot, x, y, series)?;
        draw_legend(&legend, series)?;
        root.present()
    };
    draw_all(SVGBackend::with_string(&mut svg, (WIDTH + legend_width, HEIGHT)).into_drawing_area())
        .map_err(io::Error::other)?;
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
    fn names_stay_text() {
        let axis = Axis::with_ticks("<b>", 0.0..1.0, vec![(0.5, "<b>".into())]);
        let svg = draw(&axis, &axis, &[Series::line("<b>", [])]).unwrap();
        assert_eq!(svg.matches("&lt;b&gt;").count(), 5);
    }
}
