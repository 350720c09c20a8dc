//! DCTCP, by RFC 8257, section 3.3.

use homafab_base::Time;

use super::{Congestion, Signal};

const GAIN: f64 = 1.0 / 16.0;

pub(super) struct Dctcp {
    /// The smoothed share of marks.
    alpha: f64,
    arrived: f64,
    marked: f64,
}

impl Default for Dctcp {
    fn default() -> Self {
        Self { alpha: 1.0, arrived: 0.0, marked: 0.0 }
    }
}

impl Congestion for Dctcp {
    fn grow(&mut self, _: Time, window: f64, segments: f64) -> f64 {
        window + segments / window
    }

    fn cut(&mut self, window: f64, signal: Signal) -> f64 {
        window * (1.0 - if signal == Signal::Mark { self.alpha } else { 1.0 } / 2.0)
    }

    fn observe(&mut self, segments: f64, is_marked: bool, ends_round: bool) {
        self.arrived += segments;
        self.marked += if is_marked { segments } else { 0.0 };
        if ends_round && self.arrived > 0.0 {
            self.alpha += GAIN * (self.marked / self.arrived - self.alpha);
            (self.arrived, self.marked) = (0.0, 0.0);
        }
    }
}
