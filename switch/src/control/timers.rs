//! Idle timeouts (P4Runtime specification, section 9.1.8).
//!
//! Packets only add to a counter for each entry. A scan takes a count that has moved for a hit.

use std::collections::BTreeMap;

use crate::pipeline::State;

/// How often the entries are scanned, in nanoseconds. A timeout or an age is that exact.
const SCAN_INTERVAL: u64 = 50_000_000;

/// Times are in nanoseconds.
#[derive(Default)]
struct Timer {
    /// 0 is never.
    timeout: u64,
    /// The entry's count at the last scan. `None` until the first.
    packets: Option<u64>,
    hit_at: u64,
    /// When it was last hit, given a new timeout or reported.
    started_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Timers {
    /// By table and row, for every entry of the tables that have timeouts.
    timers: BTreeMap<(usize, usize), Timer>,
    scanned_at: u64,
}

impl Timers {
    pub(super) fn set(&mut self, table: usize, row: usize, timeout: u64) {
        let timer = self.timers.entry((table, row)).or_default();
        if timer.timeout != timeout {
            (timer.timeout, timer.started_at) = (timeout, None);
        }
    }

    pub(super) fn forget(&mut self, table: usize, row: usize) {
        self.timers.remove(&(table, row));
    }

    /// An entry's timeout, and how long ago it was hit or else inserted.
    pub(super) fn timeout_and_age(&self, table: usize, row: usize) -> Option<(u64, u64)> {
        let timer = self.timers.get(&(table, row))?;
        Some((timer.timeout, timer.packets.map_or(0, |_| self.scanned_at - timer.hit_at)))
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        (!self.timers.is_empty()).then_some(self.scanned_at + SCAN_INTERVAL)
    }

    /// Returns the table and the row of each entry that has timed out. It times out again if it stays idle.
    pub(super) fn scan(&mut self, now: u64, state: &State) -> Vec<(usize, usize)> {
        let mut idle = Vec::new();
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return idle;
        }
        self.scanned_at = now;
        for (&(table, row), timer) in &mut self.timers {
            let cell = state.table(table).table().hit_counter.and_then(|counter| state.counters(counter).get(row));
            let packets = cell.unwrap_or_default().packets;
            if timer.packets.replace(packets) != Some(packets) {
                (timer.hit_at, timer.started_at) = (now, None);
            }
            if timer.timeout > 0 && now - *timer.started_at.get_or_insert(now) >= timer.timeout {
                timer.started_at = Some(now);
                idle.push((table, row));
            }
        }
        idle
    }
}
