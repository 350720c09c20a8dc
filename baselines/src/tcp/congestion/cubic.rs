//! CUBIC, by RFC 9438. At a datacenter's round trips it stays in the Reno-friendly region.

use homafab_base::Time;

use super::{Congestion, Signal};

const C: f64 = 0.4;
const BETA: f64 = 0.7;
/// Section 4.3: what makes it as fast as Reno despite the smaller cut.
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Default)]
pub(super) struct Cubic {
    /// The top of the curve.
    peak: f64,
    before_cut: f64,
    /// When this stretch of growth began, the seconds that it needs to reach the peak, and Reno's window.
    epoch: Option<(Time, f64, f64)>,
}

impl Congestion for Cubic {
    fn grow(&mut self, now: Time, window: f64, segments: f64) -> f64 {
        let (start, to_peak, reno) = self.epoch.get_or_insert_with(|| {
            self.peak = self.peak.max(window);
            (now, ((self.peak - window) / C).cbrt(), window)
        });
        *reno += if *reno < self.before_cut { ALPHA } else { 1.0 } * segments / window;
        let target = self.peak + C * ((now - *start).as_secs_f64() - *to_peak).powi(3);
        (window + (target.clamp(window, 1.5 * window) - window) * segments / window).max(*reno)
    }

    fn cut(&mut self, window: f64, _: Signal) -> f64 {
        // Section 4.7: a flow that is losing ground gives up more.
        self.peak = if window < self.peak { window * (1.0 + BETA) / 2.0 } else { window };
        (self.before_cut, self.epoch) = (window, None);
        window * BETA
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn on_a_long_path_the_window_returns_to_its_peak_when_the_rfc_says() {
        let (mut cubic, mut now) = (Cubic::default(), Time::ZERO);
        let mut window = cubic.cut(1_000.0, Signal::Loss);
        while window < 999.99 {
            now += Duration::from_millis(100);
            window = cubic.grow(now, window, window);
        }
        // K = cbrt(300 / 0.4) = 9.09 s, and the curve is within 0.01 of its peak 0.29 s before that.
        assert!((8_800..9_100).contains(&(now - Time::ZERO).as_millis()), "{now:?}");
    }
}
