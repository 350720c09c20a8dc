use std::time::Duration;

use crate::{BitRate, Level, Link, LinkClock, PriorityQueues, Time, frame};

#[derive(Debug)]
struct Waiting<F> {
    since: Time,
    length: usize,
    frame: F,
}

/// A host's transmit side: strict-priority queues, chosen by the IP header, in front of a link.
#[derive(Debug)]
pub struct Nic<F = Vec<u8>> {
    clock: LinkClock,
    queues: PriorityQueues<Waiting<F>>,
    /// The frame on the wire, and when its last bit leaves.
    sending: Option<(Time, F)>,
    level: Level,
    /// Frames that a higher level has interrupted, if it may, with the time that each still needs.
    interrupted: Option<Vec<(Level, Duration, F)>>,
}

impl Nic {
    /// An idle NIC.
    pub fn new(link: Link) -> Self {
        Self::idle(link)
    }

    /// Queues a frame. Take what is due with [`pop`](Self::pop) first.
    pub fn push(&mut self, now: Time, frame: Vec<u8>) {
        let level = frame::IpPacket::from_frame(&frame).map_or(Level::LOWEST, |ip| ip.level());
        self.push_at(now, level, frame.len(), frame);
    }
}

impl<F> Nic<F> {
    /// An idle NIC for frames of any type.
    #[doc(hidden)]
    pub fn idle(link: Link) -> Self {
        Self {
            clock: LinkClock::new(link),
            queues: PriorityQueues::default(),
            sending: None,
            level: Level::LOWEST,
            interrupted: None,
        }
    }

    /// Lets a frame interrupt one of a lower level, as Omni-Path does.
    pub fn preempting(self) -> Self {
        Self { interrupted: Some(Vec::new()), ..self }
    }

    /// Changes the link's rate, from the next frame on.
    #[doc(hidden)]
    pub fn set_rate(&mut self, rate: BitRate) {
        self.clock.set_rate(rate);
    }

    /// Queues a frame whose level and length the caller knows.
    #[doc(hidden)]
    #[inline]
    pub fn push_at(&mut self, now: Time, level: Level, length: usize, frame: F) {
        if self.sending.is_none() {
            // An idle link has nothing waiting for it.
            (self.level, self.sending) = (level, Some((self.clock.send(now, length), frame)));
            return;
        }
        self.queues.push(level, Waiting { since: now, length, frame });
        if let Some(interrupted) = self.interrupted.as_mut().filter(|_| level > self.level) {
            interrupted.extend(self.sending.take().map(|(_, frame)| (self.level, self.clock.interrupt(now), frame)));
            self.start_next();
        }
    }

    /// Takes a frame that has crossed the link by `now`, with the time at which it did.
    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<(Time, F)> {
        let sent = self.sending.take_if(|(done, _)| *done <= now)?;
        self.start_next();
        Some(sent)
    }

    /// When the frame on the wire has crossed.
    pub fn deadline(&self) -> Option<Time> {
        self.sending.as_ref().map(|(done, _)| *done)
    }

    #[inline]
    fn start_next(&mut self) {
        let waiting = self.queues.levels().next();
        if let Some((level, rest, frame)) =
            self.interrupted.as_mut().and_then(|all| all.pop_if(|top| Some(top.0) >= waiting))
        {
            (self.level, self.sending) = (level, Some((self.clock.resume(rest), frame)));
        } else if let Some((level, Waiting { since, length, frame })) = self.queues.pop() {
            self.level = level;
            self.sending = Some((self.clock.send(since, length), frame));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::IpHeader;

    const LINK: Link = Link { rate: BitRate::from_mbps(8), overhead: 0 };

    fn departures(mut nic: Nic) -> Vec<(u64, u8)> {
        let address = [10, 0, 0, 1].into();
        for level in [0, 1, 7] {
            let mut frame = Vec::new();
            let header = IpHeader { src: address, dst: address, protocol: 17, tos: level << 5 };
            header.build(&mut frame, |payload| payload.extend([0; 66]));
            nic.push(Time::ZERO, frame);
        }
        std::iter::from_fn(|| nic.pop(Time::from_nanos(1_000_000)))
            .map(|(at, frame)| (at.as_nanos(), frame[15] >> 5))
            .collect()
    }

    #[test]
    fn a_high_level_overtakes_the_queue_and_with_preemption_the_frame_on_the_wire() {
        assert_eq!(departures(Nic::new(LINK)), [(100_000, 0), (200_000, 7), (300_000, 1)]);
        assert_eq!(departures(Nic::new(LINK).preempting()), [(100_000, 7), (200_000, 1), (300_000, 0)]);
    }
}
