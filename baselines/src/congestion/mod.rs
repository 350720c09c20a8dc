//! TCP's congestion controls, for the [reliable sender](homafab_transport::reliable).
//!
//! Both share Linux's slow start and its way of carrying out a cut. They differ in how the window grows after slow
//! start, and in how far it is cut.

mod cubic;
mod dctcp;
mod window;

use homafab_transport::reliable::{CongestionControl, Ecn};
use window::Window;

/// CUBIC, from a window of this many segments. With `ecn`, a mark counts as a loss.
pub fn cubic(initial_cwnd: f64, ecn: bool) -> impl CongestionControl {
    Window::new(cubic::Cubic::default(), initial_cwnd, if ecn { Ecn::Classic } else { Ecn::Off })
}

/// DCTCP, from a window of this many segments.
pub fn dctcp(initial_cwnd: f64) -> impl CongestionControl {
    Window::new(dctcp::Dctcp::default(), initial_cwnd, Ecn::PerPacket)
}
