//! Random frames and table entries, near enough to real ones to match each other.

use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Match, MatchKind};
use rand::RngExt;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use crate::pipeline::{Bucket, Pipeline};
use crate::program::{Call, KeyField, RowKey, Table};

pub(super) fn mutated(frame: &[u8], rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut frame = frame.to_vec();
    for _ in 0..rng.random_range(0..4) {
        // Headers come first, so most changes should.
        let at = rng.random_range(0..=frame.len().min(110));
        match (rng.random_range(0..10), frame.get_mut(at)) {
            (0..4, Some(byte)) => *byte ^= 1 << rng.random_range(0..8),
            (4..7, Some(byte)) => *byte = rng.random(),
            (7, _) => frame.truncate(at),
            (8, _) => frame[at..].fill(0),
            _ => frame.resize(frame.len() + rng.random_range(0..100), 0),
        }
    }
    frame
}

pub(super) enum Change {
    Insert {
        table: usize,
        key: RowKey,
        call: Call,
    },
    Remove {
        table: usize,
        key: RowKey,
    },
    SetDefault {
        table: usize,
        call: Call,
    },
    /// For the first cells of a meter.
    Limit {
        meter: usize,
        per_second: u64,
        burst: u64,
    },
}

impl Change {
    pub(super) fn apply(&self, pipeline: &mut Pipeline) {
        match self {
            Self::Insert { table, key, call } => _ = pipeline.change_table(*table, |entries| entries.insert(key, call)),
            Self::Remove { table, key } => pipeline.change_table(*table, |entries| entries.remove(key)),
            Self::SetDefault { table, call } => pipeline.change_table(*table, |entries| entries.set_default(call)),
            Self::Limit { meter, per_second, burst } => {
                let buckets = [1, 2].map(|factor| Bucket::new(per_second * factor, burst * factor));
                pipeline.state().set_meters(*meter, 0..16, Some(buckets));
            }
        }
    }
}

/// A value of up to this width. Small ones are as likely as large ones.
fn value(width: u32, rng: &mut ChaCha8Rng) -> u128 {
    let bits = if rng.random() { rng.random_range(0..3) } else { rng.random_range(0..=width.min(128)) };
    rng.random::<u128>() & mask(bits.min(width))
}

fn call(table: &Table, rng: &mut ChaCha8Rng) -> Call {
    let action = rng.random_range(0..table.actions.len());
    Call { action, params: table.actions[action].widths.iter().map(|width| value(*width, rng)).collect() }
}

/// A match for a value that a packet had, or for a neighbour of that.
fn field_match(field: &KeyField, seen: u128, rng: &mut ChaCha8Rng) -> Option<Match> {
    let (width, all) = (field.width, mask(field.width));
    let near = (seen & field.mask ^ if rng.random() { value(width, rng) } else { 0 }) & all;
    Some(match field.kind {
        MatchKind::Exact => Match::Exact(near),
        _ if rng.random_ratio(1, 5) => return None,
        MatchKind::Optional => Match::Exact(near),
        MatchKind::Lpm => {
            let length = rng.random_range(0..=width);
            Match::Prefix(near & !mask(width - length), length)
        }
        MatchKind::Ternary => {
            let bits = all & !value(width, rng);
            Match::Ternary(near & bits, bits)
        }
        MatchKind::Range => {
            Match::Range(near.saturating_sub(value(width, rng)), near.saturating_add(value(width, rng)).min(all))
        }
    })
}

/// Changes that suit the packet which an interpreter has just run.
pub(super) fn changes(interpreter: &Pipeline, rng: &mut ChaCha8Rng) -> Vec<Change> {
    let mut changes = Vec::new();
    for (index, table) in
        interpreter.program.tables.iter().enumerate().filter(|(_, table)| table.const_entries.is_none())
    {
        let entries = interpreter.read_state().table(index);
        match rng.random_range(0..10) {
            0 if !table.has_const_default => changes.push(Change::SetDefault { table: index, call: call(table, rng) }),
            1 => changes.extend(entries.rows().map(|row| Change::Remove { table: index, key: entries.key(row) })),
            2 => changes
                .extend(entries.rows().choose(rng).map(|row| Change::Remove { table: index, key: entries.key(row) })),
            3..6 if !table.key.is_empty() => {
                for _ in 0..rng.random_range(1..8) {
                    let seen = |field: &KeyField| interpreter.last_value(field.slot).unwrap_or(0);
                    let fields = table.key.iter().map(|field| field_match(field, seen(field), rng)).collect();
                    let priority = if table.has_priorities() { rng.random_range(1..6) } else { 0 };
                    changes.push(Change::Insert {
                        table: index,
                        key: RowKey { fields, priority },
                        call: call(table, rng),
                    });
                }
            }
            _ => {}
        }
    }
    for meter in 0..interpreter.program.meters.len() {
        changes.push(Change::Limit {
            meter,
            per_second: rng.random_range(0..1_000_000),
            burst: rng.random_range(0..200) >> rng.random_range(0..8),
        });
    }
    changes
}
