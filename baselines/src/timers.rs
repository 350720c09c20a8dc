//! One wake-up for each connection. It is never moved later: whoever is woken early asks again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use homafab_base::Time;

#[derive(Default)]
pub(crate) struct Timers {
    heap: BinaryHeap<Reverse<(Time, usize)>>,
    /// The entry that counts for each connection.
    pending: Vec<Option<Time>>,
}

impl Timers {
    pub(crate) fn wake(&mut self, connection: usize, due: Option<Time>) {
        self.pending.resize(self.pending.len().max(connection + 1), None);
        if let Some(due) = due.filter(|due| self.pending[connection].is_none_or(|pending| *due < pending)) {
            self.pending[connection] = Some(due);
            self.heap.push(Reverse((due, connection)));
        }
    }

    pub(crate) fn pop(&mut self, now: Time) -> Option<usize> {
        loop {
            let &Reverse((due, connection)) = self.heap.peek().filter(|next| next.0.0 <= now)?;
            self.heap.pop();
            if self.pending[connection].take_if(|pending| *pending == due).is_some() {
                return Some(connection);
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.heap.peek().map(|next| next.0.0)
    }
}
