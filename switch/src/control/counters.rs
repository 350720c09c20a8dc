//! Indexed counters.

use std::ops::Range;

use homafab_p4runtime::proto::v1::{self as p4, update};
use tonic::Status;

use super::Installed;
use crate::pipeline::CounterCell;

/// The cells that an index selects. No index selects them all.
fn selected(index: Option<p4::Index>, size: usize) -> Result<Range<usize>, Status> {
    let Some(p4::Index { index }) = index else { return Ok(0..size) };
    match usize::try_from(index) {
        Ok(index) if index < size => Ok(index..index + 1),
        Ok(_) => Err(Status::out_of_range(format!("index {index} is past the counter's {size} cells"))),
        Err(_) => Err(Status::invalid_argument("a counter's index cannot be negative")),
    }
}

impl Installed {
    fn cells(&mut self, id: u32) -> Result<&mut [CounterCell], Status> {
        if !self.schema.counters().iter().any(|(known, _)| *known == id) {
            return Err(Status::not_found(format!("the P4 program has no counter with id {id}")));
        }
        Ok(self.pipeline.counter(self.indexes[&id]))
    }

    pub(super) fn write_counter(&mut self, kind: update::Type, entry: &p4::CounterEntry) -> Result<(), Status> {
        if kind != update::Type::Modify {
            return Err(Status::invalid_argument("a counter can only be modified"));
        }
        let (cells, data) = (self.cells(entry.counter_id)?, entry.data.unwrap_or_default());
        let range = selected(entry.index, cells.len())?;
        cells[range].fill(CounterCell { packets: data.packet_count as u64, bytes: data.byte_count as u64 });
        Ok(())
    }

    /// Counter id 0 reads every counter.
    pub(super) fn read_counters(
        &mut self,
        query: &p4::CounterEntry,
        found: &mut Vec<p4::Entity>,
    ) -> Result<(), Status> {
        let ids = match query.counter_id {
            0 => self.schema.counters().iter().map(|(id, _)| *id).collect(),
            id => vec![id],
        };
        for counter_id in ids {
            let cells = self.cells(counter_id)?;
            found.extend(selected(query.index, cells.len())?.map(|index| {
                let CounterCell { packets, bytes } = cells[index];
                let data = Some(p4::CounterData { packet_count: packets as i64, byte_count: bytes as i64 });
                p4::CounterEntry { counter_id, index: Some(p4::Index { index: index as i64 }), data }.into()
            }));
        }
        Ok(())
    }
}
