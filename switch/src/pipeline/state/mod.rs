//! What outlives a packet, and belongs to one switch: table entries, counters, meters, registers and the dice.

mod cells;
mod chains;
mod entries;
mod meter;
mod outbox;

use std::ops::Range;

pub(crate) use cells::{Cells, PAGE_CELLS};
pub(crate) use entries::{Entries, Pattern};
use homafab_base::Time;
pub(crate) use meter::{Bucket, MeterCell};
use outbox::Outbox;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::program::{Array, Program};

/// What a counter has seen. Machine code adds to it in place.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(crate) struct CounterCell {
    pub packets: u64,
    pub bytes: u64,
}

/// Machine code holds addresses within the tables, counters and registers, so only the pipeline may replace them.
pub(crate) struct State {
    pub(super) tables: Vec<Entries>,
    pub(super) counters: Vec<Cells<CounterCell>>,
    pub(super) registers: Vec<Cells<u128>>,
    meters: Vec<Cells<MeterCell>>,
    meters_count_packets: Vec<bool>,
    rng: ChaCha8Rng,
    pub outbox: Outbox,
}

fn cells<T: Copy + Default + PartialEq>(arrays: &[Array]) -> Vec<Cells<T>> {
    arrays.iter().map(|array| Cells::new(array.size)).collect()
}

impl State {
    pub(super) fn new(program: &Program, seed: u64) -> Self {
        Self {
            tables: program.tables.iter().cloned().map(Entries::new).collect(),
            counters: cells(&program.counters),
            registers: cells(&program.registers),
            meters: cells(&program.meters),
            meters_count_packets: program.meters.iter().map(|meter| meter.counts_packets).collect(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn table(&self, table: usize) -> &Entries {
        &self.tables[table]
    }

    pub(crate) fn counters(&self, array: usize) -> &Cells<CounterCell> {
        &self.counters[array]
    }

    pub(crate) fn meters(&self, array: usize) -> &Cells<MeterCell> {
        &self.meters[array]
    }

    pub(crate) fn registers(&self, array: usize) -> &Cells<u128> {
        &self.registers[array]
    }

    /// The value must fit the register's width, on which machine code relies.
    pub(crate) fn set_registers(&mut self, array: usize, cells: Range<usize>, value: u128) {
        self.registers[array].fill(cells, value);
    }

    pub(crate) fn set_counters(&mut self, array: usize, cells: Range<usize>, value: CounterCell) {
        self.counters[array].fill(cells, value);
    }

    pub(crate) fn set_meters(&mut self, array: usize, cells: Range<usize>, value: MeterCell) {
        self.meters[array].fill(cells, value);
    }

    /// Names something that packets have left different in the two.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let kinds = [
            ("counters", self.counters == other.counters),
            ("registers", self.registers == other.registers),
            ("meters", self.meters == other.meters),
            ("random numbers drawn", self.rng == other.rng),
            ("digests and log lines", self.outbox.waiting() == other.outbox.waiting()),
        ];
        kinds.into_iter().find(|(_, is_same)| !is_same).map(|(kind, _)| kind)
    }

    pub(super) fn count(&mut self, counter: usize, index: usize, length: usize) {
        if let Some(cell) = self.counters[counter].touch(index) {
            cell.packets = cell.packets.wrapping_add(1);
            cell.bytes = cell.bytes.wrapping_add(length as u64);
        }
    }

    /// Green is 0, yellow 1 and red 2. `None` if there is no such cell.
    pub(super) fn meter(&mut self, meter: usize, index: usize, now: Time, length: usize) -> Option<u8> {
        let tokens = if self.meters_count_packets[meter] { 1 } else { length };
        let cells = &mut self.meters[meter];
        let is_in_range = index < cells.size();
        let Some(Some([committed, peak])) = cells.touched_mut(index) else { return is_in_range.then_some(0) };
        Some(if peak.take(now, tokens) { (!committed.take(now, tokens)).into() } else { 2 })
    }

    /// A number from `low` to `high`, or `low` if they are the wrong way round.
    #[inline]
    pub(super) fn random(&mut self, low: u128, high: u128) -> u128 {
        self.rng.random_range(low..=high.max(low))
    }
}
