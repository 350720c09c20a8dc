//! Which path each packet takes. Switches hash the UDP source port, so each entropy value (EV) is one port, and one path.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use homafab_base::Time;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_PENALTY: u8 = 15;
/// The size of REPS's ring.
const RING: usize = 8;
/// How long REPS tries no new EV after a loss, and how many it then tries in a row.
const FREEZE: Duration = Duration::from_millis(10);
const EXPLORATION: u8 = 16;
/// Each packet takes one good EV and gives back at most one, so only stray ACKs could reach this.
const MAX_RECYCLED: usize = 4_096;

/// How a sender chooses each packet's entropy value (EV), and so its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Balancing {
    /// Every EV in turn, whatever happens.
    Oblivious,
    /// The same, but it skips an EV for a while after a mark, a trim or a loss.
    Bitmap,
    /// One of the last eight EVs that came back unmarked, or else a random one.
    Reps,
    /// Any EV that came back unmarked, or else as `bitmap`.
    Mixed,
}

/// What became of a packet, as far as its path is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feedback {
    Good,
    Marked,
    Trimmed,
    Lost,
}

/// One connection's EVs.
pub(super) struct Paths {
    balancing: Balancing,
    count: u16,
    first_port: u16,
    /// A round goes through `position ^ mask`, and each round has a new mask.
    position: u16,
    mask: u16,
    /// By EV. Empty until the first penalty.
    penalties: Vec<u8>,
    /// EVs that came back unmarked and have not been used since, oldest first.
    recycled: VecDeque<u8>,
    /// REPS: the last that came back unmarked, used or not.
    ring: VecDeque<u8>,
    frozen_until: Option<Time>,
    to_explore: u8,
    /// MRC: those that have lost a packet, and answered no probe since.
    retired: BTreeSet<u8>,
}

impl Paths {
    /// `count` is a power of two, up to 256.
    pub(super) fn new(balancing: Balancing, count: u16, rng: &mut ChaCha8Rng) -> Self {
        Self {
            balancing,
            count,
            first_port: rng.random(),
            position: 0,
            mask: rng.random_range(0..count),
            penalties: Vec::new(),
            recycled: VecDeque::new(),
            ring: VecDeque::new(),
            frozen_until: None,
            to_explore: 0,
            retired: BTreeSet::new(),
        }
    }

    /// An EV's source port, in the dynamic range.
    pub(super) fn port(&self, entropy: u8) -> u16 {
        0xC000 | self.first_port.wrapping_add(entropy.into())
    }

    /// Maps every EV to a new port.
    pub(super) fn redraw(&mut self, rng: &mut ChaCha8Rng) {
        self.first_port = rng.random();
    }

    /// The next packet's EV. It is a retired one only if all are.
    pub(super) fn next(&mut self, rng: &mut ChaCha8Rng) -> u8 {
        if self.count == 1 {
            return 0;
        }
        let mut entropy = self.choose(rng);
        while self.retired.contains(&entropy) && self.retired.len() < usize::from(self.count) {
            entropy = self.in_turn(rng);
        }
        entropy
    }

    fn choose(&mut self, rng: &mut ChaCha8Rng) -> u8 {
        match self.balancing {
            Balancing::Oblivious => self.in_turn(rng),
            Balancing::Bitmap => self.unpenalised(rng),
            Balancing::Mixed => self.recycled.pop_front().unwrap_or_else(|| self.unpenalised(rng)),
            Balancing::Reps => self.by_reps().unwrap_or_else(|| rng.random_range(0..self.count) as u8),
        }
    }

    fn in_turn(&mut self, rng: &mut ChaCha8Rng) -> u8 {
        let entropy = (self.position ^ self.mask) as u8;
        self.position = (self.position + 1) % self.count;
        if self.position == 0 {
            self.mask = rng.random_range(0..self.count);
        }
        entropy
    }

    /// Only the first EV that a packet skips works off a point, so a bad path rests longer the more there are.
    fn unpenalised(&mut self, rng: &mut ChaCha8Rng) -> u8 {
        let mut entropy = self.in_turn(rng);
        for skipped in 0..self.count {
            let Some(penalty @ 1..) = self.penalties.get_mut(usize::from(entropy)) else { break };
            *penalty -= u8::from(skipped == 0);
            entropy = self.in_turn(rng);
        }
        entropy
    }

    /// `None` asks for a random one.
    fn by_reps(&mut self) -> Option<u8> {
        if self.to_explore > 0 {
            self.to_explore -= 1;
            return None;
        }
        if self.frozen_until.is_none() {
            return self.recycled.pop_front();
        }
        let entropy = self.ring.pop_front()?;
        self.ring.push_back(entropy);
        Some(entropy)
    }

    pub(super) fn learn(&mut self, now: Time, entropy: u8, feedback: Feedback) {
        if self.count == 1 || u16::from(entropy) >= self.count {
            return;
        }
        match (self.balancing, feedback) {
            (Balancing::Oblivious, _) | (Balancing::Bitmap, Feedback::Good) => {}
            (Balancing::Reps, _) => self.learn_by_reps(now, entropy, feedback),
            (Balancing::Mixed, Feedback::Good) => keep_last(&mut self.recycled, entropy, MAX_RECYCLED),
            (_, Feedback::Marked) => self.penalise(entropy, 1),
            (_, Feedback::Trimmed) => self.penalise(entropy, 4),
            (_, Feedback::Lost) => self.penalise(entropy, MAX_PENALTY),
        }
    }

    fn penalise(&mut self, entropy: u8, points: u8) {
        self.penalties.resize(self.count.into(), 0);
        let penalty = &mut self.penalties[usize::from(entropy)];
        *penalty = MAX_PENALTY.min(*penalty + points);
    }

    fn learn_by_reps(&mut self, now: Time, entropy: u8, feedback: Feedback) {
        if self.frozen_until.take_if(|until| *until < now).is_some() {
            self.recycled.clear();
            self.ring.clear();
            self.to_explore = EXPLORATION;
        }
        if feedback == Feedback::Good {
            keep_last(&mut self.recycled, entropy, RING);
            keep_last(&mut self.ring, entropy, RING);
        } else if feedback == Feedback::Lost && self.to_explore == 0 {
            self.frozen_until.get_or_insert(now + FREEZE);
        }
    }

    pub(super) fn retire(&mut self, entropy: u8) {
        self.retired.insert(entropy);
    }

    pub(super) fn restore(&mut self, entropy: u8) {
        self.retired.remove(&entropy);
    }

    pub(super) fn retired(&self) -> &BTreeSet<u8> {
        &self.retired
    }
}

fn keep_last(queue: &mut VecDeque<u8>, entropy: u8, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(entropy);
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// The next `count` EVs of eight, after some feedback.
    fn after(balancing: Balancing, prepare: impl FnOnce(&mut Paths), count: usize) -> Vec<u8> {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut paths = Paths::new(balancing, 8, &mut rng);
        prepare(&mut paths);
        (0..count).map(|_| paths.next(&mut rng)).collect()
    }

    #[test]
    fn oblivious_uses_each_value_once_in_a_round() {
        let mut round = after(Balancing::Oblivious, |paths| paths.learn(Time::ZERO, 3, Feedback::Lost), 8);
        round.sort_unstable();
        assert_eq!(round, [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_trim_rests_a_value_for_four_rounds() {
        let chosen = after(Balancing::Bitmap, |paths| paths.learn(Time::ZERO, 3, Feedback::Trimmed), 4 * 7 + 8);
        assert!(!chosen[..4 * 7].contains(&3));
        assert!(chosen[4 * 7..].contains(&3));
    }

    #[test]
    fn good_values_are_used_again_first_and_frozen_reps_uses_no_other() {
        let learn = |paths: &mut Paths| {
            for (entropy, feedback) in [(5, Feedback::Good), (1, Feedback::Lost), (2, Feedback::Good)] {
                paths.learn(Time::ZERO, entropy, feedback);
            }
        };
        assert_eq!(after(Balancing::Mixed, learn, 2), [5, 2]);
        assert_eq!(after(Balancing::Reps, learn, 6), [5, 2, 5, 2, 5, 2]);
    }

    #[test]
    fn a_retired_value_is_not_used_until_it_is_restored_or_none_is_left() {
        assert!(!after(Balancing::Oblivious, |paths| paths.retire(3), 64).contains(&3));
        let restore = |paths: &mut Paths| {
            paths.retire(3);
            paths.restore(3);
        };
        assert!(after(Balancing::Oblivious, restore, 8).contains(&3));
        assert_eq!(after(Balancing::Mixed, |paths| (0..8).for_each(|entropy| paths.retire(entropy)), 4).len(), 4);
    }
}
