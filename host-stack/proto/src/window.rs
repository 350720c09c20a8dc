//! One sender's congestion window (cwnd), from the ECN marks that its data picks up in the core.
//!
//! The rule is DCTCP's (RFC 8257, section 3.3), but the receiver runs it, so no mark need be echoed. After each cwnd of
//! data, `alpha += GAIN x (marked share - alpha)`. Then cwnd shrinks by `alpha / 2` of itself if any of that data was
//! marked, and otherwise grows by an eighth of a BDP, or a packet if that is more. `unsched_bytes` stands for the bandwidth-delay product (BDP).

use crate::Config;

/// Four times DCTCP's g, since most messages last only a few windows.
const GAIN: f64 = 0.25;
/// The initial cwnd and the largest, in BDPs. Smaller ones slow long messages on clear paths.
const INITIAL_BDPS: f64 = 2.0;
const MAX_BDPS: f64 = 5.0;
/// The largest after a mark. With less, the queue that drew the mark would keep the sender below its link's rate.
const MARKED_BDPS: f64 = 1.5;
/// With one packet for each window, a fast link would take a hundred RTTs to fill again.
const GROWTH_BDPS: f64 = 0.125;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Zero until the first packet that is ECN-capable.
    cwnd: f64,
    /// The average share of bytes that are marked.
    alpha: f64,
    /// What has arrived since the window last changed, and how much of that was marked.
    seen: u32,
    marked: u32,
}

impl Window {
    /// The most bytes that the sender may have in flight. Only one whose data is ECN-capable has such a limit.
    pub(crate) fn cwnd(&self) -> Option<u32> {
        (self.cwnd > 0.0).then_some(self.cwnd as u32)
    }

    #[inline]
    pub(crate) fn record(&mut self, length: u32, is_marked: bool, config: &Config) {
        let (bdp, packet) = (f64::from(config.unsched_bytes), f64::from(config.mtu as u32));
        if self.cwnd == 0.0 {
            (self.cwnd, self.alpha) = ((INITIAL_BDPS * bdp).max(packet), GAIN);
        }
        self.seen = self.seen.saturating_add(length);
        if is_marked {
            self.marked = self.marked.saturating_add(length);
            // A window far above one BDP only builds a queue. That is useful at the last hop, and harmful in the core.
            self.cwnd = self.cwnd.min((MARKED_BDPS * bdp).max(packet));
        }
        if f64::from(self.seen) < self.cwnd {
            return;
        }
        self.alpha += GAIN * (f64::from(self.marked) / f64::from(self.seen) - self.alpha);
        let next = if self.marked > 0 {
            self.cwnd * (1.0 - self.alpha / 2.0)
        } else {
            self.cwnd + packet.max(GROWTH_BDPS * bdp)
        };
        self.cwnd = next.min(MAX_BDPS * bdp).max(packet);
        (self.seen, self.marked) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use homafab_base::BitRate;

    use super::*;

    #[test]
    fn it_shrinks_by_the_share_that_is_marked_and_stays_within_its_bounds() {
        let config = Config::for_path(BitRate::from_mbps(8_000), Duration::from_micros(100));
        let mut window = Window::default();
        let mut feed = |packets: usize, marked_in_100: usize| {
            (0..packets).for_each(|packet| window.record(1_000, packet % 100 < marked_in_100, &config));
            window.cwnd().unwrap()
        };
        // 1.5 BDP x (1 - alpha / 2), where alpha = 0.25 + (1 - 0.25) / 4 = 0.4375.
        assert_eq!(feed(150, 100), 117_187);
        assert_eq!(feed(100_000, 0), 500_000);
        assert_eq!(feed(100_000, 100), 1_500);
    }
}
