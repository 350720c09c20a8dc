//! The segments that have not been acknowledged, and which of them are lost.
//!
//! Losses are found by RACK ([RFC 8985, 6](https://www.rfc-editor.org/rfc/rfc8985#section-6)): a segment is lost once
//! one that was sent after it has arrived, and an RTT and a reordering window have passed since it left.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;
use rangemap::RangeSet;

/// DupThresh: with this many SACKed segments a hole is a loss, on a path that has never reordered.
const DUPLICATE_THRESHOLD: usize = 3;
/// An idle connection keeps room for this many segments.
const IDLE_CAPACITY: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight,
    Lost,
    Arrived,
}

struct Segment {
    range: Range<u64>,
    state: State,
    /// When it last left.
    sent_at: Time,
    /// Which of the connection's transmissions that was.
    number: u64,
    is_retransmitted: bool,
}

#[derive(Clone, Copy)]
struct Sent {
    number: u64,
    start: u64,
}

/// What an ACK is the first to acknowledge.
#[derive(Default)]
pub(super) struct News {
    pub segments: usize,
    pub bytes: u64,
    /// The RTT of the newest segment that was sent only once (Karn's rule).
    pub rtt: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Scoreboard {
    segments: VecDeque<Segment>,
    /// Transmissions in the order of sending. Some have since been acknowledged or repeated.
    sent: VecDeque<Sent>,
    last_number: u64,
    in_flight: usize,
    /// The first byte of each lost segment.
    lost: BTreeSet<u64>,
    sacked: RangeSet<u64>,
    /// The latest transmission that is known to have arrived, and its RTT: RACK.segment and RACK.rtt.
    rack_number: u64,
    rack_rtt: Duration,
    min_rtt: Option<Duration>,
    /// RACK.fack.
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
        let number = self.number_transmission(range.start);
        self.in_flight += 1;
        self.segments.push_back(Segment {
            range,
            state: State::InFlight,
            sent_at: now,
            number,
            is_retransmitted: false,
        });
    }

    pub(super) fn resend(&mut self, now: Time, start: u64) -> Range<u64> {
        let (number, index) = (self.number_transmission(start), self.index(start));
        self.set(index, State::InFlight);
        let segment = &mut self.segments[index];
        segment.sent_at = now;
        segment.number = number;
        segment.is_retransmitted = true;
        segment.range.clone()
    }

    /// Takes a cumulative acknowledgement and its SACK blocks.
    pub(super) fn acknowledge(&mut self, now: Time, ack: u64, blocks: impl Iterator<Item = Range<u64>>) -> News {
        let mut news = News::default();
        while self.segments.front().is_some_and(|segment| segment.range.end <= ack) {
            self.arrive(now, 0, &mut news);
            self.segments.pop_front();
        }
        if !self.sacked.is_empty() && ack > 0 {
            self.sacked.remove(0..ack);
        }
        for block in blocks.map(|block| block.start.max(ack)..block.end).filter(|block| !block.is_empty()) {
            for gap in Vec::from_iter(self.sacked.gaps(&block)) {
                for index in self.index(gap.start)..self.segments.partition_point(|it| it.range.end <= gap.end) {
                    self.arrive(now, index, &mut news);
                }
            }
            self.sacked.insert(block);
        }
        if self.segments.is_empty() {
            self.sent.clear();
            self.sent.shrink_to(IDLE_CAPACITY);
            self.segments.shrink_to(IDLE_CAPACITY);
        }
        news
    }

    /// Marks segments as lost. Returns when the next would be, if nothing arrives.
    pub(super) fn detect_losses(&mut self, now: Time, is_recovering: bool) -> Option<Time> {
        let sacked = self.segments.len() - self.in_flight - self.lost.len();
        let is_sure = !self.has_reordered && (is_recovering || sacked >= DUPLICATE_THRESHOLD);
        while let Some(&Sent { number, start }) = self.sent.front().filter(|sent| sent.number <= self.rack_number) {
            let index = self.index(start);
            if let Some(segment) = self.segments.get(index)
                && segment.number == number
                && segment.state == State::InFlight
            {
                let reordering_window = if is_sure { Duration::ZERO } else { self.min_rtt.unwrap_or_default() / 4 };
                let due = segment.sent_at + self.rack_rtt + reordering_window;
                if due > now {
                    return Some(due);
                }
                self.set(index, State::Lost);
            }
            self.sent.pop_front();
        }
        None
    }

    /// After an RTO.
    pub(super) fn lose_all(&mut self) {
        for index in 0..self.segments.len() {
            if self.segments[index].state == State::InFlight {
                self.set(index, State::Lost);
            }
        }
    }

    fn number_transmission(&mut self, start: u64) -> u64 {
        self.last_number += 1;
        self.sent.push_back(Sent { number: self.last_number, start });
        self.last_number
    }

    fn index(&self, start: u64) -> usize {
        // Without loss, the question is always about a segment that has just been acknowledged.
        if self.segments.front().is_none_or(|first| first.range.start >= start) {
            return 0;
        }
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

    /// Steps 1 to 3 of [RFC 8985, 6.2](https://www.rfc-editor.org/rfc/rfc8985#section-6.2), for one segment.
    fn arrive(&mut self, now: Time, index: usize, news: &mut News) {
        let Segment { ref range, state, sent_at, number, is_retransmitted } = self.segments[index];
        if state == State::Arrived {
            return;
        }
        let rtt = now - sent_at;
        news.segments += 1;
        news.bytes += range.end - range.start;
        if !is_retransmitted {
            news.rtt = Some(news.rtt.map_or(rtt, |other| other.min(rtt)));
            self.min_rtt = Some(self.min_rtt.map_or(rtt, |least| least.min(rtt)));
        }
        // So quick an answer must be to an earlier copy, which was late and not lost.
        let is_for_earlier_copy = self.min_rtt.is_some_and(|least| rtt < least);
        self.has_reordered |= (!is_retransmitted || is_for_earlier_copy) && range.end < self.highest_arrived;
        self.highest_arrived = self.highest_arrived.max(range.end);
        if !is_for_earlier_copy && number > self.rack_number {
            self.rack_number = number;
            self.rack_rtt = rtt;
        }
        self.set(index, State::Arrived);
    }
}
