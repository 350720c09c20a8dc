//! A set of a message's bytes, as runs that are sorted and never touch.
//!
//! Sprayed packets arrive a little out of order, so a message nearly always has a few runs, and changes them with each
//! packet. An array does that several times faster than a tree.

use std::ops::Range;

/// A change in the middle moves all later runs. With this many, that takes about a microsecond.
const MAX_RUNS: usize = 8_192;

#[derive(Debug, Default)]
pub(crate) struct Runs(Vec<Range<u32>>);

impl Runs {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the caller should treat a packet that may add a run as lost, so that no peer can make packets costly.
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_RUNS
    }

    /// The memory that it holds.
    pub(crate) fn held(&self) -> usize {
        self.0.capacity() * size_of::<Range<u32>>()
    }

    pub(crate) fn first(&self) -> Option<Range<u32>> {
        self.0.first().cloned()
    }

    /// Where the last run ends.
    pub(crate) fn end(&self) -> Option<u32> {
        self.0.last().map(|run| run.end)
    }

    pub(crate) fn contains(&self, offset: u32) -> bool {
        self.ending_after(offset).first().is_some_and(|run| run.start <= offset)
    }

    /// How many bytes of a range it has.
    pub(crate) fn count_within(&self, range: Range<u32>) -> u32 {
        let overlapping = self.ending_after(range.start).iter().take_while(|run| run.start < range.end);
        overlapping.map(|run| run.end.min(range.end) - run.start.max(range.start)).sum()
    }

    /// The parts of a range that it lacks.
    #[inline]
    pub(crate) fn gaps(&self, mut range: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let mut runs = self.ending_after(range.start).iter();
        std::iter::from_fn(move || {
            while !range.is_empty() {
                let run = runs.next().cloned().unwrap_or(range.end..range.end);
                let gap = range.start..run.start.min(range.end);
                range.start = run.end;
                if !gap.is_empty() {
                    return Some(gap);
                }
            }
            None
        })
    }

    /// Adds a range that is not empty.
    pub(crate) fn insert(&mut self, range: Range<u32>) {
        let first = self.0.partition_point(|run| run.end < range.start);
        let touching = self.0[first..].iter().take_while(|run| run.start <= range.end).count();
        if touching == 0 {
            return self.0.insert(first, range);
        }
        self.0[first] = range.start.min(self.0[first].start)..range.end.max(self.0[first + touching - 1].end);
        if touching > 1 {
            self.0.drain(first + 1..first + touching);
        }
    }

    /// Takes out a range that is not empty.
    pub(crate) fn remove(&mut self, range: Range<u32>) {
        let mut index = self.0.partition_point(|run| run.end <= range.start);
        if let Some(run) = self.0.get_mut(index).filter(|run| run.start < range.start) {
            let end = std::mem::replace(&mut run.end, range.start);
            index += 1;
            if end > range.end {
                return self.0.insert(index, range.end..end);
            }
        }
        let inside = self.0[index..].iter().take_while(|run| run.end <= range.end).count();
        self.0.drain(index..index + inside);
        if let Some(run) = self.0.get_mut(index) {
            run.start = run.start.max(range.end);
        }
    }

    /// Takes out the runs that a prefix of the message reaches, and returns where that ends with them.
    #[inline]
    pub(crate) fn extend_prefix(&mut self, end: u32) -> u32 {
        let reached = self.0.iter().take_while(|run| run.start <= end).count();
        if reached == 0 {
            return end;
        }
        let end = end.max(self.0[reached - 1].end);
        self.0.drain(..reached);
        end
    }

    fn ending_after(&self, offset: u32) -> &[Range<u32>] {
        &self.0[self.0.partition_point(|run| run.end <= offset)..]
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn mask(range: Range<u32>) -> u64 {
        (1 << range.end) - (1 << range.start)
    }

    #[test]
    fn it_agrees_with_a_bit_for_each_byte() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut runs, mut bits) = (Runs::default(), 0u64);
        for _ in 0..20_000 {
            let start = rng.random_range(0..48);
            let longest = if rng.random_bool(0.9) { 4 } else { 15 };
            let range = start..start + rng.random_range(1..longest);
            assert_eq!(runs.contains(start), bits >> start & 1 == 1);
            assert_eq!(runs.count_within(range.clone()), (bits & mask(range.clone())).count_ones());
            assert_eq!(runs.gaps(range.clone()).map(mask).sum::<u64>(), !bits & mask(range.clone()));
            match rng.random_range(0..20) {
                0 => {
                    let end = runs.extend_prefix(start);
                    assert_eq!(end, (bits | mask(0..start)).trailing_ones());
                    bits &= !mask(0..end);
                }
                1..10 => {
                    runs.remove(range.clone());
                    bits &= !mask(range);
                }
                _ => {
                    runs.insert(range.clone());
                    bits |= mask(range);
                }
            }
            assert_eq!(runs.0.iter().cloned().map(mask).sum::<u64>(), bits);
            assert!(runs.0.iter().all(|run| !run.is_empty()));
            assert!(runs.0.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
