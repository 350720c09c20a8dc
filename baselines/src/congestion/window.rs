//! The window as Linux keeps it for any algorithm: slow start, and at most one cut in a round trip.

use homafab_base::Time;
use homafab_transport::reliable::{Ack, CongestionControl, Ecn, Loss, LossKind};

/// [RFC 5681, 3.1](https://www.rfc-editor.org/rfc/rfc5681#section-3.1), equation 4.
const MIN_SSTHRESH: f64 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Loss,
    Mark,
}

/// What sets one algorithm apart, as in Linux's `tcp_congestion_ops`.
pub(super) trait Avoidance: Send {
    /// The window once that many more segments are acknowledged, after slow start.
    fn grow(&mut self, now: Time, cwnd: f64, acked: f64) -> f64;

    /// The slow-start threshold after a sign of congestion.
    fn ssthresh(&mut self, cwnd: f64, signal: Signal) -> f64;

    /// Sees every acknowledgement.
    fn observe(&mut self, _ack: &Ack) {}
}

/// Linux's states CWR, Recovery and Loss.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Mark,
    FastRetransmit,
    Timeout,
}

/// The time after a cut, in which there is no other.
#[derive(Clone, Copy)]
struct Episode {
    cause: Cause,
    /// The cumulative acknowledgement that ends it.
    end: u64,
}

/// Proportional rate reduction, which spreads a cut over a round trip
/// ([RFC 6937, 3](https://www.rfc-editor.org/rfc/rfc6937#section-3), with the slow-start reduction bound).
#[derive(Default)]
struct Prr {
    cwnd_before: f64,
    delivered: f64,
    sent: f64,
}

impl Prr {
    /// How many segments may leave now that this many more are acknowledged: the RFC's `sndcnt`.
    fn allowance(&mut self, acked: f64, in_flight: f64, ssthresh: f64) -> f64 {
        self.delivered += acked;
        if in_flight > ssthresh {
            (self.delivered * ssthresh / self.cwnd_before).ceil() - self.sent
        } else {
            (ssthresh - in_flight).min(acked.max(self.delivered - self.sent) + 1.0)
        }
    }
}

pub(super) struct Window<A> {
    avoidance: A,
    ecn: Ecn,
    cwnd: f64,
    ssthresh: f64,
    episode: Option<Episode>,
    prr: Prr,
    /// The most segments that were in flight in this round trip, and in the last.
    peak_in_flight: usize,
    last_peak_in_flight: usize,
    owes_cwr: bool,
}

impl<A: Avoidance> Window<A> {
    pub(super) fn new(avoidance: A, cwnd: f64, ecn: Ecn) -> Self {
        Self {
            avoidance,
            ecn,
            cwnd,
            ssthresh: f64::INFINITY,
            episode: None,
            prr: Prr::default(),
            peak_in_flight: 0,
            last_peak_in_flight: 0,
            owes_cwr: false,
        }
    }

    /// An episode that begins during another takes its place, with no second cut.
    fn cut(&mut self, signal: Signal, episode: Episode) {
        if self.episode.replace(episode).is_none() {
            self.ssthresh = self.avoidance.ssthresh(self.cwnd, signal).max(MIN_SSTHRESH);
            self.prr = Prr { cwnd_before: self.cwnd, ..Prr::default() };
            self.cwnd = self.ssthresh;
            self.owes_cwr = true;
        }
    }

    /// A window grows only while it is what holds the sender back
    /// ([RFC 7661, 4.4](https://www.rfc-editor.org/rfc/rfc7661#section-4.4), as Linux reads it).
    fn grow(&mut self, now: Time, acked: f64) {
        let used = self.peak_in_flight.max(self.last_peak_in_flight) as f64;
        if self.cwnd < self.ssthresh {
            self.cwnd = (self.cwnd + acked).min(self.ssthresh).min(self.cwnd.max(2.0 * used));
        } else if used + 2.0 > self.cwnd {
            self.cwnd = self.avoidance.grow(now, self.cwnd, acked);
        }
    }
}

impl<A: Avoidance> CongestionControl for Window<A> {
    fn on_ack(&mut self, _: Time, ack: &Ack) {
        if ack.ends_round {
            self.last_peak_in_flight = std::mem::take(&mut self.peak_in_flight);
        }
        self.avoidance.observe(ack);
        if let Some(ended) = self.episode.take_if(|episode| ack.cumulative >= episode.end)
            && ended.cause != Cause::Timeout
        {
            self.cwnd = self.ssthresh;
        }
        if ack.is_marked && self.episode.is_none() {
            // Marks go on until the receiver has heard of the cut, which the next new segment tells it.
            self.cut(Signal::Mark, Episode { cause: Cause::Mark, end: ack.next_to_send + 1 });
        }
    }

    fn on_loss(&mut self, _: Time, loss: &Loss) {
        let cause = if loss.kind == LossKind::Timeout { Cause::Timeout } else { Cause::FastRetransmit };
        self.cut(Signal::Loss, Episode { cause, end: loss.next_to_send });
        if cause == Cause::Timeout {
            self.cwnd = 1.0;
        }
    }

    fn after_ack(&mut self, now: Time, ack: &Ack) {
        let (acked, in_flight) = (ack.segments as f64, ack.in_flight as f64);
        if self.episode.is_none_or(|episode| episode.cause == Cause::Timeout) {
            self.grow(now, acked);
        } else {
            self.cwnd = (in_flight + self.prr.allowance(acked, in_flight, self.ssthresh)).max(1.0);
        }
    }

    fn on_sent(&mut self, _: Time, in_flight: usize) {
        self.prr.sent += 1.0;
        self.peak_in_flight = self.peak_in_flight.max(in_flight);
    }

    fn cwnd(&self) -> f64 {
        self.cwnd
    }

    fn ecn(&self) -> Ecn {
        self.ecn
    }

    fn take_cwr(&mut self) -> bool {
        std::mem::take(&mut self.owes_cwr)
    }
}
