//! One sender's congestion window (cwnd), from the ECN marks that its data picks up in the core.
//!
//! The rule is DCTCP's (RFC 8257, section 3.3), but the receiver runs it, so no mark need be echoed. After each cwnd of
//! data, `alpha += GAIN x (marked share - alpha)`. Then cwnd shrinks by `alpha / 2` of itself if any of that data was
//! marked, and otherwise grows by one packet. `unsched_bytes` stands for the bandwidth-delay product (BDP).

use crate::Config;

/// Four times DCTCP's g, since most messages last only a few windows.
const GAIN: f64 = 0.25;
/// The initial cwnd and the largest, in BDPs. Smaller ones slow long messages on clear paths.
const INITIAL_BDPS: f64 = 2.0;
const MAX_BDPS: f64 = 5.0;

#[derive(Debug)]
pub(crate) struct Window {
    cwnd: f64,
    /// The average share of bytes that are marked.
    alpha: f64,
    /// What has arrived since the window last changed, and how much of that was marked.
    seen: f64,
    marked: f64,
}

impl Window {
    pub(crate) fn new(config: &Config) -> Self {
        let cwnd = (INITIAL_BDPS * f64::from(config.unsched_bytes)).max(config.mtu as f64);
        Self { cwnd, alpha: 1.0, seen: 0.0, marked: 0.0 }
    }

    pub(crate) fn cwnd(&self) -> u32 {
        self.cwnd as u32
    }

    pub(crate) fn record(&mut self, length: usize, is_marked: bool, config: &Config) {
        let packet = config.mtu as f64;
        self.seen += length as f64;
        if is_marked {
            self.marked += length as f64;
            // A window above one BDP only builds a queue. That is useful at the last hop, and harmful in the core.
            self.cwnd = self.cwnd.min(f64::from(config.unsched_bytes).max(packet));
        }
        if self.seen < self.cwnd {
            return;
        }
        self.alpha += GAIN * (self.marked / self.seen - self.alpha);
        let next = if self.marked > 0.0 { self.cwnd * (1.0 - self.alpha / 2.0) } else { self.cwnd + packet };
        self.cwnd = next.min(MAX_BDPS * f64::from(config.unsched_bytes)).max(packet);
        (self.seen, self.marked) = (0.0, 0.0);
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
        let mut window = Window::new(&config);
        let mut feed = |packets: usize, marked_in_100: usize| {
            (0..packets).for_each(|packet| window.record(1_000, packet % 100 < marked_in_100, &config));
            window.cwnd()
        };
        // One BDP x (1 - alpha / 2), where alpha = 1 + (0.2 - 1) / 4 = 0.8.
        assert_eq!(feed(100, 20), 60_000);
        assert_eq!(feed(100_000, 0), 500_000);
        assert_eq!(feed(100_000, 100), 1_500);
    }
}
