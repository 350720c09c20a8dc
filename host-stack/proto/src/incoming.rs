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

use homafab_base::packet::Payload;
use homafab_base::{Level, Time};

use crate::collections::Runs;
use crate::grants::Ticket;
use crate::wire::Label;
use crate::{Body, RpcId};

/// What only a message that has lost packets needs.
#[derive(Default)]
struct Repair {
    /// Bytes that a switch has cut off, and that have not been asked for again.
    trimmed: Runs,
    /// The byte that a loss probe has asked for, until its copy arrives.
    loss_probe: Option<u32>,
}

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
    /// The level that the cutoffs give a message of its length.
    pub class: Level,
    /// The level that the packet at the frontier came at.
    frontier_level: Level,
    /// Fast repair has looked at the holes below this, and had got that far when it last went over the older ones.
    examined: u32,
    reexamined: u32,
    /// For each level, where the last grant at that level ended.
    granted_at: [u32; Level::COUNT],
    /// Orders messages by their arrival.
    pub age: u64,
    /// When it last got new bytes.
    pub grew_at: Time,
    /// Its name at the grant scheduler, while it takes part.
    pub ticket: Option<Ticket>,
    /// Every byte below this has arrived.
    prefix: u32,
    /// The bytes that have arrived past the first hole.
    out_of_order: Runs,
    repair: Option<Box<Repair>>,
    /// How many bytes `Repair::trimmed` has.
    trimmed_bytes: u32,
    /// Whether a switch has trimmed any packet of the burst.
    pub was_burst_trimmed: bool,
    /// Whether its latest packet said that its sender is fanning out.
    pub shares_sender: bool,
    /// Whether all of the burst that had not arrived by then was taken for trimmed.
    is_burst_written_off: bool,
    partial: B::Partial,
}

impl<B: Body> Incoming<B> {
    pub(crate) fn new(now: Time, rpc: RpcId, length: u32, unscheduled: u32, level: Level, age: u64) -> Self {
        let (unscheduled, partial) = (unscheduled.min(length), B::begin(rpc, length as usize));
        Self {
            length,
            unscheduled,
            granted: unscheduled,
            received: 0,
            first_level: level,
            class: level,
            frontier_level: level,
            examined: 0,
            reexamined: 0,
            granted_at: [0; Level::COUNT],
            age,
            grew_at: now,
            ticket: None,
            prefix: 0,
            out_of_order: Runs::default(),
            repair: None,
            trimmed_bytes: 0,
            was_burst_trimmed: false,
            shares_sender: false,
            is_burst_written_off: false,
            partial,
        }
    }

    /// Keeps the bytes that are new, and says whether there were any. They must lie in the message.
    #[inline]
    pub(crate) fn add(&mut self, offset: u32, payload: Payload<'_>) -> bool {
        let wanted = offset.max(self.prefix)..offset + payload.len() as u32;
        if wanted.is_empty() || (wanted.start > self.prefix && self.out_of_order.is_full()) {
            return false;
        }
        let before = self.received;
        if offset >= self.frontier() {
            self.received += write::<B>(&mut self.partial, offset, payload);
        } else {
            for new in self.out_of_order.gaps(wanted.clone()) {
                let piece = payload.slice((new.start - offset) as usize..(new.end - offset) as usize);
                self.received += write::<B>(&mut self.partial, new.start, piece);
            }
        }
        if self.trimmed_bytes > 0
            && let Some(repair) = &mut self.repair
        {
            self.trimmed_bytes -= repair.trimmed.count_within(wanted.clone());
            repair.trimmed.remove(wanted.clone());
        }
        if wanted.start == self.prefix {
            self.prefix = self.out_of_order.extend_prefix(wanted.end);
        } else {
            self.out_of_order.insert(wanted);
        }
        self.received > before
    }

    /// Notes a packet's level, and returns by how many bytes later ones have overtaken it. Call it before the packet is added.
    ///
    /// Packets of a higher level do not count, since they are meant to overtake.
    #[inline]
    pub(crate) fn note_arrival(&mut self, end: u32, level: Level) -> u32 {
        let frontier = self.frontier();
        if end > frontier {
            self.frontier_level = level;
        }
        if level >= self.frontier_level { frontier.saturating_sub(end) } else { 0 }
    }

    /// Moves on to `distance` behind the frontier, and returns the stretch that has come up since the last call if it
    /// may have holes. That is at most once in each quarter of the distance.
    #[inline]
    pub(crate) fn take_unexamined(&mut self, distance: u32) -> Option<Range<u32>> {
        let (start, end) = (self.examined.max(self.prefix), self.frontier().saturating_sub(distance));
        (end > start && end - self.examined >= distance / 4).then(|| {
            self.examined = end;
            start..end
        })
    }

    /// The stretch that was examined over twice `distance` ago, if it still has holes. That is once in each such distance.
    #[inline]
    pub(crate) fn take_unrepaired(&mut self, distance: u32) -> Option<Range<u32>> {
        let end = self.examined.saturating_sub(distance.saturating_mul(2));
        (end > self.prefix && end >= self.reexamined).then(|| {
            self.reexamined = self.examined;
            self.prefix..end
        })
    }

    /// The scheduled bytes that may have left at a lower level than the frontier's, and be queued behind it.
    pub(crate) fn granted_below_frontier_level(&self) -> Range<u32> {
        self.unscheduled..self.granted_at[..self.frontier_level.index()].iter().copied().max().unwrap_or(0)
    }

    /// Takes note of a packet that was trimmed. Its bytes must lie in the message.
    ///
    /// A full switch drops trimmed headers too, so we may never hear of the other packets of a burst. If it `is_crowded`,
    /// a header from the burst therefore marks all of its absent bytes as trimmed. At worst, those still in flight come twice.
    pub(crate) fn note_trimmed(&mut self, packet: Range<u32>, retransmit: bool, is_crowded: bool) {
        let is_in_burst = packet.start < self.unscheduled && !retransmit;
        self.was_burst_trimmed |= is_in_burst;
        if is_in_burst && self.is_burst_written_off {
            return;
        }
        self.is_burst_written_off |= is_in_burst && is_crowded;
        let range = if is_in_burst && is_crowded { 0..self.unscheduled } else { packet };
        self.granted = self.granted.max(range.end);
        let trimmed = &mut self.repair.get_or_insert_default().trimmed;
        for absent in self.out_of_order.gaps(range.start.max(self.prefix)..range.end) {
            if trimmed.is_full() {
                return;
            }
            self.trimmed_bytes += absent.end - absent.start - trimmed.count_within(absent.clone());
            trimmed.insert(absent);
        }
    }

    #[inline]
    pub(crate) fn note_label(&mut self, now: Time, label: Label) {
        B::note_label(&mut self.partial, now, label);
    }

    /// Notes that a loss probe asks for this byte.
    pub(crate) fn start_loss_probe(&mut self, offset: u32) {
        self.repair.get_or_insert_default().loss_probe = Some(offset);
    }

    /// Ends the wait for a loss probe, if it asked for one of these bytes. Says whether it did.
    pub(crate) fn end_loss_probe(&mut self, bytes: Range<u32>) -> bool {
        self.repair.as_mut().and_then(|repair| repair.loss_probe.take_if(|offset| bytes.contains(offset))).is_some()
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
        let wanted = allowed.checked_sub(self.allowed()).filter(|wanted| *wanted > 0 && self.trimmed_bytes > 0)?;
        let trimmed = &mut self.repair.as_mut()?.trimmed;
        let first = trimmed.first()?;
        let range = first.start..first.end.min(first.start + wanted.next_multiple_of(packet));
        trimmed.remove(range.clone());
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
    /// For the short wait of an early probe, the queue at its own level is too long in either case.
    pub(crate) fn competing_level(&self, probes_early: bool) -> usize {
        self.lowest_level().map_or(self.first_level.index(), |level| level.index() + usize::from(!probes_early))
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.received == self.length
    }

    /// The bytes that should have come: those granted, and those that later ones have passed.
    ///
    /// Those that were trimmed wait for the scheduler.
    pub(crate) fn missing(&self) -> Vec<Range<u32>> {
        const MOST_AT_ONCE: usize = 64;
        self.missing_within(self.prefix..self.due(), MOST_AT_ONCE)
    }

    /// The first runs of those bytes within a range.
    pub(crate) fn missing_within(&self, range: Range<u32>, most: usize) -> Vec<Range<u32>> {
        let none = Runs::default();
        let trimmed = self.repair.as_ref().map_or(&none, |repair| &repair.trimmed);
        self.out_of_order
            .gaps(range.start.max(self.prefix)..range.end)
            .flat_map(|gap| trimmed.gaps(gap))
            .take(most)
            .collect()
    }

    /// The offset below which every byte should have come.
    fn due(&self) -> u32 {
        self.frontier().max(self.granted)
    }

    /// Where the furthest bytes that have arrived end.
    fn frontier(&self) -> u32 {
        self.out_of_order.end().unwrap_or(self.prefix)
    }

    /// How many unscheduled bytes later ones have passed, less those that are known to be trimmed.
    ///
    /// Granted bytes are left out: those of a later grant pass them whenever it has a higher level.
    pub(crate) fn passed(&self) -> u32 {
        let burst = self.prefix..self.frontier().min(self.unscheduled);
        if burst.is_empty() {
            return 0;
        }
        let trimmed = self.repair.as_ref().map_or(0, |repair| repair.trimmed.count_within(burst.clone()));
        burst.end - burst.start - self.out_of_order.count_within(burst) - trimmed
    }

    /// Whether any byte is [`missing`](Self::missing).
    pub(crate) fn expects_data(&self) -> bool {
        self.received + self.trimmed_bytes < self.due()
    }

    pub(crate) fn held(&self) -> usize {
        let repair = self.repair.as_ref().map_or(0, |repair| repair.trimmed.held());
        B::held_partial(&self.partial) + self.out_of_order.held() + repair
    }

    pub(crate) fn finish(self) -> B {
        B::finish(self.partial)
    }
}

/// Hands a body some new bytes, and returns how many they are.
#[inline]
fn write<B: Body>(partial: &mut B::Partial, offset: u32, piece: Payload<'_>) -> u32 {
    if !piece.bytes.is_empty() {
        B::write(partial, offset as usize, piece.bytes);
    }
    if piece.elided > 0 {
        B::write_elided(partial, offset as usize + piece.bytes.len(), piece.elided);
    }
    piece.len() as u32
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn overlaps_and_holes_reassemble_to_the_original() {
        let text = b"the quick brown fox jumps";
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(Time::ZERO, rpc, 25, 22, Level::LOWEST, 0);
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
        let mut message = Incoming::<Bytes>::new(Time::ZERO, rpc, 1_000, 400, Level::LOWEST, 0);
        message.add(0, Payload::new(&[0; 100], 0));
        message.note_trimmed(200..300, false, true);
        assert_eq!(message.allowed(), 100);
        assert!(message.missing().is_empty());
        assert_eq!(message.take_trimmed(250, 100, Level::LOWEST), Some(100..300));
        assert_eq!(message.take_trimmed(250, 100, Level::LOWEST), None);
        assert_eq!(message.missing().first(), Some(&(100..300)));
    }

    #[test]
    fn a_message_in_too_many_pieces_takes_no_more_until_its_holes_fill() {
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(Time::ZERO, rpc, 20_000, 20_000, Level::LOWEST, 0);
        let taken = (1..20_000).step_by(2).filter(|offset| message.add(*offset, Payload::new(b"x", 0))).count();
        assert_eq!(taken, 8_192);
        for offset in 0..20_000 {
            message.add(offset, Payload::new(b"x", 0));
        }
        assert!(message.is_complete());
    }

    #[test]
    fn elided_bytes_fill_their_place_with_zeros() {
        let rpc = RpcId { peer: ([10, 0, 0, 1], 1).into(), id: 1 };
        let mut message = Incoming::<Bytes>::new(Time::ZERO, rpc, 6, 6, Level::LOWEST, 0);
        message.add(3, Payload::new(b"x", 0));
        message.add(0, Payload::new(b"ab", 4));
        assert_eq!(message.finish(), &b"ab\0x\0\0"[..]);
    }
}
