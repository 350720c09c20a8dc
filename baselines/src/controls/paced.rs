//! `roce-sr`'s control: DCQCN's rate, under a fixed window as in IRN
//! ([Mittal et al., SIGCOMM 2018](https://doi.org/10.1145/3230543.3230557)).

use std::time::Duration;

use homafab_base::{BitRate, Time};

use crate::roce::{Dcqcn, Rate};
use crate::selective::{Acked, Control};

#[derive(Clone)]
pub(crate) struct Paced {
    link: BitRate,
    window: u64,
    /// `None` leaves only the window.
    dcqcn: Option<Dcqcn>,
    rate: Rate,
    /// A marked ACK stands for a congestion notification (CNP), and those have a least interval.
    next_cut: Time,
}

impl Paced {
    pub(crate) fn new(link: BitRate, window: u64, dcqcn: Option<Dcqcn>) -> Self {
        Self { link, window, dcqcn, rate: Rate::default(), next_cut: Time::ZERO }
    }
}

impl Control for Paced {
    fn admits(&self, in_flight: u64, _: u64) -> bool {
        in_flight < self.window
    }

    fn on_sent(&mut self, now: Time, bytes: u64) -> Duration {
        let share = self.dcqcn.as_ref().map_or(1.0, |dcqcn| self.rate.send(now, bytes as usize, dcqcn));
        if share < 1.0 { self.link.time_for(bytes).div_f64(share) } else { Duration::ZERO }
    }

    fn on_ack(&mut self, now: Time, ack: &Acked<'_>) {
        if let Some(dcqcn) = self.dcqcn.as_ref().filter(|_| ack.is_marked && now >= self.next_cut) {
            self.rate.cut(now, dcqcn);
            self.next_cut = now + dcqcn.notify_every;
        }
    }

    fn restart(&mut self, keeps_state: bool) {
        if !keeps_state {
            *self = Self::new(self.link, self.window, self.dcqcn);
        }
    }
}
