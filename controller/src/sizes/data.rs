//! What the numbers in a file's first rows show about its columns.

use super::Kind;
use super::numbers::{self, is_number, is_whole};
use super::rows::Row;

/// The sampled rows below the header.
pub(super) struct Data<'a> {
    pub rows: &'a [Row],
    /// The columns that are not empty.
    pub columns: Vec<usize>,
    /// The decimal mark, if any cell shows it.
    pub decimal: Option<char>,
    is_whole_file: bool,
}

impl<'a> Data<'a> {
    pub(super) fn new(rows: &'a [Row], is_whole_file: bool) -> Self {
        let mut numbers = rows.iter().flat_map(|row| &row.cells).filter(|cell| is_number(cell));
        let decimal = numbers.find_map(|cell| numbers::decimal_mark(cell));
        let filled = |row: &Row| (0..row.cells.len()).filter(|at| !row.cell(*at).is_empty()).collect::<Vec<_>>();
        let columns = rows.iter().map(filled).max_by_key(Vec::len).unwrap_or_default();
        Self { rows, columns, decimal, is_whole_file }
    }

    pub(super) fn values(&self, column: usize) -> Vec<f64> {
        let full_rows = self.rows.iter().filter(|row| row.cells.len() > 1);
        full_rows
            .filter_map(|row| numbers::number(row.cell(column), self.decimal.unwrap_or('.')))
            .map(|number| number.value)
            .collect()
    }

    pub(super) fn others(&self, column: usize) -> Vec<usize> {
        self.columns.iter().copied().filter(|other| *other != column).collect()
    }

    /// Whether a column is all fractions of 1, which sizes cannot be.
    pub(super) fn is_fractions(&self, column: usize) -> bool {
        let values = self.values(column);
        values.iter().all(|value| *value <= 1.0) && values.iter().any(|value| value.fract() != 0.0)
    }

    /// Whether sizes repeat in no order, as in a log and not in a table.
    pub(super) fn is_log(&self, size: usize) -> bool {
        let mut sizes = self.values(size);
        let was_sorted = sizes.is_sorted();
        sizes.sort_by(f64::total_cmp);
        !was_sorted && sizes.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// A column that rises with the sizes to 1 or 100 is a CDF, and fractions that add up to that are a histogram.
    fn evident_kind(&self, size: usize, column: usize) -> Option<Kind> {
        let (mut sizes, mut weights) = (self.values(size), self.values(column));
        if sizes.first() > sizes.last() {
            sizes.reverse();
            weights.reverse();
        }
        let last = *weights.last()?;
        let rises = sizes.is_sorted() && weights.is_sorted() && weights.iter().any(|w| 0.0 < *w && *w < last);
        if rises && (is_whole(last) || !self.is_whole_file && last < 100.0) {
            return Some(Kind::Cdf);
        }
        let are_shares = weights.iter().any(|weight| weight.fract() != 0.0) && is_whole(weights.iter().sum());
        (are_shares && !self.is_log(size)).then_some(Kind::Histogram)
    }

    /// The one of `candidates` whose numbers can only be weights. A CDF is preferred.
    pub(super) fn evident_weights(&self, size: usize, candidates: &[usize]) -> Option<(usize, Kind)> {
        let evident = candidates.iter().filter_map(|&column| Some((column, self.evident_kind(size, column)?)));
        evident.max_by_key(|(_, kind)| *kind == Kind::Cdf)
    }
}
