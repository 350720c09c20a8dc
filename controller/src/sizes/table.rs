//! Tables of sizes and weights: CDFs and histograms.

use super::layout::Layout;
use super::{Interpolation, Kind, Line, ReadOptions, Reading, SizesError, cells};
use crate::{Distribution, Segment};

/// A table is held whole, so it has a limit where a list has none.
const MAX_ROWS: usize = 1_000_000;
/// How near to 1 or 100 a rounded CDF ends, and how near two means are to count as one.
const TOLERANCE: f64 = 1e-3;

#[derive(Clone, Copy)]
struct Row {
    line: u64,
    size: f64,
    weight: f64,
}

fn is_near(value: f64, expected: f64) -> bool {
    (value - expected).abs() <= TOLERANCE * expected
}

fn is_whole(total: f64) -> bool {
    is_near(total, 1.0) || is_near(total, 100.0)
}

fn first_fall(rows: &[Row]) -> Option<&[Row]> {
    rows.windows(2).find(|pair| pair[1].weight < pair[0].weight)
}

pub(super) fn read(
    layout: &Layout,
    lines: impl Iterator<Item = Result<Line, SizesError>>,
    options: &ReadOptions,
) -> Result<Reading, SizesError> {
    let (mut columns, mut unit) = (vec![Vec::new(); layout.weights.len()], layout.unit);
    let size_column = layout.sizes.iter().flatten().next().copied().unwrap_or(0);
    for line in lines {
        let Line { number: line, text } = line?;
        let (cells, here) = (cells::split(&text, layout.separator), |message: String| SizesError::at(line, message));
        let size = layout.size(cells.get(size_column), &mut unit).map_err(here)?;
        for (rows, column) in columns.iter_mut().zip(&layout.weights) {
            if rows.len() == MAX_ROWS {
                return Err(here(format!("a table has at most {MAX_ROWS} rows; a plain list of sizes may be longer")));
            }
            rows.push(Row {
                line,
                size,
                weight: cells::checked(cells.get(*column), layout.decimal, "weight").map_err(here)?.value,
            });
        }
    }
    let mut rows = weight_column(columns);
    let kind = layout.kind.map_or_else(|| kind_of(&rows), Ok)?;
    if kind == Kind::Cdf {
        difference(&mut rows, options.kind.is_some())?;
    } else {
        rows.sort_by(|a, b| a.size.total_cmp(&b.size));
    }

    let [step, linear] = [Interpolation::Step, Interpolation::Linear]
        .map(|how| Distribution::new(segments(&rows, how)).map_or(0.0, |d| d.mean()));
    let stated = layout.stated_mean.filter(|mean| is_near(step, *mean) || is_near(linear, *mean));
    let by_mean = stated.map(|mean| {
        if (step - mean).abs() <= (linear - mean).abs() { Interpolation::Step } else { Interpolation::Linear }
    });
    // A row with no messages at the top of a CDF is there to give the first line its start.
    let by_shape = if kind == Kind::Cdf && rows[0].weight == 0.0 { Interpolation::Linear } else { Interpolation::Step };
    let settled = options.interpolation.or(by_mean);
    let interpolation = settled.unwrap_or(by_shape);

    let mut reading = Reading {
        interpolation,
        ..Reading::new(segments(&rows, interpolation), kind, rows.len() as u64, unit, options)?
    };
    if settled.is_none() && (step - linear).abs() > 0.01 * step {
        let fix = "`--interpolate step` or `--interpolate linear` settles it";
        reading.notes.push(format!("the file does not say what lies between its rows; the mean is {step:.1} as steps and {linear:.1} as lines: {fix}"));
    }
    if let Some(mean) = layout.stated_mean.filter(|mean| !is_near(reading.mean, *mean)) {
        reading
            .notes
            .push(format!("the lone number above the table, {mean}, is not the mean as read, and was left out"));
    }
    Ok(reading)
}

/// Of several columns, one that is a whole CDF, or else the last that varies. Sizes come out rising.
fn weight_column(mut columns: Vec<Vec<Row>>) -> Vec<Row> {
    for rows in columns.iter_mut().filter(|rows| rows.is_sorted_by(|a, b| a.size > b.size)) {
        rows.reverse();
    }
    let merit = |rows: &Vec<Row>| {
        let varies = rows.iter().any(|row| row.weight != rows[0].weight);
        (varies, first_fall(rows).is_none() && rows.last().is_some_and(|last| is_whole(last.weight)))
    };
    columns.into_iter().max_by_key(merit).unwrap_or_default()
}

/// A table that could be a damaged CDF is taken for one, so that the damage is reported.
fn kind_of(rows: &[Row]) -> Result<Kind, SizesError> {
    let (first, last, total) = (rows[0], rows[rows.len() - 1], rows.iter().map(|row| row.weight).sum::<f64>());
    let (rises, are_counts) = (first_fall(rows).is_none(), rows.iter().all(|row| row.weight.fract() == 0.0));
    let is_flat = rises && rows.len() > 1 && first.weight == last.weight;
    if is_whole(last.weight) && !is_flat && (rises || !are_counts || last.weight > 1.0) {
        Ok(Kind::Cdf)
    } else if is_flat || rows.len() == 1 || are_counts && !rises || !are_counts && is_whole(total) {
        Ok(Kind::Histogram)
    } else if are_counts {
        Err(SizesError::at(
            last.line,
            "the weights only rise, but not to 1 or 100: `--kind cdf` or `--kind histogram` settles what they are",
        ))
    } else {
        Ok(Kind::Cdf)
    }
}

/// Checks a CDF, and turns it into each row's own share.
fn difference(rows: &mut [Row], may_end_anywhere: bool) -> Result<(), SizesError> {
    if let Some([before, row]) = first_fall(rows) {
        let hint = "if this is a histogram, `--kind histogram` says so";
        return Err(SizesError::at(
            row.line,
            format!("the CDF falls from {} to {}; {hint}", before.weight, row.weight),
        ));
    }
    if let Some([before, row]) = rows.windows(2).find(|pair| pair[1].size < pair[0].size) {
        return Err(SizesError::at(
            row.line,
            format!("the sizes of a CDF must rise, but {} follows {}", row.size, before.size),
        ));
    }
    if let Some(last) = rows.last().filter(|last| !may_end_anywhere && !is_whole(last.weight)) {
        return Err(SizesError::at(
            last.line,
            format!("the CDF ends at {}, not 1 or 100; `--kind cdf` scales it to fit", last.weight),
        ));
    }
    let mut below = 0.0;
    for row in rows {
        (row.weight, below) = (row.weight - below, row.weight);
    }
    Ok(())
}

fn segments(rows: &[Row], interpolation: Interpolation) -> Vec<Segment> {
    let segment = |(index, row): (usize, &Row)| {
        let start = if interpolation == Interpolation::Linear { index.saturating_sub(1) } else { index };
        Segment { low: rows[start].size, high: row.size, weight: row.weight }
    };
    rows.iter().enumerate().map(segment).collect()
}
