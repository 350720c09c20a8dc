//! Chooses which message sends next, and keeps the NIC's queue short so that the choice matters.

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

pub(crate) struct Pacer {
    clock: LinkClock,
    backlog: Duration,
    /// The rank and age of each message that may send.
    ready: SecondaryMap<Handle, (u32, u64)>,
    shortest: BTreeSet<(u32, u64, Handle)>,
    oldest: BTreeMap<u64, Handle>,
    unscheduled: u32,
    fifo_share: f64,
    /// Bytes owed to the oldest message.
    fifo_credit: f64,
    packet_size: f64,
    /// The rank of a message with a granted packet in the NIC, and when that will have left.
    shield: (u32, Time),
}

impl Pacer {
    pub(crate) fn new(config: &Config) -> Self {
        let link = Link::ethernet(config.link_rate);
        Self {
            clock: LinkClock::new(link),
            backlog: MIN_BACKLOG.max(2 * link.frame_time(config.mtu)),
            ready: SecondaryMap::new(),
            shortest: BTreeSet::new(),
            oldest: BTreeMap::new(),
            unscheduled: config.unsched_bytes,
            fifo_share: config.fifo_share,
            fifo_credit: 0.0,
            packet_size: config.mtu as f64,
            shield: Default::default(),
        }
    }

    /// Records a message's rank and age, or that it has nothing to send.
    pub(crate) fn set(&mut self, handle: Handle, entry: Option<(u32, u64)>) {
        let before = match entry {
            Some(entry) => self.ready.insert(handle, entry),
            None => self.ready.remove(handle),
        };
        if let Some((rank, age)) = before {
            self.shortest.remove(&(rank, age, handle));
            if entry.is_none() {
                self.oldest.remove(&age);
            }
        }
        if let Some((rank, age)) = entry {
            self.shortest.insert((rank, age, handle));
            if before.is_none() {
                self.oldest.insert(age, handle);
            }
        }
    }

    /// The message that should send one packet now, if the link has room.
    pub(crate) fn next(&mut self, now: Time) -> Option<Handle> {
        self.deadline().filter(|ready| *ready <= now)?;
        if self.fifo_credit >= self.packet_size {
            self.fifo_credit -= self.packet_size;
            return self.oldest.values().next().copied();
        }
        self.shortest.first().map(|(.., handle)| *handle)
    }

    /// Accounts for a frame that was sent. Control packets are never held, but they do take time.
    pub(crate) fn charge(&mut self, now: Time, frame_length: usize) {
        let idle_at = self.clock.send(now, frame_length);
        // Whatever is sent meanwhile may pass the shielded packet too.
        if now < self.shield.1 {
            self.shield.1 = idle_at;
        }
        self.fifo_credit = (self.fifo_credit + self.fifo_share * frame_length as f64).min(2.0 * self.packet_size);
    }

    /// Keeps longer messages out of the NIC until a granted packet, which is about to be charged, has left.
    ///
    /// Each receiver picks its own levels, so theirs may be higher and would pass it for as long as they came.
    pub(crate) fn shield(&mut self, now: Time, rank: u32) {
        if rank <= self.shield.0 || self.shield.1 <= now {
            self.shield = (rank, Time::from_nanos(u64::MAX));
        }
    }

    /// When the link has room for the shortest message.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let (rank, ..) = self.shortest.first()?;
        let room = self.clock.idle_at() - self.backlog * if *rank <= SHORT { SHORT_BACKLOG_FACTOR } else { 1 };
        Some(if *rank > self.shield.0.max(self.unscheduled) { room.max(self.shield.1) } else { room })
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
        pacer.shield(now, 50_000);
        pacer.charge(now, 1_226);
        pacer.set(handle, Some((60_000, 0)));
        assert_eq!((pacer.next(now), pacer.deadline()), (None, Some(now + Duration::from_micros(100))));
        pacer.set(handle, Some((40_000, 0)));
        assert_eq!(pacer.next(now), Some(handle));
    }
}
