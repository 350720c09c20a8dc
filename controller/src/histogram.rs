//! The buckets that the switch counts message sizes in.
//!
//! Sizes below 32 have a bucket each. Above, each power of two is split in 16, so no bucket is
//! wider than a sixteenth of its sizes.

use homafab_p4runtime::{Action, Entry, Match};

use crate::{Distribution, Segment};

/// The bits after a size's leading one that pick its bucket.
const MANTISSA: u32 = 4;
/// How many buckets cover every 32-bit size.
pub(crate) const BUCKETS: u32 = (32 - MANTISSA + 1) << MANTISSA;
/// How many cells of the counter each destination has.
pub(crate) const STRIDE: u32 = 512;

/// A bucket's smallest size, and how many low bits of a size it ignores.
fn bounds(bucket: u32) -> (u32, u32) {
    let ignored = (bucket >> MANTISSA).saturating_sub(1);
    ((bucket - (ignored << MANTISSA)) << ignored, ignored)
}

pub(crate) fn bucket_entries() -> impl Iterator<Item = Entry> {
    (1..BUCKETS).map(|bucket| {
        let (first, ignored) = bounds(bucket);
        let key = [("length", Match::Prefix(first.into(), 32 - ignored))];
        Entry::new("size_buckets", key, Action::new("count_message", [("bucket", bucket.into())]))
    })
}

/// Sizes spread evenly within each bucket.
pub(crate) fn distribution(counts: &[f64]) -> Option<Distribution> {
    Distribution::new((0..BUCKETS).zip(counts).map(|(bucket, count)| match bounds(bucket) {
        (size, 0) => Segment::at(size.into(), *count),
        (first, ignored) => {
            let low = f64::from(first) - 1.0;
            Segment { low, high: low + f64::from(1 << ignored), weight: *count }
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_every_size() {
        let mut next = 0u64;
        for (first, ignored) in (0..BUCKETS).map(bounds) {
            assert_eq!(u64::from(first), next);
            next += 1 << ignored;
        }
        assert_eq!(next, 1 << 32);
    }
}
