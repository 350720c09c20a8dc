//! DCTCP ([RFC 8257, 3.3](https://www.rfc-editor.org/rfc/rfc8257#section-3.3)): a mark cuts the window to
//! `cwnd x (1 - alpha / 2)`, where alpha is the smoothed share of marked segments.

use homafab_base::Time;
use homafab_transport::reliable::Ack;

use super::window::{Avoidance, Signal};

/// The RFC's g.
const GAIN: f64 = 1.0 / 16.0;

pub(super) struct Dctcp {
    alpha: f64,
    /// Segments in this round trip.
    acked: f64,
    marked: f64,
}

impl Default for Dctcp {
    fn default() -> Self {
        Self { alpha: 1.0, acked: 0.0, marked: 0.0 }
    }
}

impl Avoidance for Dctcp {
    fn grow(&mut self, _: Time, cwnd: f64, acked: f64) -> f64 {
        cwnd + acked / cwnd
    }

    fn ssthresh(&mut self, cwnd: f64, signal: Signal) -> f64 {
        match signal {
            Signal::Mark => cwnd * (1.0 - self.alpha / 2.0),
            Signal::Loss => cwnd / 2.0,
        }
    }

    fn observe(&mut self, ack: &Ack) {
        self.acked += ack.segments as f64;
        if ack.is_marked {
            self.marked += ack.segments as f64;
        }
        if ack.ends_round {
            self.alpha += GAIN * (self.marked / self.acked - self.alpha);
            (self.acked, self.marked) = (0.0, 0.0);
        }
    }
}
