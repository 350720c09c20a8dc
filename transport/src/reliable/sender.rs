//! The sending half of a connection: what goes next and when, and the timers of loss recovery.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;

use super::congestion::{Ack, CongestionControl, Loss, LossKind};
use super::rtt::{RttEstimator, nanos};
use super::scoreboard::Scoreboard;
use super::settings::Config;
use super::wire::{Header, unwrap};

/// What the largest window scale allows ([RFC 7323, 2.3](https://www.rfc-editor.org/rfc/rfc7323#section-2.3)).
const MAX_OUTSTANDING: u64 = 1 << 30;
/// How often the RTO doubles.
const MAX_BACKOFF: u32 = 10;
/// A smaller window counts as this, so that no congestion control stops a connection for good.
const MIN_CWND: f64 = 1e-4;

#[derive(Clone, Copy, PartialEq)]
enum TimerKind {
    /// RACK's wait for a segment that may only be late.
    Reordering,
    /// The tail-loss probe's.
    Probe,
    Rto,
}

#[derive(Clone, Copy)]
struct Timer {
    due: Time,
    kind: TimerKind,
}

/// The last segment, from which pacing counts.
#[derive(Clone, Copy)]
struct Paced {
    at: Time,
    bytes: u64,
}

/// A segment to send.
pub(super) struct Transmission {
    pub range: Range<u64>,
    pub is_retransmission: bool,
    pub cwr: bool,
}

pub(super) struct Sender {
    /// How much the application has handed over.
    written: u64,
    /// Where segments must end.
    record_ends: VecDeque<u64>,
    /// The first byte that is not acknowledged, and the first that has never been sent.
    snd_una: u64,
    snd_nxt: u64,
    board: Scoreboard,
    congestion: Box<dyn CongestionControl>,
    /// During a recovery: the offset whose acknowledgement ends it.
    recovery_end: Option<u64>,
    round_end: u64,
    rtt: RttEstimator,
    /// The last exact sample.
    latest_rtt: Duration,
    last_paced: Option<Paced>,
    timer: Option<Timer>,
    backoff: u32,
    /// One segment may go whatever the window: a probe, or the fast retransmit.
    may_force_one: bool,
    has_probed: bool,
}

impl Sender {
    pub(super) fn new(congestion: Box<dyn CongestionControl>, config: &Config) -> Self {
        Self {
            written: 0,
            record_ends: VecDeque::new(),
            snd_una: 0,
            snd_nxt: 0,
            board: Scoreboard::default(),
            congestion,
            recovery_end: None,
            round_end: 0,
            rtt: RttEstimator::new(nanos(config.initial_rtt)),
            latest_rtt: config.initial_rtt,
            last_paced: None,
            timer: None,
            backoff: 0,
            may_force_one: false,
            has_probed: false,
        }
    }

    pub(super) fn write(&mut self, bytes: u64, ends_record: bool) {
        self.written += bytes;
        if ends_record && bytes > 0 {
            self.record_ends.push_back(self.written);
        }
    }

    pub(super) fn snd_nxt(&self) -> u64 {
        self.snd_nxt
    }

    pub(super) fn snd_una(&self) -> u64 {
        self.snd_una
    }

    /// How much has been handed over and never sent.
    pub(super) fn unsent(&self) -> u64 {
        self.written - self.snd_nxt
    }

    /// When a timer of loss recovery expires.
    pub(super) fn deadline(&self) -> Option<Time> {
        self.timer.map(|timer| timer.due)
    }

    fn has_new_data(&self) -> bool {
        self.snd_nxt < self.written.min(self.snd_una + MAX_OUTSTANDING)
    }

    /// From when a segment may leave. `None` if there is none, or the window is full.
    #[inline]
    pub(super) fn ready_at(&self) -> Option<Time> {
        if self.may_force_one {
            return Some(Time::ZERO);
        }
        let has_data = self.has_new_data() || self.board.first_lost().is_some();
        if !has_data || self.board.in_flight() as f64 + 1.0 > self.congestion.cwnd().max(1.0) {
            return None;
        }
        Some(self.paced_until().unwrap_or(Time::ZERO))
    }

    /// The last segment's time plus `max(RTT / cwnd, bytes / rate)`. `None` if nothing paces the connection.
    fn paced_until(&self) -> Option<Time> {
        let (last, cwnd) = (self.last_paced?, self.congestion.cwnd().max(MIN_CWND));
        let by_window = (cwnd < 1.0).then(|| self.latest_rtt.div_f64(cwnd));
        let by_rate = self.congestion.pacing_rate().map(|rate| rate.time_for(last.bytes));
        Some(last.at + by_window.max(by_rate)?)
    }

    /// Takes the next segment, which will reach the wire at `departure`.
    pub(super) fn take(&mut self, now: Time, departure: Time, config: &Config) -> Option<Transmission> {
        if self.ready_at()? > now {
            return None;
        }
        self.may_force_one = false;
        let is_retransmission = self.board.first_lost().is_some() || !self.has_new_data();
        let range = if is_retransmission {
            // With nothing lost and nothing new, this is a probe, which repeats the last segment.
            let start = self.board.first_lost().or_else(|| self.board.last_in_flight())?;
            self.board.resend(departure, start)
        } else {
            self.take_new(departure, config)
        };
        // A turn that came a little late, behind another's frame or after a late wake-up, costs no rate.
        let at = self.paced_until().map_or(now, |due| {
            let slack = config.send_ahead + config.link_rate.time_for(config.mss.into());
            due.clamp(now - slack, now)
        });
        self.last_paced = Some(Paced { at, bytes: range.end - range.start });
        self.congestion.on_sent(now, self.board.in_flight());
        if self.timer.is_none_or(|timer| timer.kind == TimerKind::Probe) {
            self.arm_timer(departure, config);
        }
        Some(Transmission { range, is_retransmission, cwr: !is_retransmission && self.congestion.take_cwr() })
    }

    fn take_new(&mut self, departure: Time, config: &Config) -> Range<u64> {
        let limit = self.record_ends.front().copied().unwrap_or(self.written);
        let range = self.snd_nxt..limit.min(self.snd_nxt + u64::from(config.mss));
        if range.end == limit {
            self.record_ends.pop_front();
            if self.record_ends.is_empty() {
                // An idle connection should hold little.
                self.record_ends.shrink_to(4);
            }
        }
        self.snd_nxt = range.end;
        self.board.send(departure, range.clone());
        range
    }

    /// Takes the acknowledgement in a header. `echoed_rtt`, the nanoseconds that its timestamp shows, sets the timeouts.
    pub(super) fn receive(&mut self, now: Time, header: &Header, echoed_rtt: Option<u64>, config: &Config) {
        let (cumulative, snd_nxt) = (unwrap(header.ack, self.snd_una), self.snd_nxt);
        if cumulative > snd_nxt {
            return;
        }
        let blocks = header.blocks().map(|block| unwrap(block.start, snd_nxt)..unwrap(block.end, snd_nxt).min(snd_nxt));
        let news = self.board.acknowledge(now, cumulative, blocks);
        self.snd_una = self.snd_una.max(cumulative);
        if news.segments == 0 {
            return;
        }
        self.backoff = 0;
        self.has_probed = false;
        self.may_force_one &= self.snd_una < snd_nxt;
        if let Some(sample) = echoed_rtt {
            self.rtt.update(sample);
        }
        self.latest_rtt = news.rtt.unwrap_or(self.latest_rtt);
        let ends_round = cumulative > self.round_end;
        if ends_round {
            self.round_end = snd_nxt;
        }
        self.recovery_end.take_if(|end| cumulative >= *end);
        let ack = Ack {
            segments: news.segments,
            bytes: news.bytes,
            rtt: news.rtt,
            is_marked: header.ece,
            ends_round,
            in_flight: self.board.in_flight(),
            cumulative,
            next_to_send: snd_nxt,
        };
        self.congestion.on_ack(now, &ack);
        self.detect_losses(now, config);
        self.congestion.after_ack(now, &Ack { in_flight: self.board.in_flight(), ..ack });
    }

    /// Runs the timer if it is due. Returns whether that was the RTO.
    pub(super) fn expire(&mut self, now: Time, config: &Config) -> bool {
        let Some(timer) = self.timer.take_if(|timer| timer.due <= now) else { return false };
        match timer.kind {
            TimerKind::Reordering => {}
            TimerKind::Probe => {
                self.may_force_one = true;
                self.has_probed = true;
            }
            TimerKind::Rto => {
                self.begin_recovery(now, LossKind::Timeout);
                self.board.lose_all();
                self.backoff = MAX_BACKOFF.min(self.backoff + 1);
                // The connection has waited long enough: pacing does not hold the retransmission back.
                self.last_paced = None;
            }
        }
        self.detect_losses(now, config);
        timer.kind == TimerKind::Rto
    }

    fn begin_recovery(&mut self, now: Time, kind: LossKind) {
        self.recovery_end = Some(self.snd_nxt);
        self.congestion.on_loss(now, &Loss { kind, next_to_send: self.snd_nxt });
    }

    fn detect_losses(&mut self, now: Time, config: &Config) {
        let next_check = self.board.detect_losses(now, self.recovery_end.is_some());
        if self.board.first_lost().is_some() && self.recovery_end.is_none() {
            self.begin_recovery(now, LossKind::Fast);
            self.may_force_one = true;
        }
        match next_check {
            Some(due) => self.timer = Some(Timer { due, kind: TimerKind::Reordering }),
            None => self.arm_timer(now, config),
        }
    }

    /// One tail-loss probe comes before the RTO ([RFC 8985, 7.2](https://www.rfc-editor.org/rfc/rfc8985#section-7.2)).
    fn arm_timer(&mut self, now: Time, config: &Config) {
        if self.snd_una == self.snd_nxt {
            self.timer = None;
            return;
        }
        let rto = self.rtt.rto(nanos(config.rto_min)).saturating_mul(1 << self.backoff);
        let after = |wait| Time::from_nanos(now.as_nanos().saturating_add(wait));
        self.timer = Some(if self.has_probed || self.recovery_end.is_some() {
            Timer { due: after(rto), kind: TimerKind::Rto }
        } else {
            // A peer that wakes late has lost nothing.
            Timer {
                due: after(rto.min(self.rtt.pto().saturating_add(nanos(config.send_ahead)))),
                kind: TimerKind::Probe,
            }
        });
    }
}
