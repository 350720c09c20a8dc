//! The sender's half of RCCC, Ultra Ethernet's receiver credit. It descends from EQDS.
//!
//! A sender starts with a window of speculative credit, and drops what is left of that when it first hears from the
//! receiver. From then on it sends only what the receiver's pulls have granted.

use std::time::Duration;

use homafab_base::Time;

use crate::selective::{Acked, Control, Lost};

#[derive(Clone, Debug)]
pub(crate) struct Rccc {
    /// The most credit that it holds.
    window: i64,
    packet: i64,
    /// A packet may overdraw it.
    credit: i64,
    /// The total in the latest pull.
    granted: u32,
    is_speculating: bool,
}

impl Rccc {
    pub(crate) fn new(window: u64, packet: u64) -> Self {
        Self { window: window as i64, packet: packet as i64, credit: 0, granted: 0, is_speculating: false }
    }

    fn stop_speculating(&mut self) {
        if std::mem::take(&mut self.is_speculating) {
            self.credit = self.credit.min(0);
        }
    }
}

impl Control for Rccc {
    fn admits(&self, _: u64, _: u64) -> bool {
        self.credit > 0
    }

    fn on_sent(&mut self, _: Time, bytes: u64) -> Duration {
        self.credit -= bytes as i64;
        Duration::ZERO
    }

    fn on_ack(&mut self, _: Time, ack: &Acked<'_>) {
        if ack.bytes > 0 {
            self.stop_speculating();
        }
    }

    fn on_trim(&mut self, _: Time, _: &Lost) {
        self.stop_speculating();
    }

    fn restart(&mut self, _: bool) {
        (self.credit, self.is_speculating) = (self.window, true);
    }

    fn on_pull(&mut self, total: u32, is_current: bool) -> bool {
        if is_current {
            self.stop_speculating();
        }
        let more = total.wrapping_sub(self.granted) as i32;
        if more > 0 {
            (self.credit, self.granted) = (self.window.min(self.credit + i64::from(more)), total);
        }
        more > 0
    }

    fn pull_target(&self, backlog: u64, senders: usize) -> u32 {
        let mut wanted = (self.window.min(backlog as i64) - self.credit).max(0) / senders.max(1) as i64;
        if backlog == 0 {
            wanted = 0;
        } else if self.is_speculating || self.credit <= 0 {
            // This may be the last packet that it can send, so it must ask for enough to send another.
            wanted = wanted.max(self.packet - self.credit.min(0));
        }
        self.granted.wrapping_add(wanted as u32)
    }
}
