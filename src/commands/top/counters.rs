//! Samples of a P4 program's counters, and the rates between two of them.

use std::collections::BTreeMap;

use homafab_base::Level;
use homafab_p4runtime::proto::config::v1::{P4Info, Preamble};
use homafab_p4runtime::proto::v1::{self as p4, entity::Entity};
use homafab_p4runtime::{Error, Target};
use serde::Serialize;

use crate::commands::tables::Key;
use crate::failure::{Failure, Outcome};

/// A larger counter is read only if it is named. Homa's histogram has 131,072 cells.
const MAX_CELLS: i64 = 16_384;

/// The counters of Homa's program whose index is 8 x port + level.
const TRAFFIC: &str = "queue_traffic";
const MARKS: &str = "queue_marks";
const TRIMS: &str = "queue_trims";

/// A counter, and the query that reads all its cells.
pub(super) struct Counter {
    name: String,
    query: Entity,
}

/// The counters that are named, or else all that are small enough.
pub(super) fn choose(p4info: &P4Info, names: &[String]) -> Outcome<Vec<Counter>> {
    let indexed = p4info.counters.iter().filter_map(|counter| {
        let preamble = counter.preamble.as_ref()?;
        let query = p4::CounterEntry { counter_id: preamble.id, ..Default::default() };
        Some((preamble, counter.size <= MAX_CELLS, Entity::CounterEntry(query)))
    });
    let direct = p4info.direct_counters.iter().filter_map(|counter| {
        let table_entry = Some(p4::TableEntry { table_id: counter.direct_table_id, ..Default::default() });
        let query = p4::DirectCounterEntry { table_entry, data: None };
        Some((counter.preamble.as_ref()?, true, Entity::DirectCounterEntry(query)))
    });
    let mut all: Vec<_> = indexed.chain(direct).collect();
    let is_called = |preamble: &Preamble, name: &String| preamble.name == *name || preamble.alias == *name;
    if let Some(name) = names.iter().find(|name| !all.iter().any(|(preamble, ..)| is_called(preamble, name))) {
        let known = all.iter().map(|(preamble, ..)| &*preamble.name).collect::<Vec<_>>().join(", ");
        return Err(Failure::bad_input(format!("the P4 program has no counter {name:?}; it has [{known}]")));
    }
    all.retain(|(preamble, is_small, _)| match names {
        [] => *is_small,
        _ => names.iter().any(|name| is_called(preamble, name)),
    });
    Ok(all.into_iter().map(|(preamble, _, query)| Counter { name: preamble.name.clone(), query }).collect())
}

/// One cell of a counter.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(super) enum Cell {
    Indexed {
        index: i64,
    },
    /// That of a table's entry.
    Direct {
        r#match: Key,
        priority: i32,
    },
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    packets: u64,
    bytes: u64,
}

/// The cells that are not zero, by their counter's name.
pub(super) struct Sample(BTreeMap<(String, Cell), Counts>);

impl Sample {
    pub(super) fn take(switch: &mut impl Target, p4info: &P4Info, counters: &[Counter]) -> Result<Self, Error> {
        let mut cells = BTreeMap::new();
        for Counter { name, query } in counters {
            for found in switch.read(vec![p4::Entity { entity: Some(query.clone()) }])? {
                if let Some((cell, counts)) = found.entity.and_then(|entity| cell(p4info, entity)) {
                    cells.insert((name.clone(), cell), counts);
                }
            }
        }
        Ok(Self(cells))
    }

    /// What has been counted in the `seconds` since an earlier sample.
    pub(super) fn since(&self, earlier: &Self, seconds: f64) -> Rates {
        let mut queues = BTreeMap::new();
        let mut counters = Vec::new();
        for (place, now) in &self.0 {
            let before = earlier.0.get(place).copied().unwrap_or_default();
            let packets_per_second = per_second(before.packets, now.packets, seconds);
            let bits_per_second = 8.0 * per_second(before.bytes, now.bytes, seconds);
            let Counts { packets, bytes } = *now;
            let flow = Flow { packets, bytes, packets_per_second, bits_per_second };
            match (place.0.as_str(), &place.1) {
                (name @ (TRAFFIC | MARKS | TRIMS), &Cell::Indexed { index }) => {
                    let (port, level) = (index / Level::COUNT as i64, index % Level::COUNT as i64);
                    let queue = queues.entry(index).or_insert(Queue { port, level, ..Queue::default() });
                    match name {
                        TRAFFIC => queue.flow = flow,
                        MARKS => (queue.marks, queue.marks_per_second) = (packets, packets_per_second),
                        _ => (queue.trims, queue.trims_per_second) = (packets, packets_per_second),
                    }
                }
                (name, cell) => counters.push(CellRate { name: name.into(), cell: cell.clone(), flow }),
            }
        }
        Rates { queues: queues.into_values().collect(), counters }
    }
}

fn cell(p4info: &P4Info, entity: Entity) -> Option<(Cell, Counts)> {
    let counts = |data: Option<p4::CounterData>| {
        let counts = data.map(|data| Counts { packets: data.packet_count as u64, bytes: data.byte_count as u64 });
        counts.filter(|counts| *counts != Counts::default())
    };
    match entity {
        Entity::CounterEntry(it) => {
            Some((Cell::Indexed { index: it.index.unwrap_or_default().index }, counts(it.data)?))
        }
        Entity::DirectCounterEntry(it) => {
            let (counts, entry) = (counts(it.data)?, it.table_entry?);
            let table =
                p4info.tables.iter().find(|it| it.preamble.as_ref().is_some_and(|it| it.id == entry.table_id))?;
            let key = Key::of(&table.match_fields, &entry.r#match);
            Some((Cell::Direct { r#match: key, priority: entry.priority }, counts))
        }
        _ => None,
    }
}

/// A count that has fallen was cleared, and has started again from zero.
pub(super) fn per_second(before: u64, now: u64, seconds: f64) -> f64 {
    now.checked_sub(before).unwrap_or(now) as f64 / seconds
}

/// Totals, and rates over the last interval.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Flow {
    pub packets: u64,
    pub bytes: u64,
    pub packets_per_second: f64,
    pub bits_per_second: f64,
}

/// One egress queue of Homa's program.
#[derive(Default, Serialize)]
pub(super) struct Queue {
    pub port: i64,
    pub level: i64,
    #[serde(flatten)]
    pub flow: Flow,
    pub marks: u64,
    pub marks_per_second: f64,
    pub trims: u64,
    pub trims_per_second: f64,
}

/// A cell of any other counter.
#[derive(Serialize)]
pub(super) struct CellRate {
    pub name: String,
    #[serde(flatten)]
    pub cell: Cell,
    #[serde(flatten)]
    pub flow: Flow,
}

#[derive(Serialize)]
pub(super) struct Rates {
    pub queues: Vec<Queue>,
    pub counters: Vec<CellRate>,
}
