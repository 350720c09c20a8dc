//! Reassembly of one message.

use std::ops::Range;

use homafab_base::Level;
use homafab_base::packet::Payload;
use rangemap::RangeSet;

use crate::{Body, RpcId};

/// What each run of bytes beyond a hole costs to keep track of.
const RUN_OVERHEAD: usize = 64;

pub(crate) struct Incoming<B: Body> {
    pub length: u32,
    /// The prefix that the sender sends unasked.
    pub unscheduled: u32,
    pub granted: u32,
    pub received: u32,
    /// The level that its first packet came at.
    first_level: Level,
    /// For each level, where the last grant at that level ended.
    granted_at: [u32; Level::COUNT],
    /// Orders messages by their arrival.
    pub age: u64,
    /// Every byte below this has arrived.
    prefix: u32,
    beyond: RangeSet<u32>,
    /// Bytes that a switch has cut off, and that have not been asked for again.
    lost: RangeSet<u32>,
    lost_bytes: u32,
    /// Whether it has lost unscheduled bytes so.
    pub was_cut_short: bool,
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
            beyond: RangeSet::new(),
            lost: RangeSet::new(),
            lost_bytes: 0,
            was_cut_short: false,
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
        for new in self.beyond.gaps(&wanted) {
            let piece = payload.slice((new.start - offset) as usize..(new.end - offset) as usize);
            if !piece.bytes.is_empty() {
                B::write(&mut self.partial, new.start as usize, piece.bytes);
            }
            if piece.elided > 0 {
                B::write_elided(&mut self.partial, new.start as usize + piece.bytes.len(), piece.elided);
            }
            self.received += new.end - new.start;
        }
        if self.lost_bytes > 0 {
            self.lost_bytes -= self.lost_within(&wanted);
            self.lost.remove(wanted.clone());
        }
        if wanted.start == self.prefix && self.beyond.is_empty() {
            self.prefix = wanted.end;
        } else {
            self.beyond.insert(wanted);
            if let Some(joined) = self.beyond.get(&self.prefix).cloned() {
                self.prefix = joined.end;
                self.beyond.remove(joined);
            }
        }
        self.received > before
    }

    fn lost_within(&self, range: &Range<u32>) -> u32 {
        self.lost.overlapping(range).map(|lost| lost.end.min(range.end) - lost.start.max(range.start)).sum()
    }

    /// Takes note of a packet that was trimmed. Its bytes must lie in the message.
    ///
    /// Headers are dropped too, so the first from the unscheduled burst stands for all of it that is not here.
    /// That repeats at most what was still on its way.
    pub(crate) fn lose(&mut self, packet: Range<u32>, retransmit: bool) {
        let is_in_burst = packet.start < self.unscheduled && !retransmit;
        if is_in_burst && std::mem::replace(&mut self.was_cut_short, true) {
            return;
        }
        let range = if is_in_burst { 0..self.unscheduled } else { packet };
        self.granted = self.granted.max(range.end);
        let absent: Vec<_> = self.beyond.gaps(&(range.start.max(self.prefix)..range.end.max(self.prefix))).collect();
        for range in absent {
            self.lost_bytes += range.end - range.start - self.lost_within(&range);
            self.lost.insert(range);
        }
    }

    /// Whether the receiver's scheduler has a say in it.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.unscheduled < self.length || self.was_cut_short || self.lost_bytes > 0
    }

    /// The bytes that have arrived or may be on their way. Lost ones count as never granted.
    pub(crate) fn allowed(&self) -> u32 {
        self.granted - self.lost_bytes
    }

    /// Takes lost bytes to ask for again, in whole packets, while fewer than `allowed` are allowed.
    pub(crate) fn take_lost(&mut self, allowed: u32, packet: u32, level: Level) -> Option<Range<u32>> {
        let wanted = allowed.checked_sub(self.allowed()).filter(|wanted| *wanted > 0)?;
        let first = self.lost.first()?;
        let range = first.start..first.end.min(first.start + wanted.next_multiple_of(packet));
        self.lost.remove(range.clone());
        self.lost_bytes -= range.end - range.start;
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

    /// The lowest level whose traffic could hold the awaited bytes up for longer than a timer allows.
    ///
    /// Grants bound the queue at a scheduled level, but nothing bounds that at an unscheduled one.
    pub(crate) fn rival_level(&self) -> usize {
        self.lowest_level().map_or(self.first_level.index(), |level| level.index() + 1)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.received == self.length
    }

    /// The bytes that should have come: those granted, and those that later ones have passed.
    ///
    /// Those that are known to be lost wait for the scheduler.
    pub(crate) fn missing(&self) -> Vec<Range<u32>> {
        const MOST_AT_ONCE: usize = 64;
        let due = self.prefix..self.due();
        let absent = self.beyond.gaps(&due).flat_map(|gap| self.lost.gaps(&gap).collect::<Vec<_>>());
        absent.take(MOST_AT_ONCE).collect()
    }

    fn due(&self) -> u32 {
        self.frontier().max(self.granted)
    }

    /// Where the furthest bytes that have arrived end.
    fn frontier(&self) -> u32 {
        self.beyond.last().map_or(self.prefix, |last| last.end)
    }

    /// How many unscheduled bytes later ones have passed, less those that are known to be trimmed.
    ///
    /// Granted bytes are left out: those of a later grant pass them whenever it has a higher level.
    pub(crate) fn passed(&self) -> u32 {
        let burst = self.prefix..self.frontier().min(self.unscheduled);
        if burst.is_empty() {
            return 0;
        }
        self.beyond.gaps(&burst).map(|gap| gap.end - gap.start).sum::<u32>() - self.lost_within(&burst)
    }

    /// Whether any byte is [`missing`](Self::missing).
    pub(crate) fn expects_data(&self) -> bool {
        self.received + self.lost_bytes < self.due()
    }

    pub(crate) fn held(&self) -> usize {
        B::held_partial(&self.partial) + (self.beyond.len() + self.lost.len()) * RUN_OVERHEAD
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
        assert!(add(&mut message, 4..9) && add(&mut message, 16..19));
        assert_eq!(message.missing(), [0..4, 9..16, 19..22]);
        assert!(!add(&mut message, 5..8));
        assert!(add(&mut message, 2..20) && add(&mut message, 0..25));
        assert!(message.is_complete() && !message.expects_data());
        assert_eq!(message.finish(), &text[..]);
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
