use std::time::Duration;

use crate::{BitRate, Time};

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The rate on the wire.
    pub rate: BitRate,
    /// Bytes of link time that each frame takes beyond its captured length.
    pub overhead: u32,
}

impl Link {
    /// What a capture leaves out of an Ethernet frame: preamble 8, checksum 4 and gap 12.
    pub const ETHERNET_OVERHEAD: u32 = 24;

    /// An Ethernet link of this rate.
    pub const fn ethernet(rate: BitRate) -> Self {
        Self { rate, overhead: Self::ETHERNET_OVERHEAD }
    }

    /// How long a frame of this length holds the link.
    pub fn frame_time(&self, length: usize) -> Duration {
        self.rate.time_for(length as u64 + u64::from(self.overhead))
    }
}

/// The time at which a link falls idle.
///
/// It keeps its own schedule: frames are charged from when they could have left, not from when
/// the caller woke up, so a late wake-up costs no bandwidth.
#[derive(Clone, Debug)]
pub struct LinkClock {
    link: Link,
    idle_at: Time,
    /// The fraction of a nanosecond past `idle_at`, in units of 1/rate. A small frame takes under
    /// two nanoseconds at 400 Gbit/s, so rounding each would change the rate.
    carry: u64,
}

impl LinkClock {
    /// An idle link.
    pub fn new(link: Link) -> Self {
        Self { link, idle_at: Time::ZERO, carry: 0 }
    }

    /// When the last frame that was charged has left.
    pub fn idle_at(&self) -> Time {
        self.idle_at
    }

    /// Changes the rate, from the next frame on.
    #[doc(hidden)]
    pub fn set_rate(&mut self, rate: BitRate) {
        if rate != self.link.rate {
            (self.link.rate, self.carry) = (rate, 0);
        }
    }

    /// Takes the frame on the wire off it. Returns how long the rest needs.
    pub fn interrupt(&mut self, now: Time) -> Duration {
        std::mem::replace(&mut self.idle_at, now) - now
    }

    /// Goes on with such a frame, and returns when its last bit leaves.
    pub fn resume(&mut self, rest: Duration) -> Time {
        self.idle_at += rest;
        self.idle_at
    }

    /// Charges a frame that is ready at `ready`, and returns when its last bit leaves.
    #[inline]
    pub fn send(&mut self, ready: Time, length: usize) -> Time {
        if ready > self.idle_at {
            (self.idle_at, self.carry) = (ready, 0);
        }
        let bits = (length as u64 + u64::from(self.link.overhead)) * 8;
        let scaled = bits.saturating_mul(1_000_000_000).saturating_add(self.carry);
        self.idle_at = Time::from_nanos(self.idle_at.as_nanos().saturating_add(scaled / self.link.rate.bps()));
        self.carry = scaled % self.link.rate.bps();
        self.idle_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_frames_on_a_fast_link_lose_nothing_to_rounding() {
        let mut clock = LinkClock::new(Link::ethernet(BitRate::from_mbps(400_000)));
        for _ in 0..1_000 {
            clock.send(Time::ZERO, 60);
        }
        assert_eq!(clock.idle_at(), Time::from_nanos(1_680));
    }

    #[test]
    fn idle_time_is_not_saved_up() {
        let mut clock = LinkClock::new(Link { rate: BitRate::from_mbps(8), overhead: 0 });
        assert_eq!(clock.send(Time::from_nanos(1_000_000), 100), Time::from_nanos(1_100_000));
    }
}
