//! The cores that a host's jobs run on: its own, or one that all hosts share.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use homafab_base::Time;
use homafab_topology::HostId;
use parking_lot::Mutex;

use crate::post::after;

/// How many jobs a host may run on the shared core before the next host's turn: a live host's batch.
const JOBS_PER_TURN: u32 = 32;

/// One core, which hosts take in turn.
#[derive(Default)]
pub(super) struct Turns {
    /// The hosts that have work. The first has the core.
    line: VecDeque<HostId>,
    /// How many jobs it has started in this turn.
    jobs: u32,
    free_at: Time,
}

pub(super) type SharedCore = Arc<Mutex<Turns>>;

impl Turns {
    fn request(&mut self, host: HostId, now: Time) -> Option<Time> {
        if !self.line.contains(&host) {
            self.line.push_back(host);
        }
        if self.line[0] == host && self.free_at <= now && self.jobs >= JOBS_PER_TURN {
            self.line.rotate_left(1);
            self.jobs = 0;
        }
        if self.line[0] == host {
            (self.free_at > now).then_some(self.free_at)
        } else {
            // A nanosecond after the first, which by then has started another job or has passed the core on.
            Some(after(self.free_at.max(now), 1))
        }
    }

    fn release(&mut self, host: HostId) {
        if self.line.front() == Some(&host) {
            self.jobs = 0;
        }
        self.line.retain(|waiting| *waiting != host);
    }
}

pub(super) enum Cores {
    /// When each is free.
    Own(BinaryHeap<Reverse<Time>>),
    Shared(SharedCore, HostId),
}

impl Cores {
    pub(super) fn own(count: u16) -> Self {
        Self::Own(vec![Reverse(Time::ZERO); count.into()].into())
    }

    /// Asks for a core. Returns when to ask again, or `None` if one is free now.
    pub(super) fn request(&mut self, now: Time) -> Option<Time> {
        match self {
            Self::Own(free_at) => free_at.peek().map(|first| first.0).filter(|first| *first > now),
            Self::Shared(core, host) => core.lock().request(*host, now),
        }
    }

    /// Takes the core that [`request`](Self::request) has found free.
    pub(super) fn occupy_until(&mut self, end: Time) {
        match self {
            Self::Own(free_at) => {
                free_at.pop();
                free_at.push(Reverse(end));
            }
            Self::Shared(core, _) => {
                let mut turns = core.lock();
                turns.free_at = end;
                turns.jobs += 1;
            }
        }
    }

    /// Says that the host has run out of work.
    pub(super) fn release(&mut self) {
        if let Self::Shared(core, host) = self {
            core.lock().release(*host);
        }
    }
}
