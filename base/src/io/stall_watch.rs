//! Finds the time that a polling thread loses, whoever takes it and in pieces of whatever length.
//!
//! The thread is always doing one of three things, and each has its own sign of lost time:
//!
//! | It is | Lost is |
//! |---|---|
//! | polling, which takes about a microsecond a turn | any turn that takes longer |
//! | working | wall time that the kernel did not count as the thread's CPU time |
//! | asleep | the time past its deadline |

use std::time::Duration;

use nix::time::ClockId;

use crate::{Stall, Time};

/// A gap shorter than this is an ordinary interrupt or system call.
const SHORTEST: Duration = Duration::from_micros(10);
/// At this many stalls (16 MiB), the shorter half of them is forgotten.
const MAX_STALLS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct StallWatch {
    stalls: Vec<Stall>,
    /// When the thread's current work began, and its CPU time then.
    work: Option<(Time, Duration)>,
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has a CPU clock for each thread").into()
}

impl StallWatch {
    /// The thread should have run at `due`, and did at `now`.
    pub(super) fn note_gap(&mut self, due: Time, now: Time) {
        if now - due < SHORTEST {
            return;
        }
        if self.stalls.len() == MAX_STALLS {
            self.stalls.sort_by_key(|stall| std::cmp::Reverse(stall.length()));
            self.stalls.truncate(MAX_STALLS / 2);
        }
        self.stalls.push(Stall::new(due, now));
    }

    pub(super) fn begin_work(&mut self, now: Time) {
        self.work = Some((now, cpu_time()));
    }

    pub(super) fn end_work(&mut self, now: Time) {
        // Short work can hide no stall, so it is spared a system call.
        if let Some((start, cpu_at_start)) = self.work.take().filter(|(start, _)| now - *start >= SHORTEST) {
            self.note_gap(start + cpu_time().saturating_sub(cpu_at_start), now);
        }
    }

    pub(super) fn take(&mut self) -> Vec<Stall> {
        std::mem::take(&mut self.stalls)
    }
}
