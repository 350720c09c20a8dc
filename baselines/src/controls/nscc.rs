//! NSCC, Ultra Ethernet's sender-side congestion control, as the UEC's htsim had it in August 2025.
//!
//! Each ACK gives two signals: an ECN mark, and the queueing delay d, which is held against a target T.
//!
//! | | d < T | d >= T |
//! |---|---|---|
//! | Unmarked | Increase in proportion to T - d, or fast if there has been no queue for a window | Increase by a fixed step |
//! | Marked | Hold: another path is the cure | Decrease by the average delay's excess, once in an RTT |
//!
//! Under heavy congestion, *quick adapt* sets the window straight to what the last period delivered.
//!
//! Windows are in bytes, and times in seconds.

use std::time::Duration;

use homafab_base::Time;

use crate::selective::{Acked, Control, Lost};

/// The constants were chosen for 100 Gbit/s and this RTT, and scale from there.
const REFERENCE_RTT: f64 = 12e-6;
const REFERENCE_BDP: f64 = 150_000.0;
/// The weight of a sample in the average delay.
const DELAY_GAIN: f64 = 0.0125;
const GAMMA: f64 = 0.8;
/// Increases are summed, and applied after this many packets or one RTT.
const PACKETS_PER_ADJUSTMENT: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct NsccParameters {
    /// The unloaded RTT of the longest path.
    pub rtt: Duration,
    /// T.
    pub target: Duration,
    /// A delay under this counts as no queue.
    pub negligible: Duration,
    pub bytes_per_second: f64,
    /// The size of a full packet.
    pub packet: f64,
    /// The largest window, and the first, in BDPs.
    pub window: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Nscc {
    parameters: NsccParameters,
    cwnd: f64,
    /// The least RTT that it has seen.
    base_rtt: Duration,
    average_delay: f64,
    /// The increase that has been earned and not applied, times the window.
    increase: f64,
    bytes_since_adjustment: f64,
    last_eta: Time,
    last_decrease: Time,
    /// The bytes acknowledged in a row with no queue.
    unqueued_bytes: f64,
    is_increasing_fast: bool,
    /// Quick adapt's measuring period, and what has been delivered and trimmed in it.
    period_ends: Option<Time>,
    achieved: f64,
    has_seen_trim: bool,
    /// After a quick adapt: how much of what was then in flight has yet to be heard of. Its marks are old news.
    to_ignore: f64,
}

impl Nscc {
    pub(crate) fn new(parameters: NsccParameters) -> Self {
        let mut nscc = Self {
            parameters,
            cwnd: 0.0,
            base_rtt: parameters.rtt,
            average_delay: 0.0,
            increase: 0.0,
            bytes_since_adjustment: 0.0,
            last_eta: Time::ZERO,
            last_decrease: Time::ZERO,
            unqueued_bytes: 0.0,
            is_increasing_fast: false,
            period_ends: None,
            achieved: 0.0,
            has_seen_trim: false,
            to_ignore: 0.0,
        };
        nscc.cwnd = nscc.max_cwnd();
        nscc
    }

    fn max_cwnd(&self) -> f64 {
        let NsccParameters { window, bytes_per_second, packet, .. } = self.parameters;
        (window * self.base_rtt.as_secs_f64() * bytes_per_second).max(2.0 * packet)
    }

    fn set_cwnd(&mut self, cwnd: f64) {
        self.cwnd = cwnd.clamp(self.parameters.packet, self.max_cwnd());
    }

    /// The network's BDP over the reference's.
    fn scale(&self) -> f64 {
        self.parameters.rtt.as_secs_f64() * self.parameters.bytes_per_second / REFERENCE_BDP
    }

    fn average_in(&mut self, delay: f64) {
        self.average_delay += DELAY_GAIN * (delay - self.average_delay);
    }

    /// Returns whether the ACK or NACK is to have no other effect.
    fn quick_adapt(&mut self, now: Time, is_marked: bool, delay: f64, in_flight: u64) -> bool {
        let mut is_done = is_marked && self.to_ignore > 0.0;
        if !is_done && self.period_ends.is_none_or(|end| now > end) {
            let is_congested = self.has_seen_trim || delay > 4.0 * self.parameters.target.as_secs_f64();
            if self.period_ends.is_some() && is_congested && self.achieved < self.max_cwnd() / 8.0 {
                self.set_cwnd(self.achieved);
                (self.to_ignore, self.has_seen_trim, is_done) = (in_flight as f64, false, true);
            }
            (self.achieved, self.period_ends) = (0.0, Some(now + self.base_rtt + self.parameters.target));
        }
        if is_done {
            (self.increase, self.bytes_since_adjustment) = (0.0, 0.0);
        }
        is_done
    }

    fn increase_below_target(&mut self, bytes: f64, delay: f64) {
        let NsccParameters { target, negligible, packet, .. } = self.parameters;
        let is_unqueued = delay < negligible.as_secs_f64();
        self.unqueued_bytes = if is_unqueued { self.unqueued_bytes + bytes } else { 0.0 };
        self.is_increasing_fast = is_unqueued && (self.is_increasing_fast || self.unqueued_bytes > self.cwnd);
        if self.is_increasing_fast {
            self.set_cwnd(self.cwnd + 0.25 * self.scale() * bytes);
        } else {
            let alpha = 4.0 * packet * self.scale() / REFERENCE_RTT;
            self.increase += alpha * bytes * (target.as_secs_f64() - delay);
        }
    }

    fn decrease(&mut self, now: Time) {
        (self.is_increasing_fast, self.unqueued_bytes) = (false, 0.0);
        let excess = self.average_delay - self.parameters.target.as_secs_f64();
        if excess > 0.0 && now - self.last_decrease > self.base_rtt {
            self.set_cwnd(self.cwnd * (1.0 - GAMMA * excess / self.average_delay).max(0.5));
            self.last_decrease = now;
        }
    }

    /// Applies the summed increase. Once in an RTT every flow also gains eta, which evens out their shares.
    fn adjust(&mut self, now: Time) {
        let (packet, is_eta_due) = (self.parameters.packet, now - self.last_eta > self.parameters.rtt);
        if !is_eta_due && self.bytes_since_adjustment <= PACKETS_PER_ADJUSTMENT * packet {
            return;
        }
        let mut cwnd = self.cwnd + self.increase / self.cwnd;
        if is_eta_due {
            cwnd += 0.15 * packet * self.scale();
            self.last_eta = now;
        }
        self.set_cwnd(cwnd);
        (self.increase, self.bytes_since_adjustment) = (0.0, 0.0);
    }
}

impl Control for Nscc {
    fn admits(&self, in_flight: u64, bytes: u64) -> bool {
        (in_flight + bytes) as f64 <= self.cwnd
    }

    fn on_ack(&mut self, now: Time, ack: &Acked<'_>) {
        let (bytes, target) = (ack.bytes as f64, self.parameters.target.as_secs_f64());
        self.achieved += bytes;
        self.bytes_since_adjustment += bytes;
        self.to_ignore -= bytes;
        let mut delay = self.average_delay;
        if let Some(rtt) = ack.rtt {
            self.base_rtt = self.base_rtt.min(rtt);
            delay = (rtt - self.base_rtt).as_secs_f64();
            // A long delay with no mark is a queue that has since drained.
            self.average_in(if !ack.is_marked && delay > target { self.base_rtt.as_secs_f64() / 4.0 } else { delay });
        }
        if self.quick_adapt(now, ack.is_marked, delay, ack.in_flight) {
            return;
        }
        match (ack.is_marked, delay < target) {
            (false, true) => self.increase_below_target(bytes, delay),
            (false, false) => self.increase += 5.0 * self.parameters.packet * self.scale() * bytes,
            (true, true) => {}
            (true, false) => self.decrease(now),
        }
        self.set_cwnd(self.cwnd);
        self.adjust(now);
    }

    fn on_trim(&mut self, now: Time, lost: &Lost) {
        self.base_rtt = self.base_rtt.min(lost.age);
        self.to_ignore -= lost.bytes as f64;
        // The packet met a full queue, which takes one RTT to drain.
        self.average_in(self.parameters.rtt.as_secs_f64());
        self.has_seen_trim = true;
        if !self.quick_adapt(now, true, 0.0, lost.in_flight) {
            self.set_cwnd(self.cwnd - lost.bytes as f64);
        }
    }

    fn on_loss(&mut self, _: Time, lost: &Lost) {
        self.set_cwnd(self.cwnd - lost.bytes as f64);
    }

    fn restart(&mut self, keeps_state: bool) {
        if keeps_state {
            // A period that spans the idle time would measure too little.
            (self.period_ends, self.has_seen_trim, self.to_ignore) = (None, false, 0.0);
        } else {
            *self = Self::new(self.parameters);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RTT: Duration = Duration::from_micros(12);

    /// On the reference network, with a window of 225 KB.
    fn nscc() -> Nscc {
        let (target, negligible) = (RTT * 3 / 4, Duration::from_micros(1));
        Nscc::new(NsccParameters { rtt: RTT, target, negligible, bytes_per_second: 12.5e9, packet: 4e3, window: 1.5 })
    }

    fn ack(nscc: &mut Nscc, micros: u64, delay_micros: u64, is_marked: bool) {
        let rtt = Some(RTT + Duration::from_micros(delay_micros));
        nscc.on_ack(Time::from_nanos(1_000 * micros), &Acked { bytes: 4_000, rtt, is_marked, ..Acked::default() });
    }

    #[test]
    fn each_pair_of_signals_moves_the_window_by_its_own_rule() {
        let change = |delay_micros, is_marked| {
            let mut nscc = Nscc { cwnd: 100_000.0, average_delay: 18e-6, ..nscc() };
            ack(&mut nscc, 100, delay_micros, is_marked);
            // Without eta, which is 0.15 of a packet.
            (nscc.cwnd - 100_600.0).round()
        };
        // 4 x 4000 x (9 - 3) / 12 and 5 x 4000, each x 4000 / cwnd; nothing; and 0.8 x (18 - 9) / 18 of the window.
        assert_eq!([change(3, false), change(18, false), change(3, true), change(18, true)], [320.0, 800.0, 0.0, -4e4]);
    }

    #[test]
    fn after_trims_quick_adapt_sets_the_window_to_what_a_period_delivered() {
        let mut nscc = nscc();
        let lost = Lost { bytes: 4_000, age: RTT, in_flight: 100_000, ..Lost::default() };
        nscc.on_trim(Time::from_nanos(12_000), &lost);
        assert_eq!(nscc.cwnd.round(), 221_000.0);
        for micros in [20, 30, 40] {
            ack(&mut nscc, micros, 12, true);
        }
        assert_eq!(nscc.cwnd, 12_000.0);
    }
}
