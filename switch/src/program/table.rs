//! What the program says of a match-action table. Its entries belong to each switch.

use homafab_p4runtime::{Match, MatchKind};

use super::packing::{Packer, Place};
use super::{Address, Field, Slot};

#[derive(Clone, Debug)]
pub(crate) struct KeyField {
    pub name: String,
    pub kind: MatchKind,
    pub slot: Slot,
    pub width: u32,
    /// Applied to the field before matching, for keys written as `field & constant`.
    pub mask: u128,
}

#[derive(Clone, Debug)]
pub(crate) struct TableAction {
    pub name: String,
    pub address: Address,
    /// The names and the widths of its parameters.
    pub params: Vec<String>,
    pub widths: Vec<u32>,
}

/// One of a table's actions, by index, with its arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Call {
    pub action: usize,
    pub params: Box<[u128]>,
}

/// A match for each field of the key, `None` for a wildcard, and P4Runtime's priority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowKey {
    pub fields: Vec<Option<Match>>,
    pub priority: i32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub name: String,
    pub key: Vec<KeyField>,
    pub actions: Vec<TableAction>,
    pub initial_default: Call,
    pub has_const_default: bool,
    pub const_entries: Option<Vec<(RowKey, Call)>>,
    pub capacity: usize,
    /// The indexes of its direct counter and meter, and where the meter's colour goes.
    pub counter: Option<usize>,
    pub meter: Option<(usize, Option<Field>)>,
    /// The direct counter by which idle entries are found, if they can time out.
    pub hit_counter: Option<usize>,
    pub format: Format,
}

impl Table {
    /// The counters that a hit adds to.
    pub(crate) fn counters(&self) -> impl Iterator<Item = usize> {
        self.counter.into_iter().chain(self.hit_counter)
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.key.iter().any(|field| !matches!(field.kind, MatchKind::Exact | MatchKind::Lpm))
    }
}

/// How a table's keys, and the records that a look-up finds, are packed into words.
#[derive(Clone, Debug, Default)]
pub(crate) struct Format {
    /// By key field. Exact fields are the most significant and ranges the least, so that the keys which an entry
    /// matches are usually one interval.
    pub key: Vec<Place>,
    pub key_words: usize,
    pub action: Place,
    /// 0 in the default action's record.
    pub hit: Place,
    /// The entry's cell in the direct counter and meter. It has no bits if the table has neither.
    pub cell: Place,
    /// By action and parameter.
    pub params: Vec<Vec<Place>>,
    pub record_words: usize,
}

impl Format {
    pub(crate) fn of(table: &Table) -> Self {
        let mut by_significance: Vec<_> = (0..table.key.len()).rev().collect();
        by_significance.sort_by_key(|field| match table.key[*field].kind {
            MatchKind::Range => 0,
            MatchKind::Lpm => 1,
            MatchKind::Ternary | MatchKind::Optional => 2,
            MatchKind::Exact => 3,
        });
        let (mut key, mut keys) = (vec![Place::default(); table.key.len()], Packer::default());
        for field in by_significance {
            key[field] = keys.tight(table.key[field].width);
        }

        let mut head = Packer::default();
        let tag = head.aligned(&[usize::BITS - table.actions.len().leading_zeros(), 1]);
        let has_cells = table.counter.or(table.hit_counter).is_some() || table.meter.is_some();
        let cell = if has_cells { head.aligned(&[u32::BITS])[0] } else { Place::default() };
        let (mut params, mut record_words) = (Vec::new(), head.words());
        for action in &table.actions {
            let mut record = head;
            params.push(record.aligned(&action.widths));
            record_words = record_words.max(record.words());
        }
        Self { key, key_words: keys.words(), action: tag[0], hit: tag[1], cell, params, record_words }
    }

    /// Fills the record of the entry in this cell, or with `None` that of the default action.
    pub(crate) fn encode(&self, call: &Call, cell: Option<usize>, record: &mut [u64]) {
        record.fill(0);
        self.action.put(record, call.action as u128);
        self.hit.put(record, cell.is_some().into());
        self.cell.put(record, cell.unwrap_or(0) as u128);
        for (place, value) in self.params[call.action].iter().zip(&call.params) {
            place.put(record, *value);
        }
    }

    pub(crate) fn decode(&self, record: &[u64]) -> Call {
        let action = self.action.get(record) as usize;
        Call { action, params: self.params[action].iter().map(|place| place.get(record)).collect() }
    }
}
