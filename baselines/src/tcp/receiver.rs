//! The receiving half of a connection: what has arrived, and what an ACK says of it.

use std::ops::Range;

use rangemap::RangeSet;

use super::wire::MAX_BLOCKS;

#[derive(Default)]
pub(super) struct Receiver {
    /// Every byte below this has arrived.
    pub prefix: u64,
    beyond: RangeSet<u64>,
    /// A byte in each of the blocks that grew last, the latest first (RFC 2018, section 4).
    recent: Vec<u64>,
}

impl Receiver {
    /// Hands `keep` the parts of a segment that are new.
    pub(super) fn add(&mut self, range: Range<u64>, mut keep: impl FnMut(Range<u64>)) {
        let wanted = range.start.max(self.prefix)..range.end;
        if wanted.is_empty() {
            return;
        }
        if wanted.start == self.prefix && self.beyond.is_empty() {
            self.prefix = wanted.end;
            return keep(wanted);
        }
        self.beyond.gaps(&wanted).for_each(keep);
        self.beyond.insert(wanted.clone());
        let block = self.beyond.get(&wanted.start).cloned().unwrap_or(wanted);
        self.recent.retain(|byte| !block.contains(byte));
        if block.start == self.prefix {
            self.prefix = block.end;
            self.beyond.remove(block);
        } else {
            self.recent.insert(0, block.start);
            self.recent.truncate(MAX_BLOCKS);
        }
    }

    pub(super) fn blocks(&self) -> [(u32, u32); MAX_BLOCKS] {
        let block = |index| self.recent.get(index).and_then(|byte| self.beyond.get(byte));
        std::array::from_fn(|index| block(index).map_or((0, 0), |block| (block.start as u32, block.end as u32)))
    }
}
