//! CUBIC ([RFC 9438, 4](https://www.rfc-editor.org/rfc/rfc9438#section-4)): after a cut the window follows
//! `W(t) = C x (t - K)^3 + W_max`, or Reno's if that is larger. At a datacenter's RTTs Reno's always is.

use homafab_base::Time;

use super::window::{Avoidance, Signal};

const C: f64 = 0.4;
const BETA: f64 = 0.7;
/// Section 4.3: what makes it as fast as Reno despite the smaller cut.
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// A stretch of growth between two cuts.
struct Epoch {
    start: Time,
    /// The seconds that the curve takes to reach `w_max`.
    k: f64,
    /// The window that Reno would have.
    w_est: f64,
}

#[derive(Default)]
pub(super) struct Cubic {
    /// The plateau of the curve.
    w_max: f64,
    /// The window before the last cut.
    cwnd_prior: f64,
    epoch: Option<Epoch>,
}

impl Avoidance for Cubic {
    fn grow(&mut self, now: Time, cwnd: f64, acked: f64) -> f64 {
        let epoch = self.epoch.get_or_insert_with(|| {
            self.w_max = self.w_max.max(cwnd);
            Epoch { start: now, k: ((self.w_max - cwnd) / C).cbrt(), w_est: cwnd }
        });
        let alpha = if epoch.w_est < self.cwnd_prior { ALPHA } else { 1.0 };
        epoch.w_est += alpha * acked / cwnd;
        let target = self.w_max + C * ((now - epoch.start).as_secs_f64() - epoch.k).powi(3);
        (cwnd + (target.clamp(cwnd, 1.5 * cwnd) - cwnd) * acked / cwnd).max(epoch.w_est)
    }

    fn ssthresh(&mut self, cwnd: f64, _: Signal) -> f64 {
        // Section 4.7, fast convergence: a flow that is losing ground gives up more.
        self.w_max = if cwnd < self.w_max { cwnd * (1.0 + BETA) / 2.0 } else { cwnd };
        self.cwnd_prior = cwnd;
        self.epoch = None;
        cwnd * BETA
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn on_a_long_path_the_window_returns_to_its_peak_when_the_rfc_says() {
        let (mut cubic, mut now) = (Cubic::default(), Time::ZERO);
        let mut cwnd = cubic.ssthresh(1_000.0, Signal::Loss);
        while cwnd < 999.99 {
            now += Duration::from_millis(100);
            cwnd = cubic.grow(now, cwnd, cwnd);
        }
        // K = cbrt(300 / 0.4) = 9.09 s, and the curve is within 0.01 of its peak 0.29 s before that.
        assert!((8_800..9_100).contains(&(now - Time::ZERO).as_millis()), "{now:?}");
    }
}
