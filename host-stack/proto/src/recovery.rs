//! Loss recovery: when to probe a silent peer, and when to give up on it.
//!
//! As in section 3.7 of the Homa paper and Linux's `homa_timer.c`, the end that waits for a packet keeps the timer. When
//! the retransmission timeout (RTO) passes with no progress it sends a *probe*: a RESEND, a START_MSG or a NEED_ACK.
//!
//! `RTO = max(resend_after, min(4 x RTT, timeout / 2))`. From the second probe on it doubles with each, up to
//! `timeout / 24`. The RPC fails once the peer has been silent for `timeout`, and has ignored eight probes.

use std::time::Duration;

use homafab_base::{BitRate, Level, Link, Time};

use crate::Config;

/// A peer is never given up on before this many probes have gone unanswered.
const MIN_PROBES: u32 = 8;
/// Probes back off, but still this many fit in the timeout.
const PROBES_PER_TIMEOUT: u32 = 24;
/// A busy downlink stretches the RTO by at most this factor.
const MAX_STRETCH: u32 = 64;

/// How many bytes of link time each level has taken on the way in.
///
/// Granted bytes wait in the switch for as long as better ones keep the link busy. Linux takes
/// that for loss and has them sent again. Here such time does not count toward the RTO.
#[derive(Debug, Default)]
pub(crate) struct Downlink([u64; Level::COUNT]);

impl Downlink {
    pub(crate) fn record(&mut self, level: Level, frame_length: usize) {
        self.0[level.index()] += frame_length as u64 + u64::from(Link::ETHERNET_OVERHEAD);
    }

    fn bytes_from(&self, level: usize) -> u64 {
        self.0[level..].iter().sum()
    }
}

/// The two timeouts for one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// The retransmission timeout, before any backoff.
    pub rto: Duration,
    /// The silence after which the peer counts as dead.
    pub timeout: Duration,
    link_rate: BitRate,
}

impl Timeouts {
    pub(crate) fn new(config: &Config, rtt: Duration) -> Self {
        let rto = config.resend_after.max((4 * rtt).min(config.timeout / 2));
        Self { rto, timeout: config.timeout, link_rate: config.link_rate }
    }
}

/// What an RPC's timer should do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    WaitUntil(Time),
    Probe,
    GiveUp,
}

/// The traffic that an RPC's packets may be queued behind, on our downlink.
#[derive(Clone, Copy, Debug)]
struct Competition {
    /// That of this level and above.
    level: usize,
    /// How much of it had arrived when the RTO began.
    bytes_before: u64,
}

/// How long one RPC has waited for its peer.
#[derive(Debug)]
pub(crate) struct Recovery {
    /// The last sign of life.
    last_heard: Time,
    /// When the RTO began: at the last progress or probe.
    rto_start: Time,
    competition: Option<Competition>,
    /// Probes since the last progress.
    probes: u32,
    /// Probes since the last sign of life.
    unanswered: u32,
    /// When the first probe that still awaits an answer was sent, for an RTT sample.
    first_probe_at: Option<Time>,
}

impl Recovery {
    pub(crate) fn new(now: Time) -> Self {
        Self { last_heard: now, rto_start: now, competition: None, probes: 0, unanswered: 0, first_probe_at: None }
    }

    /// The RPC moved on. Returns whether its probes had been backing off.
    pub(crate) fn progress(&mut self, now: Time) -> bool {
        std::mem::replace(self, Self::new(now)).probes > 0
    }

    /// The next bytes may be waiting behind traffic of this level and above.
    pub(crate) fn expect_behind(&mut self, level: usize, downlink: &Downlink) {
        self.competition = Some(Competition { level, bytes_before: downlink.bytes_from(level) });
    }

    /// The peer is alive, though the RPC stands still.
    pub(crate) fn note_alive(&mut self, now: Time) {
        self.last_heard = now;
        self.unanswered = 0;
    }

    /// A probe has been answered. Returns how long that took.
    pub(crate) fn answer(&mut self, now: Time) -> Option<Duration> {
        self.first_probe_at.take().map(|sent| now - sent)
    }

    /// Whether the sender has ignored enough probes that its grants should go to others.
    pub(crate) fn is_stalled(&self) -> bool {
        self.unanswered >= 2
    }

    /// When the peer counts as dead, unless it is heard from first.
    pub(crate) fn expiry(&self, timeouts: Timeouts) -> Time {
        self.last_heard + timeouts.timeout
    }

    /// For an RPC that waits on its peer. A `Probe` verdict counts as a probe sent.
    pub(crate) fn check(&mut self, now: Time, timeouts: Timeouts, downlink: &Downlink) -> Verdict {
        let elapsed = now - self.rto_start;
        let busy = self.competition.map_or(0, |it| downlink.bytes_from(it.level) - it.bytes_before);
        let silent = elapsed.saturating_sub(timeouts.link_rate.time_for(busy)).max(elapsed / MAX_STRETCH);
        let wait = self.backed_off_rto(timeouts);
        if silent < wait {
            return Verdict::WaitUntil(now + (wait - silent).max(timeouts.rto / 4));
        }
        if self.unanswered >= MIN_PROBES && now >= self.expiry(timeouts) {
            return Verdict::GiveUp;
        }
        self.rto_start = now;
        if let Some(Competition { level, .. }) = self.competition {
            self.expect_behind(level, downlink);
        }
        self.probes = self.probes.saturating_add(1);
        self.unanswered = self.unanswered.saturating_add(1);
        self.first_probe_at.get_or_insert(now);
        Verdict::Probe
    }

    /// The silence that draws the next probe: RTO, RTO, 2 RTO, 4 RTO and so on.
    pub(crate) fn backed_off_rto(&self, timeouts: Timeouts) -> Duration {
        let backed_off = timeouts.rto * (1 << self.probes.saturating_sub(1).min(16));
        backed_off.min(timeouts.timeout / PROBES_PER_TIMEOUT).max(timeouts.rto)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    const TIMEOUTS: Timeouts =
        Timeouts { rto: MILLISECOND, timeout: Duration::from_secs(1), link_rate: BitRate::from_mbps(8) };

    #[test]
    fn only_traffic_that_could_be_ahead_excuses_silence() {
        for (level, verdict) in [(0, Verdict::Probe), (3, Verdict::WaitUntil(Time::from_nanos(1_900_000)))] {
            let (mut downlink, mut recovery) = (Downlink::default(), Recovery::new(Time::ZERO));
            recovery.expect_behind(2, &downlink);
            downlink.record(Level::saturating(level), 876);
            assert_eq!(recovery.check(Time::ZERO + MILLISECOND, TIMEOUTS, &downlink), verdict);
        }
    }

    #[test]
    fn a_dead_peer_gets_backed_off_probes_until_the_timeout() {
        let (mut recovery, mut now, mut probes) = (Recovery::new(Time::ZERO), Time::ZERO, 0);
        loop {
            match recovery.check(now, TIMEOUTS, &Downlink::default()) {
                Verdict::WaitUntil(then) => now = then,
                Verdict::Probe => probes += 1,
                Verdict::GiveUp => break,
            }
        }
        assert!((24..35).contains(&probes), "{probes}");
        assert!((1_000..1_050).contains(&(now - Time::ZERO).as_millis()));
    }
}
