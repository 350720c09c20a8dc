//! At most one time for each [`Handle`], in a binary heap that knows where each handle is.

use homafab_base::Time;

use super::Handle;

/// Later than anything that happens.
pub(crate) const NEVER: Time = Time::from_nanos(u64::MAX);
/// The position of a handle that has no timer.
const UNSET: u32 = u32::MAX;

/// Of two that are due together, the lower handle comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    due: Time,
    handle: Handle,
}

pub(crate) struct Timers {
    /// A copy of the heap's first time, since it is asked for after each packet.
    deadline: Time,
    heap: Vec<Timer>,
    /// Each handle's position in the heap.
    positions: Vec<u32>,
}

impl Default for Timers {
    fn default() -> Self {
        Self { deadline: NEVER, heap: Vec::new(), positions: Vec::new() }
    }
}

impl Timers {
    pub(crate) fn len(&self) -> usize {
        self.heap.len()
    }

    /// The earliest time, or [`NEVER`].
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// Whose that is.
    pub(crate) fn first(&self) -> Option<Handle> {
        self.heap.first().map(|timer| timer.handle)
    }

    /// The same, if it is due. It stays set.
    #[inline]
    pub(crate) fn first_due(&self, now: Time) -> Option<Handle> {
        if self.deadline <= now { self.first() } else { None }
    }

    pub(crate) fn is_set(&self, handle: Handle) -> bool {
        self.position(handle).is_some()
    }

    pub(crate) fn set(&mut self, handle: Handle, due: Time) {
        let timer = Timer { due, handle };
        let position = self.position(handle).unwrap_or_else(|| {
            if handle.index() >= self.positions.len() {
                self.positions.resize(handle.index() + 1, UNSET);
            }
            self.heap.push(timer);
            self.heap.len() - 1
        });
        self.settle(position, timer);
    }

    pub(crate) fn cancel(&mut self, handle: Handle) {
        let Some(position) = self.position(handle) else { return };
        self.positions[handle.index()] = UNSET;
        match self.heap.pop() {
            Some(last) if last.handle != handle => self.settle(position, last),
            _ if self.heap.is_empty() => self.deadline = NEVER,
            _ => {}
        }
    }

    fn position(&self, handle: Handle) -> Option<usize> {
        self.positions.get(handle.index()).filter(|position| **position != UNSET).map(|position| *position as usize)
    }

    /// Fills a hole in the heap with a timer, which moves up or down to where it belongs.
    fn settle(&mut self, mut hole: usize, timer: Timer) {
        while hole > 0 && timer < self.heap[(hole - 1) / 2] {
            self.place(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        while let Some(left) = self.heap.get(2 * hole + 1) {
            let child = 2 * hole + 1 + usize::from(self.heap.get(2 * hole + 2).is_some_and(|right| right < left));
            if timer < self.heap[child] {
                break;
            }
            self.place(hole, self.heap[child]);
            hole = child;
        }
        self.place(hole, timer);
        self.deadline = self.heap[0].due;
    }

    fn place(&mut self, position: usize, timer: Timer) {
        self.heap[position] = timer;
        self.positions[timer.handle.index()] = position as u32;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_first_is_always_that_of_a_plain_search() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut timers, mut model) = (Timers::default(), BTreeMap::new());
        for step in 0..20_000 {
            let (handle, due) = (Handle(rng.random_range(0..24)), Time::from_nanos(rng.random_range(0..50)));
            // In turn it fills up and drains.
            if rng.random_bool(if step / 200 % 2 == 0 { 0.8 } else { 0.02 }) {
                timers.set(handle, due);
                model.insert(handle, due);
            } else {
                timers.cancel(handle);
                model.remove(&handle);
            }
            let first = model.iter().map(|(handle, due)| (*due, *handle)).min();
            assert_eq!(timers.first(), first.map(|(_, handle)| handle));
            assert_eq!(timers.deadline(), first.map_or(NEVER, |(due, _)| due));
            assert_eq!(timers.is_set(handle), model.contains_key(&handle));
        }
    }
}
