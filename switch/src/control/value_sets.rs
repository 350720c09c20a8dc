//! The parser's value sets (P4Runtime specification, section 9.6).

use std::collections::BTreeSet;

use homafab_p4runtime::proto::config::v1::{self as info, P4Info};
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Schema, Status};

use super::Installed;
use super::calls::row_key;
use super::cells::require_modify;
use super::loaded::{mismatch, named, one_with_id, with_id};
use crate::program::Call;

/// A schema whose one table has the set's fields as its key, so that members are checked as entries are.
fn as_table(set: &info::ValueSet) -> Result<Schema, Status> {
    // The field of a set of plain bits has no name.
    let field = |field: &info::MatchField| info::MatchField { name: format!("field {}", field.id), ..field.clone() };
    let match_fields = set.r#match.iter().map(field).collect();
    let table = info::Table { preamble: set.preamble.clone(), match_fields, ..Default::default() };
    Schema::new(&P4Info { tables: vec![table], ..Default::default() })
}

impl Installed {
    /// A write replaces all the members.
    pub(super) fn write_value_set(&mut self, kind: update::Type, entry: &p4::ValueSetEntry) -> Result<(), Status> {
        require_modify(kind)?;
        let set = one_with_id(&self.loaded.p4info().value_sets, |it| &it.preamble, entry.value_set_id, "value set")?;
        let (schema, name, program) = (as_table(set)?, named(&set.preamble).1, &self.loaded.executable.program);
        let info = &schema.tables()[0];
        if entry.members.len() as i64 > set.size.into() {
            return Err(Status::resource_exhausted(format!("{name} has room for {} members", set.size)));
        }
        let tables = program.value_sets.iter().filter(|(own, _)| own == name).map(|(_, table)| *table);
        let widths = info.fields.iter().map(|(field, _)| field.width);
        if tables.clone().any(|table| !program.tables[table].key.iter().map(|field| field.width).eq(widths.clone())) {
            return Err(mismatch(name));
        }
        let mut keys = BTreeSet::new();
        for member in &entry.members {
            let (r#match, priority) = (member.r#match.clone(), info.has_priorities().into());
            let key = info.decode_key(&p4::TableEntry { r#match, priority, ..Default::default() })?.unwrap_or_default();
            if !keys.insert(row_key(info, &key)) {
                return Err(Status::already_exists(format!("a member is in {name} twice")));
            }
        }
        for table in tables {
            self.pipeline.change_table(table, |entries| {
                let old: Vec<_> = entries.rows().map(|row| entries.key(row)).collect();
                old.iter().for_each(|key| entries.remove(key));
                keys.iter().for_each(|key| _ = entries.insert(key, &Call::default()));
            });
        }
        self.value_sets.insert(entry.value_set_id, entry.members.clone());
        Ok(())
    }

    pub(super) fn read_value_sets(&self, query: &p4::ValueSetEntry) -> Result<Vec<Entity>, Status> {
        let sets = with_id(&self.loaded.p4info().value_sets, |it| &it.preamble, query.value_set_id, "value set")?;
        let entry = |value_set_id| {
            let members = self.value_sets.get(&value_set_id).cloned().unwrap_or_default();
            Entity::ValueSetEntry(p4::ValueSetEntry { value_set_id, members })
        };
        Ok(sets.iter().map(|set| entry(named(&set.preamble).0)).collect())
    }
}
