//! Things that are in transit.

use std::collections::VecDeque;

use homafab_base::Time;

/// Items in the order of their due times, and of their arrival within one instant.
///
/// Where every cable has the same delay, items arrive in order, and this costs no more than a FIFO.
#[doc(hidden)]
pub struct TimeQueue<T>(VecDeque<(Time, T)>);

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> TimeQueue<T> {
    pub fn push(&mut self, due: Time, item: T) {
        if self.0.back().is_none_or(|(last, _)| *last <= due) {
            self.0.push_back((due, item));
        } else {
            self.0.insert(self.0.partition_point(|(other, _)| *other <= due), (due, item));
        }
    }

    /// Takes the first item if it is due by `now`.
    pub fn pop(&mut self, now: Time) -> Option<T> {
        self.deadline().filter(|due| *due <= now)?;
        self.0.pop_front().map(|(_, item)| item)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.front().map(|(due, _)| *due)
    }
}
