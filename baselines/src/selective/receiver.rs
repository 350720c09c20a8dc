//! The receiving end of a connection: which packets have come, when to say so, and which messages are whole.

use std::collections::VecDeque;

use homafab_base::Time;
use homafab_base::packet::Payload;
use homafab_transport::payload::{Check, Integrity};

use super::scoreboard::MAX_SPAN;
use super::wire::{Header, Kind, Place, Sack, ahead, flag};

/// The PSNs that have arrived.
#[derive(Default)]
struct Arrived {
    /// All before this one have.
    cumulative: u32,
    /// The one after the highest.
    end: u32,
    /// A bit for each PSN, from the multiple of 64 at or before `cumulative`.
    words: VecDeque<u64>,
}

impl Arrived {
    /// The bits of the 64 PSNs from `base`, which is not before `cumulative`.
    fn map_from(&self, base: u32) -> u64 {
        let bit = base.wrapping_sub(self.cumulative & !63) as usize;
        let word = |index: usize| u128::from(self.words.get(index).copied().unwrap_or(0));
        ((word(bit / 64 + 1) << 64 | word(bit / 64)) >> (bit % 64)) as u64
    }

    fn contains(&self, psn: u32) -> bool {
        ahead(psn, self.cumulative) < 0 || self.map_from(psn) & 1 == 1
    }

    fn insert(&mut self, psn: u32) {
        let bit = psn.wrapping_sub(self.cumulative & !63) as usize;
        self.words.resize(self.words.len().max(bit / 64 + 1), 0);
        self.words[bit / 64] |= 1 << (bit % 64);
        if ahead(psn, self.end) >= 0 {
            self.end = psn.wrapping_add(1);
        }
        while self.contains(self.cumulative) {
            self.cumulative = self.cumulative.wrapping_add(1);
            if self.cumulative.is_multiple_of(64) {
                self.words.pop_front();
            }
        }
    }

    /// With a map that starts at `from`, or at the first hole if that is later.
    fn sack(&self, from: u32) -> Sack {
        let base = if ahead(from, self.cumulative) > 0 { from } else { self.cumulative };
        Sack { cumulative: self.cumulative, base, map: self.map_from(base) }
    }
}

/// Packets that have arrived since the last ACK. One map covers them.
#[derive(Clone, Copy)]
struct Unreported {
    lowest: u32,
    highest: u32,
    bytes: u64,
    since: Time,
    /// That of the last of them, which a delayed ACK answers.
    header: Header,
}

struct Partial {
    key: u64,
    missing: u32,
    check: Check,
}

#[derive(Default)]
pub(super) struct Receiver {
    arrived: Arrived,
    unreported: Option<Unreported>,
    /// Whether a packet that asked for an ACK came ahead of a hole. It gets another when the holes close.
    owes_ack: bool,
    partials: Vec<Partial>,
}

impl Receiver {
    /// Whether a sender can have reached this PSN.
    pub(super) fn is_in_reach(&self, psn: u32) -> bool {
        ahead(psn, self.arrived.cumulative) <= MAX_SPAN as i32
    }

    pub(super) fn has(&self, psn: u32) -> bool {
        self.arrived.contains(psn)
    }

    /// An ACK in answer to a packet, with a map that starts at `from`.
    fn ack(&self, of: &Header, flags: u8, from: u32) -> Header {
        Header { kind: Kind::Ack(self.arrived.sack(from)), flags: flags | of.flags & flag::RESENT, ..*of }
    }

    /// An ACK for a probe or a duplicate.
    pub(super) fn answer(&self, header: &Header, flags: u8) -> Header {
        self.ack(header, flags, header.psn)
    }

    /// Takes a new packet of that many link bytes, and returns its ACK unless that can wait.
    pub(super) fn accept(
        &mut self,
        now: Time,
        header: &Header,
        bytes: u64,
        is_marked: bool,
        ack_every: u64,
    ) -> Option<Header> {
        let (psn, header) = (header.psn, *header);
        self.arrived.insert(psn);
        let has_holes = self.arrived.end != self.arrived.cumulative;
        let is_asked = header.has(flag::WANTS_ACK) || (self.owes_ack && !has_holes);
        self.owes_ack = has_holes && (self.owes_ack || is_asked);

        let before = self.unreported.take();
        let before = before.unwrap_or(Unreported { lowest: psn, highest: psn, bytes: 0, since: now, header });
        let lowest = if ahead(psn, before.lowest) < 0 { psn } else { before.lowest };
        let highest = if ahead(psn, before.highest) > 0 { psn } else { before.highest };
        let fits = ahead(highest, lowest) < 64;
        if fits && !is_asked && !is_marked && before.bytes + bytes < ack_every {
            self.unreported = Some(Unreported { lowest, highest, bytes: before.bytes + bytes, header, ..before });
            return None;
        }
        // The ACK names this packet, so the map need only cover the others. It reaches back, in case an ACK was lost.
        let last = if fits { highest } else { before.highest };
        Some(self.ack(&header, flag::when(is_marked, flag::MARKED), last.wrapping_sub(63)))
    }

    /// Since when a packet has waited for its ACK.
    pub(super) fn unreported_since(&self) -> Option<Time> {
        self.unreported.map(|unreported| unreported.since)
    }

    /// The ACK for any such packets.
    pub(super) fn flush(&mut self) -> Option<Header> {
        let Unreported { highest, header, .. } = self.unreported.take()?;
        Some(self.ack(&header, flag::DELAYED, highest.wrapping_sub(63)))
    }

    /// Takes a new packet's payload. Returns how message `key` has arrived, if this makes it whole.
    pub(super) fn place(&mut self, key: u64, place: Place, payload: Payload<'_>) -> Option<Integrity> {
        let index = self.partials.iter().position(|partial| partial.key == key).unwrap_or_else(|| {
            self.partials.reserve_exact(1);
            self.partials.push(Partial { key, missing: place.length, check: Check::new(key, place.length as usize) });
            self.partials.len() - 1
        });
        let partial = &mut self.partials[index];
        partial.check.add(place.offset as usize, payload);
        partial.missing = partial.missing.saturating_sub(payload.len() as u32);
        (partial.missing == 0).then(|| self.partials.swap_remove(index).check.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ACK of each packet, if ACKs are due after four. A packet is its PSN and its flags.
    fn acks<const N: usize>(packets: [(u32, u8); N]) -> [Option<Sack>; N] {
        let mut receiver = Receiver::default();
        packets.map(|(psn, flags)| {
            let header = Header { kind: Kind::Nack, flags, connection: 0, entropy: 0, psn };
            match receiver.accept(Time::ZERO, &header, 1, false, 4)?.kind {
                Kind::Ack(sack) => Some(sack),
                kind => panic!("{kind:?} is no ACK"),
            }
        })
    }

    #[test]
    fn a_request_is_answered_at_once_and_again_when_its_holes_close() {
        let [ahead_of_holes, first, last] = acks([(2, flag::WANTS_ACK), (0, 0), (1, 0)]);
        assert_eq!(ahead_of_holes, Some(Sack { cumulative: 0, base: 0, map: 0b100 }));
        assert_eq!((first, last), (None, Some(Sack { cumulative: 3, base: 3, map: 0 })));
    }

    #[test]
    fn packets_that_no_one_map_would_cover_are_reported_at_once() {
        assert_eq!(acks([(200, 0), (1, 0)]), [None, Some(Sack { cumulative: 0, base: 137, map: 1 << 63 })]);
    }
}
