//! The program's reports, on their way to the control plane.

use std::task::Waker;

/// How many reports may wait. More are dropped.
const BACKLOG: usize = 4096;

/// The index of one of the program's reports, and the values that it had.
pub(crate) type Reported = (u32, Vec<u128>);

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: Vec<Reported>,
    waker: Option<Waker>,
}

impl Outbox {
    #[cold]
    pub(in crate::pipeline) fn push(&mut self, report: u32, values: impl Iterator<Item = u128>) {
        if self.waiting.len() < BACKLOG {
            self.waiting.push((report, values.collect()));
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn waiting(&self) -> &[Reported] {
        &self.waiting
    }

    pub(crate) fn take(&mut self) -> Vec<Reported> {
        std::mem::take(&mut self.waiting)
    }

    /// Has the next report wake a task.
    #[cfg(feature = "server")]
    pub(crate) fn wake_at_next(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
    }
}
