//! A sorted set whose least keys are cheap to read and to change.
//!
//! ```text
//!  head: an array                tail: a B-tree
//! ┌───┬───┬───┬───┬───┬───┐     ┌────────────────────┐
//! │ 2 │ 3 │ 7 │ 9 │   │   │  <  │ 12, 15, 40, 41, .. │
//! └───┴───┴───┴───┴───┴───┘     └────────────────────┘
//! ```
//!
//! A scheduler works on its best few messages, and usually has no others. The tree keeps the cost logarithmic when it
//! has thousands.

use std::collections::BTreeSet;

/// The head holds up to `N` keys. It is empty only if the tail is too.
// In this order, a small set takes one or two cache lines.
#[repr(C)]
pub(crate) struct Ordered<K, const N: usize> {
    tail: BTreeSet<K>,
    in_head: usize,
    head: [K; N],
}

impl<K: Copy + Default, const N: usize> Default for Ordered<K, N> {
    fn default() -> Self {
        Self { tail: BTreeSet::new(), in_head: 0, head: [K::default(); N] }
    }
}

impl<K: Copy + Ord, const N: usize> Ordered<K, N> {
    pub(crate) fn len(&self) -> usize {
        self.in_head + self.tail.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_head == 0
    }

    pub(crate) fn first(&self) -> Option<K> {
        (!self.is_empty()).then(|| self.head[0])
    }

    /// All the keys, if there are few enough to lie side by side.
    pub(crate) fn as_slice(&self) -> Option<&[K]> {
        self.tail.is_empty().then(|| &self.head[..self.in_head])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = K> {
        self.head[..self.in_head].iter().chain(&self.tail).copied()
    }

    /// The keys from `start` on.
    pub(crate) fn iter_from(&self, start: K) -> impl Iterator<Item = K> {
        let head = &self.head[..self.in_head];
        head[head.partition_point(|key| *key < start)..].iter().chain(self.tail.range(start..)).copied()
    }

    /// Adds a key that it does not have.
    #[inline]
    pub(crate) fn insert(&mut self, key: K) {
        if (self.in_head == N || !self.tail.is_empty()) && !self.make_room_in_head(key) {
            return;
        }
        self.in_head += 1;
        self.move_up(self.in_head - 1, key);
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: K) {
        let Some(mut hole) = self.position(key) else { return self.remove_from_tail(key) };
        self.in_head -= 1;
        while hole < self.in_head {
            self.head.swap(hole, hole + 1);
            hole += 1;
        }
        if self.in_head == 0 && !self.tail.is_empty() {
            self.refill_head();
        }
    }

    /// Removes one key and adds another. It is fastest if the new one is no greater.
    #[inline]
    pub(crate) fn replace(&mut self, old: K, new: K) {
        if let Some(position) = self.position(old).filter(|_| new <= old) {
            return self.move_up(position, new);
        }
        self.remove(old);
        self.insert(new);
    }

    fn position(&self, key: K) -> Option<usize> {
        self.head[..self.in_head].iter().position(|other| *other == key)
    }

    /// Fills a hole in the head with a key, which passes the greater ones before it.
    fn move_up(&mut self, mut hole: usize, key: K) {
        while hole > 0 && key < self.head[hole - 1] {
            self.head[hole] = self.head[hole - 1];
            hole -= 1;
        }
        self.head[hole] = key;
    }

    /// Returns false if the key belongs in the tail, and has been put there.
    #[inline(never)]
    fn make_room_in_head(&mut self, key: K) -> bool {
        let (last, is_full) = (self.head[self.in_head - 1], self.in_head == N);
        if key > last && (is_full || self.tail.first().is_some_and(|next| key > *next)) {
            self.tail.insert(key);
            return false;
        }
        if is_full {
            self.tail.insert(last);
            self.in_head -= 1;
        }
        true
    }

    #[inline(never)]
    fn remove_from_tail(&mut self, key: K) {
        self.tail.remove(&key);
    }

    /// Only by half, so that a key which comes and goes does not push another out each time.
    #[inline(never)]
    fn refill_head(&mut self) {
        while self.in_head < N.div_ceil(2)
            && let Some(key) = self.tail.pop_first()
        {
            self.head[self.in_head] = key;
            self.in_head += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_as_it_grows_and_shrinks() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut set, mut model) = (Ordered::<u32, 4>::default(), BTreeSet::new());
        for step in 0..20_000 {
            let (key, other) = (rng.random_range(0..20), rng.random_range(0..20));
            if model.contains(&key) && !model.contains(&other) && rng.random_bool(0.3) {
                set.replace(key, other);
                model.remove(&key);
                model.insert(other);
            } else if model.remove(&key) {
                set.remove(key);
            } else if step / 100 % 2 == 0 {
                set.insert(key);
                model.insert(key);
            }
            assert_eq!(set.len(), model.len());
            assert_eq!(set.first(), model.first().copied());
            assert!(set.iter().eq(model.iter().copied()));
            assert!(set.iter_from(other).eq(model.range(other..).copied()));
        }
    }
}
