//! Table entries, between P4Runtime's names and the program's indexes.

use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Action, Entry, Key, Match, MatchKind, Status, TableInfo};

use super::cells::{counter_cell, counter_data, meter_cell, meter_config};
use super::{Installed, check_existence};
use crate::program::{Call, RowKey, Table};

pub(super) fn row_key(info: &TableInfo, key: &Key) -> RowKey {
    let fields = info.fields.iter().map(|(field, _)| key.fields.get(&field.name).copied());
    RowKey { fields: fields.collect(), priority: key.priority }
}

fn named_key(info: &TableInfo, key: &RowKey) -> Key {
    let fields = info.fields.iter().zip(&key.fields).filter_map(|((field, kind), value)| match (kind, (*value)?) {
        // p4c writes an optional field's constant entries as ternary ones.
        (MatchKind::Optional, Match::Ternary(value, _)) => Some((field.name.clone(), Match::Exact(value))),
        (_, value) => Some((field.name.clone(), value)),
    });
    Key { fields: fields.collect(), priority: key.priority }
}

fn call(info: &TableInfo, table: &Table, action: &Action) -> Result<Call, Status> {
    let declared = info.actions.iter().find(|declared| declared.name == action.name);
    let index = table.actions.iter().position(|own| own.name == action.name);
    let (declared, index) = declared.zip(index).ok_or_else(|| Status::internal("an action was not checked"))?;
    Ok(Call { action: index, params: declared.params.iter().map(|param| action.params[&param.name]).collect() })
}

fn named_action(info: &TableInfo, table: &Table, call: &Call) -> Action {
    let name = table.actions[call.action].name.clone();
    let declared = info.actions.iter().find(|declared| declared.name == name).into_iter().flat_map(|a| &a.params);
    Action { params: declared.map(|param| param.name.clone()).zip(call.params.iter().copied()).collect(), name }
}

impl Installed {
    pub(super) fn write_table(&mut self, kind: update::Type, entry: &p4::TableEntry) -> Result<(), Status> {
        let info = self.loaded.schema.table_by_id(entry.table_id)?;
        let index = self.loaded.indexes[&info.id];
        let entries = self.pipeline.read_state().table(index);
        let table = entries.table();
        if entry.idle_timeout_ns != 0 || !entry.metadata.is_empty() {
            return Err(Status::unimplemented("entries cannot have an idle timeout or metadata"));
        }
        let (counter, meter) = (table.counter, table.meter.map(|(meter, _)| meter));
        if (entry.counter_data.is_some() && counter.is_none()) || (entry.meter_config.is_some() && meter.is_none()) {
            return Err(Status::invalid_argument(format!("{} has no such direct counter or meter", info.name)));
        }
        // A deletion needs no action, so a fault in that is reported only where it is used.
        let (key, call) = match self.loaded.schema.decode(entry) {
            Ok(decoded) => (decoded.key, call(info, table, &decoded.action)),
            Err(fault) => (info.decode_key(entry)?, Err(fault)),
        };
        let Some(key) = key else {
            if kind != update::Type::Modify {
                return Err(Status::invalid_argument("a default action can only be modified"));
            }
            if table.has_const_default {
                return Err(Status::permission_denied(format!("the default action of {} is constant", info.name)));
            }
            let call = if entry.action.is_some() { call? } else { table.initial_default.clone() };
            self.pipeline.change_table(index, |entries| entries.set_default(&call));
            return Ok(());
        };
        if table.const_entries.is_some() || table.key.is_empty() {
            return Err(Status::permission_denied(format!("the entries of {} cannot be changed", info.name)));
        }
        let key = row_key(info, &key);
        check_existence(kind, entries.find(&key).is_some())?;
        if kind == update::Type::Insert && entries.count() >= table.capacity {
            return Err(Status::resource_exhausted(format!("{} is full at {} entries", info.name, table.capacity)));
        }
        if kind == update::Type::Delete {
            self.pipeline.change_table(index, |entries| entries.remove(&key));
            return Ok(());
        }
        let (buckets, call) = (meter_cell(entry.meter_config)?, call?);
        let cell = self.pipeline.change_table(index, |entries| entries.insert(&key, &call));
        // A modified entry keeps its counts unless it names new ones, but its meter is always set (section 9.1.7).
        if let Some(counter) = counter.filter(|_| kind == update::Type::Insert || entry.counter_data.is_some()) {
            self.pipeline.state().set_counters(counter, cell..cell + 1, counter_cell(entry.counter_data));
        }
        if let Some(meter) = meter {
            self.pipeline.state().set_meters(meter, cell..cell + 1, buckets);
        }
        Ok(())
    }

    /// Table id 0 reads every table, and an empty key every entry.
    pub(super) fn read_tables(&self, query: &p4::TableEntry) -> Result<Vec<p4::TableEntry>, Status> {
        let (mut found, state) = (Vec::new(), self.pipeline.read_state());
        let infos = match query.table_id {
            0 => self.loaded.schema.tables(),
            id => std::slice::from_ref(self.loaded.schema.table_by_id(id)?),
        };
        for info in infos {
            let entries = state.table(self.loaded.indexes[&info.id]);
            let table = entries.table();
            let mut add = |row: Option<(RowKey, usize)>| {
                let (key, row) = row.map(|(key, row)| (named_key(info, &key), row)).unzip();
                let action = named_action(info, table, &entries.call(row));
                let is_const = if row.is_some() { table.const_entries.is_some() } else { table.has_const_default };
                let counter = table.counter.zip(row).filter(|_| query.counter_data.is_some());
                let meter = table.meter.zip(row).filter(|_| query.meter_config.is_some());
                let counter_data = counter.and_then(|(counter, row)| counter_data(state.counters(counter).get(row)?));
                let meter_config = meter.and_then(|((meter, _), row)| meter_config(state.meters(meter).get(row)?));
                let entry = self.loaded.schema.encode(&Entry { table: info.name.clone(), key, action })?;
                found.push(p4::TableEntry { is_const, counter_data, meter_config, ..entry });
                Ok::<_, Status>(())
            };
            if query.is_default_action {
                add(None)?;
            } else if query.r#match.is_empty() {
                let mut rows: Vec<_> = entries.rows().map(|row| (entries.key(row), row)).collect();
                rows.retain(|(key, _)| query.priority == 0 || query.priority == key.priority);
                rows.sort_unstable();
                rows.into_iter().map(Some).try_for_each(add)?;
            } else if let Some(key) = info.decode_key(query)?.map(|key| row_key(info, &key))
                && let Some(row) = entries.find(&key)
            {
                add(Some((key, row)))?;
            }
        }
        Ok(found)
    }
}
