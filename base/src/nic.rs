use crate::{Level, Link, LinkClock, PriorityQueues, Time, frame};

/// A host's transmit side: strict-priority queues, chosen by the IP header, in front of a link.
#[derive(Debug)]
pub struct Nic {
    clock: LinkClock,
    queues: PriorityQueues<(Time, Vec<u8>)>,
    /// The frame on the wire, and when its last bit leaves.
    sending: Option<(Time, Vec<u8>)>,
    queued_bytes: usize,
}

impl Nic {
    /// An idle NIC.
    pub fn new(link: Link) -> Self {
        Self { clock: LinkClock::new(link), queues: PriorityQueues::default(), sending: None, queued_bytes: 0 }
    }

    /// Queues a frame. Take what is due with [`pop`](Self::pop) first.
    pub fn push(&mut self, now: Time, frame: Vec<u8>) {
        let level = frame::IpPacket::from_frame(&frame).map_or(Level::LOWEST, |ip| ip.level());
        self.queued_bytes += frame.len();
        self.queues.push(level, (now, frame));
        if self.sending.is_none() {
            self.start_next();
        }
    }

    /// Takes a frame that has crossed the link by `now`, with the time at which it did.
    pub fn pop(&mut self, now: Time) -> Option<(Time, Vec<u8>)> {
        let sent = self.sending.take_if(|(done, _)| *done <= now)?;
        self.start_next();
        Some(sent)
    }

    /// When the frame on the wire has crossed.
    pub fn deadline(&self) -> Option<Time> {
        self.sending.as_ref().map(|(done, _)| *done)
    }

    /// Bytes that wait behind the frame on the wire.
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    fn start_next(&mut self) {
        if let Some((_, (ready, frame))) = self.queues.pop() {
            self.queued_bytes -= frame.len();
            self.sending = Some((self.clock.send(ready, frame.len()), frame));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BitRate;
    use crate::frame::IpHeader;

    #[test]
    fn a_high_level_overtakes_the_queue_but_not_the_frame_on_the_wire() {
        let mut nic = Nic::new(Link { rate: BitRate::from_mbps(8), overhead: 0 });
        let address = [10, 0, 0, 1].into();
        for level in [0, 1, 7] {
            let mut frame = Vec::new();
            let header = IpHeader { src: address, dst: address, protocol: 17, tos: level << 5 };
            header.build(&mut frame, |payload| payload.extend([0; 66]));
            nic.push(Time::ZERO, frame);
        }
        let sent: Vec<_> = std::iter::from_fn(|| nic.pop(Time::from_nanos(1_000_000)))
            .map(|(at, frame)| (at.as_nanos(), frame[15] >> 5))
            .collect();
        assert_eq!(sent, [(100_000, 0), (200_000, 7), (300_000, 1)]);
    }
}
