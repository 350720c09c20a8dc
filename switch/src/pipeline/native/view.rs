//! One switch's state as machine code sees it: a few cache lines of words, at offsets that the program fixes.
//!
//! ```text
//! | a descriptor for each table | a key | a page's address, or 0, for each 256 registers and counters |
//! ```
//!
//! A descriptor's first word says how to find a record, and the words after it depend on that:
//!
//! | Kind      | Rest of the first word | Then                                   |
//! |-----------|------------------------|----------------------------------------|
//! | `Uniform` |                        | the one record                         |
//! | `Direct`  | shift, last index      | mask, address of records, base         |
//! | `Search`  | first step             | mask, address of records, of bounds    |
//! | `General` |                        | nothing: machine code calls `look_up`  |

use std::sync::Arc;

use super::intervals::{Index, Method};
use crate::pipeline::state::{Entries, PAGE_CELLS, State};
use crate::program::{Array, Op, Program};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Uniform,
    Direct,
    Search,
    General,
}

/// The offsets of a descriptor's parts, in bytes.
pub(super) mod descriptor {
    pub(in super::super) const KIND: usize = 0;
    pub(in super::super) const SHIFT: usize = 1;
    pub(in super::super) const LAST_OR_STEP: usize = 4;
    pub(in super::super) const RECORD: usize = 8;
    pub(in super::super) const MASK: usize = 8;
    pub(in super::super) const RECORDS: usize = 16;
    pub(in super::super) const BASE_OR_BOUNDS: usize = 24;
}

/// Where each part of a view starts, in words.
pub(super) struct Layout {
    pub tables: Vec<usize>,
    /// Where machine code leaves the key for `look_up`.
    pub key: usize,
    pub counters: Vec<usize>,
    pub registers: Vec<usize>,
    words: usize,
}

/// Gives parts of these sizes their starts, from `*end` on. Those of the lowest rank come first.
fn arrange(end: &mut usize, ranks_and_sizes: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut parts: Vec<_> = ranks_and_sizes.enumerate().collect();
    parts.sort_by_key(|(_, (rank, _))| *rank);
    let mut starts = vec![0; parts.len()];
    for (index, (_, size)) in parts {
        starts[index] = std::mem::replace(end, *end + size);
    }
    starts
}

impl Layout {
    /// What most packets read lies together, in as few cache lines as can be.
    pub(super) fn of(program: &Program) -> Self {
        // Most of p4c's tables only wrap plain statements, and are never looked up.
        let mut is_idle = vec![true; program.tables.len()];
        for op in &program.code {
            if let Op::Apply { table } = op {
                is_idle[*table as usize] = false;
            }
        }
        let formats = program.tables.iter().map(|table| &table.format);
        let sizes = formats.clone().map(|it| 1 + it.record_words.max(if it.key_words == 1 { 3 } else { 0 }));
        let mut words = 0;
        let tables = arrange(&mut words, is_idle.into_iter().map(usize::from).zip(sizes));
        let key = words;
        words += formats.map(|format| format.key_words).max().unwrap_or(0);
        let pages = |array: &Array| (array.size, array.size.div_ceil(PAGE_CELLS));
        let registers = arrange(&mut words, program.registers.iter().map(pages));
        let counters = arrange(&mut words, program.counters.iter().map(pages));
        Self { tables, key, counters, registers, words }
    }
}

/// An index takes longer to build than a write should take. So a write only sends look-ups the general way, and the
/// index is built once there has been a look-up for every so many entries: n writes cost O(n), whatever the traffic.
const ENTRIES_PER_LOOKUP: usize = 8;

#[derive(Default)]
struct Lookups {
    /// What the descriptor points into.
    #[expect(dead_code, reason = "only machine code reads it")]
    index: Option<Index>,
    /// How many more go the general way before an index is tried. `None` once it has been.
    until_indexing: Option<usize>,
}

pub(super) struct View {
    words: Box<[u64]>,
    layout: Arc<Layout>,
    /// By table.
    lookups: Box<[Lookups]>,
}

fn address<T>(items: &[T]) -> u64 {
    items.as_ptr().expose_provenance() as u64
}

impl View {
    pub(super) fn new(layout: Arc<Layout>, state: &State) -> Self {
        let lookups = layout.tables.iter().map(|_| Lookups::default()).collect();
        let mut view = Self { words: vec![0; layout.words].into(), layout, lookups };
        for (table, entries) in state.tables.iter().enumerate() {
            view.reset_table(table, entries);
        }
        view
    }

    #[inline]
    pub(super) fn as_mut_ptr(&mut self) -> *mut u64 {
        self.words.as_mut_ptr()
    }

    fn describe(&mut self, table: usize, first: u64, rest: &[u64]) {
        let words = &mut self.words[self.layout.tables[table]..];
        words[0] = first;
        words[1..=rest.len()].copy_from_slice(rest);
    }

    /// Forgets all that was derived from a table's entries. A table without a key is always `Uniform`.
    pub(super) fn reset_table(&mut self, table: usize, entries: &Entries) {
        match (entries.table().format.key_words, entries.count()) {
            (0, _) => self.describe(table, Kind::Uniform as u64, entries.lookup(&[])),
            (_, 0) => self.describe(table, Kind::Uniform as u64, entries.default_record()),
            _ => self.words[self.layout.tables[table]] = Kind::General as u64,
        }
        self.lookups[table] = Lookups { index: None, until_indexing: Some(entries.count() / ENTRIES_PER_LOOKUP) };
    }

    /// The address of the record for the key that machine code has left.
    pub(super) fn look_up(&mut self, table: usize, entries: &Entries) -> u64 {
        let until_indexing = &mut self.lookups[table].until_indexing;
        match *until_indexing {
            Some(0) => self.build_index(table, entries),
            left => *until_indexing = left.map(|left| left - 1),
        }
        address(entries.lookup(&self.words[self.layout.key..][..entries.table().format.key_words]))
    }

    #[cold]
    fn build_index(&mut self, table: usize, entries: &Entries) {
        let index = Index::of(entries);
        if let Some(Index { mask, records, method }) = &index {
            let first = |kind: Kind, shift: u32, count: usize| {
                kind as u64
                    | u64::from(shift) << (8 * descriptor::SHIFT)
                    | (count as u64) << (8 * descriptor::LAST_OR_STEP)
            };
            match method {
                Method::Uniform => self.describe(table, Kind::Uniform as u64, records),
                Method::Direct { base, shift, last } => {
                    self.describe(table, first(Kind::Direct, *shift, *last), &[*mask, address(records), *base]);
                }
                Method::Search { bounds } => {
                    let rest = [*mask, address(records), address(bounds)];
                    self.describe(table, first(Kind::Search, 0, bounds.len() / 2), &rest);
                }
            }
        }
        self.lookups[table] = Lookups { index, until_indexing: None };
    }

    pub(super) fn counter_page(&mut self, array: usize, index: usize, state: &mut State) -> u64 {
        self.note_page(self.layout.counters[array], index, state.counters[array].page_of(index))
    }

    pub(super) fn register_page(&mut self, array: usize, index: usize, state: &mut State) -> u64 {
        self.note_page(self.layout.registers[array], index, state.registers[array].page_of(index))
    }

    fn note_page<T>(&mut self, directory: usize, index: usize, page: &mut [T; PAGE_CELLS]) -> u64 {
        let address = page.as_mut_ptr().expose_provenance() as u64;
        self.words[directory + index / PAGE_CELLS] = address;
        address
    }
}
