//! Lists of sizes, in memory that does not grow with their length.

use std::collections::BTreeMap;

use super::layout::Layout;
use super::{Kind, Line, ReadOptions, Reading, SizesError, cells};
use crate::Segment;

/// Sizes below 2^17 are kept exactly. Longer ones share a bin with those within 1 part in 4,096.
const EXACT_BITS: u32 = 17;
const KEPT_BITS: u32 = 13;

/// Each bin keeps its count and its sum, so the mean is exact.
#[derive(Default)]
pub(super) struct Tally {
    bins: BTreeMap<u64, (u64, f64)>,
    count: u64,
}

impl Tally {
    pub(super) fn add(&mut self, size: f64) {
        let whole = size.ceil() as u64;
        let dropped = if whole >> EXACT_BITS == 0 { 0 } else { whole.ilog2() + 1 - KEPT_BITS };
        let (count, sum) = self.bins.entry(whole >> dropped << dropped).or_default();
        (*count, *sum, self.count) = (*count + 1, *sum + size, self.count + 1);
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn segments(&self) -> Vec<Segment> {
        self.bins.values().map(|(count, sum)| Segment::at(sum / *count as f64, *count as f64)).collect()
    }
}

pub(super) fn read_list(
    layout: &Layout,
    lines: impl Iterator<Item = Result<Line, SizesError>>,
    options: &ReadOptions,
) -> Result<Reading, SizesError> {
    let (mut tally, mut unit) = (Tally::default(), layout.unit);
    for line in lines {
        let line = line?;
        let cells = cells::split(&line.text, layout.separator);
        let mut add = |column: usize, is_needed: bool| {
            if is_needed || cells.get(column).is_some_and(|cell| !cell.is_empty()) {
                tally.add(
                    layout
                        .size(cells.get(column), &mut unit)
                        .map_err(|message| SizesError::at(line.number, message))?,
                );
            }
            Ok(())
        };
        match &layout.sizes {
            Some(columns) => columns.iter().try_for_each(|column| add(*column, *column == columns[0]))?,
            None => (0..cells.len()).try_for_each(|column| add(column, false))?,
        }
    }
    Reading::new(tally.segments(), Kind::List, tally.count(), unit, options)
}
