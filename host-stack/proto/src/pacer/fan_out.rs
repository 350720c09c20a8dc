//! Sends like messages for many peers in turns, a packet each, and not one after the other.
//!
//! In an all-to-all step every host starts a message for every other, of about the same length and often in the same
//! order. With SRPT alone, all would send their whole first message to the same receiver, and then all the second: a
//! series of incasts, during which the other receivers idle. The step waits for the last message anyway, so nothing is
//! gained by finishing the others early.
//!
//! Messages are a *fan-out* if they go to at least four peers, began within one RTT of the shortest, and have at most
//! twice as much left as it has, plus two packets.

use super::Turn;
use crate::Config;
use crate::collections::Ordered;

const LEAST_PEERS: usize = 4;
/// After a search that finds no fan-out, this many packets go before the next.
const PACKETS_BETWEEN_SEARCHES: u8 = 8;
/// The most messages that one search looks at.
const MOST_MESSAGES: usize = 1_024;

pub(super) struct FanOut {
    /// The messages that have yet to send in this round.
    round: Vec<Turn>,
    /// The shortest as the round began.
    first: Turn,
    /// Whether the last search found one.
    is_under_way: bool,
    packets_until_search: u8,
    two_packets: u32,
    /// In nanoseconds.
    rtt: u64,
    /// Odd, and different at each host.
    salt: u64,
}

impl FanOut {
    pub(super) fn new(config: &Config, host: u64) -> Self {
        Self {
            round: Vec::new(),
            first: Turn::default(),
            is_under_way: false,
            packets_until_search: 0,
            two_packets: 2 * config.mtu as u32,
            rtt: config.least_rtt(),
            salt: host.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1,
        }
    }

    /// Whether a fan-out is under way that began together with a message of this age.
    pub(super) fn includes(&self, age: u64) -> bool {
        self.is_under_way && age.abs_diff(self.first.age) <= self.rtt
    }

    /// The message whose turn it is, unless the `shortest` of `all` should simply go.
    #[inline]
    pub(super) fn next(&mut self, shortest: Turn, all: &Ordered<Turn, 8>) -> Option<Turn> {
        if all.len() < LEAST_PEERS {
            self.round.clear();
            (self.is_under_way, self.packets_until_search) = (false, 0);
            return None;
        }
        self.next_of_many(shortest, all)
    }

    #[inline(never)]
    fn next_of_many(&mut self, shortest: Turn, all: &Ordered<Turn, 8>) -> Option<Turn> {
        // A shorter message that is not one of them passes them all.
        let is_member =
            self.includes(shortest.age) && shortest.rank.saturating_add(self.two_packets) >= self.first.rank;
        if !self.round.is_empty() && !is_member && shortest.rank < self.first.rank {
            return None;
        }
        while let Some(turn) = self.round.pop() {
            if all.iter_from(turn).next() == Some(turn) {
                return Some(turn);
            }
        }
        // Short messages are no fan-out, but the last packets of one are.
        if shortest.rank <= self.two_packets && !self.is_under_way {
            return None;
        }
        if self.packets_until_search > 0 {
            self.packets_until_search -= 1;
            return None;
        }
        self.begin_round(shortest, all);
        self.round.pop()
    }

    fn begin_round(&mut self, shortest: Turn, all: &Ordered<Turn, 8>) {
        let longest = shortest.rank.saturating_mul(2).saturating_add(self.two_packets);
        let alike = all.iter().take(MOST_MESSAGES).take_while(|turn| turn.rank <= longest);
        self.round.extend(alike.filter(|turn| turn.age.abs_diff(shortest.age) <= self.rtt));
        // Each host has an order of its own. The sort is stable, so each peer's shortest message stays first.
        self.round.sort_by_key(|turn| (u64::from(turn.peer.0.0) + 1).wrapping_mul(self.salt));
        self.round.dedup_by_key(|turn| turn.peer);
        (self.first, self.is_under_way) = (shortest, self.round.len() >= LEAST_PEERS);
        if !self.is_under_way {
            self.round.clear();
            self.packets_until_search = PACKETS_BETWEEN_SEARCHES;
        }
    }
}
