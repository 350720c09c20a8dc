//! One incoming message: which bytes have arrived, which are granted, and which must be asked for again.
//!
//! ```text
//! 0            prefix                            frontier        granted        length
//! ├──────────────┼───────┬────────┬─────────┬───────┼───────────────┼──────────────┤
//! │   arrived    │ hole  │ arrived│ trimmed │arrived│   in flight   │ not granted  │
//! └──────────────┴───────┴────────┴─────────┴───────┴───────────────┴──────────────┘
//! ```
//!
//! The first `unscheduled` bytes, the *burst*, come without a grant (the Homa paper, section 3.2). Holes and bytes in
//! flight are *missing*: the RTO asks for them with RESEND. Trimmed bytes are known to be gone, so they count as never
//! granted, and the scheduler asks for them in the message's turn.
//!
//! Linux's `homa_incoming.c` discards a packet that overlaps in part what it has. This keeps the new bytes.

use std::ops::Range;

use homafab_base::Level;
use homafab_base::packet::Payload;
use rangemap::RangeSet;

use crate::{Body, RpcId};

/// What each run of bytes beyond a hole costs to keep track of.
const RUN_OVERHEAD: usize = 64;

pub(crate) struct Incoming<B: Body> {
    pub length: u32,
    /// The length of the burst.
    pub unscheduled: u32,
    /// The offset up to which the sender may send.
    pub granted: u32,
    /// How many bytes have arrived, in order or not.
    pub received: u32,
    /// The level that its first packet came at.
    first_level: Level,
    /// For each level, where the last grant at that level ended.
    granted_at: [u32; Level::COUNT],
    /// Orders messages by their arrival.
    pub age: u64,
    /// Every byte below this has arrived.
    prefix: u32,
    /// The bytes that have arrived past the first hole.
    out_of_order: RangeSet<u32>,
    /// Bytes that a switch has cut off, and that have not been asked for again.
    trimmed: RangeSet<u32>,
    trimmed_bytes: u32,
    /// Whether a switch has trimmed any packet of the burst.
    pub was_burst_trimmed: bool,
    /// The byte that a loss probe has asked for, until its copy arrives.
    pub loss_probe: Option<u32>,
    partial: B::Partial,
}

impl<B: Body> Incoming<B> {
    pub(crate) fn new(rpc: RpcId, length: u32, unscheduled: u32, level: Level, age: u64) -> Self {
        let (unscheduled, partial) = (unscheduled.min(length), B::begin(rpc, length as usize));
        Self {
            length,
            unscheduled,
            granted: unscheduled,
            received: 0,
            first_level: level,
            granted_at: [0; Level::COUNT],
            age,
            prefix: 0,
            out_of_order: RangeSet::new(),
            trimmed: RangeSet::new(),
            trimmed_bytes: 0,
            was_burst_trimmed: false,
            loss_probe: None,
            partial,
        }
    }

    /// Keeps the bytes that are new, and says whether there were any. They must lie in the message.
    pub(crate) fn add(&mut self, offset: u32, payload: Payload<'_>) -> bool {
        let wanted = offset.max(self.prefix)..offset + payload.len() as u32;
        if wanted.is_empty() {
            return false;
        }
        let before = self.received;
        for new in self.out_of_order.gaps(&wanted) {
            let piece = payload.slice((new.start - offset) as usize..(new.end - offset) as usize);
            if !piece.bytes.is_empty() {
                B::write(&mut self.partial, new.start as usize, piece.bytes);
            }
            if piece.elided > 0 {
                B::write_elided(&mut self.partial, new.start as usize + piece.bytes.len(), piece.elided);
            }
            self.received += new.end - new.start;
        }
        if self.trimmed_bytes > 0 {
            self.trimmed_bytes -= self.trimmed_within(&wanted);
            self.trimmed.remove(wanted.clone());
        }
        if wanted.start == self.prefix && self.out_of_order.is_empty() {
            self.prefix = wanted.end;
        } else {
            self.out_of_order.insert(wanted);
            if let Some(joined) = self.out_of_order.get(&self.prefix).cloned() {
                self.prefix = joined.end;
                self.out_of_order.remove(joined);
            }
        }
        self.received > before
    }

    fn trimmed_within(&self, range: &Range<u32>) -> u32 {
        self.trimmed.overlapping(range).map(|run| run.end.min(range.end) - run.start.max(range.start)).sum()
    }

    /// Takes note of a packet that was trimmed. Its bytes must lie in the message.
    ///
    /// A full switch drops trimmed headers too, so we may never hear of the other packets of a burst. The first header
    /// from the burst therefore marks all of its absent bytes as trimmed. At worst, those still in flight come twice.
    pub(crate) fn note_trimmed(&mut self, packet: Range<u32>, retransmit: bool) {
        let is_in_burst = packet.start < self.unscheduled && !retransmit;
        if is_in_burst && std::mem::replace(&mut self.was_burst_trimmed, true) {
            return;
        }
        let range = if is_in_burst { 0..self.unscheduled } else { packet };
        self.granted = self.granted.max(range.end);
        let absent: Vec<_> =
            self.out_of_order.gaps(&(range.start.max(self.prefix)..range.end.max(self.prefix))).collect();
        for range in absent {
            self.trimmed_bytes += range.end - range.start - self.trimmed_within(&range);
            self.trimmed.insert(range);
        }
    }

    /// Whether the receiver's scheduler has a say in it.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.unscheduled < self.length || self.was_burst_trimmed || self.trimmed_bytes > 0
    }

    /// The bytes that have arrived or may be in flight. Trimmed ones count as never granted.
    pub(crate) fn allowed(&self) -> u32 {
        self.granted - self.trimmed_bytes
    }

    /// Takes one run of trimmed bytes to ask for again, in whole packets, if [`Self::allowed`] is below `allowed`.
    pub(crate) fn take_trimmed(&mut self, allowed: u32, packet: u32, level: Level) -> Option<Range<u32>> {
        let wanted = allowed.checked_sub(self.allowed()).filter(|wanted| *wanted > 0)?;
        let first = self.trimmed.first()?;
        let range = first.start..first.end.min(first.start + wanted.next_multiple_of(packet));
        self.trimmed.remove(range.clone());
        self.trimmed_bytes -= range.end - range.start;
        self.granted_at[level.index()] = self.granted_at[level.index()].max(range.end);
        Some(range)
    }

    pub(crate) fn grant(&mut self, offset: u32, level: Level) {
        self.granted = offset;
        self.granted_at[level.index()] = offset;
    }

    /// The lowest level at which granted bytes may still be on their way.
    pub(crate) fn lowest_level(&self) -> Option<Level> {
        self.granted_at.iter().position(|end| *end > self.prefix).map(Level::saturating)
    }

    /// The lowest level at which any bytes, granted or unscheduled, may still be on their way.
    pub(crate) fn awaited_level(&self) -> Level {
        self.lowest_level().unwrap_or(self.first_level)
    }

    /// The lowest level whose traffic could hold the awaited bytes up for longer than the RTO.
    ///
    /// Grants bound the queue at a scheduled level, but nothing bounds that at an unscheduled one.
    pub(crate) fn competing_level(&self) -> usize {
        self.lowest_level().map_or(self.first_level.index(), |level| level.index() + 1)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.received == self.length
    }

    /// The bytes that should have come: those granted, and those that later ones have passed.
    ///
    /// Those that were trimmed wait for the scheduler.
    pub(crate) fn missing(&self) -> Vec<Range<u32>> {
        const MOST_AT_ONCE: usize = 64;
        let due = self.prefix..self.due();
        let absent = self.out_of_order.gaps(&due).flat_map(|gap| self.trimmed.gaps(&gap).collect::<Vec<_>>());
        absent.take(MOST_AT_ONCE).collect()
    }

    /// The offset below which every byte should have come.
    fn due(&self) -> u32 {
        self.frontier().max(self.granted)
    }

    /// Where the furthest bytes that have arrived end.
    fn frontier(&self) -> u32 {
        self.out_of_order.last().map_or(self.prefix, |last| last.end)
    }

    /// How many unscheduled bytes later ones have passed, less those that are known to be trimmed.
    ///
    /// Granted bytes are left out: those of a later grant pass them whenever it has a higher level.
    pub(crate) fn passed(&self) -> u32 {
        let burst = self.prefix..self.frontier().min(self.unscheduled);
        if burst.is_empty() {
            return 0;
        }
        self.out_of_order.gaps(&burst).map(|gap| gap.end - gap.start).sum::<u32>() - self.trimmed_within(&burst)
    }

    /// Whether any byte is [`missing`](Self::missing).
    pub(crate) fn expects_data(&self) -> bool {
        self.received + self.trimmed_bytes < self.due()
    }

    pub(crate) fn held(&self) -> usize {
        B::held_partial(&self.partial) + (self.out_of_order.len() + self.trimmed.len()) * RUN_OVERHEAD
    }

    pub(crate) fn finish(self) -> B {
        B::finish(self.partial)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn overlaps_and_holes_reassemble_to_the_original() {
        let text = b"the quick brown fox jumps";
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(rpc, 25, 22, Level::LOWEST, 0);
        let add = |message: &mut Incoming<Bytes>, range: Range<usize>| {
            message.add(range.start as u32, Payload::new(&text[range], 0))
        };
        assert!(add(&mut message, 4..9));
        assert!(add(&mut message, 16..19));
        assert_eq!(message.missing(), [0..4, 9..16, 19..22]);
        assert!(!add(&mut message, 5..8));
        assert!(add(&mut message, 2..20));
        assert!(add(&mut message, 0..25));
        assert!(message.is_complete());
        assert!(!message.expects_data());
        assert_eq!(message.finish(), &text[..]);
    }

    #[test]
    fn one_trimmed_header_stands_for_the_rest_of_the_burst_which_is_asked_for_in_whole_packets() {
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(rpc, 1_000, 400, Level::LOWEST, 0);
        message.add(0, Payload::new(&[0; 100], 0));
        message.note_trimmed(200..300, false);
        assert_eq!(message.allowed(), 100);
        assert!(message.missing().is_empty());
        assert_eq!(message.take_trimmed(250, 100, Level::LOWEST), Some(100..300));
        assert_eq!(message.take_trimmed(250, 100, Level::LOWEST), None);
        assert_eq!(message.missing().first(), Some(&(100..300)));
    }

    #[test]
    fn elided_bytes_fill_their_place_with_zeros() {
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(rpc, 6, 6, Level::LOWEST, 0);
        message.add(3, Payload::new(b"x", 0));
        message.add(0, Payload::new(b"ab", 4));
        assert_eq!(message.finish(), &b"ab\0x\0\0"[..]);
    }
}
