//! Keys and actions, between P4Runtime's names and the program's indexes.

use homafab_p4runtime::proto::v1::{self as p4, table_action};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Key, Match, MatchKind, Status, TableInfo};

use crate::program::{Call, RowKey, Table};

/// An optional field is held as a ternary one, which is how p4c writes its constant entries.
pub(super) fn row_key(info: &TableInfo, key: &Key) -> RowKey {
    let fields = info.fields.iter().map(|(field, kind)| match (kind, *key.fields.get(&field.name)?) {
        (MatchKind::Optional, Match::Exact(value)) => Some(Match::Ternary(value, mask(field.width))),
        (_, value) => Some(value),
    });
    RowKey { fields: fields.collect(), priority: key.priority }
}

fn named_key(info: &TableInfo, key: &RowKey) -> Key {
    let fields = info.fields.iter().zip(&key.fields).filter_map(|((field, kind), value)| match (kind, (*value)?) {
        (MatchKind::Optional, Match::Ternary(value, _)) => Some((field.name.clone(), Match::Exact(value))),
        (_, value) => Some((field.name.clone(), value)),
    });
    Key { fields: fields.collect(), priority: key.priority }
}

/// An entry with only the fields that identify it. `None` is the default entry.
pub(super) fn encode_key(info: &TableInfo, key: Option<&RowKey>) -> p4::TableEntry {
    let Some(key) = key.map(|key| named_key(info, key)) else {
        return p4::TableEntry { table_id: info.id, is_default_action: true, ..Default::default() };
    };
    p4::TableEntry { table_id: info.id, r#match: info.encode_key(&key), priority: key.priority, ..Default::default() }
}

/// Checks an entry's direct action.
pub(super) fn decode_call(info: &TableInfo, table: &Table, entry: &p4::TableEntry) -> Result<Call, Status> {
    let action = info.decode_action(entry)?;
    let declared = info.actions.iter().find(|declared| declared.name == action.name);
    let index = table.actions.iter().position(|own| own.name == action.name);
    let (declared, index) = declared.zip(index).ok_or_else(|| Status::internal("an action was not checked"))?;
    Ok(Call { action: index, params: declared.params.iter().map(|param| action.params[&param.name]).collect() })
}

/// An entry that has only this action, to be decoded as a table's own.
pub(super) fn with_action(action: Option<&p4::Action>) -> p4::TableEntry {
    let action = action.map(|action| p4::TableAction { r#type: Some(table_action::Type::Action(action.clone())) });
    p4::TableEntry { action, ..Default::default() }
}

/// A table without a default does nothing on a miss. That reads as `NoAction`, or as no action if it lacks that.
pub(super) fn encode_call(info: &TableInfo, table: &Table, call: &Call) -> Option<p4::TableAction> {
    let named = |name: &str| info.actions.iter().find(|declared| declared.name == name);
    let declared = named(&table.actions[call.action].name).or_else(|| named("NoAction"))?;
    let params = declared.params.iter().map(|param| param.name.clone()).zip(call.params.iter().copied()).collect();
    info.encode_action(&Action { name: declared.name.clone(), params }).ok()
}
