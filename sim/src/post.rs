//! Frames on their way to a partition's nodes, and those that leave for other partitions.

use std::collections::VecDeque;

use homafab_base::packet::Frame;
use homafab_base::{Time, Timers};
use homafab_results::Frames;
use prefetch_index::prefetch_index;

use crate::layout::{Layout, Route};

/// A time that no run reaches.
pub(crate) const NEVER: Time = Time::from_nanos(u64::MAX);
/// Enough for the headers of any built-in transport.
const BUFFER_BYTES: usize = 112;
/// A partition that receives more than it sends frees the buffers beyond this.
const MAX_SPARE_BUFFERS: usize = 1 << 18;
/// Frames that have crossed a wire are out of the cache, so a node asks for each this many frames before its turn.
pub(crate) const PREFETCH_AHEAD: usize = 3;

pub(crate) fn after(time: Time, nanos: u64) -> Time {
    Time::from_nanos(time.as_nanos().saturating_add(nanos))
}

/// The last instant before `end`.
pub(crate) fn before(end: Time) -> Time {
    Time::from_nanos(end.as_nanos().saturating_sub(1))
}

#[derive(Default)]
pub(crate) struct Arrival {
    pub at: Time,
    /// See [`Route`] for these.
    node: u32,
    pub port: u16,
    pub rank: u16,
    pub frame: Frame,
}

impl Arrival {
    #[inline]
    pub(crate) fn prefetch(&self) {
        // About 90 bytes of headers can touch three cache lines.
        for offset in [0, 48, 96] {
            prefetch_index(&self.frame.bytes, offset);
        }
    }
}

/// What one partition has for another.
#[derive(Default)]
pub(crate) struct Mail {
    to_hosts: Vec<Arrival>,
    to_switches: Vec<Arrival>,
}

/// When the next host and the next switch have work.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    pub host: Time,
    pub switch: Time,
}

impl Next {
    pub(crate) const NONE: Self = Self { host: NEVER, switch: NEVER };

    pub(crate) fn earliest(self, other: Self) -> Self {
        Self { host: self.host.min(other.host), switch: self.switch.min(other.switch) }
    }
}

pub(crate) struct Post {
    partition: u16,
    /// A host's frames then come in order.
    has_one_wire_per_host: bool,
    /// Each is in the order of time and rank.
    pub host_inboxes: Vec<VecDeque<Arrival>>,
    /// Each is in no order, except that the frames of one wire are in theirs.
    pub switch_inboxes: Vec<Vec<Arrival>>,
    pub host_timers: Timers,
    pub switch_timers: Timers,
    /// For each other partition. Between two phases, they are swapped for what that partition has for this one.
    pub mail: Vec<Mail>,
    /// The earliest arrivals of the mail that was sent in this phase.
    mailed: Next,
    spare: Vec<Vec<u8>>,
    pub counts: Frames,
}

impl Post {
    pub(crate) fn new(partition: usize, layout: &Layout<'_>, hosts: usize, switches: usize) -> Self {
        fn empty<T: Default>(count: usize) -> Vec<T> {
            std::iter::repeat_with(T::default).take(count).collect()
        }
        Self {
            partition: partition as u16,
            has_one_wire_per_host: layout.has_one_wire_per_host(),
            host_inboxes: empty(hosts),
            switch_inboxes: empty(switches),
            host_timers: Timers::default(),
            switch_timers: Timers::default(),
            mail: empty(layout.partitions),
            mailed: Next::NONE,
            spare: Vec::new(),
            counts: Frames::default(),
        }
    }

    /// Takes a frame whose last bit has left a port at `now`.
    #[inline(always)]
    pub(crate) fn send(&mut self, now: Time, route: &Route, frame: Frame) {
        let Route { to, is_to_host, port, rank, delay } = *route;
        let arrival = Arrival { at: after(now, delay), node: to.index, port, rank, frame };
        self.counts.received += u64::from(is_to_host);
        match (to.partition == self.partition, is_to_host) {
            (true, true) => self.deliver_to_host(arrival),
            (true, false) => self.deliver_to_switch(arrival),
            (false, true) => {
                self.mailed.host = self.mailed.host.min(arrival.at);
                self.mail[usize::from(to.partition)].to_hosts.push(arrival);
            }
            (false, false) => {
                self.mailed.switch = self.mailed.switch.min(arrival.at);
                self.mail[usize::from(to.partition)].to_switches.push(arrival);
            }
        }
    }

    #[inline(always)]
    fn deliver_to_host(&mut self, arrival: Arrival) {
        self.host_timers.wake(arrival.node as usize, Some(arrival.at));
        let inbox = &mut self.host_inboxes[arrival.node as usize];
        let goes_first = |other: &Arrival| (other.at, other.rank) <= (arrival.at, arrival.rank);
        if self.has_one_wire_per_host || inbox.back().is_none_or(goes_first) {
            inbox.push_back(arrival);
        } else {
            inbox.insert(inbox.partition_point(goes_first), arrival);
        }
    }

    #[inline(always)]
    fn deliver_to_switch(&mut self, arrival: Arrival) {
        self.switch_timers.wake(arrival.node as usize, Some(arrival.at));
        self.switch_inboxes[arrival.node as usize].push(arrival);
    }

    /// Puts what other partitions have sent in the inboxes. Every phase starts with this.
    pub(crate) fn open_mail(&mut self) {
        self.mailed = Next::NONE;
        let mut all = std::mem::take(&mut self.mail);
        for mail in &mut all {
            for arrival in mail.to_hosts.drain(..) {
                self.deliver_to_host(arrival);
            }
            for arrival in mail.to_switches.drain(..) {
                self.deliver_to_switch(arrival);
            }
        }
        self.mail = all;
    }

    /// Of this partition's nodes, and of those that it has sent mail to.
    pub(crate) fn next(&mut self) -> Next {
        let (host, switch) = (self.host_timers.next_due(), self.switch_timers.next_due());
        self.mailed.earliest(Next { host: host.unwrap_or(NEVER), switch: switch.unwrap_or(NEVER) })
    }

    /// A buffer for a new frame. It holds whatever it last did.
    #[inline]
    pub(crate) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES))
    }

    #[inline]
    pub(crate) fn recycle(&mut self, frame: Frame) {
        if self.spare.len() < MAX_SPARE_BUFFERS {
            self.spare.push(frame.bytes);
        }
    }
}
