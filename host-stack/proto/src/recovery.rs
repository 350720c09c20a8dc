//! When silence means loss, and when it means a dead peer.

use std::time::Duration;

use homafab_base::{BitRate, Level, Link, Time};

use crate::Config;

/// A peer is never given up on before this many probes have gone unanswered.
const MIN_PROBES: u32 = 8;
/// Probes back off, but still this many fit in the timeout.
const PROBES_PER_TIMEOUT: u32 = 24;
/// A busy link slows the silence clock down by at most this factor.
const MAX_STRETCH: u32 = 64;

/// How many bytes of link time each level has taken on the way in.
///
/// Granted bytes wait in the switch for as long as better ones keep the link busy. Linux takes
/// that for loss and has them sent again. Here such time does not count as silence.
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

/// The timer settings for one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub interval: Duration,
    pub timeout: Duration,
    link_rate: BitRate,
}

impl Patience {
    pub(crate) fn new(config: &Config, round_trip: Duration) -> Self {
        let interval = config.resend_after.max((4 * round_trip).min(config.timeout / 2));
        Self { interval, timeout: config.timeout, link_rate: config.link_rate }
    }
}

/// What an RPC's timer should do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    WaitUntil(Time),
    Probe,
    GiveUp,
}

/// How long one RPC has waited for its peer.
#[derive(Debug)]
pub(crate) struct Silence {
    /// The last sign of life.
    heard: Time,
    /// The last progress or probe.
    since: Time,
    /// The lowest level whose traffic excuses silence, and how much of that there had been at `since`.
    mark: Option<(usize, u64)>,
    /// Probes since the last progress.
    probes: u32,
    /// Probes since the last sign of life.
    unanswered: u32,
    /// When the first of those was sent.
    asked: Option<Time>,
}

impl Silence {
    pub(crate) fn new(now: Time) -> Self {
        Self { heard: now, since: now, mark: None, probes: 0, unanswered: 0, asked: None }
    }

    /// The RPC moved on. Returns whether its probes had been backing off.
    pub(crate) fn progress(&mut self, now: Time) -> bool {
        std::mem::replace(self, Self::new(now)).probes > 0
    }

    /// The next bytes may be waiting behind traffic of this level and above.
    pub(crate) fn expect_behind(&mut self, level: usize, downlink: &Downlink) {
        self.mark = Some((level, downlink.bytes_from(level)));
    }

    /// The peer is alive, though the RPC stands still.
    pub(crate) fn hear(&mut self, now: Time) {
        (self.heard, self.unanswered) = (now, 0);
    }

    /// A probe has been answered. Returns how long that took.
    pub(crate) fn answer(&mut self, now: Time) -> Option<Duration> {
        self.asked.take().map(|asked| now - asked)
    }

    /// Whether the sender has ignored enough probes that its grants should go to others.
    pub(crate) fn is_stalled(&self) -> bool {
        self.unanswered >= 2
    }

    /// For an RPC that waits on us: it ends if the peer stops asking after it.
    pub(crate) fn expiry(&self, patience: Patience) -> Time {
        self.heard + patience.timeout
    }

    /// For an RPC that waits on its peer. A `Probe` verdict counts as a probe sent.
    pub(crate) fn check(&mut self, now: Time, patience: Patience, downlink: &Downlink) -> Verdict {
        let elapsed = now - self.since;
        let busy = self.mark.map_or(0, |(level, before)| downlink.bytes_from(level) - before);
        let silent = elapsed.saturating_sub(patience.link_rate.time_for(busy)).max(elapsed / MAX_STRETCH);
        let wait = self.wait(patience);
        if silent < wait {
            return Verdict::WaitUntil(now + (wait - silent).max(patience.interval / 4));
        }
        if self.unanswered >= MIN_PROBES && now >= self.expiry(patience) {
            return Verdict::GiveUp;
        }
        self.since = now;
        self.mark = self.mark.map(|(level, _)| (level, downlink.bytes_from(level)));
        self.probes = self.probes.saturating_add(1);
        self.unanswered = self.unanswered.saturating_add(1);
        self.asked.get_or_insert(now);
        Verdict::Probe
    }

    /// The silence that draws the next probe.
    pub(crate) fn wait(&self, patience: Patience) -> Duration {
        let backed_off = patience.interval * (1 << self.probes.saturating_sub(1).min(16));
        backed_off.min(patience.timeout / PROBES_PER_TIMEOUT).max(patience.interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    const PATIENCE: Patience =
        Patience { interval: MILLISECOND, timeout: Duration::from_secs(1), link_rate: BitRate::from_mbps(8) };

    #[test]
    fn only_traffic_that_could_be_ahead_excuses_silence() {
        for (level, verdict) in [(0, Verdict::Probe), (3, Verdict::WaitUntil(Time::from_nanos(1_900_000)))] {
            let (mut downlink, mut silence) = (Downlink::default(), Silence::new(Time::ZERO));
            silence.expect_behind(2, &downlink);
            downlink.record(Level::saturating(level), 876);
            assert_eq!(silence.check(Time::ZERO + MILLISECOND, PATIENCE, &downlink), verdict);
        }
    }

    #[test]
    fn a_dead_peer_gets_backed_off_probes_until_the_timeout() {
        let (mut silence, mut now, mut probes) = (Silence::new(Time::ZERO), Time::ZERO, 0);
        loop {
            match silence.check(now, PATIENCE, &Downlink::default()) {
                Verdict::WaitUntil(then) => now = then,
                Verdict::Probe => probes += 1,
                Verdict::GiveUp => break,
            }
        }
        assert!((24..35).contains(&probes), "{probes}");
        assert!((1_000..1_050).contains(&(now - Time::ZERO).as_millis()));
    }
}
