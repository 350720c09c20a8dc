//! What a sender knows of each packet, from the oldest that is not acknowledged to the newest.
//!
//! ```text
//!           send                 ACK
//!  (new) ─────────► in flight ─────────► acknowledged
//!                    │     ▲                  ▲
//!       NACK or loss ▼     │ resend           │ a late ACK
//!                      lost ──────────────────┘
//! ```

use std::collections::VecDeque;

use homafab_base::Time;

use super::wire::{Place, Sack, ahead};

/// The most PSNs from the oldest hole to the newest packet. It bounds the receiver's bitmap to 32 KiB.
pub(super) const MAX_SPAN: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    InFlight,
    Lost,
    Acknowledged,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub place: Place,
    pub is_response: bool,
    /// Its link bytes.
    pub bytes: u16,
    pub state: State,
    /// How often it has been sent. The next two fields are about the last time.
    pub sends: u8,
    pub sent_at: Time,
    pub entropy: u8,
}

#[derive(Clone, Copy)]
struct Departure {
    psn: u32,
    at: Time,
}

#[derive(Default)]
pub(super) struct Scoreboard {
    /// The PSN of the first slot.
    first: u32,
    slots: VecDeque<Slot>,
    /// In the order of sending. Stale entries of this and of `to_resend` are dropped as they reach the front.
    departures: VecDeque<Departure>,
    to_resend: VecDeque<u32>,
    in_flight: u64,
    lost: u64,
}

impl Scoreboard {
    pub(super) fn next_psn(&self) -> u32 {
        self.first.wrapping_add(self.slots.len() as u32)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.slots.len() >= MAX_SPAN
    }

    /// The bytes in flight.
    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// The bytes that wait to be sent again.
    pub(super) fn lost(&self) -> u64 {
        self.lost
    }

    pub(super) fn get(&self, psn: u32) -> Option<&Slot> {
        self.slots.get(psn.wrapping_sub(self.first) as usize)
    }

    fn get_mut(&mut self, psn: u32) -> Option<&mut Slot> {
        self.slots.get_mut(psn.wrapping_sub(self.first) as usize)
    }

    /// The packet that has been in flight longest, and when it left.
    pub(super) fn oldest(&self) -> Option<(u32, Time)> {
        self.departures.front().map(|departure| (departure.psn, departure.at))
    }

    pub(super) fn next_lost(&self) -> Option<&Slot> {
        self.get(*self.to_resend.front()?)
    }

    /// Adds a packet that is in flight, and returns its PSN.
    pub(super) fn send(&mut self, slot: Slot) -> u32 {
        let psn = self.next_psn();
        self.in_flight += u64::from(slot.bytes);
        self.departures.push_back(Departure { psn, at: slot.sent_at });
        self.slots.push_back(slot);
        psn
    }

    /// Puts the [next lost packet](Self::next_lost) in flight again.
    pub(super) fn resend(&mut self, at: Time, entropy: u8) -> Option<(u32, Slot)> {
        let psn = self.to_resend.pop_front()?;
        let slot = self.get_mut(psn)?;
        *slot = Slot { state: State::InFlight, sends: slot.sends.saturating_add(1), sent_at: at, entropy, ..*slot };
        let slot = *slot;
        self.in_flight += u64::from(slot.bytes);
        self.lost -= u64::from(slot.bytes);
        self.departures.push_back(Departure { psn, at });
        self.tidy();
        Some((psn, slot))
    }

    /// Takes a packet out of flight to be sent again, if it is in flight.
    pub(super) fn lose(&mut self, psn: u32) -> Option<Slot> {
        let slot = self.get_mut(psn).filter(|slot| slot.state == State::InFlight)?;
        slot.state = State::Lost;
        let slot = *slot;
        self.in_flight -= u64::from(slot.bytes);
        self.lost += u64::from(slot.bytes);
        self.to_resend.push_back(psn);
        self.tidy();
        Some(slot)
    }

    /// Takes an ACK, which may name one more packet. Returns the bytes that are newly acknowledged.
    pub(super) fn acknowledge(&mut self, sack: Sack, named: Option<u32>) -> u64 {
        let (mut bytes, mut map) = (named.map_or(0, |psn| self.settle(psn)), sack.map);
        let covered = ahead(sack.cumulative, self.first);
        if usize::try_from(covered).is_ok_and(|covered| covered <= self.slots.len()) {
            for index in 0..covered as u32 {
                bytes += self.settle(self.first.wrapping_add(index));
            }
        }
        while map != 0 {
            bytes += self.settle(sack.base.wrapping_add(map.trailing_zeros()));
            map &= map - 1;
        }
        self.tidy();
        bytes
    }

    fn settle(&mut self, psn: u32) -> u64 {
        let Some(slot) = self.get_mut(psn) else { return 0 };
        let bytes = u64::from(slot.bytes);
        match std::mem::replace(&mut slot.state, State::Acknowledged) {
            State::InFlight => self.in_flight -= bytes,
            State::Lost => self.lost -= bytes,
            State::Acknowledged => return 0,
        }
        bytes
    }

    fn tidy(&mut self) {
        while self.slots.front().is_some_and(|slot| slot.state == State::Acknowledged) {
            self.slots.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        if self.slots.is_empty() {
            // An idle connection should hold little.
            *self = Self { first: self.first, ..Self::default() };
        }
        while let Some(Departure { psn, at }) = self.departures.front().copied()
            && !self.get(psn).is_some_and(|slot| slot.state == State::InFlight && slot.sent_at == at)
        {
            self.departures.pop_front();
        }
        while !self.to_resend.is_empty() && self.next_lost().is_none_or(|slot| slot.state != State::Lost) {
            self.to_resend.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_acknowledged_once_across_a_wrap_and_a_late_ack_cancels_a_resend() {
        let mut board = Scoreboard { first: u32::MAX - 1, ..Scoreboard::default() };
        let [first, second, third, fourth] = [1, 2, 3, 4].map(|nanos| {
            let (place, sent_at) = (Place { message: 0, length: 400, offset: 0 }, Time::from_nanos(nanos));
            let state = State::InFlight;
            board.send(Slot { place, is_response: false, bytes: 100, state, sends: 1, sent_at, entropy: 0 })
        });
        let sack = Sack { cumulative: second, base: first, map: 0b101 };
        assert_eq!([board.acknowledge(sack, Some(third)), board.acknowledge(sack, None)], [200, 0]);
        assert!(board.lose(second).is_some());
        assert_eq!((board.in_flight(), board.lost(), board.oldest()), (100, 100, Some((fourth, Time::from_nanos(4)))));
        assert_eq!(board.acknowledge(sack, Some(second)), 100);
        assert!(board.resend(Time::from_nanos(9), 0).is_none());
    }
}
