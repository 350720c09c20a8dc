//! Direct counters and meters, as entities of their own. Their cells belong to table entries.

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};

use super::Installed;
use super::calls::row_key;
use super::cells::{counter_cell, meter_cell, require_modify};
use crate::program::Table;

impl Installed {
    /// The index of the array that `of` picks from an entry's table, and of the entry's cell in it.
    fn direct_cell(
        &self,
        entry: Option<&p4::TableEntry>,
        of: fn(&Table) -> Option<usize>,
    ) -> Result<(usize, usize), Status> {
        let entry = entry.ok_or_else(|| Status::invalid_argument("the table entry is missing"))?;
        let info = self.loaded.schema.table_by_id(entry.table_id)?;
        let entries = self.pipeline.read_state().table(self.loaded.indexes[&info.id]);
        let array = of(entries.table())
            .ok_or_else(|| Status::invalid_argument(format!("{} has no such resource", info.name)))?;
        let row = info.decode_key(entry)?.and_then(|key| entries.find(&row_key(info, &key)));
        Ok((array, row.ok_or_else(|| Status::not_found("the entry does not exist"))?))
    }

    pub(super) fn write_direct_counter(
        &mut self,
        kind: update::Type,
        entry: &p4::DirectCounterEntry,
    ) -> Result<(), Status> {
        require_modify(kind)?;
        let (array, cell) = self.direct_cell(entry.table_entry.as_ref(), |table| table.counter)?;
        self.pipeline.state().set_counters(array, cell..cell + 1, counter_cell(entry.data));
        Ok(())
    }

    pub(super) fn write_direct_meter(
        &mut self,
        kind: update::Type,
        entry: &p4::DirectMeterEntry,
    ) -> Result<(), Status> {
        require_modify(kind)?;
        let (array, cell) = self.direct_cell(entry.table_entry.as_ref(), |table| Some(table.meter?.0))?;
        self.pipeline.state().set_meters(array, cell..cell + 1, meter_cell(entry.config)?);
        Ok(())
    }

    /// Reads the direct counters of the entries that match, or else their meters.
    pub(super) fn read_direct(&self, query: Option<&p4::TableEntry>, counters: bool) -> Result<Vec<Entity>, Status> {
        let mut found = Vec::new();
        let (counter_data, meter_config) = (counters.then(Default::default), (!counters).then(Default::default));
        let query = p4::TableEntry { counter_data, meter_config, ..query.cloned().unwrap_or_default() };
        for entry in self.read_tables(&query)? {
            let table = &self.pipeline.program.tables[self.loaded.indexes[&entry.table_id]];
            let (data, config) = (entry.counter_data, entry.meter_config);
            let p4::TableEntry { table_id, r#match, priority, is_default_action, .. } = entry;
            let table_entry =
                Some(p4::TableEntry { table_id, r#match, priority, is_default_action, ..Default::default() });
            let entity = match (counters, table.counter, table.meter) {
                (true, Some(_), _) => Entity::DirectCounterEntry(p4::DirectCounterEntry { table_entry, data }),
                (false, _, Some(_)) => {
                    Entity::DirectMeterEntry(p4::DirectMeterEntry { table_entry, config, counter_data: None })
                }
                _ => continue,
            };
            found.push(entity);
        }
        Ok(found)
    }
}
