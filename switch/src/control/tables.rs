//! Table entries (P4Runtime specification, section 9.1).
#![allow(deprecated, reason = "controllers still use `controller_metadata`")]

use homafab_p4runtime::proto::v1::{self as p4, table_action, update};
use homafab_p4runtime::{Status, TableInfo};

use super::calls::{decode_call, encode_call, encode_key, row_key};
use super::cells::{counter_cell, counter_data, meter_cell, meter_config};
use super::{Installed, check_existence};
use crate::program::{Call, RowKey, Table};

/// A table's index in the program, and one of its rows or else its default entry.
pub(super) type EntryId = (usize, Option<usize>);

/// What a controller keeps with an entry. The switch only gives it back.
#[derive(Default, PartialEq)]
pub(super) struct Cookie {
    metadata: Vec<u8>,
    controller_metadata: u64,
}

impl Cookie {
    fn of(entry: &p4::TableEntry) -> Self {
        Self { metadata: entry.metadata.clone(), controller_metadata: entry.controller_metadata }
    }
}

/// Checks that an entry asks for nothing that its table lacks.
fn check_extras(info: &TableInfo, table: &Table, entry: &p4::TableEntry) -> Result<(), Status> {
    let fault = if entry.counter_data.is_some() && table.counter.is_none() {
        "has no direct counter"
    } else if entry.meter_config.is_some() && table.meter.is_none() {
        "has no direct meter"
    } else if entry.time_since_last_hit.is_some() {
        "cannot have its time_since_last_hit written"
    } else if entry.idle_timeout_ns < 0 {
        "cannot have a negative idle timeout"
    } else if entry.idle_timeout_ns > 0 && entry.is_default_action {
        "cannot have an idle timeout on its default entry"
    } else if entry.idle_timeout_ns > 0 && table.hit_counter.is_none() {
        "has no idle timeouts: set support_timeout in the P4 program"
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(format!("{} {fault}", info.name)))
}

/// Whether an entry passes a read's filters other than its key.
fn is_wanted(query: &p4::TableEntry, entry: &p4::TableEntry) -> bool {
    let action_id = |entry: &p4::TableEntry| match entry.action.as_ref().and_then(|action| action.r#type.as_ref()) {
        Some(table_action::Type::Action(action)) => action.action_id,
        _ => 0,
    };
    [0, action_id(entry)].contains(&action_id(query))
        && [0, entry.priority].contains(&query.priority)
        && [0, entry.controller_metadata].contains(&query.controller_metadata)
        && (query.metadata.is_empty() || query.metadata == entry.metadata)
}

impl Installed {
    pub(super) fn write_table(&mut self, kind: update::Type, entry: &p4::TableEntry) -> Result<(), Status> {
        let loaded = self.loaded.clone();
        let info = loaded.schema.table_by_id(entry.table_id)?;
        let (index, table) = loaded.table(info);
        if entry.is_const {
            return Err(Status::invalid_argument("is_const must be false in a write"));
        }
        let Some(key) = info.decode_key(entry)? else { return self.write_default(kind, info, table, entry) };
        if table.key.is_empty() {
            return Err(Status::invalid_argument(format!("{} has no key, so it has only a default entry", info.name)));
        }
        let is_only_for_cells = kind == update::Type::Modify
            && (entry.action.as_ref(), entry.idle_timeout_ns) == (None, 0)
            && Cookie::of(entry) == Cookie::default();
        if table.const_entries.is_some() && !is_only_for_cells {
            return Err(Status::permission_denied(format!("the entries of {} cannot be changed", info.name)));
        }
        let (key, entries) = (row_key(info, &key), self.pipeline.read_state().table(index));
        let old_row = entries.find(&key);
        check_existence(kind, old_row.is_some())?;
        if kind == update::Type::Insert && entries.count() >= table.capacity {
            return Err(Status::resource_exhausted(format!("{} is full at {} entries", info.name, table.capacity)));
        }
        if let (update::Type::Delete, Some(row)) = (kind, old_row) {
            self.pipeline.change_table(index, |entries| entries.remove(&key));
            self.cookies.remove(&(index, Some(row)));
            self.timers.forget(index, row);
            self.link_entry(index, row, None);
            return Ok(());
        }

        check_extras(info, table, entry)?;
        let buckets = meter_cell(entry.meter_config)?;
        // Nothing fails after the action has been checked, so a refused write changes nothing.
        let row = match old_row {
            Some(row) if entry.action.is_none() => row,
            _ => self.write_action(info, &key, entry)?,
        };
        self.keep_cookie((index, Some(row)), Cookie::of(entry));
        // A modified entry keeps its counts unless it names new ones, but its meter is always set (section 9.1.7).
        if let Some(counter) = table.counter.filter(|_| old_row.is_none() || entry.counter_data.is_some()) {
            self.pipeline.state().set_counters(counter, row..row + 1, counter_cell(entry.counter_data));
        }
        if let Some((meter, _)) = table.meter {
            self.pipeline.state().set_meters(meter, row..row + 1, buckets);
        }
        if table.hit_counter.is_some() {
            self.timers.set(index, row, entry.idle_timeout_ns as u64);
        }
        Ok(())
    }

    /// Adds an entry or changes its action. Returns its row.
    fn write_action(&mut self, info: &TableInfo, key: &RowKey, entry: &p4::TableEntry) -> Result<usize, Status> {
        let (index, table) = self.loaded.table(info);
        let Some(&(profile, indirection)) = self.loaded.indirect_tables.get(&index) else {
            let call = decode_call(info, table, entry)?;
            return Ok(self.pipeline.change_table(index, |entries| entries.insert(key, &call)));
        };
        let link = self.resolve(profile, entry.action.as_ref())?;
        let call = Call { action: indirection.action, params: [link.handle.into()].into() };
        let row = self.pipeline.change_table(index, |entries| entries.insert(key, &call));
        self.link_entry(index, row, Some(link));
        Ok(row)
    }

    fn write_default(
        &mut self,
        kind: update::Type,
        info: &TableInfo,
        table: &Table,
        entry: &p4::TableEntry,
    ) -> Result<(), Status> {
        let index = self.loaded.indexes[&info.id];
        if kind != update::Type::Modify {
            return Err(Status::invalid_argument("a default action can only be modified"));
        }
        if self.loaded.has_const_default(index) {
            return Err(Status::permission_denied(format!("the default action of {} is constant", info.name)));
        }
        check_extras(info, table, entry)?;
        let (call, cookie) = match entry.action {
            Some(_) => (decode_call(info, table, entry)?, Cookie::of(entry)),
            None => (table.initial_default.clone(), Cookie::default()),
        };
        self.pipeline.change_table(index, |entries| entries.set_default(&call));
        self.keep_cookie((index, None), cookie);
        Ok(())
    }

    fn keep_cookie(&mut self, id: EntryId, cookie: Cookie) {
        if cookie == Cookie::default() {
            self.cookies.remove(&id);
        } else {
            self.cookies.insert(id, cookie);
        }
    }

    /// An entry as it was written, with the counts, the meter and the age if `query` asks for them.
    pub(super) fn table_entry(&self, info: &TableInfo, row: Option<usize>, query: &p4::TableEntry) -> p4::TableEntry {
        let ((index, table), state) = (self.loaded.table(info), self.pipeline.read_state());
        let (entries, cookie) = (state.table(index), self.cookies.get(&(index, row)));
        let counter = table.counter.zip(row).filter(|_| query.counter_data.is_some());
        let meter = table.meter.zip(row).filter(|_| query.meter_config.is_some());
        let link = row.and_then(|row| self.profiles.action_of(index, row));
        let (timeout, age) = row.and_then(|row| self.timers.timeout_and_age(index, row)).unzip();
        let age = age.filter(|_| query.time_since_last_hit.is_some());
        p4::TableEntry {
            action: link.or_else(|| encode_call(info, table, &entries.call(row))),
            is_const: if row.is_some() { table.const_entries.is_some() } else { self.loaded.has_const_default(index) },
            counter_data: counter.and_then(|(counter, row)| counter_data(state.counters(counter).get(row)?)),
            meter_config: meter.and_then(|((meter, _), row)| meter_config(state.meters(meter).get(row)?)),
            metadata: cookie.map(|cookie| cookie.metadata.clone()).unwrap_or_default(),
            controller_metadata: cookie.map_or(0, |cookie| cookie.controller_metadata),
            idle_timeout_ns: timeout.unwrap_or(0) as i64,
            time_since_last_hit: age.map(|age| p4::table_entry::IdleTimeout { elapsed_ns: age as i64 }),
            ..encode_key(info, row.map(|row| entries.key(row)).as_ref())
        }
    }

    /// Table id 0 reads every table, and an empty key every entry.
    pub(super) fn read_tables(&self, query: &p4::TableEntry) -> Result<Vec<p4::TableEntry>, Status> {
        let infos = match query.table_id {
            0 => self.loaded.schema.tables(),
            id => std::slice::from_ref(self.loaded.schema.table_by_id(id)?),
        };
        let mut found = Vec::new();
        for info in infos {
            let entries = self.pipeline.read_state().table(self.loaded.indexes[&info.id]);
            let has_no_age = query.is_default_action || (query.table_id != 0 && entries.table().hit_counter.is_none());
            if has_no_age && query.time_since_last_hit.is_some() {
                return Err(Status::invalid_argument("only entries that can time out have a time_since_last_hit"));
            }
            let rows = if query.is_default_action {
                vec![None]
            } else if query.r#match.is_empty() {
                let mut rows: Vec<_> = entries.rows().collect();
                rows.sort_by_cached_key(|row| entries.key(*row));
                rows.into_iter().map(Some).collect()
            } else {
                info.decode_key(query)?
                    .and_then(|key| entries.find(&row_key(info, &key)))
                    .into_iter()
                    .map(Some)
                    .collect()
            };
            let all = rows.into_iter().map(|row| self.table_entry(info, row, query));
            found.extend(all.filter(|entry| is_wanted(query, entry)));
        }
        Ok(found)
    }
}
