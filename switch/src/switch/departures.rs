//! When each port next needs a look: its link has sent a frame, or flow control has a timer. Some are out of date.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use homafab_base::{Port, Time};

/// Each is one number, the time above the port, so that comparing two takes no branch.
#[derive(Default)]
pub(super) struct Departures(BinaryHeap<Reverse<u128>>);

impl Departures {
    #[inline]
    pub(super) fn push(&mut self, at: Option<Time>, port: Port) {
        if let Some(at) = at {
            self.0.push(Reverse(u128::from(at.as_nanos()) << 64 | u128::from(port.0)));
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Time> {
        self.0.peek().map(|Reverse(first)| Time::from_nanos((first >> 64) as u64))
    }

    /// Takes the earliest if it is due. Of two at one instant, the lower port comes first.
    #[inline]
    pub(super) fn pop(&mut self, now: Time) -> Option<(Time, Port)> {
        let at = self.deadline().filter(|at| *at <= now)?;
        self.0.pop().map(|Reverse(first)| (at, Port(first as u16)))
    }
}
