//! Match-action tables of every match kind, by tuple-space search.
//!
//! Entries with the same masks share one hash map, so a look-up costs one probe for each distinct
//! set of masks. Ranges are checked among the entries that a probe finds.

use std::collections::BTreeMap;

use foldhash::HashMap;
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Match, MatchKind};
use smallvec::SmallVec;

use super::{Address, Field, Slot};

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
    /// What the digest does not settle.
    checks: Vec<Check>,
    call: Call,
}

/// Some bits of a key field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Part {
    slot: Slot,
    width: u32,
    mask: u128,
}

impl Part {
    fn of(&self, slots: &[u128]) -> u128 {
        slots[usize::from(self.slot)] & self.mask
    }
}

/// A part, and its bounds.
type Check = (Part, u128, u128);

/// Joins the values of parts. It loses nothing while their widths come to 128 bits or less.
fn digest<'a>(values: impl Iterator<Item = (&'a Part, u128)>) -> u128 {
    values.fold(0, |digest, (part, value)| digest.rotate_left(part.width) ^ value)
}

#[derive(Debug)]
struct Group {
    parts: Vec<Part>,
    /// No candidate ranks above this.
    best_rank: i32,
    /// By the digest of the parts. Each list is in falling rank.
    candidates: HashMap<u128, SmallVec<[Candidate; 1]>>,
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
    parts: Vec<Part>,
    values: u128,
    rank: i32,
    checks: Vec<Check>,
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

    /// The best entry for the packet in `slots`.
    pub(crate) fn lookup(&self, slots: &[u128]) -> Option<&Call> {
        let mut best: Option<&Candidate> = None;
        for group in &self.groups {
            if best.is_some_and(|best| best.rank >= group.best_rank) {
                break;
            }
            let candidates = group.candidates.get(&digest(group.parts.iter().map(|part| (part, part.of(slots)))));
            let passes = |(part, low, high): &Check| (*low..=*high).contains(&part.of(slots));
            let found = candidates.and_then(|all| all.iter().find(|candidate| candidate.checks.iter().all(passes)));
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
        let Indexed { parts, values, rank, checks } = self.index(&key);
        let position = self.groups.iter().position(|group| group.parts == parts).unwrap_or_else(|| {
            self.groups.push(Group { parts, best_rank: rank, candidates: HashMap::default() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[position];
        group.best_rank = group.best_rank.max(rank);
        let candidates = group.candidates.entry(values).or_default();
        let after_equals = candidates.partition_point(|other| other.rank >= rank);
        candidates.insert(after_equals, Candidate { rank, checks, call: call.clone() });
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.best_rank));
        self.rows.insert(key, call);
        cell
    }

    pub(crate) fn remove(&mut self, key: &RowKey) {
        let Some(removed) = self.rows.remove(key) else { return };
        self.free_cells.push(removed.cell);
        let Indexed { parts, values, rank, checks } = self.index(key);
        for group in self.groups.iter_mut().filter(|group| group.parts == parts) {
            if let Some(candidates) = group.candidates.get_mut(&values) {
                candidates.retain(|other| (other.rank, &other.checks) != (rank, &checks));
                if candidates.is_empty() {
                    group.candidates.remove(&values);
                }
            }
        }
        self.groups.retain(|group| !group.candidates.is_empty());
    }

    fn index(&self, key: &RowKey) -> Indexed {
        let (mut rank, mut checks, mut equal) = (key.priority, Vec::new(), Vec::new());
        for (field, &KeyField { slot, width, mask: visible, .. }) in key.fields.iter().zip(&self.key) {
            let part = |bits: u128| Part { slot, width, mask: bits & visible };
            match *field {
                None => {}
                Some(Match::Exact(value)) => equal.push((part(mask(width)), value)),
                Some(Match::Ternary(value, bits)) => equal.push((part(bits), value)),
                Some(Match::Prefix(value, length)) => {
                    rank = if key.priority == 0 { length as i32 } else { rank };
                    equal.push((part(mask(width) & !mask(width.saturating_sub(length))), value));
                }
                Some(Match::Range(low, high)) => checks.push((part(u128::MAX), low, high)),
            }
        }
        if equal.iter().map(|(part, _)| part.width).sum::<u32>() > u128::BITS {
            checks.extend(equal.iter().map(|(part, value)| (*part, *value, *value)));
        }
        let values = digest(equal.iter().map(|(part, value)| (part, *value)));
        Indexed { parts: equal.into_iter().map(|(part, _)| part).collect(), values, rank, checks }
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
        let found = [0b1101, 0b1110, 0b0001].map(|value| table.lookup(&[value]).unwrap().action);
        assert_eq!(found, [3, 1, 9]);
    }

    #[test]
    fn wide_keys_with_one_digest_are_told_apart() {
        let mut table = table(2);
        table.key.iter_mut().for_each(|field| field.width = 128);
        for (action, values) in [(1, [1, 2]), (2, [2, 1])] {
            table.insert(
                RowKey { fields: values.map(|value| Some(Match::Exact(value))).into(), priority: 1 },
                call(action),
            );
        }
        assert_eq!([[1, 2], [2, 1], [3, 0]].map(|key| Some(table.lookup(&key)?.action)), [Some(1), Some(2), None]);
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
                assert_eq!(table.lookup(&packet), best.map(|(_, call)| call));
            }
        }
    }
}
