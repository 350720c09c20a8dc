//! The messages that wait for memory to be sent in. The shortest goes first, as it does on the wire.

use std::collections::BTreeMap;
use std::task::Waker;

/// A message's place. Of two that are as long, the older is ahead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    bytes: usize,
    arrival: u64,
}

#[derive(Default)]
pub(crate) struct Line {
    waiting: BTreeMap<Place, Waker>,
    arrivals: u64,
}

impl Line {
    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// The place of a message that comes now. It is not in the line until it [waits](Self::wait).
    pub(crate) fn place_for(&mut self, bytes: usize) -> Place {
        self.arrivals += 1;
        Place { bytes, arrival: self.arrivals }
    }

    pub(crate) fn is_first(&self, place: Place) -> bool {
        self.waiting.first_key_value().is_none_or(|(first, _)| place <= *first)
    }

    pub(crate) fn wait(&mut self, place: Place, waker: &Waker) {
        self.waiting.insert(place, waker.clone());
    }

    /// Takes a message out, and lets the next one try.
    pub(crate) fn leave(&mut self, place: Place) {
        self.waiting.remove(&place);
        self.wake_first(|_| true);
    }

    pub(crate) fn wake_first(&self, has_room: impl FnOnce(usize) -> bool) {
        if let Some((_, waker)) = self.waiting.first_key_value().filter(|(first, _)| has_room(first.bytes)) {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn wake_all(&self) {
        self.waiting.values().for_each(Waker::wake_by_ref);
    }
}
