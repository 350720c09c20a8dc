//! Table entries to and from the wire, with the checks of the specification's section 9.1.

use std::collections::BTreeMap;

use tonic::Status;

use super::{FieldInfo, MatchKind, Schema, TableInfo};
use crate::proto::config::v1::action_ref::Scope;
use crate::proto::v1::field_match::{self, FieldMatchType};
use crate::proto::v1::{self as p4, table_action};
use crate::value::{decode, encode, mask};
use crate::{Action, Entry, Key, Match};

fn invalid<T>(message: String) -> Result<T, Status> {
    Err(Status::invalid_argument(message))
}

impl Schema {
    /// The wire form of an entry.
    pub fn encode(&self, entry: &Entry) -> Result<p4::TableEntry, Status> {
        let table = self.table(&entry.table)?;
        let mut encoded = p4::TableEntry {
            table_id: table.id,
            action: Some(table.encode_action(&entry.action)?),
            is_default_action: entry.key.is_none(),
            ..Default::default()
        };
        if let Some(key) = &entry.key {
            encoded.priority = key.priority;
            encoded.r#match = table.encode_key(key);
            if encoded.r#match.len() != key.fields.len() {
                return invalid(format!("table {} lacks a key field of {entry}", table.name));
            }
        }
        Ok(encoded)
    }

    /// Reads and checks an entry. The result does not depend on padding or on the order of fields.
    pub fn decode(&self, entry: &p4::TableEntry) -> Result<Entry, Status> {
        let table = self.table_by_id(entry.table_id)?;
        Ok(Entry { table: table.name.clone(), key: table.decode_key(entry)?, action: table.decode_action(entry)? })
    }
}

impl TableInfo {
    /// The wire form of those fields of a key that the table has.
    #[doc(hidden)]
    pub fn encode_key(&self, key: &Key) -> Vec<p4::FieldMatch> {
        let encoded = |(field, kind): &(FieldInfo, _)| Some(encode_match(field, *kind, *key.fields.get(&field.name)?));
        self.fields.iter().filter_map(encoded).collect()
    }

    /// Reads and checks an entry's key alone, as a deletion needs. `None` is the default action.
    pub fn decode_key(&self, entry: &p4::TableEntry) -> Result<Option<Key>, Status> {
        if entry.is_default_action {
            if !entry.r#match.is_empty() || entry.priority != 0 {
                return invalid("a default action takes no key and no priority".into());
            }
            return Ok(None);
        }
        match (self.has_priorities(), entry.priority) {
            (true, ..=0) => return invalid(format!("entries of {} need a priority above 0", self.name)),
            (false, ..=-1 | 1..) => return invalid(format!("entries of {} take no priority", self.name)),
            _ => {}
        }
        let mut fields = BTreeMap::new();
        for given in &entry.r#match {
            let Some((field, kind)) = self.fields.iter().find(|(field, _)| field.id == given.field_id) else {
                return invalid(format!("table {} has no key field with id {}", self.name, given.field_id));
            };
            if fields.insert(field.name.clone(), decode_match(field, *kind, given)?).is_some() {
                return invalid(format!("{} is in the key twice", field.name));
            }
        }
        match self.fields.iter().find(|(field, kind)| *kind == MatchKind::Exact && !fields.contains_key(&field.name)) {
            Some((field, _)) => invalid(format!("the key lacks its exact field {}", field.name)),
            None => Ok(Some(Key { fields, priority: entry.priority })),
        }
    }

    /// Reads and checks an entry's action alone.
    #[doc(hidden)]
    pub fn decode_action(&self, entry: &p4::TableEntry) -> Result<Action, Status> {
        let Some(table_action::Type::Action(call)) = entry.action.as_ref().and_then(|action| action.r#type.as_ref())
        else {
            return invalid("the entry has no direct action".into());
        };
        let Some(action) = self.actions.iter().find(|action| action.id == call.action_id) else {
            return invalid(format!("table {} has no action with id {}", self.name, call.action_id));
        };
        let (barred, place) =
            if entry.is_default_action { (Scope::TableOnly, "the default") } else { (Scope::DefaultOnly, "an entry") };
        if action.scope == barred {
            return Err(Status::permission_denied(format!("{} cannot be the action of {place}", action.name)));
        }
        if call.params.len() != action.params.len() {
            return invalid(format!("{} takes {} parameters", action.name, action.params.len()));
        }
        let mut params = BTreeMap::new();
        for param in &action.params {
            let Some(given) = call.params.iter().find(|given| given.param_id == param.id) else {
                return invalid(format!("{} lacks its parameter {}", action.name, param.name));
            };
            params.insert(param.name.clone(), decode(&given.value, param.width, &param.name)?);
        }
        Ok(Action { name: action.name.clone(), params })
    }

    /// The wire form of one of the table's actions.
    #[doc(hidden)]
    pub fn encode_action(&self, call: &Action) -> Result<p4::TableAction, Status> {
        let Some(action) = self.actions.iter().find(|action| action.name == call.name) else {
            return invalid(format!("table {} has no action {}", self.name, call.name));
        };
        let params = action.params.iter().map(|param| match call.params.get(&param.name) {
            Some(value) => Ok(p4::action::Param { param_id: param.id, value: encode(*value) }),
            None => invalid(format!("{} lacks its parameter {}", action.name, param.name)),
        });
        let call = p4::Action { action_id: action.id, params: params.collect::<Result<_, _>>()? };
        Ok(p4::TableAction { r#type: Some(table_action::Type::Action(call)) })
    }
}

fn encode_match(field: &FieldInfo, kind: MatchKind, value: Match) -> p4::FieldMatch {
    let encoded = match value {
        Match::Exact(value) if kind == MatchKind::Optional => {
            FieldMatchType::Optional(field_match::Optional { value: encode(value) })
        }
        Match::Exact(value) => FieldMatchType::Exact(field_match::Exact { value: encode(value) }),
        Match::Prefix(value, length) => {
            FieldMatchType::Lpm(field_match::Lpm { value: encode(value), prefix_len: length as i32 })
        }
        Match::Ternary(value, mask) => {
            FieldMatchType::Ternary(field_match::Ternary { value: encode(value), mask: encode(mask) })
        }
        Match::Range(low, high) => FieldMatchType::Range(field_match::Range { low: encode(low), high: encode(high) }),
    };
    p4::FieldMatch { field_id: field.id, field_match_type: Some(encoded) }
}

fn decode_match(field: &FieldInfo, kind: MatchKind, given: &p4::FieldMatch) -> Result<Match, Status> {
    let FieldInfo { name, width, .. } = field;
    let number = |bytes: &[u8]| decode(bytes, *width, name);
    let wildcard = || invalid(format!("{name} matches everything, so it must be left out of the key"));
    let stray_bits = || invalid(format!("{name} has bits set outside its prefix or mask"));
    match (kind, &given.field_match_type) {
        (MatchKind::Exact, Some(FieldMatchType::Exact(exact))) => Ok(Match::Exact(number(&exact.value)?)),
        (MatchKind::Optional, Some(FieldMatchType::Optional(exact))) => Ok(Match::Exact(number(&exact.value)?)),
        (MatchKind::Lpm, Some(FieldMatchType::Lpm(lpm))) => match (number(&lpm.value)?, lpm.prefix_len as u32) {
            (_, 0) => wildcard(),
            (_, length) if length > *width => invalid(format!("the prefix of {name} is longer than {width} bits")),
            (value, length) if value & mask(width - length) != 0 => stray_bits(),
            (value, length) => Ok(Match::Prefix(value, length)),
        },
        (MatchKind::Ternary, Some(FieldMatchType::Ternary(ternary))) => {
            match (number(&ternary.value)?, number(&ternary.mask)?) {
                (_, 0) => wildcard(),
                (value, mask) if value & !mask != 0 => stray_bits(),
                (value, mask) => Ok(Match::Ternary(value, mask)),
            }
        }
        (MatchKind::Range, Some(FieldMatchType::Range(range))) => match (number(&range.low)?, number(&range.high)?) {
            (0, high) if high == mask(*width) => wildcard(),
            (low, high) if low > high => invalid(format!("the range of {name} ends before it starts")),
            (low, high) => Ok(Match::Range(low, high)),
        },
        _ => invalid(format!("{name} needs a match of kind {kind:?}")),
    }
}
