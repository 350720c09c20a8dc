//! The sending half of a connection: its window, its timers and what goes next.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;

use super::Config;
use super::congestion::{Congestion, Signal};
use super::scoreboard::Scoreboard;
use super::wire::{Header, unwrap};

const MIN_WINDOW: f64 = 2.0;
/// What the largest window scale allows.
const MAX_OUTSTANDING: u64 = 1 << 30;
const MAX_BACKOFF: u32 = 10;

#[derive(Clone, Copy)]
enum Timer {
    Reordering,
    Probe,
    Retransmission,
}

/// Why the window has been cut. It is not cut again until all that was sent by then has arrived.
#[derive(Clone, Copy, PartialEq)]
enum Episode {
    Marked,
    Recovery,
    Timeout,
}

/// Spreads a cut over a round trip (RFC 6937).
#[derive(Default)]
struct Reduction {
    window_before: f64,
    arrived: f64,
    sent: f64,
}

impl Reduction {
    /// How many segments may leave now that this many more have arrived.
    fn allowance(&mut self, arrived: f64, in_flight: f64, target: f64) -> f64 {
        self.arrived += arrived;
        if in_flight > target {
            (self.arrived * target / self.window_before).ceil() - self.sent
        } else {
            (target - in_flight).min(arrived.max(self.arrived - self.sent) + 1.0)
        }
    }
}

pub(super) struct Sender {
    /// How much the application has handed over.
    written: u64,
    /// Where segments must end.
    records: VecDeque<u64>,
    /// Whether the next new segment says that the window has been cut.
    pub owes_cwr: bool,
    acknowledged: u64,
    next: u64,
    board: Scoreboard,
    congestion: Box<dyn Congestion>,
    window: f64,
    threshold: f64,
    episode: Option<(Episode, u64)>,
    reduction: Reduction,
    /// Where this round trip ends, and the most that was in flight in it and in the last.
    round_end: u64,
    fullest: [usize; 2],
    /// Smoothed, and its variation (RFC 6298).
    round_trip: Option<(Duration, Duration)>,
    timer: Option<(Time, Timer)>,
    backoff: u32,
    /// One segment may go whatever the window: a probe, or the first retransmission.
    is_owed: bool,
    has_probed: bool,
}

impl Sender {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            written: 0,
            records: VecDeque::new(),
            owes_cwr: false,
            acknowledged: 0,
            next: 0,
            board: Scoreboard::default(),
            congestion: config.algorithm.start(),
            window: config.initial_window.into(),
            threshold: f64::INFINITY,
            episode: None,
            reduction: Reduction::default(),
            round_end: 0,
            fullest: [0; 2],
            round_trip: None,
            timer: None,
            backoff: 0,
            is_owed: false,
            has_probed: false,
        }
    }

    pub(super) fn write(&mut self, bytes: u64, ends_record: bool) {
        self.written += bytes;
        self.records.extend((ends_record && bytes > 0).then_some(self.written));
    }

    pub(super) fn next_sequence(&self) -> u64 {
        self.next
    }

    pub(super) fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timer.map(|(due, _)| due)
    }

    fn has_new(&self) -> bool {
        self.next < self.written.min(self.acknowledged + MAX_OUTSTANDING)
    }

    pub(super) fn can_send(&self) -> bool {
        let has_room = self.board.in_flight() as f64 + 1.0 <= self.window;
        self.is_owed || (has_room && (self.has_new() || self.board.first_lost().is_some()))
    }

    /// The next segment, and whether it has been sent before.
    pub(super) fn take(&mut self, now: Time, config: &Config) -> Option<(Range<u64>, bool)> {
        if !self.can_send() {
            return None;
        }
        self.is_owed = false;
        self.reduction.sent += 1.0;
        let segment = match self.board.first_lost() {
            None if self.has_new() => {
                let limit = self.records.front().copied().unwrap_or(self.written);
                let range = self.next..limit.min(self.next + u64::from(config.segment));
                if range.end == limit {
                    self.records.pop_front();
                }
                self.next = range.end;
                self.board.send(now, range.clone());
                (range, false)
            }
            lost => (self.board.resend(now, lost.or_else(|| self.board.last_in_flight())?), true),
        };
        self.fullest[0] = self.fullest[0].max(self.board.in_flight());
        if matches!(self.timer, None | Some((_, Timer::Probe))) {
            self.arm(now, config);
        }
        Some(segment)
    }

    pub(super) fn receive(&mut self, now: Time, header: &Header, round_trip: Option<Duration>, config: &Config) {
        let (ack, next) = (unwrap(header.ack, self.acknowledged), self.next);
        if ack > next {
            return;
        }
        let blocks = header.blocks().map(|(start, end)| unwrap(start, next)..unwrap(end, next).min(next));
        let arrived = self.board.acknowledge(now, ack, blocks) as f64;
        self.acknowledged = self.acknowledged.max(ack);
        if arrived == 0.0 {
            return;
        }
        (self.backoff, self.has_probed) = (0, false);
        self.is_owed &= self.acknowledged < next;
        if let Some(sample) = round_trip {
            self.round_trip = Some(self.round_trip.map_or((sample, sample / 2), |(smoothed, variation)| {
                ((smoothed * 7 + sample) / 8, (variation * 3 + smoothed.abs_diff(sample)) / 4)
            }));
        }
        let ends_round = ack > self.round_end;
        if ends_round {
            (self.round_end, self.fullest) = (next, [0, self.fullest[0]]);
        }
        self.congestion.observe(arrived, header.ece, ends_round);
        // Marks go on until the receiver has heard of the cut, which the next new segment tells it.
        let ended = self.episode.take_if(|(episode, end)| ack >= *end + u64::from(*episode == Episode::Marked));
        if ended.is_some_and(|(episode, _)| episode != Episode::Timeout) {
            self.window = self.threshold;
        }
        if header.ece && self.episode.is_none() {
            self.cut(Signal::Mark, Episode::Marked);
        }
        self.recover(now, config);
        if matches!(self.episode, None | Some((Episode::Timeout, _))) {
            self.grow(now, arrived);
        } else {
            let in_flight = self.board.in_flight() as f64;
            self.window = (in_flight + self.reduction.allowance(arrived, in_flight, self.threshold)).max(1.0);
        }
    }

    /// Returns whether it was the retransmission timer that ran out.
    pub(super) fn expire(&mut self, now: Time, config: &Config) -> bool {
        let Some((_, timer)) = self.timer.take_if(|(due, _)| *due <= now) else { return false };
        match timer {
            Timer::Reordering => {}
            Timer::Probe => (self.is_owed, self.has_probed) = (true, true),
            Timer::Retransmission => {
                self.cut(Signal::Loss, Episode::Timeout);
                self.board.lose_all();
                (self.window, self.backoff) = (1.0, MAX_BACKOFF.min(self.backoff + 1));
            }
        }
        self.recover(now, config);
        matches!(timer, Timer::Retransmission)
    }

    fn is_recovering(&self) -> bool {
        self.episode.is_some_and(|(episode, _)| episode != Episode::Marked)
    }

    fn recover(&mut self, now: Time, config: &Config) {
        let review = self.board.detect_losses(now, self.is_recovering());
        if self.board.first_lost().is_some() && !self.is_recovering() {
            self.cut(Signal::Loss, Episode::Recovery);
            self.is_owed = true;
        }
        match review {
            Some(due) => self.timer = Some((due, Timer::Reordering)),
            None => self.arm(now, config),
        }
    }

    fn cut(&mut self, signal: Signal, episode: Episode) {
        if self.episode.replace((episode, self.next)).is_none() {
            self.threshold = self.congestion.cut(self.window, signal).max(MIN_WINDOW);
            self.reduction = Reduction { window_before: self.window, ..Reduction::default() };
            (self.window, self.owes_cwr) = (self.threshold, true);
        }
    }

    /// A window grows only while it is what holds the sender back (RFC 7661, as Linux reads it).
    fn grow(&mut self, now: Time, arrived: f64) {
        let used = self.fullest[0].max(self.fullest[1]) as f64;
        if self.window < self.threshold {
            self.window = (self.window + arrived).min(self.threshold).min(self.window.max(2.0 * used));
        } else if used + 2.0 > self.window {
            self.window = self.congestion.grow(now, self.window, arrived);
        }
    }

    /// RFC 8985, section 7.2. No ACK is delayed, so the probe makes no allowance for that.
    fn arm(&mut self, now: Time, config: &Config) {
        let (smoothed, variation) = self.round_trip.unwrap_or((config.round_trip, config.round_trip / 2));
        // As in Linux, the minimum bounds the allowance for variation.
        let timeout = (smoothed + config.rto_min.max(4 * variation)) * (1 << self.backoff);
        let may_probe = !self.has_probed && !self.is_recovering();
        let probe = may_probe.then(|| timeout.min(smoothed + smoothed.max(4 * variation)));
        let (wait, timer) = probe.map_or((timeout, Timer::Retransmission), |probe| (probe, Timer::Probe));
        self.timer = (self.acknowledged < self.next).then_some((now + wait, timer));
    }
}
