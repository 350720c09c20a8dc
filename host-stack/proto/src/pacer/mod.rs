//! The sender's scheduler: which message sends next, and when.
//!
//! It follows section 3.2 of the Homa paper and Linux's `homa_pacer.c`, with two rules of our own, the last two.
//!
//! - **SRPT.** The message with the fewest unsent bytes goes first. That count is its *rank*. Of two with the same
//!   rank, the older wins.
//! - **A FIFO share.** The oldest message gets `fifo_share` of the bytes whatever its rank, so that it cannot starve.
//! - **A short NIC queue.** A packet in the NIC cannot be put back, so data is released only while the link will be
//!   idle within `max(send_ahead, two packets)`. At 100 Gbit/s the usual 5 us are about 62 KB of queue.
//! - **No priority inversion.** Each receiver picks its own levels, so a long message may have a higher level than a
//!   shorter one for another receiver. While a granted packet is in the NIC, longer messages are kept out of it.
//! - **Turns in a [fan-out](fan_out).** Like messages for many peers share the link, with incast control.

mod fan_out;

use fan_out::FanOut;
use homafab_base::{Link, LinkClock, Time};

use crate::Config;
use crate::collections::{Handle, NEVER, Ordered};
use crate::peers::PeerId;

/// Linux's `defer_min_bytes`: a message with this little left need not wait for bulk data to drain.
const SHORT: u32 = 1_000;
/// How much further ahead short messages may run. Linux sets no limit, but it has a qdisc behind it.
const SHORT_BACKLOG_FACTOR: u64 = 4;

/// A message's place in SRPT order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// Its unsent bytes.
    rank: u32,
    /// Lower is older.
    age: u64,
    rpc: Handle,
    peer: PeerId,
}

/// The granted packet in the NIC that longer messages must not pass.
#[derive(Default)]
struct Protected {
    /// The rank of its message.
    rank: u32,
    /// When it will have left.
    until: Time,
}

// In this order, a host with one or two messages touches few cache lines.
#[repr(C)]
pub(crate) struct Pacer {
    /// When the link will have sent all that it has been given.
    clock: LinkClock,
    /// The most nanoseconds that the NIC's queue may take to drain.
    max_backlog: u64,
    unscheduled: u32,
    is_fanning_out: bool,
    fifo_share: f64,
    /// Bytes owed to the oldest message.
    fifo_credit: f64,
    /// The most that one turn sends: a packet, or over UDP a run of them.
    packet_size: f64,
    protected: Protected,
    /// The messages that may send, in SRPT order and in FIFO order.
    shortest: Ordered<Turn, 8>,
    oldest: Ordered<(u64, Handle), 8>,
    fan_out: Option<FanOut>,
}

impl Pacer {
    /// `host` is any number that differs from host to host.
    pub(crate) fn new(config: &Config, host: u64) -> Self {
        let link = Link::ethernet(config.link_rate);
        Self {
            clock: LinkClock::new(link),
            max_backlog: config.send_ahead.max(2 * link.frame_time(config.mtu)).as_nanos() as u64,
            unscheduled: config.unsched_bytes,
            is_fanning_out: false,
            fifo_share: config.fifo_share,
            fifo_credit: 0.0,
            packet_size: config.udp.map_or(0, |udp| udp.burst).max(config.mtu) as f64,
            protected: Protected::default(),
            shortest: Ordered::default(),
            oldest: Ordered::default(),
            fan_out: config.incast_control.then(|| FanOut::new(config, host)),
        }
    }

    /// Records that a message's rank has changed. It has none while it has nothing to send.
    #[inline(always)]
    pub(crate) fn change(&mut self, rpc: Handle, peer: PeerId, age: u64, old_rank: Option<u32>, new_rank: Option<u32>) {
        if old_rank != new_rank {
            self.reorder(rpc, peer, age, old_rank, new_rank);
        }
    }

    fn reorder(&mut self, rpc: Handle, peer: PeerId, age: u64, old_rank: Option<u32>, new_rank: Option<u32>) {
        let turn = |rank| Turn { rank, age, rpc, peer };
        match (old_rank, new_rank) {
            (Some(old), Some(new)) => self.shortest.replace(turn(old), turn(new)),
            (None, Some(new)) => {
                self.shortest.insert(turn(new));
                self.oldest.insert((age, rpc));
            }
            (Some(old), None) => {
                self.shortest.remove(turn(old));
                self.oldest.remove((age, rpc));
            }
            (None, None) => {}
        }
    }

    /// The message that should send one packet now, if the link has room.
    #[inline]
    pub(crate) fn next(&mut self, now: Time) -> Option<Handle> {
        let shortest = self.shortest.first().filter(|_| self.deadline() <= now)?;
        if self.fifo_credit >= self.packet_size {
            self.fifo_credit -= self.packet_size;
            let (age, oldest) = self.oldest.first()?;
            // One of a fan-out has its turns. Every sender's share on top would go to the same receiver.
            if !self.fan_out.as_ref().is_some_and(|fan_out| fan_out.includes(age)) {
                return Some(oldest);
            }
        }
        let turn = self.fan_out.as_mut().and_then(|fan_out| fan_out.next(shortest, &self.shortest));
        self.is_fanning_out = turn.is_some();
        Some(turn.unwrap_or(shortest).rpc)
    }

    /// Whether the last packet was picked as one of a fan-out.
    pub(crate) fn is_fanning_out(&self) -> bool {
        self.is_fanning_out
    }

    /// Accounts for a frame that was sent. Control packets are never held, but they do take time.
    ///
    /// `granted_rank` is the rank of its message, if the receiver chose its level.
    #[inline]
    pub(crate) fn charge(&mut self, now: Time, frame_length: usize, granted_rank: Option<u32>) {
        let idle_at = self.clock.send(now, frame_length);
        let is_protecting = now < self.protected.until;
        if let Some(rank) = granted_rank
            && (!is_protecting || rank <= self.protected.rank)
        {
            self.protected = Protected { rank, until: idle_at };
        } else if is_protecting {
            // This frame may have a higher level, so the protected packet may leave only after it.
            self.protected.until = idle_at;
        }
        let earned = self.fifo_share * f64::from(frame_length as u32);
        self.fifo_credit = (self.fifo_credit + earned).min(2.0 * self.packet_size);
    }

    /// When the link has room for the shortest message, or never if there is none.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        let Some(Turn { rank, .. }) = self.shortest.first() else { return NEVER };
        let backlog = if rank <= SHORT { self.max_backlog * SHORT_BACKLOG_FACTOR } else { self.max_backlog };
        let has_room_at = Time::from_nanos(self.clock.idle_at().as_nanos().saturating_sub(backlog));
        // A message with at most `unsched_bytes` left is let through, as it can delay the protected packet only briefly.
        if rank > self.protected.rank && rank > self.unscheduled {
            return has_room_at.max(self.protected.until);
        }
        has_room_at
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use homafab_base::BitRate;

    use super::*;

    #[test]
    fn a_longer_message_waits_until_a_granted_packet_has_left_and_a_shorter_does_not() {
        let mut pacer = Pacer::new(&Config::for_path(BitRate::from_mbps(100), Duration::ZERO), 0);
        let (handle, now) = (Handle(0), Time::from_nanos(1_000_000));
        pacer.charge(now, 1_226, Some(50_000));
        pacer.change(handle, PeerId::default(), 0, None, Some(60_000));
        assert_eq!((pacer.next(now), pacer.deadline()), (None, now + Duration::from_micros(100)));
        pacer.change(handle, PeerId::default(), 0, Some(60_000), Some(40_000));
        assert_eq!(pacer.next(now), Some(handle));
    }
}
