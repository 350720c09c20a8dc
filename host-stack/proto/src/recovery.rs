//! Loss recovery: when to probe a silent peer, and when to give up on it.
//!
//! As in section 3.7 of the Homa paper and Linux's `homa_timer.c`, the end that waits for a packet keeps the timer. When
//! the retransmission timeout (RTO) passes with no progress it sends a *probe*: a RESEND, a START_MSG or a NEED_ACK.
//!
//! `RTO = max(resend_after, min(4 x RTT, timeout / 2))`. From the second probe on it doubles with each, up to
//! `timeout / 24`. The RPC fails once the peer has been silent for `timeout`, and has ignored eight probes.
//!
//! With fast repair, *early probes* come before the first of those: after 1, 2, 3, 5, 9... times a much shorter wait.
//!
//! Spans of time are in nanoseconds here, since multiplying and dividing a [`Duration`] costs more than a packet does.

use std::num::NonZeroU64;
use std::time::Duration;

use homafab_base::{BitRate, Level, Link, Time};

use crate::Config;

/// A peer is never given up on before this many probes have gone unanswered.
const MIN_PROBES: u8 = 8;
/// Probes back off, but still this many fit in the timeout.
const PROBES_PER_TIMEOUT: u64 = 24;
/// A busy downlink stretches the RTO by at most this factor.
const MAX_STRETCH: u64 = 64;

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

    #[inline]
    fn bytes_from(&self, level: u8) -> u64 {
        // Always eight steps, so that there is no branch to mispredict.
        (0..).zip(self.0).map(|(other, bytes)| if other >= level { bytes } else { 0 }).sum()
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

fn between(earlier: Time, later: Time) -> u64 {
    later.as_nanos().saturating_sub(earlier.as_nanos())
}

pub(crate) fn after(time: Time, nanos: u64) -> Time {
    Time::from_nanos(time.as_nanos().saturating_add(nanos))
}

/// Times one RTT sample. It holds its start plus one, so as to take no more room than a [`Time`].
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(Option<NonZeroU64>);

impl Stopwatch {
    pub(crate) fn started(now: Time) -> Self {
        Self(Some(NonZeroU64::MIN.saturating_add(now.as_nanos())))
    }

    /// Returns for how long it has run, if it was running.
    pub(crate) fn stop(&mut self, now: Time) -> Option<u64> {
        self.0.take().map(|start| now.as_nanos().saturating_sub(start.get() - 1))
    }
}

/// The two timeouts for one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// The retransmission timeout, before any backoff.
    pub rto: u64,
    /// The silence after which the peer counts as dead.
    pub timeout: u64,
    /// The silence before an early probe, or `u64::MAX` if there are none.
    pub early: u64,
    is_linux: bool,
    link_rate: BitRate,
}

impl Timeouts {
    #[inline]
    pub(crate) fn new(config: &Config, rtt: u64) -> Self {
        let timeout = nanos(config.timeout);
        let rto = nanos(config.resend_after).max(rtt.saturating_mul(4).min(timeout / 2));
        Self { rto, timeout, early: u64::MAX, is_linux: config.linux_timers, link_rate: config.link_rate }
    }
}

/// What an RPC's timer should do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    WaitUntil(Time),
    EarlyProbe,
    Probe,
    GiveUp,
}

/// How long one RPC has waited for its peer.
#[derive(Debug)]
pub(crate) struct Recovery {
    /// The last sign of life.
    last_heard: Time,
    /// When the RTO began: at the last progress or probe.
    rto_start: Time,
    /// On our downlink, its packets may be queued behind traffic of this level and above. None has [`Level::COUNT`].
    competing_level: u8,
    /// How much of that traffic had arrived when the RTO began.
    competing_bytes: u64,
    /// Early probes since the last progress, and how long the silence had lasted at the latest.
    early_probes: u8,
    silence_at_early_probe: u64,
    /// Probes since the last progress.
    probes: u8,
    /// Probes since the last sign of life.
    unanswered: u8,
    /// Runs from the first probe that still awaits an answer.
    since_first_probe: Stopwatch,
}

impl Recovery {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            last_heard: now,
            rto_start: now,
            competing_level: Level::COUNT as u8,
            competing_bytes: 0,
            early_probes: 0,
            silence_at_early_probe: 0,
            probes: 0,
            unanswered: 0,
            since_first_probe: Stopwatch::default(),
        }
    }

    /// The RPC moved on. Returns whether its probes had been backing off.
    #[inline]
    pub(crate) fn progress(&mut self, now: Time) -> bool {
        let old = std::mem::replace(self, Self::new(now));
        old.probes > 0 || old.early_probes > 0
    }

    /// The next bytes may be waiting behind traffic of this level and above.
    #[inline]
    pub(crate) fn expect_behind(&mut self, level: usize, downlink: &Downlink) {
        self.competing_level = level as u8;
        self.competing_bytes = downlink.bytes_from(self.competing_level);
    }

    /// The peer is alive, though the RPC stands still.
    pub(crate) fn note_alive(&mut self, now: Time) {
        self.last_heard = now;
        self.unanswered = 0;
    }

    /// A probe has been answered. Returns how long that took.
    pub(crate) fn answer(&mut self, now: Time) -> Option<u64> {
        self.since_first_probe.stop(now)
    }

    /// Whether the sender has ignored enough probes that its grants should go to others.
    pub(crate) fn is_stalled(&self) -> bool {
        self.unanswered >= 2
    }

    pub(crate) fn has_probed_early(&self) -> bool {
        self.early_probes > 0
    }

    /// Whether this is the first RTO since the last progress.
    pub(crate) fn is_first_probe(&self) -> bool {
        self.probes == 1
    }

    /// When the peer counts as dead, unless it is heard from first.
    pub(crate) fn expiry(&self, timeouts: Timeouts) -> Time {
        after(self.last_heard, timeouts.timeout)
    }

    /// Whether the peer has been silent for half of the timeout.
    pub(crate) fn is_half_expired(&self, now: Time, timeouts: Timeouts) -> bool {
        between(self.last_heard, now) >= timeouts.timeout / 2
    }

    /// For an RPC that waits on its peer. A `Probe` verdict counts as a probe sent.
    pub(crate) fn check(&mut self, now: Time, timeouts: Timeouts, downlink: &Downlink) -> Verdict {
        let elapsed = between(self.rto_start, now);
        let busy = downlink.bytes_from(self.competing_level) - self.competing_bytes;
        let excused = if timeouts.is_linux { 0 } else { nanos(timeouts.link_rate.time_for(busy)) };
        let unexcused = elapsed.saturating_sub(excused);
        let silent = unexcused.max(elapsed / MAX_STRETCH);
        let (wait, early) =
            (self.backed_off_rto(timeouts), self.silence_at_early_probe.saturating_add(self.early_wait(timeouts)));
        if silent < wait && early < wait {
            // A message that others keep off the link for long is looked at less and less often.
            if unexcused < early {
                return Verdict::WaitUntil(after(now, (early - unexcused).max(timeouts.early / 4).max(elapsed / 8)));
            }
            (self.early_probes, self.silence_at_early_probe) = (self.early_probes.saturating_add(1), unexcused);
            return Verdict::EarlyProbe;
        }
        if silent < wait {
            return Verdict::WaitUntil(after(now, (wait - silent).max(timeouts.rto / 4)));
        }
        if self.unanswered >= MIN_PROBES && now >= self.expiry(timeouts) {
            return Verdict::GiveUp;
        }
        (self.rto_start, self.silence_at_early_probe) = (now, 0);
        self.competing_bytes += busy;
        self.probes = self.probes.saturating_add(1);
        self.unanswered = self.unanswered.saturating_add(1);
        if self.since_first_probe.0.is_none() {
            self.since_first_probe = Stopwatch::started(now);
        }
        Verdict::Probe
    }

    /// The silence from one early probe to the next.
    fn early_wait(&self, timeouts: Timeouts) -> u64 {
        if self.probes > 0 {
            u64::MAX
        } else {
            timeouts.early.saturating_mul(1 << self.early_probes.saturating_sub(2).min(16))
        }
    }

    /// How long the timer should run before the next [`check`](Self::check).
    #[inline]
    pub(crate) fn next_wait(&self, timeouts: Timeouts) -> u64 {
        let until_rto = self.backed_off_rto(timeouts).saturating_sub(self.silence_at_early_probe);
        until_rto.min(self.early_wait(timeouts))
    }

    /// The silence that draws the next probe: RTO, RTO, 2 RTO, 4 RTO and so on.
    fn backed_off_rto(&self, timeouts: Timeouts) -> u64 {
        if timeouts.is_linux {
            return timeouts.rto;
        }
        // The RTO is at most a day, so this does not overflow.
        let backed_off = timeouts.rto << self.probes.saturating_sub(1).min(16);
        backed_off.min(timeouts.timeout / PROBES_PER_TIMEOUT).max(timeouts.rto)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    const TIMEOUTS: Timeouts = Timeouts {
        rto: 1_000_000,
        timeout: 1_000_000_000,
        early: u64::MAX,
        is_linux: false,
        link_rate: BitRate::from_mbps(8),
    };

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
                Verdict::Probe | Verdict::EarlyProbe => probes += 1,
                Verdict::GiveUp => break,
            }
        }
        assert!((24..35).contains(&probes), "{probes}");
        assert!((1_000..1_050).contains(&(now - Time::ZERO).as_millis()));
    }
}
