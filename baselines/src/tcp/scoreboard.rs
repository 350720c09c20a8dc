//! The segments that have not been acknowledged, and which of them are lost, by RACK (RFC 8985, section 6).

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;
use rangemap::RangeSet;

/// With this many selective ACKs a hole is a loss, on a path that has never reordered.
const DUPLICATE_THRESHOLD: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight,
    Lost,
    Arrived,
}

struct Segment {
    range: Range<u64>,
    state: State,
    /// When it last left, and which transmission of the connection that was.
    sent: (Time, u64),
    is_resent: bool,
}

#[derive(Default)]
pub(super) struct Scoreboard {
    segments: VecDeque<Segment>,
    /// Each transmission's number and first byte, oldest first. Some are out of date.
    transmissions: VecDeque<(u64, u64)>,
    count: u64,
    in_flight: usize,
    lost: BTreeSet<u64>,
    selected: RangeSet<u64>,
    /// The latest transmission that is known to have arrived, and its round trip.
    latest: (u64, Duration),
    least_round_trip: Option<Duration>,
    highest_arrived: u64,
    has_reordered: bool,
}

impl Scoreboard {
    /// Segments that are neither known to have arrived nor thought lost.
    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn first_lost(&self) -> Option<u64> {
        self.lost.first().copied()
    }

    pub(super) fn last_in_flight(&self) -> Option<u64> {
        self.segments.iter().rfind(|segment| segment.state == State::InFlight).map(|segment| segment.range.start)
    }

    pub(super) fn send(&mut self, now: Time, range: Range<u64>) {
        let sent = self.transmission(now, range.start);
        self.in_flight += 1;
        self.segments.push_back(Segment { range, state: State::InFlight, sent, is_resent: false });
    }

    pub(super) fn resend(&mut self, now: Time, start: u64) -> Range<u64> {
        let (sent, index) = (self.transmission(now, start), self.index(start));
        self.set(index, State::InFlight);
        let segment = &mut self.segments[index];
        (segment.sent, segment.is_resent) = (sent, true);
        segment.range.clone()
    }

    /// Takes an acknowledgement. Returns how many segments it was the first news of.
    pub(super) fn acknowledge(&mut self, now: Time, ack: u64, blocks: impl Iterator<Item = Range<u64>>) -> usize {
        let mut arrived = 0;
        while self.segments.front().is_some_and(|segment| segment.range.end <= ack) {
            arrived += self.arrive(now, 0);
            self.segments.pop_front();
        }
        if !self.selected.is_empty() && ack > 0 {
            self.selected.remove(0..ack);
        }
        for block in blocks.map(|block| block.start.max(ack)..block.end).filter(|block| !block.is_empty()) {
            for news in Vec::from_iter(self.selected.gaps(&block)) {
                let indexes = self.index(news.start)..self.segments.partition_point(|s| s.range.end <= news.end);
                arrived += indexes.map(|index| self.arrive(now, index)).sum::<usize>();
            }
            self.selected.insert(block);
        }
        arrived
    }

    /// Marks what later segments passed long enough ago. Returns when the next would be, if nothing arrives.
    pub(super) fn detect_losses(&mut self, now: Time, is_recovering: bool) -> Option<Time> {
        let selected = self.segments.len() - self.in_flight - self.lost.len();
        let is_sure = !self.has_reordered && (is_recovering || selected >= DUPLICATE_THRESHOLD);
        let patience = self.least_round_trip.filter(|_| !is_sure).unwrap_or_default() / 4;
        while let Some(&(number, start)) = self.transmissions.front().filter(|(number, _)| *number <= self.latest.0) {
            let index = self.index(start);
            let current = self.segments.get(index).filter(|s| s.sent.1 == number && s.state == State::InFlight);
            match current.map(|segment| segment.sent.0 + self.latest.1 + patience) {
                Some(due) if due > now => return Some(due),
                Some(_) => self.set(index, State::Lost),
                None => {}
            }
            self.transmissions.pop_front();
        }
        None
    }

    /// After a timeout.
    pub(super) fn lose_all(&mut self) {
        for index in 0..self.segments.len() {
            if self.segments[index].state == State::InFlight {
                self.set(index, State::Lost);
            }
        }
    }

    fn transmission(&mut self, now: Time, start: u64) -> (Time, u64) {
        self.count += 1;
        self.transmissions.push_back((self.count, start));
        (now, self.count)
    }

    fn index(&self, start: u64) -> usize {
        self.segments.partition_point(|segment| segment.range.start < start)
    }

    fn set(&mut self, index: usize, state: State) {
        let segment = &mut self.segments[index];
        match std::mem::replace(&mut segment.state, state) {
            State::InFlight => self.in_flight -= 1,
            State::Lost => drop(self.lost.remove(&segment.range.start)),
            State::Arrived => {}
        }
        match state {
            State::InFlight => self.in_flight += 1,
            State::Lost => drop(self.lost.insert(segment.range.start)),
            State::Arrived => {}
        }
    }

    /// Returns 1 if that is news.
    fn arrive(&mut self, now: Time, index: usize) -> usize {
        let Segment { ref range, state, sent: (at, number), is_resent } = self.segments[index];
        if state == State::Arrived {
            return 0;
        }
        let round_trip = now - at;
        if !is_resent {
            self.least_round_trip = Some(self.least_round_trip.map_or(round_trip, |least| least.min(round_trip)));
        }
        // So quick an answer must be to an earlier copy, which was late and not lost.
        let is_for_earlier_copy = Some(round_trip) < self.least_round_trip;
        self.has_reordered |= (!is_resent || is_for_earlier_copy) && range.end < self.highest_arrived;
        self.highest_arrived = self.highest_arrived.max(range.end);
        if !is_for_earlier_copy && number > self.latest.0 {
            self.latest = (number, round_trip);
        }
        self.set(index, State::Arrived);
        1
    }
}
