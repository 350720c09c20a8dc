//! How a window grows past slow start, and how far it is cut. Windows count segments, as in Linux.

mod cubic;
mod dctcp;

use homafab_base::Time;

/// A congestion control algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// RFC 9438.
    Cubic,
    /// RFC 8257. It always uses ECN.
    Dctcp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Loss,
    Mark,
}

pub(super) trait Congestion: Send {
    /// The window once that many more segments have arrived.
    fn grow(&mut self, now: Time, window: f64, segments: f64) -> f64;

    /// The window after a sign of congestion. It is asked once in a round trip at most.
    fn cut(&mut self, window: f64, signal: Signal) -> f64;

    /// Sees every acknowledgement, and whether it ends a round trip.
    fn observe(&mut self, _segments: f64, _is_marked: bool, _ends_round: bool) {}
}

impl Algorithm {
    pub(super) fn start(self) -> Box<dyn Congestion> {
        match self {
            Self::Cubic => Box::new(cubic::Cubic::default()),
            Self::Dctcp => Box::new(dctcp::Dctcp::default()),
        }
    }
}
