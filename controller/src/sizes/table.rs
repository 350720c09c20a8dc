//! Tables of sizes and weights: CDFs and histograms.

use std::collections::HashSet;

use super::layout::Layout;
use super::numbers::{is_near, is_whole};
use super::rows::Row;
use super::{Interpolation, Kind, ReadOptions, Reading, SizesError};
use crate::{Distribution, Segment};

/// A table is held whole, so it has a limit where a list has none.
const MAX_ROWS: usize = 1_000_000;

#[derive(Clone, Copy)]
struct Point {
    line: u64,
    size: f64,
    weight: f64,
}

fn first_fall(rows: &[Point]) -> Option<&[Point]> {
    rows.windows(2).find(|pair| pair[1].weight < pair[0].weight)
}

pub(super) fn read(
    layout: &Layout,
    input: impl Iterator<Item = Result<Row, SizesError>>,
    options: &ReadOptions,
) -> Result<Reading, SizesError> {
    let (mut columns, mut unit) = (vec![Vec::new(); layout.weights.len()], layout.unit);
    for row in input {
        let row = row?;
        let size = layout.size(&row, layout.sizes[0], &mut unit)?;
        for (points, column) in columns.iter_mut().zip(&layout.weights) {
            if points.len() == MAX_ROWS {
                let limit = format!("a table has at most {MAX_ROWS} rows; a plain list of sizes may be longer");
                return Err(SizesError::at(row.line, limit));
            }
            points.push(Point { line: row.line, size, weight: layout.weight(&row, *column)? });
        }
    }
    let has_rival_columns = columns.iter().filter(|points| varies(points)).count() > 1;
    let (column, mut rows) = weight_column(columns).ok_or_else(|| SizesError::new("the table has no rows"))?;
    let mut notes = Vec::new();
    if layout.is_by_position {
        check_position(&rows, layout.kind, has_rival_columns)?;
    }
    let kind = layout.kind.map_or_else(|| kind_of(&rows), Ok)?;
    // A CDF shows by its shape which column is which. A histogram in no order of size does not.
    let is_unsorted = kind == Kind::Histogram && !rows.is_sorted_by(|a, b| a.size <= b.size);
    if has_rival_columns || layout.is_by_position && (is_unsorted || layout.sizes[0] > layout.weights[column]) {
        let (sizes, weights) = (layout.sizes[0] + 1, layout.weights[column] + 1);
        notes.push(format!(
            "the sizes are from column {sizes}, weighted by column {weights}; `--column N` picks other sizes"
        ));
    }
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
    reading.notes.append(&mut notes);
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

fn varies(rows: &[Point]) -> bool {
    rows.iter().any(|row| row.weight != rows[0].weight)
}

fn is_whole_cdf(rows: &[Point]) -> bool {
    first_fall(rows).is_none() && rows.last().is_some_and(|last| is_whole(last.weight))
}

/// Of several columns, one that is a whole CDF, or else the last that varies, with its index. Falling sizes are reversed.
fn weight_column(mut columns: Vec<Vec<Point>>) -> Option<(usize, Vec<Point>)> {
    for rows in columns.iter_mut().filter(|rows| rows.is_sorted_by(|a, b| a.size > b.size)) {
        rows.reverse();
    }
    let filled = columns.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    filled.max_by_key(|(_, rows)| (varies(rows), is_whole_cdf(rows)))
}

/// Refuses a table with no names whose numbers suggest that it is not sizes followed by their weights.
fn check_position(rows: &[Point], kind: Option<Kind>, has_rival_columns: bool) -> Result<(), SizesError> {
    let last = rows[rows.len() - 1];
    if is_whole_cdf(rows) || kind == Some(Kind::Histogram) {
        return Ok(());
    }
    let both_rise = rows.len() > 1 && rows.is_sorted_by(|a, b| a.size <= b.size && a.weight <= b.weight);
    if both_rise && varies(rows) && is_whole(last.size) {
        let problem = "the first column ends like a CDF, so it may not be the sizes: `--column 1` or `--column 2` says \
                       which is, with `--kind histogram` if the other has counts";
        return Err(SizesError::at(last.line, problem));
    }
    let are_shares =
        rows.iter().any(|row| row.weight.fract() != 0.0) && is_whole(rows.iter().map(|row| row.weight).sum());
    // What ends at 1 or 100 is a damaged CDF, and the damage is the better thing to report.
    if kind.is_some()
        || are_shares
        || is_whole(last.weight) && rows.is_sorted_by(|a, b| a.size <= b.size) && varies(rows)
    {
        return Ok(());
    }
    let mut sizes = HashSet::new();
    if has_rival_columns || !rows.iter().all(|row| sizes.insert(row.size.to_bits())) {
        let problem = "with no header, this may be a log or a histogram: `--column N` reads one message from each row, \
                       and `--kind histogram` reads sizes and counts";
        return Err(SizesError::at(rows[0].line, problem));
    }
    Ok(())
}

/// A table that could be a damaged CDF is taken for one, so that the damage is reported.
fn kind_of(rows: &[Point]) -> Result<Kind, SizesError> {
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
fn difference(rows: &mut [Point], may_end_anywhere: bool) -> Result<(), SizesError> {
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

fn segments(rows: &[Point], interpolation: Interpolation) -> Vec<Segment> {
    let segment = |(index, row): (usize, &Point)| {
        let start = if interpolation == Interpolation::Linear { index.saturating_sub(1) } else { index };
        Segment { low: rows[start].size, high: row.size, weight: row.weight }
    };
    rows.iter().enumerate().map(segment).collect()
}
