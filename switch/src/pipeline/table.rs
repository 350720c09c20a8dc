//! Match-action tables of every match kind, by tuple-space search.
//!
//! Entries with the same masks share one hash map, so a look-up costs one probe for each distinct
//! set of masks. Ranges are checked among the entries that a probe finds.

use std::collections::BTreeMap;

use foldhash::HashMap;
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Match, MatchKind};

use crate::program::{Address, Field, Slot};

#[derive(Debug)]
pub(crate) struct KeyField {
    pub name: String,
    pub kind: MatchKind,
    pub slot: Slot,
    pub width: u32,
    /// Applied to the field before matching, for keys written as `field & constant`.
    pub mask: u128,
}

#[derive(Debug)]
pub(crate) struct TableAction {
    pub name: String,
    pub address: Address,
    /// The names and the widths of its parameters.
    pub params: Vec<String>,
    pub widths: Vec<u32>,
}

/// One of a table's actions, by index, with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub action: usize,
    pub params: Box<[u128]>,
    /// The entry's cell in its table's direct counter and meter. The table sets it.
    pub cell: usize,
}

impl Call {
    pub(crate) fn new(action: usize, params: Box<[u128]>) -> Self {
        Self { action, params, cell: 0 }
    }
}

/// A match for each field of the key, `None` for a wildcard, and P4Runtime's priority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowKey {
    pub fields: Vec<Option<Match>>,
    pub priority: i32,
}

#[derive(Debug)]
struct Candidate {
    /// The priority, or the prefix length in a table that has none. The highest wins.
    rank: i32,
    /// A key field's index, and its bounds.
    ranges: Vec<(usize, u128, u128)>,
    call: Call,
}

#[derive(Debug)]
struct Group {
    masks: Box<[u128]>,
    /// No candidate ranks above this.
    best_rank: i32,
    /// By masked key. Each list is in falling rank.
    candidates: HashMap<Box<[u128]>, Vec<Candidate>>,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub name: String,
    pub key: Vec<KeyField>,
    pub actions: Vec<TableAction>,
    pub default: Call,
    pub initial_default: Call,
    pub has_const_default: bool,
    pub has_const_entries: bool,
    pub capacity: usize,
    /// The indexes of its direct counter and meter, and where the meter's colour goes.
    pub counter: Option<usize>,
    pub meter: Option<(usize, Option<Field>)>,
    /// The cells of entries that were removed.
    free_cells: Vec<usize>,
    rows: BTreeMap<RowKey, Call>,
    /// The index over `rows`, in falling best rank.
    groups: Vec<Group>,
}

/// An entry's key as the index holds it.
struct Indexed {
    masks: Box<[u128]>,
    values: Box<[u128]>,
    rank: i32,
    ranges: Vec<(usize, u128, u128)>,
}

impl Table {
    pub(crate) fn new(
        name: String,
        key: Vec<KeyField>,
        actions: Vec<TableAction>,
        default: Call,
        capacity: usize,
    ) -> Self {
        Self {
            name,
            key,
            actions,
            initial_default: default.clone(),
            default,
            has_const_default: false,
            has_const_entries: false,
            capacity,
            counter: None,
            meter: None,
            free_cells: Vec::new(),
            rows: BTreeMap::new(),
            groups: Vec::new(),
        }
    }

    /// The best entry for the packet in `slots`. `probe` is scratch space.
    pub(crate) fn lookup(&self, slots: &[u128], probe: &mut Vec<u128>) -> Option<&Call> {
        let field = |key: &KeyField| slots[usize::from(key.slot)] & key.mask;
        let mut best: Option<&Candidate> = None;
        for group in &self.groups {
            if best.is_some_and(|best| best.rank >= group.best_rank) {
                break;
            }
            probe.clear();
            probe.extend(self.key.iter().zip(&group.masks).map(|(key, mask)| field(key) & mask));
            let found = group.candidates.get(probe.as_slice()).and_then(|candidates| {
                candidates.iter().find(|candidate| {
                    candidate.ranges.iter().all(|(index, low, high)| (*low..=*high).contains(&field(&self.key[*index])))
                })
            });
            if found.is_some_and(|found| best.is_none_or(|best| found.rank > best.rank)) {
                best = found;
            }
        }
        best.map(|best| &best.call)
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.key.iter().any(|field| !matches!(field.kind, MatchKind::Exact | MatchKind::Lpm))
    }

    pub(crate) fn rows(&self) -> &BTreeMap<RowKey, Call> {
        &self.rows
    }

    pub(crate) fn get(&self, key: &RowKey) -> Option<&Call> {
        self.rows.get(key)
    }

    /// Adds an entry, or replaces the one with the same key and takes over its cell. Returns the cell.
    pub(crate) fn insert(&mut self, key: RowKey, call: Call) -> usize {
        self.remove(&key);
        let cell = self.free_cells.pop().unwrap_or(self.rows.len());
        let call = Call { cell, ..call };
        let Indexed { masks, values, rank, ranges } = self.index(&key);
        let position = self.groups.iter().position(|group| group.masks == masks).unwrap_or_else(|| {
            self.groups.push(Group { masks, best_rank: rank, candidates: HashMap::default() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[position];
        group.best_rank = group.best_rank.max(rank);
        let candidates = group.candidates.entry(values).or_default();
        let after_equals = candidates.partition_point(|other| other.rank >= rank);
        candidates.insert(after_equals, Candidate { rank, ranges, call: call.clone() });
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.best_rank));
        self.rows.insert(key, call);
        cell
    }

    pub(crate) fn remove(&mut self, key: &RowKey) {
        let Some(removed) = self.rows.remove(key) else { return };
        self.free_cells.push(removed.cell);
        let Indexed { masks, values, rank, ranges } = self.index(key);
        for group in self.groups.iter_mut().filter(|group| group.masks == masks) {
            if let Some(candidates) = group.candidates.get_mut(&values) {
                candidates.retain(|other| (other.rank, &other.ranges) != (rank, &ranges));
                if candidates.is_empty() {
                    group.candidates.remove(&values);
                }
            }
        }
        self.groups.retain(|group| !group.candidates.is_empty());
    }

    fn index(&self, key: &RowKey) -> Indexed {
        let (mut rank, mut ranges) = (key.priority, Vec::new());
        let fields = key.fields.iter().zip(&self.key).enumerate().map(|(index, (field, key_field))| match *field {
            None => (0, 0),
            Some(Match::Exact(value)) => (mask(key_field.width), value),
            Some(Match::Ternary(value, bits)) => (bits, value),
            Some(Match::Prefix(value, length)) => {
                if key.priority == 0 {
                    rank = length as i32;
                }
                (mask(key_field.width) & !mask(key_field.width.saturating_sub(length)), value)
            }
            Some(Match::Range(low, high)) => {
                ranges.push((index, low, high));
                (0, 0)
            }
        });
        let (masks, values): (Vec<_>, Vec<_>) = fields.unzip();
        Indexed { masks: masks.into(), values: values.into(), rank, ranges }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn call(action: usize) -> Call {
        Call::new(action, Box::default())
    }

    fn table(fields: Slot) -> Table {
        let field = |slot| KeyField { name: String::new(), kind: MatchKind::Ternary, slot, width: 4, mask: u128::MAX };
        let key = (0..fields).map(field).collect();
        Table::new("t".into(), key, Vec::new(), call(0), 1024)
    }

    #[test]
    fn the_longest_prefix_wins_in_any_order_of_insertion() {
        let mut table = table(1);
        for (action, field) in [(1, Some(Match::Prefix(0b1000, 1))), (3, Some(Match::Prefix(0b1100, 3))), (9, None)] {
            table.insert(RowKey { fields: vec![field], priority: 0 }, call(action));
        }
        let found = [0b1101, 0b1110, 0b0001].map(|value| table.lookup(&[value], &mut Vec::new()).unwrap().action);
        assert_eq!(found, [3, 1, 9]);
    }

    #[test]
    fn lookup_agrees_with_a_scan_through_inserts_and_removals() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut table = table(2);
        for priority in 1..300 {
            let (bits, low) = (rng.random_range(0..16), rng.random_range(0..16));
            let ternary = (bits != 0).then(|| Match::Ternary(rng.random::<u128>() & bits, bits));
            let fields = vec![ternary, Some(Match::Range(low, rng.random_range(low..16)))];
            table.insert(RowKey { fields, priority: priority * 7919 % 1009 }, call(priority as usize));
            if rng.random_bool(0.8) {
                let victim = table.rows().keys().nth(rng.random_range(0..table.rows().len())).unwrap().clone();
                table.remove(&victim);
            }
            for packet in (0..256).map(|n| [n >> 4, n & 15]) {
                let matches = |key: &RowKey| {
                    key.fields.iter().zip(packet).all(|(field, value)| match *field {
                        Some(Match::Ternary(expected, bits)) => value & bits == expected,
                        Some(Match::Range(low, high)) => (low..=high).contains(&value),
                        _ => true,
                    })
                };
                let best = table.rows().iter().filter(|(key, _)| matches(key)).max_by_key(|(key, _)| key.priority);
                assert_eq!(table.lookup(&packet, &mut Vec::new()), best.map(|(_, call)| call));
            }
        }
    }
}
