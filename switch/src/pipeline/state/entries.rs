//! The entries of a match-action table of any match kinds, and look-up by tuple-space search.
//!
//! Entries with the same masks form a group, so a look-up costs one hash probe for each distinct set of masks.
//! Ranges are checked among the entries that a probe finds. A write takes constant time.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use homafab_p4runtime::Match;
use homafab_p4runtime::value::mask;
use smallvec::{SmallVec, smallvec};

use super::chains::Chains;
use crate::program::{Call, Place, RowKey, Table};

type Words = SmallVec<[u64; 4]>;

/// How each field is matched: an entry's matches with their values set to zero.
type Shape = SmallVec<[Option<Match>; 1]>;

/// Of two entries that match, the greater wins: by priority or else prefix length, and then the older.
type Precedence = (i32, Reverse<u64>);

#[derive(Default)]
struct Group {
    shape: Shape,
    /// The bits of a key that must equal the entry's.
    care: Words,
    ranges: Vec<Place>,
    /// The rank of an entry that has no priority.
    prefix_length: i32,
    /// No entry ranks above this.
    best_rank: i32,
    rows: usize,
}

#[derive(Clone, Copy)]
struct Row {
    group: u32,
    priority: i32,
    /// How many entries were inserted before it.
    serial: u64,
}

/// The group of a row that has been removed.
const VACANT: u32 = u32::MAX;

/// An entry's key in the form that rows hold it.
struct Encoded {
    shape: Shape,
    /// Each field's value, or where its range starts.
    low: Words,
    /// Where each range ends.
    high: Words,
}

/// An entry of a table whose key is one word.
pub(crate) struct Pattern<'a> {
    pub care: u64,
    pub low: u64,
    pub high: u64,
    pub ranges: &'a [Place],
    pub precedence: Precedence,
    pub record: &'a [u64],
}

/// A row's number is also its cell in the table's direct counter and meter.
#[derive(Default)]
pub(crate) struct Entries {
    table: Arc<Table>,
    default: Vec<u64>,
    rows: Vec<Row>,
    /// These three have a fixed number of words for each row. `highs` grows only for rows with ranges.
    lows: Vec<u64>,
    highs: Vec<u64>,
    records: Vec<u64>,
    vacant_rows: Vec<usize>,
    inserted: u64,
    groups: Vec<Group>,
    vacant_groups: Vec<usize>,
    groups_by_shape: HashMap<Shape, usize>,
    /// Every row, by its group and the bits that this cares for.
    by_value: Chains,
    /// Rows with a priority or a range, by their whole key: very many of them may share a value.
    by_key: Chains,
}

fn hash(group: usize, words: impl Iterator<Item = u64>) -> u32 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write_usize(group);
    words.for_each(|word| hasher.write_u64(word));
    let hash = hasher.finish();
    (hash ^ hash >> 32) as u32
}

impl Group {
    fn new(shape: Shape, table: &Table) -> Self {
        let mut group = Self { care: smallvec![0; table.format.key_words], best_rank: i32::MIN, ..Self::default() };
        for (field, place) in shape.iter().zip(&table.format.key) {
            match *field {
                None => {}
                Some(Match::Exact(_)) => place.put(&mut group.care, u128::MAX),
                Some(Match::Ternary(_, bits)) => place.put(&mut group.care, bits),
                Some(Match::Prefix(_, length)) => {
                    group.prefix_length = length as i32;
                    place.put(&mut group.care, !mask(place.width.saturating_sub(length)));
                }
                Some(Match::Range(..)) => group.ranges.push(*place),
            }
        }
        Self { shape, ..group }
    }

    fn value_hash(&self, number: usize, key: &[u64]) -> u32 {
        hash(number, key.iter().zip(&self.care).map(|(word, care)| word & care))
    }

    /// `None` where the value alone tells the entry from all others.
    fn key_hash(&self, number: usize, key: &Encoded, priority: i32) -> Option<u32> {
        let words = key.low.iter().chain(&key.high).copied().chain([priority as u64]);
        (priority != 0 || !self.ranges.is_empty()).then(|| hash(number, words))
    }

    fn precedence(&self, row: Row) -> Precedence {
        (if row.priority == 0 { self.prefix_length } else { row.priority }, Reverse(row.serial))
    }
}

impl Entries {
    /// With the entries and the default action that the program gives the table.
    pub(super) fn new(table: Arc<Table>) -> Self {
        let mut entries = Self { table: table.clone(), default: vec![0; table.format.record_words], ..Self::default() };
        entries.set_default(&table.initial_default);
        for (key, call) in table.const_entries.iter().flatten() {
            entries.insert(key, call);
        }
        entries
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn count(&self) -> usize {
        self.rows.len() - self.vacant_rows.len()
    }

    fn low(&self, row: usize) -> &[u64] {
        &self.lows[row * self.table.format.key_words..][..self.table.format.key_words]
    }

    fn high(&self, row: usize) -> &[u64] {
        &self.highs[row * self.table.format.key_words..][..self.table.format.key_words]
    }

    fn record(&self, row: usize) -> &[u64] {
        &self.records[row * self.table.format.record_words..][..self.table.format.record_words]
    }

    pub(crate) fn default_record(&self) -> &[u64] {
        &self.default
    }

    /// The record of the best entry for a packed key, or else of the default action.
    pub(crate) fn lookup(&self, key: &[u64]) -> &[u64] {
        let mut best: Option<(Precedence, usize)> = None;
        for (number, group) in self.groups.iter().enumerate() {
            if group.rows == 0 || best.is_some_and(|((rank, _), _)| rank > group.best_rank) {
                continue;
            }
            for row in self.by_value.with_hash(group.value_hash(number, key)) {
                let low = self.low(row);
                let is_within = |field: &Place| (field.get(low)..=field.get(self.high(row))).contains(&field.get(key));
                if self.rows[row].group as usize == number
                    && key.iter().zip(low).zip(&group.care).all(|((word, wanted), care)| (word ^ wanted) & care == 0)
                    && group.ranges.iter().all(is_within)
                {
                    best = best.max(Some((group.precedence(self.rows[row]), row)));
                }
            }
        }
        best.map_or(&self.default, |(_, row)| self.record(row))
    }

    /// Whether every look-up is one probe that finds one entry at most.
    pub(crate) fn is_plain_hash(&self) -> bool {
        self.groups_by_shape.len() == 1 && self.groups.iter().all(|group| group.ranges.is_empty())
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(|row| self.rows[*row].group != VACANT)
    }

    /// The key must be one word.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = Pattern<'_>> {
        self.rows().map(|row| {
            let group = &self.groups[self.rows[row].group as usize];
            Pattern {
                care: group.care[0],
                low: self.lows[row],
                high: if group.ranges.is_empty() { 0 } else { self.highs[row] },
                ranges: &group.ranges,
                precedence: group.precedence(self.rows[row]),
                record: self.record(row),
            }
        })
    }

    pub(crate) fn key(&self, row: usize) -> RowKey {
        let Row { group, priority, .. } = self.rows[row];
        let fields = self.groups[group as usize].shape.iter().zip(&self.table.format.key).map(|(field, place)| {
            let value = place.get(self.low(row));
            Some(match (*field)? {
                Match::Exact(_) => Match::Exact(value),
                Match::Prefix(_, length) => Match::Prefix(value, length),
                Match::Ternary(_, bits) => Match::Ternary(value, bits),
                Match::Range(..) => Match::Range(value, place.get(self.high(row))),
            })
        });
        RowKey { fields: fields.collect(), priority }
    }

    /// A row's action, or with `None` the default one.
    pub(crate) fn call(&self, row: Option<usize>) -> Call {
        self.table.format.decode(row.map_or(&self.default, |row| self.record(row)))
    }

    pub(crate) fn set_default(&mut self, call: &Call) {
        self.table.format.encode(call, None, &mut self.default);
    }

    fn encode(&self, key: &RowKey) -> Encoded {
        let zeros: Words = smallvec![0; self.table.format.key_words];
        let (mut low, mut high) = (zeros.clone(), zeros);
        let shape = key.fields.iter().zip(&self.table.format.key).map(|(field, place)| {
            let (shape, first, last) = match (*field)? {
                Match::Exact(value) => (Match::Exact(0), value, 0),
                Match::Prefix(value, length) => (Match::Prefix(0, length), value, 0),
                Match::Ternary(value, bits) => (Match::Ternary(0, bits), value, 0),
                Match::Range(first, last) => (Match::Range(0, 0), first, last),
            };
            place.put(&mut low, first);
            place.put(&mut high, last);
            Some(shape)
        });
        Encoded { shape: shape.collect(), low, high }
    }

    /// The row of the entry with exactly this key.
    pub(crate) fn find(&self, key: &RowKey) -> Option<usize> {
        self.find_encoded(&self.encode(key), key.priority)
    }

    fn find_encoded(&self, key: &Encoded, priority: i32) -> Option<usize> {
        let number = *self.groups_by_shape.get(&key.shape)?;
        let group = &self.groups[number];
        let (chains, hash) = match group.key_hash(number, key, priority) {
            Some(hash) => (&self.by_key, hash),
            None => (&self.by_value, group.value_hash(number, &key.low)),
        };
        chains.with_hash(hash).find(|row| {
            (self.rows[*row].group as usize, self.rows[*row].priority) == (number, priority)
                && self.low(*row) == key.low.as_slice()
                && (group.ranges.is_empty() || self.high(*row) == key.high.as_slice())
        })
    }

    /// Adds an entry, or changes the action of the one with the same key. Returns its row.
    pub(crate) fn insert(&mut self, key: &RowKey, call: &Call) -> usize {
        let encoded = self.encode(key);
        let row = self.find_encoded(&encoded, key.priority).unwrap_or_else(|| self.add_row(&encoded, key.priority));
        let format = &self.table.format;
        format.encode(call, Some(row), words_of(&mut self.records, row, format.record_words));
        row
    }

    fn add_row(&mut self, key: &Encoded, priority: i32) -> usize {
        let number = *self.groups_by_shape.entry(key.shape.clone()).or_insert_with(|| {
            occupy(&mut self.groups, &mut self.vacant_groups, Group::new(key.shape.clone(), &self.table))
        });
        let new = Row { group: number as u32, priority, serial: self.inserted };
        let (row, group) = (occupy(&mut self.rows, &mut self.vacant_rows, new), &mut self.groups[number]);
        self.inserted += 1;
        group.rows += 1;
        group.best_rank = group.best_rank.max(group.precedence(new).0);
        words_of(&mut self.lows, row, key.low.len()).copy_from_slice(&key.low);
        if !group.ranges.is_empty() {
            words_of(&mut self.highs, row, key.high.len()).copy_from_slice(&key.high);
        }
        self.by_value.insert(row, group.value_hash(number, &key.low));
        if let Some(hash) = group.key_hash(number, key, priority) {
            self.by_key.insert(row, hash);
        }
        row
    }

    pub(crate) fn remove(&mut self, key: &RowKey) {
        let encoded = self.encode(key);
        let Some(row) = self.find_encoded(&encoded, key.priority) else { return };
        let number = std::mem::replace(&mut self.rows[row].group, VACANT) as usize;
        let group = &mut self.groups[number];
        self.vacant_rows.push(row);
        self.by_value.remove(row);
        if group.key_hash(number, &encoded, key.priority).is_some() {
            self.by_key.remove(row);
        }
        group.rows -= 1;
        if group.rows == 0 {
            self.groups_by_shape.remove(&std::mem::take(group).shape);
            self.vacant_groups.push(number);
        }
    }
}

/// Puts an item in a vacant position, or else at the end. Returns the position.
fn occupy<T>(items: &mut Vec<T>, vacant: &mut Vec<usize>, item: T) -> usize {
    let Some(position) = vacant.pop() else {
        items.push(item);
        return items.len() - 1;
    };
    items[position] = item;
    position
}

/// A row's part of an array, which grows to have it.
fn words_of(array: &mut Vec<u64>, row: usize, stride: usize) -> &mut [u64] {
    array.resize(array.len().max((row + 1) * stride), 0);
    &mut array[row * stride..][..stride]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use homafab_p4runtime::MatchKind;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::program::{Format, KeyField, TableAction};

    const MISS: u128 = 0;

    fn call(argument: u128) -> Call {
        Call { action: 0, params: [argument].into() }
    }

    fn entries(fields: usize, width: u32) -> Entries {
        let field = KeyField { name: String::new(), kind: MatchKind::Ternary, slot: 0, width, mask: u128::MAX };
        let actions = vec![TableAction { name: "a".into(), address: 0, params: vec!["p".into()], widths: vec![16] }];
        let table = Table { key: vec![field; fields], actions, initial_default: call(MISS), ..Table::default() };
        Entries::new(Arc::new(Table { format: Format::of(&table), ..table }))
    }

    fn argument_for(entries: &Entries, fields: &[u128]) -> u128 {
        let format = &entries.table.format;
        let mut key = vec![0; format.key_words];
        format.key.iter().zip(fields).for_each(|(place, value)| place.put(&mut key, *value));
        format.decode(entries.lookup(&key)).params[0]
    }

    #[test]
    fn the_longest_prefix_wins_in_any_order_of_insertion() {
        let mut entries = entries(1, 4);
        for (argument, field) in [(1, Some(Match::Prefix(0b1000, 1))), (3, Some(Match::Prefix(0b1100, 3))), (9, None)] {
            entries.insert(&RowKey { fields: vec![field], priority: 0 }, &call(argument));
        }
        assert_eq!([0b1101, 0b1110, 0b0001].map(|value| argument_for(&entries, &[value])), [3, 1, 9]);
    }

    #[test]
    fn keys_of_several_words_are_told_apart() {
        let mut entries = entries(2, 128);
        for (argument, values) in [(1, [1, 2 << 64]), (2, [2 << 64, 1])] {
            let fields = values.map(|value| Some(Match::Exact(value))).into();
            entries.insert(&RowKey { fields, priority: 1 }, &call(argument));
        }
        assert_eq!([[1, 2 << 64], [2 << 64, 1], [1, 2]].map(|key| argument_for(&entries, &key)), [1, 2, MISS]);
    }

    #[test]
    fn lookup_agrees_with_a_scan_through_inserts_and_removals() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut entries, mut model) = (entries(2, 4), BTreeMap::new());
        for serial in 1..300 {
            let (bits, low) = (rng.random_range(0..16), rng.random_range(0..16));
            let ternary = (bits != 0).then(|| Match::Ternary(rng.random::<u128>() & bits, bits));
            let fields = vec![ternary, Some(Match::Range(low, rng.random_range(low..16)))];
            let key = RowKey { fields, priority: rng.random_range(1..20) };
            entries.insert(&key, &call(*model.entry(key.clone()).or_insert(serial)));
            if rng.random_bool(0.8) {
                let victim = model.keys().nth(rng.random_range(0..model.len())).unwrap().clone();
                model.remove(&victim);
                entries.remove(&victim);
            }
            let held = entries.rows().map(|row| (entries.key(row), entries.call(Some(row)).params[0]));
            assert_eq!(held.collect::<BTreeMap<_, _>>(), model);
            for packet in (0..256).map(|n| [n >> 4, n & 15]) {
                let matches = |key: &RowKey| {
                    key.fields.iter().zip(packet).all(|(field, value)| match *field {
                        Some(Match::Ternary(expected, bits)) => value & bits == expected,
                        Some(Match::Range(low, high)) => (low..=high).contains(&value),
                        _ => true,
                    })
                };
                let matching = model.iter().filter(|(key, _)| matches(key));
                let best = matching.max_by_key(|(key, serial)| (key.priority, Reverse(**serial)));
                assert_eq!(argument_for(&entries, &packet), best.map_or(MISS, |(_, serial)| *serial));
            }
        }
    }
}
