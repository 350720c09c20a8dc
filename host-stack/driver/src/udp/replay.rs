//! Which of a session's packets have arrived: IPsec's anti-replay window, in the form of RFC 6479.
//!
//! A ring of bits covers the newest counters. An older packet is refused unseen, and Homa then asks for its bytes again.

const WORDS: usize = 256;
/// How far a packet may be overtaken: 16,320 packets, or 24 MB at an MTU of 1,500. Priorities reorder a great deal.
const REACH: u64 = (WORDS as u64 - 1) * 64;

pub(super) struct Window {
    newest: u64,
    seen: [u64; WORDS],
}

impl Default for Window {
    fn default() -> Self {
        Self { newest: 0, seen: [0; WORDS] }
    }
}

impl Window {
    /// Records the counter of a packet that has been authenticated. Says whether it is new.
    pub(super) fn accept(&mut self, counter: u64) -> bool {
        if counter > self.newest {
            for word in (self.newest / 64 + 1..=counter / 64).take(WORDS) {
                self.seen[word as usize % WORDS] = 0;
            }
            self.newest = counter;
        } else if self.newest - counter >= REACH {
            return false;
        }
        let (word, bit) = (&mut self.seen[(counter / 64) as usize % WORDS], 1 << (counter % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_all_counters_as_far_as_it_reaches() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut window, mut all, mut newest) = (Window::default(), HashSet::new(), 0u64);
        for _ in 0..200_000 {
            let counter = match rng.random_range(0..1_000) {
                0 => newest + rng.random_range(0..3 * REACH),
                1..500 => newest + rng.random_range(0..3),
                _ => newest.saturating_sub(rng.random_range(0..REACH + 100)),
            };
            newest = newest.max(counter);
            assert_eq!(window.accept(counter), newest - counter < REACH && all.insert(counter), "{counter}");
        }
    }
}
