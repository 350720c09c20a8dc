//! Finds an MTU black hole: a path that drops long packets, and sends no ICMP. It follows RFC 8899.
//!
//! Lost DATA is only the reason to look. The evidence comes from *probes*, which are control packets padded to a size.
//! They travel at the top level, so congestion does not hold them up, and the peer answers each.
//!
//! 1. The first round is one probe of the full size. With ordinary loss it is answered, and the search ends.
//! 2. Each later round is four more, and then one of each common MTU below that size.
//! 3. After three rounds in which only shorter probes were answered, the longest of those is the path's MTU.
//!
//! So 13 full-size probes must fail in a row. With 20% loss each way, that has a chance of 0.36^13, or 2 in a million.

use homafab_base::Time;

use crate::config::MIN_MTU;

/// Jumbo frames, half of that, Ethernet, VXLAN, most VPNs, and the least that IPv6 and IPv4 allow.
const COMMON_MTUS: [usize; 7] = [9_000, 4_000, 1_500, 1_450, 1_400, 1_280, MIN_MTU];
const FULL_PROBES_PER_ROUND: usize = 4;
const FAILED_ROUNDS: u8 = 3;

/// The search for one peer. Sizes are those of IP packets.
#[derive(Debug, Default)]
pub(crate) struct MtuSearch {
    /// The size that is in doubt, or 0 between searches.
    full: usize,
    next_round: Time,
    /// Whether no probe has been answered since the last round was sent.
    is_waiting: bool,
    failed_rounds: u8,
    longest_answered: usize,
}

impl MtuSearch {
    /// DATA of up to `full` bytes has been lost. Returns the sizes of the probes to send, which may be none.
    ///
    /// The round after this one will come no sooner than `next_round`.
    pub(crate) fn on_loss(&mut self, now: Time, full: usize, next_round: Time) -> Vec<usize> {
        if now < self.next_round || full <= MIN_MTU {
            return Vec::new();
        }
        if self.full != full {
            *self = Self { full, next_round, ..Self::default() };
            return vec![full];
        }
        (self.next_round, self.is_waiting) = (next_round, true);
        let shorter = COMMON_MTUS.into_iter().filter(|mtu| *mtu < full);
        std::iter::repeat_n(full, FULL_PROBES_PER_ROUND).chain(shorter).collect()
    }

    /// A probe of this size has been answered. Returns the path's MTU, if that has now proved to be below the full size.
    ///
    /// If the full size gets through, no search starts before `next_search`.
    pub(crate) fn on_answer(&mut self, size: usize, next_search: Time) -> Option<usize> {
        if self.full == 0 {
            return None;
        }
        if size >= self.full {
            *self = Self { next_round: next_search, ..Self::default() };
            return None;
        }
        self.longest_answered = self.longest_answered.max(size);
        self.failed_rounds += u8::from(std::mem::take(&mut self.is_waiting));
        (self.failed_rounds == FAILED_ROUNDS).then(|| std::mem::take(self).longest_answered)
    }
}
