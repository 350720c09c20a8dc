use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Time;

/// One wake-up for each of many numbered things. It is never moved later: whoever is woken early asks again.
#[derive(Default)]
pub struct Timers {
    heap: BinaryHeap<Reverse<(Time, usize)>>,
    /// The entry that counts for each number.
    pending: Vec<Option<Time>>,
}

impl Timers {
    /// Asks for a wake-up, unless there is one by then.
    #[inline]
    pub fn wake(&mut self, number: usize, due: Option<Time>) {
        if number >= self.pending.len() {
            self.pending.resize(number + 1, None);
        }
        if let Some(due) = due.filter(|due| self.pending[number].is_none_or(|pending| *due < pending)) {
            self.pending[number] = Some(due);
            self.heap.push(Reverse((due, number)));
        }
    }

    /// Takes the earliest that is due. Of two at one instant, the lower number comes first.
    pub fn pop(&mut self, now: Time) -> Option<usize> {
        loop {
            let &Reverse((due, number)) = self.heap.peek().filter(|next| next.0.0 <= now)?;
            self.heap.pop();
            if self.pending[number].take_if(|pending| *pending == due).is_some() {
                return Some(number);
            }
        }
    }

    /// When the earliest wake-up is due, exactly.
    #[doc(hidden)]
    pub fn next_due(&mut self) -> Option<Time> {
        loop {
            let &Reverse((due, number)) = self.heap.peek()?;
            if self.pending[number] == Some(due) {
                return Some(due);
            }
            self.heap.pop();
        }
    }

    /// No wake-up is due before this.
    pub fn deadline(&self) -> Option<Time> {
        self.heap.peek().map(|next| next.0.0)
    }
}
