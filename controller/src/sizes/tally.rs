//! Lists of sizes, in memory that does not grow with their length.

use std::collections::BTreeMap;

use super::layout::Layout;
use super::rows::Row;
use super::{Kind, ReadOptions, Reading, SizesError};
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
    rows: impl Iterator<Item = Result<Row, SizesError>>,
    options: &ReadOptions,
) -> Result<Reading, SizesError> {
    let (mut tally, mut unit) = (Tally::default(), layout.unit);
    for row in rows {
        let row = row?;
        // Only the first column of sizes must be filled in: a message may have no response.
        if let Some(&column) = layout.sizes.first() {
            tally.add(layout.size(&row, column, &mut unit)?);
        }
        for column in (0..row.cells.len()).filter(|column| !row.cell(*column).is_empty()) {
            if layout.sizes.is_empty() || layout.sizes[1..].contains(&column) {
                tally.add(layout.size(&row, column, &mut unit)?);
            }
        }
    }
    Reading::new(tally.segments(), Kind::List, tally.count(), unit, options)
}
