//! What outlives a packet: counters, meters and registers.

use homafab_base::Time;

use crate::program::{Array, Program};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// What a counter has seen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CounterCell {
    pub packets: u64,
    pub bytes: u64,
}

/// A token bucket, in bytes or packets. It starts full.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub per_second: u64,
    pub burst: u64,
    /// How far below full it was at `at`, in billionths of a token.
    spent: u128,
    at: Time,
}

impl Bucket {
    pub(crate) fn new(per_second: u64, burst: u64) -> Self {
        Self { per_second, burst, spent: 0, at: Time::ZERO }
    }

    fn take(&mut self, now: Time, tokens: usize) -> bool {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        self.spent = self.spent.saturating_sub(elapsed.as_nanos() * u128::from(self.per_second));
        let after = self.spent + tokens as u128 * NANOS_PER_SECOND;
        let is_enough = after <= u128::from(self.burst) * NANOS_PER_SECOND;
        if is_enough {
            self.spent = after;
        }
        is_enough
    }
}

/// RFC 2698's committed and peak buckets. A meter without them says green.
pub(crate) type MeterCell = Option<[Bucket; 2]>;

pub(crate) struct State {
    pub counters: Vec<Vec<CounterCell>>,
    pub meters: Vec<Vec<MeterCell>>,
    pub registers: Vec<Vec<u128>>,
    meters_count_packets: Vec<bool>,
}

fn cells<T: Clone + Default>(arrays: &[Array]) -> Vec<Vec<T>> {
    arrays.iter().map(|array| vec![T::default(); array.size]).collect()
}

impl State {
    pub(super) fn new(program: &Program) -> Self {
        Self {
            counters: cells(&program.counters),
            meters: cells(&program.meters),
            registers: cells(&program.registers),
            meters_count_packets: program.meters.iter().map(|meter| meter.counts_packets).collect(),
        }
    }

    pub(super) fn count(&mut self, counter: usize, index: usize, length: usize) {
        if let Some(cell) = self.counters[counter].get_mut(index) {
            cell.packets = cell.packets.wrapping_add(1);
            cell.bytes = cell.bytes.wrapping_add(length as u64);
        }
    }

    /// Green is 0, yellow 1 and red 2. `None` if there is no such cell.
    pub(super) fn meter(&mut self, meter: usize, index: usize, now: Time, length: usize) -> Option<u8> {
        let tokens = if self.meters_count_packets[meter] { 1 } else { length };
        let Some([committed, peak]) = self.meters[meter].get_mut(index)? else { return Some(0) };
        Some(if peak.take(now, tokens) { (!committed.take(now, tokens)).into() } else { 2 })
    }
}
