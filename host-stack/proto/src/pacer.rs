//! The sender's scheduler: which message sends next, and when.
//!
//! It follows section 3.2 of the Homa paper and Linux's `homa_pacer.c`, with one rule of our own, the last.
//!
//! - **SRPT.** The message with the fewest unsent bytes goes first. That count is its *rank*. Of two with the same
//!   rank, the older wins.
//! - **A FIFO share.** The oldest message gets `fifo_share` of the bytes whatever its rank, so that it cannot starve.
//! - **A short NIC queue.** A packet in the NIC cannot be put back, so data is released only while the link will be
//!   idle within `max(5 us, two packets)`. At 100 Gbit/s that is about 62 KB of queue.
//! - **No priority inversion.** Each receiver picks its own levels, so a long message may have a higher level than a
//!   shorter one for another receiver. While a granted packet is in the NIC, longer messages are kept out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use homafab_base::{Link, LinkClock, Time};
use slotmap::SecondaryMap;

use crate::{Config, Handle};

/// Linux's `max_nic_est_backlog_usecs`. Slow links get two packets instead.
const MIN_BACKLOG: Duration = Duration::from_micros(5);
/// Linux's `defer_min_bytes`: a message with this little left need not wait for bulk data to drain.
const SHORT: u32 = 1_000;
/// How much further ahead short messages may run. Linux sets no limit, but it has a qdisc behind it.
const SHORT_BACKLOG_FACTOR: u32 = 4;

/// A message's place in SRPT order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    /// Its unsent bytes.
    pub rank: u32,
    /// Lower is older.
    pub age: u64,
}

/// The granted packet in the NIC that longer messages must not pass.
#[derive(Default)]
struct Protected {
    /// The rank of its message.
    rank: u32,
    /// When it will have left.
    until: Time,
}

pub(crate) struct Pacer {
    /// When the link will have sent all that it has been given.
    clock: LinkClock,
    /// The longest that the NIC's queue may take to drain.
    max_backlog: Duration,
    /// The messages that may send, and the same in SRPT order and in FIFO order.
    ready: SecondaryMap<Handle, Turn>,
    shortest: BTreeSet<(Turn, Handle)>,
    oldest: BTreeMap<u64, Handle>,
    unscheduled: u32,
    fifo_share: f64,
    /// Bytes owed to the oldest message.
    fifo_credit: f64,
    packet_size: f64,
    protected: Protected,
}

impl Pacer {
    pub(crate) fn new(config: &Config) -> Self {
        let link = Link::ethernet(config.link_rate);
        Self {
            clock: LinkClock::new(link),
            max_backlog: MIN_BACKLOG.max(2 * link.frame_time(config.mtu)),
            ready: SecondaryMap::new(),
            shortest: BTreeSet::new(),
            oldest: BTreeMap::new(),
            unscheduled: config.unsched_bytes,
            fifo_share: config.fifo_share,
            fifo_credit: 0.0,
            packet_size: config.mtu as f64,
            protected: Protected::default(),
        }
    }

    /// Records a message's place in the order, or that it has nothing to send.
    pub(crate) fn set(&mut self, handle: Handle, turn: Option<Turn>) {
        let before = match turn {
            Some(turn) => self.ready.insert(handle, turn),
            None => self.ready.remove(handle),
        };
        if let Some(before) = before {
            self.shortest.remove(&(before, handle));
            if turn.is_none() {
                self.oldest.remove(&before.age);
            }
        }
        if let Some(turn) = turn {
            self.shortest.insert((turn, handle));
            if before.is_none() {
                self.oldest.insert(turn.age, handle);
            }
        }
    }

    /// The message that should send one packet now, if the link has room.
    pub(crate) fn next(&mut self, now: Time) -> Option<Handle> {
        if self.deadline()? > now {
            return None;
        }
        if self.fifo_credit >= self.packet_size {
            self.fifo_credit -= self.packet_size;
            return self.oldest.values().next().copied();
        }
        self.shortest.first().map(|(_, handle)| *handle)
    }

    /// Accounts for a frame that was sent. Control packets are never held, but they do take time.
    ///
    /// `granted_rank` is the rank of its message, if the receiver chose its level.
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
        self.fifo_credit = (self.fifo_credit + self.fifo_share * frame_length as f64).min(2.0 * self.packet_size);
    }

    /// When the link has room for the shortest message.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let (Turn { rank, .. }, _) = *self.shortest.first()?;
        let backlog = if rank <= SHORT { self.max_backlog * SHORT_BACKLOG_FACTOR } else { self.max_backlog };
        let has_room_at = self.clock.idle_at() - backlog;
        // A message with at most `unsched_bytes` left is let through, as it can delay the protected packet only briefly.
        if rank > self.protected.rank && rank > self.unscheduled {
            return Some(has_room_at.max(self.protected.until));
        }
        Some(has_room_at)
    }
}

#[cfg(test)]
mod tests {
    use homafab_base::BitRate;
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn a_longer_message_waits_until_a_granted_packet_has_left_and_a_shorter_does_not() {
        let mut pacer = Pacer::new(&Config::for_path(BitRate::from_mbps(100), Duration::ZERO));
        let (handle, now) = (SlotMap::<Handle, ()>::with_key().insert(()), Time::from_nanos(1_000_000));
        pacer.charge(now, 1_226, Some(50_000));
        pacer.set(handle, Some(Turn { rank: 60_000, age: 0 }));
        assert_eq!((pacer.next(now), pacer.deadline()), (None, Some(now + Duration::from_micros(100))));
        pacer.set(handle, Some(Turn { rank: 40_000, age: 0 }));
        assert_eq!(pacer.next(now), Some(handle));
    }
}
