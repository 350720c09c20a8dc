//! The receiver's scheduler: which incoming messages may go on, how far, and at which level.
//!
//! It follows sections 3.3 to 3.5 of the Homa paper and Linux's `homa_grant.c`. Whenever a message has changed:
//!
//! 1. **Which.** Messages are ranked by their bytes still to come (SRPT), and the best `overcommit` are *active*. With
//!    more than one, the link stays busy when a sender does not answer its grant.
//! 2. **How far.** Each of N active messages is granted up to `max_incoming / (N + 1)` past what has arrived: 200 KB
//!    for one message and 44 KB for eight, of 400 KB. Together they stay within `max_incoming`, and with ECN each
//!    sender stays within its congestion window (cwnd).
//! 3. **At which level.** The worst active message gets level 0, and each better one the next level up.
//! 4. **FIFO.** The oldest message gets `fifo_share` of the link whatever its rank, so that it cannot starve.
//!
//! `unsched_bytes` stands for the bandwidth-delay product (BDP).

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::{Level, Time};
use slotmap::SecondaryMap;

use crate::{Config, Handle};

/// How many of the oldest messages are tried for a FIFO grant.
const FIFO_CANDIDATES: usize = 8;

/// Messages that are held back may fill this many times `overcommit` slots. The limit bounds the work for each packet.
const MAX_SLOTS_FACTOR: usize = 8;

/// What the scheduler knows of a message that needs grants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub peer: IpAddr,
    pub age: u64,
    pub length: u32,
    pub received: u32,
    pub granted: u32,
    /// Unscheduled bytes that later ones have passed. They are most likely lost, so they do not count against cwnd.
    pub passed: u32,
    /// The lowest level at which granted bytes may still be on their way.
    pub lowest_level: Option<Level>,
    /// Whether trimming or incast control has kept back bytes that plain Homa sends without a grant.
    pub is_held_back: bool,
}

/// A message's place in SRPT order: fewest bytes to come, then earliest arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    remaining: u32,
    age: u64,
    handle: Handle,
}

/// The levels that the cutoffs leave for grants.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    /// The highest for scheduled data.
    pub top_scheduled: Level,
    /// The highest in use.
    pub top: Level,
}

impl Progress {
    fn rank(&self, handle: Handle) -> Rank {
        Rank { remaining: self.length - self.received, age: self.age, handle }
    }

    /// The bytes that are granted and have not arrived.
    fn outstanding(&self) -> u32 {
        self.granted.saturating_sub(self.received)
    }

    fn in_flight(&self) -> u32 {
        self.outstanding().saturating_sub(self.passed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub handle: Handle,
    pub offset: u32,
    pub level: Level,
}

pub(crate) struct Scheduler {
    messages: SecondaryMap<Handle, Progress>,
    by_peer: HashMap<IpAddr, BTreeSet<Rank>>,
    /// Each peer's best message.
    best_of_peers: BTreeSet<Rank>,
    /// The messages that are not fully granted, by age.
    oldest: BTreeMap<u64, Handle>,
    /// The sum over all messages of the bytes that are granted and have not arrived.
    outstanding: u64,
    changed: bool,
    active: Vec<Rank>,
    overcommit: usize,
    max_incoming: u32,
    /// What is taken off `max_incoming` because granted packets have been trimmed.
    withheld: u32,
    unscheduled: u32,
    /// The smallest increase that is worth a packet.
    step: u32,
    fifo_increment: u32,
    fifo_period: Option<Duration>,
    next_fifo: Time,
}

impl Scheduler {
    pub(crate) fn new(config: &Config, payload_size: u32) -> Self {
        // Whole packets, since a sender rounds each grant up to one.
        let fifo_increment = config.unsched_bytes.min(config.max_incoming).div_ceil(payload_size) * payload_size;
        let fifo_bytes = (config.fifo_share > 0.0).then(|| f64::from(fifo_increment) / config.fifo_share);
        Self {
            messages: SecondaryMap::new(),
            by_peer: HashMap::default(),
            best_of_peers: BTreeSet::new(),
            oldest: BTreeMap::new(),
            outstanding: 0,
            changed: false,
            active: Vec::new(),
            overcommit: config.overcommit,
            max_incoming: config.max_incoming,
            withheld: 0,
            unscheduled: config.unsched_bytes,
            step: payload_size,
            fifo_increment,
            fifo_period: fifo_bytes.map(|bytes| config.link_rate.time_for(bytes as u64)),
            next_fifo: Time::ZERO,
        }
    }

    /// Records a message's progress, or that it takes part no longer.
    pub(crate) fn set(&mut self, handle: Handle, progress: Option<Progress>) {
        let before = match progress {
            Some(progress) => self.messages.insert(handle, progress),
            None => self.messages.remove(handle),
        };
        let Some(Progress { peer, age, .. }) = progress.or(before) else { return };
        let ranks = self.by_peer.entry(peer).or_default();
        let old_best = ranks.first().copied();
        if let Some(before) = before {
            ranks.remove(&before.rank(handle));
            self.outstanding -= u64::from(before.outstanding());
        }
        if let Some(progress) = progress {
            ranks.insert(progress.rank(handle));
            self.outstanding += u64::from(progress.outstanding());
        }
        let new_best = ranks.first().copied();
        if new_best != old_best {
            if let Some(old) = old_best {
                self.best_of_peers.remove(&old);
            }
            if let Some(new) = new_best {
                self.best_of_peers.insert(new);
            }
        }
        if new_best.is_none() {
            self.by_peer.remove(&peer);
        }
        let wants_more = |progress: Option<Progress>| progress.is_some_and(|p| p.granted < p.length);
        match (wants_more(before), wants_more(progress)) {
            (false, true) => drop(self.oldest.insert(age, handle)),
            (true, false) => drop(self.oldest.remove(&age)),
            _ => {}
        }
        self.changed = true;
    }

    /// A packet that we asked for has been trimmed, so the switch's buffer is too small for `max_incoming`.
    ///
    /// The limit falls by that packet's bytes, to no less than 2 BDPs.
    pub(crate) fn note_trimmed(&mut self, bytes: u32) {
        let most = self.max_incoming.saturating_sub(self.unscheduled.saturating_mul(2));
        self.withheld = self.withheld.saturating_add(bytes).min(most);
    }

    /// A packet has arrived whole. The limit grows back by about one packet for each `max_incoming` that arrives.
    pub(crate) fn note_arrived(&mut self, bytes: u32) {
        if self.withheld > 0 {
            let regained = (bytes * self.step).div_ceil(self.max_incoming);
            self.withheld = self.withheld.saturating_sub(regained);
        }
    }

    /// Whether [`schedule`](Self::schedule) has anything to consider.
    pub(crate) fn has_work(&self) -> bool {
        self.changed
    }

    /// Appends the grants that are due.
    ///
    /// `cwnd_of` gives a peer's congestion window, if it has one.
    pub(crate) fn schedule(
        &mut self,
        now: Time,
        Levels { top_scheduled, top }: Levels,
        cwnd_of: impl Fn(IpAddr) -> Option<u32>,
        grants: &mut Vec<Grant>,
    ) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        self.choose_active(&cwnd_of);
        let max_incoming = self.max_incoming - self.withheld;
        // One window more than there are messages, so that a newcomer finds room at once.
        let window = (max_incoming / (self.active.len() as u32 + 1)).max(self.step);
        // Levels fill from the bottom, which leaves the higher ones free for a shorter newcomer.
        let highest = top_scheduled.index().min(self.active.len().saturating_sub(1));
        let mut level = highest;
        for rank in 0..self.active.len() {
            let handle = self.active[rank].handle;
            let message = self.messages[handle];
            let room = u64::from(max_incoming).saturating_sub(self.outstanding) as u32;
            let mut limit = message.granted.max(message.received).saturating_add(room);
            // Senders that are busy elsewhere can sit on all the room. The best message must not wait for them.
            if rank == 0 {
                limit = limit.max(message.received.saturating_add(self.unscheduled));
            }
            if message.granted < message.length
                && let Some(cwnd) = cwnd_of(message.peer)
            {
                // Only better messages use it up, so that a short one never waits for a long one's queued bytes.
                let better = self.active[..rank].iter().map(|other| &self.messages[other.handle]);
                let used = better.filter(|other| other.peer == message.peer).map(Progress::in_flight);
                let free = used.fold(cwnd, u32::saturating_sub);
                limit = limit.min((message.received + message.passed).saturating_add(free));
            }
            let offset = message.received.saturating_add(window).min(limit).min(message.length);
            let is_waiting = message.outstanding() == 0 && offset > message.received;
            let is_worthwhile = offset >= message.granted + self.step || offset == message.length;
            if offset > message.granted && (is_waiting || is_worthwhile) {
                let level = if message.length <= self.max_incoming { highest.saturating_sub(rank) } else { level };
                grants.push(self.raise(Grant { handle, offset, level: Level::saturating(level) }));
            }
            // A message that has risen in rank may still have bytes queued at its old level. Linux
            // lets worse messages pass those, which stalls it until they are sent again. Here only
            // short ones may, since they would wait longer down there than they can hold it up.
            level = self.messages[handle].lowest_level.map_or(level, |old| level.min(old.index())).saturating_sub(1);
        }
        if let Some(grant) = self.fifo_grant(now, window, top) {
            grants.push(grant);
        }
    }

    /// Fills `active`, in SRPT order.
    ///
    /// Every peer's best message comes before any peer's second, and so on, so that one busy
    /// sender cannot hold every slot and leave the link idle.
    ///
    /// A sender whose path is congested cannot use a whole slot, so one more sender gets its turn.
    fn choose_active(&mut self, cwnd_of: impl Fn(IpAddr) -> Option<u32>) {
        self.active.clear();
        let (mut slots, mut bytes) = (self.overcommit, 0);
        for &rank @ Rank { remaining, handle, .. } in &self.best_of_peers {
            if self.active.len() >= slots && !self.gets_extra_slot(handle, self.active.len(), bytes) {
                break;
            }
            self.active.push(rank);
            bytes += u64::from(remaining);
            let is_congested = cwnd_of(self.messages[handle].peer).is_some_and(|cwnd| cwnd < self.unscheduled / 2);
            if is_congested && slots < 2 * self.overcommit {
                slots += 1;
            }
        }
        let peers = self.active.len();
        // A peer's second message gets no slot while another's first waits for one.
        let mut has_room = peers == self.best_of_peers.len();
        let mut depth = 1;
        while has_room && self.active.len() < self.messages.len() {
            let mut count = self.active.len();
            for peer in 0..peers {
                let ranks = &self.by_peer[&self.messages[self.active[peer].handle].peer];
                self.active.extend(ranks.iter().nth(depth));
            }
            self.active[count..].sort_unstable();
            while let Some(&Rank { remaining, handle, .. }) = self.active.get(count) {
                has_room = count < self.overcommit || self.gets_extra_slot(handle, count, bytes);
                if !has_room {
                    break;
                }
                bytes += u64::from(remaining);
                count += 1;
            }
            self.active.truncate(count);
            depth += 1;
        }
        self.active.sort_unstable();
    }

    /// Whether a message is granted beyond `overcommit`, behind `count` others that have `bytes` to come.
    ///
    /// Messages that are held back may lack only a packet each, and eight packets in each RTT leave the link idle.
    /// So more are granted, until they lack 2 BDP between them.
    fn gets_extra_slot(&self, handle: Handle, count: usize, bytes: u64) -> bool {
        self.messages[handle].is_held_back
            && bytes < 2 * u64::from(self.unscheduled)
            && count < MAX_SLOTS_FACTOR * self.overcommit
    }

    /// Gives the oldest message its share, above all scheduled data and whatever its rank.
    fn fifo_grant(&mut self, now: Time, window: u32, top: Level) -> Option<Grant> {
        let period = self.fifo_period.filter(|_| self.next_fifo <= now)?;
        // A late FIFO grant brings the next one forward, but by at most one period.
        self.next_fifo = self.next_fifo.max(now - period) + period;
        let responsive =
            |handle: &&Handle| self.messages[**handle].outstanding() < window.saturating_add(2 * self.fifo_increment);
        let handle = *self.oldest.values().take(FIFO_CANDIDATES).find(responsive)?;
        if self.active.first().is_some_and(|best| best.handle == handle) {
            return None;
        }
        let message = self.messages[handle];
        let offset = message.granted.saturating_add(self.fifo_increment).min(message.length);
        let level = Level::saturating(top.index().saturating_sub(1));
        Some(self.raise(Grant { handle, offset, level }))
    }

    /// Records a grant, and returns it.
    fn raise(&mut self, grant: Grant) -> Grant {
        let message = &mut self.messages[grant.handle];
        self.outstanding -= u64::from(message.outstanding());
        message.granted = grant.offset;
        message.lowest_level = Some(message.lowest_level.map_or(grant.level, |old| old.min(grant.level)));
        self.outstanding += u64::from(message.outstanding());
        if message.granted == message.length {
            self.oldest.remove(&message.age);
        }
        grant
    }
}

#[cfg(test)]
mod tests {
    use homafab_base::BitRate;
    use slotmap::SlotMap;

    use super::*;

    const LEVELS: Levels = Levels { top_scheduled: Level::saturating(3), top: Level::HIGHEST };

    /// Schedules messages given as a peer and a length. Returns each grant's message, offset and level.
    fn schedule(overcommit: usize, messages: &[(u8, u32)]) -> Vec<(usize, u32, u8)> {
        let mut config = Config::for_path(BitRate::from_mbps(100), Duration::ZERO);
        (config.overcommit, config.max_incoming, config.fifo_share) = (overcommit, 60_000, 0.0);
        let (mut scheduler, mut table) = (Scheduler::new(&config, 1_000), SlotMap::<Handle, usize>::with_key());
        for (index, (peer, length)) in messages.iter().enumerate() {
            let peer = [10, 0, 0, *peer].into();
            let progress = Progress {
                peer,
                age: index as u64,
                length: *length,
                received: 1_000,
                granted: 1_000,
                passed: 0,
                lowest_level: None,
                is_held_back: false,
            };
            scheduler.set(table.insert(index), Some(progress));
        }
        let mut grants = Vec::new();
        scheduler.schedule(Time::ZERO, LEVELS, |_| None, &mut grants);
        grants.iter().map(|grant| (table[grant.handle], grant.offset, grant.level.get())).collect()
    }

    #[test]
    fn a_lone_message_gets_half_the_room_at_the_lowest_level() {
        assert_eq!(schedule(8, &[(1, 500_000)]), [(0, 31_000, 0)]);
    }

    #[test]
    fn the_shortest_are_granted_and_the_shorter_gets_the_higher_level() {
        assert_eq!(schedule(2, &[(1, 900_000), (2, 5_000), (3, 400_000)]), [(1, 5_000, 1), (2, 21_000, 0)]);
    }

    #[test]
    fn the_shortest_message_goes_on_though_others_hold_all_the_room() {
        let config = Config::for_path(BitRate::from_mbps(100), Duration::ZERO);
        let (mut scheduler, mut table) = (Scheduler::new(&config, 1_000), SlotMap::<Handle, ()>::with_key());
        for (age, (length, granted)) in (0..).zip([(900_000, 40_000), (20_000, 3_000)]) {
            let peer = [10, 0, 0, age as u8].into();
            scheduler.set(
                table.insert(()),
                Some(Progress {
                    peer,
                    age,
                    length,
                    received: 3_000,
                    granted,
                    passed: 0,
                    lowest_level: None,
                    is_held_back: false,
                }),
            );
        }
        let mut grants = Vec::new();
        scheduler.schedule(Time::ZERO, LEVELS, |_| None, &mut grants);
        assert_eq!(grants.iter().map(|grant| grant.offset).collect::<Vec<_>>(), [6_000]);
    }

    #[test]
    fn a_second_peer_gets_a_slot_before_the_first_gets_them_all() {
        let granted = schedule(3, &[(1, 100_000), (1, 200_000), (1, 300_000), (2, 900_000)]);
        assert_eq!(granted, [(0, 16_000, 2), (1, 16_000, 1), (3, 16_000, 0)]);
    }
}
