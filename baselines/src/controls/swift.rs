//! Swift ([Kumar et al., SIGCOMM 2020](https://doi.org/10.1145/3387514.3406591)), with the constants of Google's Falcon.
//!
//! The window grows by a packet each RTT while the RTT is under a target, and otherwise shrinks in proportion to the
//! excess. A small window has a higher target, since it means that many flows share the queue:
//!
//! ```text
//! target = base + range x clamp((1 / sqrt(cwnd) - 1 / sqrt(256)) / (1 / sqrt(0.1) - 1 / sqrt(256)), 0, 1)
//! ```
//!
//! Windows are in packets. Under one, a packet leaves every `RTT / cwnd`.

use std::time::Duration;

use homafab_base::Time;

use crate::selective::{Acked, Control, Lost};

const MIN_CWND: f64 = 0.01;
/// The windows at which the target is highest and lowest.
const SCALED_WINDOWS: [f64; 2] = [0.1, 256.0];
const BETA: f64 = 0.8;
/// PLB moves a connection after this many congested windows in a row.
const CONGESTED_ROUNDS: u8 = 5;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SwiftParameters {
    /// The unloaded RTT.
    pub rtt: Duration,
    pub base_target: Duration,
    pub range: Duration,
    /// The size of a full packet.
    pub packet: f64,
    pub first_cwnd: f64,
    pub max_cwnd: f64,
    /// Protective load balancing (PLB): whether lasting congestion or a timeout moves the connection to another path.
    pub changes_path: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Swift {
    parameters: SwiftParameters,
    cwnd: f64,
    smoothed_rtt: Duration,
    last_decrease: Option<Time>,
    /// The packets acknowledged in this window, and how many of them were late.
    acked: f64,
    late: f64,
    congested_rounds: u8,
}

impl Swift {
    pub(crate) fn new(parameters: SwiftParameters) -> Self {
        let (cwnd, smoothed_rtt) = (parameters.first_cwnd, parameters.rtt);
        Self { parameters, cwnd, smoothed_rtt, last_decrease: None, acked: 0.0, late: 0.0, congested_rounds: 0 }
    }

    fn target(&self) -> Duration {
        let [own, highest, lowest] = [self.cwnd, SCALED_WINDOWS[0], SCALED_WINDOWS[1]].map(|cwnd| cwnd.sqrt().recip());
        self.parameters.base_target
            + self.parameters.range.mul_f64(((own - lowest) / (highest - lowest)).clamp(0.0, 1.0))
    }

    /// At most once in an RTT, and by at most half.
    fn decrease(&mut self, now: Time, factor: f64) {
        if self.last_decrease.is_none_or(|last| now - last >= self.smoothed_rtt) {
            (self.cwnd, self.last_decrease) = (MIN_CWND.max(self.cwnd * factor.max(0.5)), Some(now));
        }
    }

    /// A window is congested if half of its packets or more were late.
    fn count_round(&mut self, packets: f64, is_late: bool) {
        self.acked += packets;
        self.late += if is_late { packets } else { 0.0 };
        if self.acked >= self.cwnd {
            let is_congested = 2.0 * self.late >= self.acked;
            self.congested_rounds = if is_congested { self.congested_rounds.saturating_add(1) } else { 0 };
            (self.acked, self.late) = (0.0, 0.0);
        }
    }
}

impl Control for Swift {
    fn admits(&self, in_flight: u64, bytes: u64) -> bool {
        in_flight == 0 || (in_flight + bytes) as f64 <= self.cwnd * self.parameters.packet
    }

    fn on_sent(&mut self, _: Time, bytes: u64) -> Duration {
        let packets = bytes as f64 / self.parameters.packet;
        if self.cwnd < 1.0 { self.smoothed_rtt.mul_f64(packets / self.cwnd) } else { Duration::ZERO }
    }

    fn on_ack(&mut self, now: Time, ack: &Acked<'_>) {
        let Some(rtt) = ack.rtt else { return };
        let (packets, target) = (ack.bytes as f64 / self.parameters.packet, self.target());
        self.smoothed_rtt = (self.smoothed_rtt * 3 + rtt) / 4;
        if rtt < target {
            self.cwnd = self.parameters.max_cwnd.min(self.cwnd + packets / self.cwnd.max(1.0));
        } else {
            self.decrease(now, 1.0 - BETA * (rtt - target).div_duration_f64(rtt));
        }
        self.count_round(packets, rtt > target + target / 100);
    }

    fn on_loss(&mut self, now: Time, lost: &Lost) {
        if lost.sends >= 3 {
            self.cwnd = MIN_CWND;
        } else {
            self.decrease(now, 0.5);
        }
        if lost.is_timeout {
            self.congested_rounds = CONGESTED_ROUNDS;
        }
    }

    fn restart(&mut self, keeps_state: bool) {
        if !keeps_state {
            *self = Self::new(self.parameters);
        }
    }

    fn take_path_change(&mut self) -> bool {
        let is_due = self.parameters.changes_path && self.congested_rounds >= CONGESTED_ROUNDS;
        if is_due {
            self.congested_rounds = 0;
        }
        is_due
    }
}
