//! Table entries, between P4Runtime's names and the program's indexes.

use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Action, Entry, Key, Match, MatchKind, Status, TableInfo};

use super::cells::{counter_cell, counter_data, meter_cell, meter_config};
use super::{Installed, check_existence};
use crate::program::{Call, RowKey, Table};

/// Whether a table of the P4Info is this table of the program.
pub(super) fn describes(info: &TableInfo, table: &Table) -> bool {
    let keys_agree = info.fields.iter().map(|(field, _)| field.width).eq(table.key.iter().map(|key| key.width));
    let actions_agree = info.actions.iter().all(|action| {
        let own = table.actions.iter().find(|own| own.name == action.name);
        own.is_some_and(|own| action.params.iter().map(|param| &param.width).eq(&own.widths))
    });
    info.name == table.name && keys_agree && actions_agree
}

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
    Ok(Call::new(index, declared.params.iter().map(|param| action.params[&param.name]).collect()))
}

fn named_action(info: &TableInfo, table: &Table, call: &Call) -> Action {
    let name = table.actions[call.action].name.clone();
    let declared = info.actions.iter().find(|declared| declared.name == name).into_iter().flat_map(|a| &a.params);
    Action { params: declared.map(|param| param.name.clone()).zip(call.params.iter().copied()).collect(), name }
}

impl Installed {
    pub(super) fn write_table(&mut self, kind: update::Type, entry: &p4::TableEntry) -> Result<(), Status> {
        let info = self.schema.table_by_id(entry.table_id)?;
        let table = &mut self.pipeline.program.tables[self.indexes[&info.id]];
        if entry.idle_timeout_ns != 0 || !entry.metadata.is_empty() {
            return Err(Status::unimplemented("entries cannot have an idle timeout or metadata"));
        }
        let (counter, meter) = (table.counter, table.meter.map(|(meter, _)| meter));
        if (entry.counter_data.is_some() && counter.is_none()) || (entry.meter_config.is_some() && meter.is_none()) {
            return Err(Status::invalid_argument(format!("{} has no such direct counter or meter", info.name)));
        }
        let decode_call = |table: &Table| call(info, table, &self.schema.decode(entry)?.action);
        let Some(key) = info.decode_key(entry)? else {
            if kind != update::Type::Modify {
                return Err(Status::invalid_argument("a default action can only be modified"));
            }
            if table.has_const_default {
                return Err(Status::permission_denied(format!("the default action of {} is constant", info.name)));
            }
            table.default = if entry.action.is_some() { decode_call(table)? } else { table.initial_default.clone() };
            return Ok(());
        };
        if table.has_const_entries || table.key.is_empty() {
            return Err(Status::permission_denied(format!("the entries of {} cannot be changed", info.name)));
        }
        let key = row_key(info, &key);
        check_existence(kind, table.get(&key).is_some())?;
        if kind == update::Type::Insert && table.rows().len() >= table.capacity {
            return Err(Status::resource_exhausted(format!("{} is full at {} entries", info.name, table.capacity)));
        }
        if kind == update::Type::Delete {
            table.remove(&key);
            return Ok(());
        }
        let buckets = meter_cell(entry.meter_config)?;
        let cell = table.insert(key, decode_call(table)?);
        // A modified entry keeps its counts unless it names new ones, but its meter is always set (section 9.1.7).
        if let Some(counter) = counter.filter(|_| kind == update::Type::Insert || entry.counter_data.is_some()) {
            self.pipeline.state().counters[counter][cell] = counter_cell(entry.counter_data);
        }
        if let Some(meter) = meter {
            self.pipeline.state().meters[meter][cell] = buckets;
        }
        Ok(())
    }

    /// Table id 0 reads every table, and an empty key every entry.
    pub(super) fn read_tables(&self, query: &p4::TableEntry) -> Result<Vec<p4::TableEntry>, Status> {
        let (mut found, state) = (Vec::new(), self.pipeline.read_state());
        let infos = match query.table_id {
            0 => self.schema.tables(),
            id => std::slice::from_ref(self.schema.table_by_id(id)?),
        };
        for info in infos {
            let table = &self.pipeline.program.tables[self.indexes[&info.id]];
            let mut add = |key: Option<&RowKey>, call: &Call| {
                let (key, action) = (key.map(|key| named_key(info, key)), named_action(info, table, call));
                let is_const = if key.is_some() { table.has_const_entries } else { table.has_const_default };
                let counter = table.counter.filter(|_| key.is_some() && query.counter_data.is_some());
                let meter = table.meter.filter(|_| key.is_some() && query.meter_config.is_some());
                let counter_data = counter.and_then(|counter| counter_data(state.counters[counter][call.cell]));
                let meter_config = meter.and_then(|(meter, _)| meter_config(state.meters[meter][call.cell]));
                let entry = self.schema.encode(&Entry { table: info.name.clone(), key, action })?;
                found.push(p4::TableEntry { is_const, counter_data, meter_config, ..entry });
                Ok::<_, Status>(())
            };
            if query.is_default_action {
                add(None, &table.default)?;
            } else if query.r#match.is_empty() {
                let wanted = |key: &RowKey| query.priority == 0 || query.priority == key.priority;
                table.rows().iter().filter(|(key, _)| wanted(key)).try_for_each(|(key, call)| add(Some(key), call))?;
            } else if let Some(key) = info.decode_key(query)?.map(|key| row_key(info, &key))
                && let Some(call) = table.get(&key)
            {
                add(Some(&key), call)?;
            }
        }
        Ok(found)
    }
}
