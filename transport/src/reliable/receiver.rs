//! The receiving half of a connection: what has arrived, and what an ACK says of it.

use std::ops::Range;

use rangemap::RangeSet;

use super::wire::{MAX_BLOCKS, SackBlock};

#[derive(Default)]
pub(super) struct Receiver {
    /// Every byte below this has arrived.
    pub rcv_nxt: u64,
    out_of_order: RangeSet<u64>,
    /// A byte in each of the blocks that grew last, the latest first ([RFC 2018, 4](https://www.rfc-editor.org/rfc/rfc2018#section-4)).
    recent: Vec<u64>,
}

impl Receiver {
    /// Hands `keep` the parts of a segment that are new.
    pub(super) fn add(&mut self, range: Range<u64>, mut keep: impl FnMut(Range<u64>)) {
        let wanted = range.start.max(self.rcv_nxt)..range.end;
        if wanted.is_empty() {
            return;
        }
        if wanted.start == self.rcv_nxt && self.out_of_order.is_empty() {
            self.rcv_nxt = wanted.end;
            return keep(wanted);
        }
        self.out_of_order.gaps(&wanted).for_each(keep);
        self.out_of_order.insert(wanted.clone());
        let block = self.out_of_order.get(&wanted.start).cloned().unwrap_or(wanted);
        self.recent.retain(|byte| !block.contains(byte));
        if block.start == self.rcv_nxt {
            self.rcv_nxt = block.end;
            self.out_of_order.remove(block);
        } else {
            self.recent.insert(0, block.start);
            self.recent.truncate(MAX_BLOCKS);
        }
    }

    pub(super) fn blocks(&self) -> [SackBlock; MAX_BLOCKS] {
        if self.recent.is_empty() {
            return Default::default();
        }
        let block = |index| self.recent.get(index).and_then(|byte| self.out_of_order.get(byte));
        let on_wire = |block: &Range<u64>| SackBlock { start: block.start as u32, end: block.end as u32 };
        std::array::from_fn(|index| block(index).map_or_else(SackBlock::default, on_wire))
    }
}
