//! The messages that need grants, kept in the orders that the scheduler reads.
//!
//! Nearly every DATA packet belongs to its sender's best message, and only moves that forward in SRPT order. So each
//! peer's best is kept apart from its others, and such a packet changes one key of one set.

use std::num::NonZeroU32;
use std::ops::Index;

use foldhash::HashMap;
use homafab_base::Level;
use slab::Slab;

use crate::collections::{Handle, Ordered};
use crate::peers::PeerId;

/// What the scheduler knows of a message that needs grants. Its RPC, peer, age and length never change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub rpc: Handle,
    pub peer: PeerId,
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
    /// Whether its sender says that it shares its link with messages to other peers.
    pub shares_sender: bool,
}

impl Progress {
    fn rank(&self, ticket: Ticket) -> Rank {
        Rank { remaining: self.length - self.received, age: self.age, ticket }
    }

    pub(super) fn wants_grants(&self) -> bool {
        self.granted < self.length
    }

    /// The bytes that are granted and have not arrived.
    pub(super) fn outstanding(&self) -> u32 {
        self.granted.saturating_sub(self.received)
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.outstanding().saturating_sub(self.passed)
    }
}

/// Names a message for as long as it takes part. It is its place among the others, plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(NonZeroU32);

impl Ticket {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Default for Ticket {
    fn default() -> Self {
        Self(NonZeroU32::MIN)
    }
}

/// A message's place in SRPT order: fewest bytes to come, then earliest arrival.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub remaining: u32,
    age: u64,
    pub ticket: Ticket,
}

struct Entry {
    progress: Progress,
    is_best_of_peer: bool,
}

// What each packet needs comes first, and shares cache lines.
#[derive(Default)]
#[repr(C)]
pub(super) struct Ranking {
    messages: Slab<Entry>,
    /// The sum over all messages of the bytes that are granted and have not arrived.
    outstanding: u64,
    /// Each peer's best message.
    best_of_peers: Ordered<Rank, 16>,
    /// All other messages.
    others: Ordered<(PeerId, Rank), 8>,
    best_by_peer: HashMap<PeerId, Ticket>,
    /// The messages that are not fully granted, by age.
    oldest: Ordered<(u64, Ticket), 8>,
}

impl Ranking {
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    /// How many peers have a message.
    pub(super) fn peers(&self) -> usize {
        self.best_of_peers.len()
    }

    pub(super) fn outstanding(&self) -> u64 {
        self.outstanding
    }

    /// Each peer's best message, in SRPT order.
    pub(super) fn best_of_peers(&self) -> impl Iterator<Item = Rank> {
        self.best_of_peers.iter()
    }

    /// All messages in SRPT order, if they are few and each has another peer.
    pub(super) fn as_slice(&self) -> Option<&[Rank]> {
        self.best_of_peers.as_slice().filter(|best| best.len() == self.len())
    }

    /// The messages that are not their peer's best.
    pub(super) fn others(&self) -> impl Iterator<Item = Rank> {
        self.others.iter().map(|(_, rank)| rank)
    }

    /// One peer's messages after its best, in SRPT order.
    pub(super) fn others_of(&self, peer: PeerId) -> impl Iterator<Item = Rank> {
        let from_peer = self.others.iter_from((peer, Rank::default()));
        from_peer.map_while(move |(other, rank)| (other == peer).then_some(rank))
    }

    /// The messages that are not fully granted, oldest first.
    pub(super) fn oldest(&self) -> impl Iterator<Item = Ticket> {
        self.oldest.iter().map(|(_, ticket)| ticket)
    }

    pub(super) fn insert(&mut self, progress: Progress) -> Ticket {
        let index = self.messages.insert(Entry { progress, is_best_of_peer: false });
        let ticket = Ticket(NonZeroU32::MIN.saturating_add(index as u32));
        self.outstanding += u64::from(progress.outstanding());
        if progress.wants_grants() {
            self.oldest.insert((progress.age, ticket));
        }
        self.others.insert((progress.peer, progress.rank(ticket)));
        self.promote_if_best(ticket);
        ticket
    }

    /// A message's `received` never falls.
    #[inline]
    pub(super) fn update(&mut self, ticket: Ticket, new: Progress) {
        let entry = &mut self.messages[ticket.index()];
        let (old, is_best_of_peer) = (std::mem::replace(&mut entry.progress, new), entry.is_best_of_peer);
        self.outstanding = self.outstanding - u64::from(old.outstanding()) + u64::from(new.outstanding());
        if old.wants_grants() != new.wants_grants() {
            self.list_by_age(ticket);
        }
        if is_best_of_peer {
            self.best_of_peers.replace(old.rank(ticket), new.rank(ticket));
        } else {
            self.others.replace((new.peer, old.rank(ticket)), (new.peer, new.rank(ticket)));
            self.promote_if_best(ticket);
        }
    }

    /// Records a grant that goes beyond the message's last.
    #[inline]
    pub(super) fn grant(&mut self, ticket: Ticket, offset: u32, level: Level) {
        let message = &mut self.messages[ticket.index()].progress;
        self.outstanding -= u64::from(message.outstanding());
        message.granted = offset;
        message.lowest_level = Some(message.lowest_level.map_or(level, |old| old.min(level)));
        self.outstanding += u64::from(message.outstanding());
        if !message.wants_grants() {
            self.list_by_age(ticket);
        }
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        let Entry { progress, is_best_of_peer } = self.messages.remove(ticket.index());
        self.outstanding -= u64::from(progress.outstanding());
        if progress.wants_grants() {
            self.oldest.remove((progress.age, ticket));
        }
        if !is_best_of_peer {
            return self.others.remove((progress.peer, progress.rank(ticket)));
        }
        self.best_of_peers.remove(progress.rank(ticket));
        self.best_by_peer.remove(&progress.peer);
        let next = self.others_of(progress.peer).next();
        if let Some(next) = next {
            self.promote_if_best(next.ticket);
        }
    }

    /// For a message that has become fully granted, or is so no longer because bytes were trimmed.
    fn list_by_age(&mut self, ticket: Ticket) {
        let message = self[ticket];
        if message.wants_grants() {
            self.oldest.insert((message.age, ticket));
        } else {
            self.oldest.remove((message.age, ticket));
        }
    }

    /// Makes one of the `others` its peer's best, unless the peer has a better.
    fn promote_if_best(&mut self, ticket: Ticket) {
        let (peer, rank) = (self[ticket].peer, self[ticket].rank(ticket));
        if let Some(&best) = self.best_by_peer.get(&peer) {
            let best_rank = self[best].rank(best);
            if best_rank < rank {
                return;
            }
            self.best_of_peers.remove(best_rank);
            self.others.insert((peer, best_rank));
            self.messages[best.index()].is_best_of_peer = false;
        }
        self.others.remove((peer, rank));
        self.best_of_peers.insert(rank);
        self.best_by_peer.insert(peer, ticket);
        self.messages[ticket.index()].is_best_of_peer = true;
    }
}

impl Index<Ticket> for Ranking {
    type Output = Progress;

    #[inline]
    fn index(&self, ticket: Ticket) -> &Progress {
        &self.messages[ticket.index()].progress
    }
}
