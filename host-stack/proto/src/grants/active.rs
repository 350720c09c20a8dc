//! Which messages are *active*: those that the scheduler may grant now.
//!
//! There are `overcommit` slots. Every peer's best message comes before any peer's second, and so on, so that one busy
//! sender cannot hold every slot and leave the link idle. Two extensions add slots:
//!
//! - A sender whose path is congested, or that is fanning out to many peers, cannot use a whole slot, so one more sender gets its turn.
//! - Messages that are held back may lack only a packet each, and eight packets in each RTT leave the link idle. So
//!   more are granted, until they lack 2 BDP between them.

use smallvec::SmallVec;

use super::ranking::{Rank, Ranking};
use crate::peers::PeerId;

/// Messages that are held back may fill this many times `overcommit` slots. The limit bounds the work for each packet.
const MAX_SLOTS_FACTOR: usize = 8;

pub(super) type Active = SmallVec<[Rank; 16]>;

#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub overcommit: usize,
    /// The bandwidth-delay product.
    pub bdp: u32,
}

impl Slots {
    /// Fills an empty list with the active messages, in SRPT order.
    #[inline]
    pub(super) fn fill(self, ranking: &Ranking, cwnd_of: impl Fn(PeerId) -> Option<u32>, active: &mut Active) {
        if ranking.len() > self.overcommit {
            return self.contest(ranking, cwnd_of, active);
        }
        match ranking.as_slice() {
            Some(all) => all.iter().for_each(|rank| active.push(*rank)),
            None => {
                active.extend(ranking.best_of_peers().chain(ranking.others()));
                active.sort_unstable();
            }
        }
    }

    /// The same when there are more messages than `overcommit`.
    #[inline(never)]
    fn contest(self, ranking: &Ranking, cwnd_of: impl Fn(PeerId) -> Option<u32>, active: &mut Active) {
        let (mut slots, mut bytes) = (self.overcommit, 0);
        for rank in ranking.best_of_peers() {
            if active.len() >= slots && !self.gets_extra(ranking, rank, active.len(), bytes) {
                // A peer's second message gets no slot while another's first waits for one.
                return;
            }
            active.push(rank);
            bytes += u64::from(rank.remaining);
            let is_congested = cwnd_of(ranking[rank.ticket].peer).is_some_and(|cwnd| cwnd < self.bdp / 2);
            let has_room_for = |factor: usize| slots < factor * self.overcommit;
            let is_fanning_out = ranking[rank.ticket].shares_sender;
            if (is_congested && has_room_for(2)) || (is_fanning_out && has_room_for(MAX_SLOTS_FACTOR)) {
                slots += 1;
            }
        }
        if active.len() < ranking.len() && (active.len() < self.overcommit || self.has_extra(active.len(), bytes)) {
            self.add_others(ranking, bytes, active);
            active.sort_unstable();
        }
    }

    /// Adds each peer's second message, then each one's third, and so on, until one gets no slot.
    fn add_others(self, ranking: &Ranking, mut bytes: u64, active: &mut Active) {
        let mut queues: SmallVec<[_; 8]> = SmallVec::new();
        queues.extend(active.iter().map(|best| ranking.others_of(ranking[best.ticket].peer).fuse()));
        while active.len() < ranking.len() {
            let admitted = active.len();
            active.extend(queues.iter_mut().filter_map(Iterator::next));
            active[admitted..].sort_unstable();
            for count in admitted..active.len() {
                if count >= self.overcommit && !self.gets_extra(ranking, active[count], count, bytes) {
                    return active.truncate(count);
                }
                bytes += u64::from(active[count].remaining);
            }
        }
    }

    /// Whether a message is granted beyond `overcommit`, behind `count` others that have `bytes` to come.
    fn gets_extra(self, ranking: &Ranking, rank: Rank, count: usize, bytes: u64) -> bool {
        self.has_extra(count, bytes) && ranking[rank.ticket].is_held_back
    }

    fn has_extra(self, count: usize, bytes: u64) -> bool {
        bytes < 2 * u64::from(self.bdp) && count < MAX_SLOTS_FACTOR * self.overcommit
    }
}
