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

mod active;
mod ranking;

use std::time::Duration;

use active::{Active, Slots};
use homafab_base::{Level, Time};
pub(crate) use ranking::{Progress, Ticket};
use ranking::{Rank, Ranking};
use smallvec::SmallVec;

use crate::Config;
use crate::collections::{Handle, NEVER};
use crate::peers::PeerId;

/// How many of the oldest messages are tried for a FIFO grant.
const FIFO_CANDIDATES: usize = 8;

/// The levels that the cutoffs leave for grants.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    /// The highest for scheduled data.
    pub top_scheduled: Level,
    /// The highest in use.
    pub top: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub rpc: Handle,
    pub offset: u32,
    pub level: Level,
}

pub(crate) type Grants = SmallVec<[Grant; 8]>;

// What each packet needs comes first, and shares cache lines.
#[repr(C)]
pub(crate) struct Scheduler {
    changed: bool,
    max_incoming: u32,
    /// What is taken off `max_incoming` because granted packets have been trimmed.
    withheld: u32,
    /// The payload of a full packet, which is the smallest increase that is worth a GRANT.
    packet: u32,
    /// `grant_step`. A GRANT waits until it can add `max(packet, min(step, granted bytes in flight / 4))`.
    step: u32,
    slots: Slots,
    next_fifo: Time,
    ranking: Ranking,
    fifo_increment: u32,
    fifo_period: Duration,
}

impl Scheduler {
    pub(crate) fn new(config: &Config, payload_size: u32) -> Self {
        // Whole packets, since a sender rounds each grant up to one.
        let fifo_increment = config.unsched_bytes.min(config.max_incoming).div_ceil(payload_size) * payload_size;
        let fifo_bytes = (config.fifo_share > 0.0).then(|| f64::from(fifo_increment) / config.fifo_share);
        Self {
            changed: false,
            max_incoming: config.max_incoming,
            withheld: 0,
            packet: payload_size,
            step: config.grant_step,
            slots: Slots { overcommit: config.overcommit, bdp: config.unsched_bytes },
            next_fifo: if fifo_bytes.is_some() { Time::ZERO } else { NEVER },
            ranking: Ranking::default(),
            fifo_increment,
            fifo_period: config.link_rate.time_for(fifo_bytes.unwrap_or(0.0) as u64),
        }
    }

    /// Records a message's progress. It gets a ticket if it has none.
    #[inline]
    pub(crate) fn set(&mut self, ticket: &mut Option<Ticket>, progress: Progress) {
        match *ticket {
            Some(ticket) => self.ranking.update(ticket, progress),
            None => *ticket = Some(self.ranking.insert(progress)),
        }
        self.changed = true;
    }

    /// Takes a message's ticket back, if it has one.
    #[inline]
    pub(crate) fn withdraw(&mut self, ticket: &mut Option<Ticket>) {
        if let Some(ticket) = ticket.take() {
            self.ranking.remove(ticket);
            self.changed = true;
        }
    }

    /// A packet that we asked for has been trimmed, so the switch's buffer is too small for `max_incoming`.
    ///
    /// The limit falls by that packet's bytes, to no less than 2 BDPs.
    pub(crate) fn note_trimmed(&mut self, bytes: u32) {
        let most = self.max_incoming.saturating_sub(self.slots.bdp.saturating_mul(2));
        self.withheld = self.withheld.saturating_add(bytes).min(most);
    }

    /// A packet has arrived whole. The limit grows back by about one packet for each `max_incoming` that arrives.
    pub(crate) fn note_arrived(&mut self, bytes: u32) {
        if self.withheld > 0 {
            let regained = (bytes * self.packet).div_ceil(self.max_incoming);
            self.withheld = self.withheld.saturating_sub(regained);
        }
    }

    /// How many messages take part.
    pub(crate) fn messages(&self) -> usize {
        self.ranking.len()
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
        cwnd_of: impl Fn(PeerId) -> Option<u32>,
        grants: &mut Grants,
    ) {
        self.changed = false;
        let mut active = Active::new();
        self.slots.fill(&self.ranking, &cwnd_of, &mut active);
        let active = active.as_slice();
        // One window more than there are messages, so that a newcomer finds room at once.
        let window = ((self.max_incoming - self.withheld) / (active.len() as u32 + 1)).max(self.packet);
        // Levels fill from the bottom, which leaves the higher ones free for a shorter newcomer.
        let highest = top_scheduled.index().min(active.len().saturating_sub(1));
        let mut level = highest;
        for (place, &Rank { ticket, .. }) in active.iter().enumerate() {
            let message = &self.ranking[ticket];
            if let Some(offset) = self.next_offset(message, &active[..place], window, &cwnd_of) {
                let level = if message.length <= self.max_incoming { highest.saturating_sub(place) } else { level };
                grants.push(self.raise(ticket, offset, Level::saturating(level)));
            }
            // A message that has risen in rank may still have bytes queued at its old level. Linux
            // lets worse messages pass those, which stalls it until they are sent again. Here only
            // short ones may, since they would wait longer down there than they can hold it up.
            level = self.ranking[ticket].lowest_level.map_or(level, |old| level.min(old.index())).saturating_sub(1);
        }
        if self.next_fifo <= now
            && let Some(grant) = self.fifo_grant(now, active.first().map(|best| best.ticket), window, top)
        {
            grants.push(grant);
        }
    }

    /// How far to grant an active message, if that is worth a packet. `better` has those ahead of it.
    #[inline]
    fn next_offset(
        &self,
        message: &Progress,
        better: &[Rank],
        window: u32,
        cwnd_of: impl Fn(PeerId) -> Option<u32>,
    ) -> Option<u32> {
        let Progress { peer, length, received, granted, passed, .. } = *message;
        // A sender that has nothing left to send gets any increase, and any other a step or the rest.
        let step = self.step.min(message.outstanding() / 4).max(self.packet);
        let worthwhile = (granted + step).min(length).max(granted + 1);
        let least = if granted <= received { worthwhile.min(received + 1) } else { worthwhile };
        let mut offset = received.saturating_add(window).min(length);
        if offset < least {
            return None;
        }
        let room = u64::from(self.max_incoming - self.withheld).saturating_sub(self.ranking.outstanding()) as u32;
        let mut limit = granted.max(received).saturating_add(room);
        // Senders that are busy elsewhere can sit on all the room. The best message must not wait for them.
        if better.is_empty() {
            limit = limit.max(received.saturating_add(self.slots.bdp));
        }
        offset = offset.min(limit);
        if let Some(mut free) = cwnd_of(peer) {
            // Only better messages use it up, so that a short one never waits for a long one's queued bytes.
            if self.ranking.len() > self.ranking.peers() {
                let others = better.iter().map(|other| &self.ranking[other.ticket]).filter(|other| other.peer == peer);
                free = others.map(Progress::in_flight).fold(free, u32::saturating_sub);
            }
            offset = offset.min((received + passed).saturating_add(free));
        }
        (offset >= least).then_some(offset)
    }

    /// Gives the oldest message its share, above all scheduled data and whatever its rank.
    fn fifo_grant(&mut self, now: Time, best: Option<Ticket>, window: u32, top: Level) -> Option<Grant> {
        // A late FIFO grant brings the next one forward, but by at most one period.
        self.next_fifo = self.next_fifo.max(now - self.fifo_period) + self.fifo_period;
        let responsive =
            |ticket: &Ticket| self.ranking[*ticket].outstanding() < window.saturating_add(2 * self.fifo_increment);
        let oldest = self.ranking.oldest().take(FIFO_CANDIDATES).find(responsive)?;
        if best == Some(oldest) {
            return None;
        }
        let message = self.ranking[oldest];
        let offset = message.granted.saturating_add(self.fifo_increment).min(message.length);
        Some(self.raise(oldest, offset, Level::saturating(top.index().saturating_sub(1))))
    }

    /// Records a grant, and returns it.
    #[inline]
    fn raise(&mut self, ticket: Ticket, offset: u32, level: Level) -> Grant {
        self.ranking.grant(ticket, offset, level);
        Grant { rpc: self.ranking[ticket].rpc, offset, level }
    }
}

#[cfg(test)]
mod tests {
    use homafab_base::BitRate;

    use super::*;

    const LEVELS: Levels = Levels { top_scheduled: Level::saturating(3), top: Level::HIGHEST };

    fn progress(number: u32, peer: u32, length: u32, received: u32, granted: u32) -> Progress {
        let (rpc, peer, age) = (Handle(number), PeerId(Handle(peer)), number.into());
        Progress {
            rpc,
            peer,
            age,
            length,
            received,
            granted,
            passed: 0,
            lowest_level: None,
            is_held_back: false,
            shares_sender: false,
        }
    }

    /// Schedules messages given as a peer and a length. Returns each grant's message, offset and level.
    fn schedule(overcommit: usize, messages: &[(u32, u32)]) -> Vec<(u32, u32, u8)> {
        let mut config = Config::for_path(BitRate::from_mbps(100), Duration::ZERO);
        (config.overcommit, config.max_incoming, config.fifo_share) = (overcommit, 60_000, 0.0);
        let (mut scheduler, mut grants) = (Scheduler::new(&config, 1_000), Grants::new());
        for (number, (peer, length)) in (0..).zip(messages) {
            scheduler.set(&mut None, progress(number, *peer, *length, 1_000, 1_000));
        }
        scheduler.schedule(Time::ZERO, LEVELS, |_| None, &mut grants);
        grants.iter().map(|grant| (grant.rpc.0, grant.offset, grant.level.get())).collect()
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
        let (mut scheduler, mut grants) = (Scheduler::new(&config, 1_000), Grants::new());
        scheduler.set(&mut None, progress(0, 0, 900_000, 3_000, 40_000));
        scheduler.set(&mut None, progress(1, 1, 20_000, 3_000, 3_000));
        scheduler.schedule(Time::ZERO, LEVELS, |_| None, &mut grants);
        assert_eq!(grants.iter().map(|grant| grant.offset).collect::<Vec<_>>(), [6_000]);
    }

    #[test]
    fn a_second_peer_gets_a_slot_before_the_first_gets_them_all() {
        let granted = schedule(3, &[(1, 100_000), (1, 200_000), (1, 300_000), (2, 900_000)]);
        assert_eq!(granted, [(0, 16_000, 2), (1, 16_000, 1), (3, 16_000, 0)]);
    }
}
