//! Counters and meters, both indexed and direct.

use std::ops::Range;

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};

use super::Installed;
use crate::pipeline::{Bucket, CounterCell, MeterCell};

/// The cells that an index selects. No index selects them all.
pub(super) fn selected(index: Option<p4::Index>, size: usize) -> Result<Range<usize>, Status> {
    let Some(p4::Index { index }) = index else { return Ok(0..size) };
    match usize::try_from(index) {
        Ok(index) if index < size => Ok(index..index + 1),
        Ok(_) => Err(Status::out_of_range(format!("index {index} is past the {size} cells"))),
        Err(_) => Err(Status::invalid_argument("an index cannot be negative")),
    }
}

pub(super) fn require_modify(kind: update::Type) -> Result<(), Status> {
    match kind {
        update::Type::Modify => Ok(()),
        _ => Err(Status::invalid_argument("counters, meters, registers and value sets can only be modified")),
    }
}

pub(super) fn counter_cell(data: Option<p4::CounterData>) -> CounterCell {
    let data = data.unwrap_or_default();
    CounterCell { packets: data.packet_count as u64, bytes: data.byte_count as u64 }
}

pub(super) fn counter_data(cell: CounterCell) -> Option<p4::CounterData> {
    Some(p4::CounterData { packet_count: cell.packets as i64, byte_count: cell.bytes as i64 })
}

pub(super) fn meter_cell(config: Option<p4::MeterConfig>) -> Result<MeterCell, Status> {
    let Some(p4::MeterConfig { cir, cburst, pir, pburst, eburst }) = config else { return Ok(None) };
    if cir.min(cburst).min(pburst) < 0 || pir < cir || eburst != 0 {
        return Err(Status::invalid_argument("a meter needs 0 <= cir <= pir, bursts of 0 or more, and no eburst"));
    }
    Ok(Some([Bucket::new(cir as u64, cburst as u64), Bucket::new(pir as u64, pburst as u64)]))
}

pub(super) fn meter_config(cell: MeterCell) -> Option<p4::MeterConfig> {
    let [[cir, cburst], [pir, pburst]] = cell?.map(|bucket| [bucket.per_second as i64, bucket.burst as i64]);
    Some(p4::MeterConfig { cir, cburst, pir, pburst, eburst: 0 })
}

impl Installed {
    /// The P4Info id and the program's index of the array with this id. Id 0 is all of them.
    fn arrays(&self, known: &[(u32, String)], id: u32, kind: &str) -> Result<Vec<(u32, usize)>, Status> {
        let ids = known.iter().map(|(known, _)| *known).filter(|known| id == 0 || id == *known);
        match ids.map(|id| (id, self.loaded.indexes[&id])).collect::<Vec<_>>() {
            found if found.is_empty() && id != 0 => {
                Err(Status::not_found(format!("the P4 program has no {kind} with id {id}")))
            }
            found => Ok(found),
        }
    }

    fn one_array(&self, known: &[(u32, String)], id: u32, kind: &str) -> Result<usize, Status> {
        let found = self.arrays(known, id, kind)?.pop().filter(|_| id != 0);
        found.map(|(_, index)| index).ok_or_else(|| Status::invalid_argument(format!("a write needs a {kind} id")))
    }

    pub(super) fn write_counter(&mut self, kind: update::Type, entry: &p4::CounterEntry) -> Result<(), Status> {
        require_modify(kind)?;
        let array = self.one_array(self.loaded.schema.counters(), entry.counter_id, "counter")?;
        let cells = selected(entry.index, self.pipeline.program.counters[array].size)?;
        self.pipeline.state().set_counters(array, cells, counter_cell(entry.data));
        Ok(())
    }

    pub(super) fn write_meter(&mut self, kind: update::Type, entry: &p4::MeterEntry) -> Result<(), Status> {
        require_modify(kind)?;
        let array = self.one_array(self.loaded.schema.meters(), entry.meter_id, "meter")?;
        let cells = selected(entry.index, self.pipeline.program.meters[array].size)?;
        self.pipeline.state().set_meters(array, cells, meter_cell(entry.config)?);
        Ok(())
    }

    pub(super) fn read_counters(&self, query: &p4::CounterEntry) -> Result<Vec<Entity>, Status> {
        let mut found = Vec::new();
        for (counter_id, array) in self.arrays(self.loaded.schema.counters(), query.counter_id, "counter")? {
            let cells = self.pipeline.read_state().counters(array);
            found.extend(selected(query.index, cells.size())?.map(|cell| {
                let (index, data) = (Some(p4::Index { index: cell as i64 }), cells.get(cell).unwrap_or_default());
                Entity::CounterEntry(p4::CounterEntry { counter_id, index, data: counter_data(data) })
            }));
        }
        Ok(found)
    }

    pub(super) fn read_meters(&self, query: &p4::MeterEntry) -> Result<Vec<Entity>, Status> {
        let mut found = Vec::new();
        for (meter_id, array) in self.arrays(self.loaded.schema.meters(), query.meter_id, "meter")? {
            let cells = self.pipeline.read_state().meters(array);
            found.extend(selected(query.index, cells.size())?.map(|cell| {
                let (index, config) = (Some(p4::Index { index: cell as i64 }), meter_config(cells.get(cell).flatten()));
                Entity::MeterEntry(p4::MeterEntry { meter_id, index, config, counter_data: None })
            }));
        }
        Ok(found)
    }
}
