//! What a switch has counted.

use std::collections::BTreeMap;

use homafab_base::Level;
use homafab_p4runtime::Target;
use homafab_p4runtime::proto::v1::{self as p4, entity::Entity};

use crate::program::QUEUE_TRIMS;
use crate::{Controller, Error};

/// What has left one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct QueueCounts {
    /// The egress port.
    pub port: u16,
    /// The queue's level.
    pub level: Level,
    /// Packets sent.
    pub packets: u64,
    /// Bytes sent, from the Ethernet header on.
    pub bytes: u64,
    /// Packets that left with a congestion mark from this queue.
    pub marks: u64,
    /// Packets that were bound for this queue, and were cut to their headers.
    pub trims: u64,
}

impl<T: Target> Controller<T> {
    /// Packets and bytes by index, for the cells given or for all.
    pub(crate) fn counter(&mut self, name: &str, cells: Option<Vec<u32>>) -> Result<BTreeMap<u32, (u64, u64)>, Error> {
        let counter_id = self.schema.counter_id(name)?;
        let indexes = cells
            .map_or(vec![None], |cells| cells.into_iter().map(|cell| Some(p4::Index { index: cell.into() })).collect());
        let queries = indexes.into_iter().map(|index| p4::CounterEntry { counter_id, index, data: None }.into());
        let found = self.target.read(queries.collect())?.into_iter().filter_map(|found| {
            let Some(Entity::CounterEntry(cell)) = found.entity else { return None };
            let data = cell.data.unwrap_or_default();
            Some((cell.index.unwrap_or_default().index as u32, (data.packet_count as u64, data.byte_count as u64)))
        });
        Ok(found.collect())
    }

    /// The queues that have sent or trimmed anything.
    pub fn queues(&mut self) -> Result<Vec<QueueCounts>, Error> {
        let mut traffic = self.counter("queue_traffic", None)?;
        let marks = self.counter("queue_marks", None)?;
        let trims = if self.schema.counter_id(QUEUE_TRIMS).is_ok() {
            self.counter(QUEUE_TRIMS, None)?
        } else {
            BTreeMap::new()
        };
        let packets_of = |counter: &BTreeMap<_, (u64, _)>, index| counter.get(&index).map_or(0, |cell| cell.0);
        traffic.retain(|index, (packets, _)| *packets > 0 || packets_of(&trims, *index) > 0);
        let counts = |(index, (packets, bytes)): (u32, _)| QueueCounts {
            port: (index as usize / Level::COUNT) as u16,
            level: Level::saturating(index as usize % Level::COUNT),
            packets,
            bytes,
            marks: packets_of(&marks, index),
            trims: packets_of(&trims, index),
        };
        Ok(traffic.into_iter().map(counts).collect())
    }
}
