//! A table's key, default action and constant entries.

use std::collections::BTreeSet;

use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Match, MatchKind};

use super::{Lowering, hex};
use crate::program::expand::HITS;
use crate::program::{
    Address, Call, Format, KeyField, LoadError, RowKey, Table, TableAction, invalid, json, unsupported,
};

const MAX_KEY_FIELDS: usize = 64;
/// What BMv2 gives a table that has no size.
const DEFAULT_SIZE: usize = 1024;

fn call(table: &json::Table, call: &json::Call, actions: &[TableAction]) -> Result<Call, LoadError> {
    match table.action_ids.iter().position(|id| *id == call.action_id) {
        Some(action) if actions[action].widths.len() == call.action_data.len() => {
            let params = call.action_data.iter().zip(&actions[action].widths);
            let params = params.map(|(value, width)| Ok(hex(value)? & mask(*width)));
            Ok(Call { action, params: params.collect::<Result<_, LoadError>>()? })
        }
        _ => invalid(format!("an entry of {} has the wrong action or parameters", table.name)),
    }
}

/// `None` is a wildcard, which P4Runtime leaves out of the key.
fn constant_match(given: &json::ConstMatch, width: u32) -> Result<Option<Match>, LoadError> {
    Ok(match given {
        json::ConstMatch::Exact { key } => Some(Match::Exact(hex(key)? & mask(width))),
        json::ConstMatch::Valid { key } => Some(Match::Exact((*key).into())),
        json::ConstMatch::Lpm { prefix_length: 0, .. } => None,
        json::ConstMatch::Lpm { key, prefix_length } => {
            let length = width.min(*prefix_length);
            Some(Match::Prefix(hex(key)? & mask(width) & !mask(width - length), length))
        }
        json::ConstMatch::Ternary { key, mask: bits } => {
            let bits = hex(bits)? & mask(width);
            (bits != 0).then_some(Match::Ternary(hex(key)? & bits, bits))
        }
        json::ConstMatch::Range { start, end } => Some(Match::Range(hex(start)?, hex(end)?.min(mask(width))))
            .filter(|range| *range != Match::Range(0, mask(width))),
    })
}

impl Lowering<'_> {
    pub(super) fn table(&self, table: &json::Table, actions: &[(&json::Action, Address)]) -> Result<Table, LoadError> {
        if table.kind != "simple" {
            return unsupported(format!("the type {} of table {}", table.kind, table.name));
        }
        if table.key.len() > MAX_KEY_FIELDS {
            return unsupported(format!("the key of {}, with more than {MAX_KEY_FIELDS} fields", table.name));
        }
        let key = table.key.iter().map(|field| self.key_field(field)).collect::<Result<Vec<_>, _>>()?;
        let actions: Vec<_> = actions
            .iter()
            .map(|(action, address)| TableAction {
                name: action.name.clone(),
                address: *address,
                params: action.runtime_data.iter().map(|parameter| parameter.name.clone()).collect(),
                widths: action.runtime_data.iter().map(|parameter| parameter.bitwidth).collect(),
            })
            .collect();
        let Some(default) = &table.default_entry else { return invalid(format!("{} has no default", table.name)) };
        let initial_default = call(table, default, &actions)?;
        let mut lowered = Table {
            name: table.name.clone(),
            key,
            actions,
            initial_default,
            has_const_default: default.action_const,
            capacity: table.max_size.unwrap_or(DEFAULT_SIZE),
            ..Table::default()
        };
        let direct = |array: &json::Array| array.binding.as_ref() == Some(&table.name);
        let counter =
            |is_hits| self.root.counter_arrays.iter().position(|it| direct(it) && (it.name == HITS) == is_hits);
        (lowered.counter, lowered.hit_counter) = (counter(false), counter(true));
        if let Some(meter) = self.root.meter_arrays.iter().position(direct) {
            let target = self.root.meter_arrays[meter].result_target.as_ref();
            lowered.meter = Some((meter, target.map(|(header, field)| self.layout.scalar(header, field)).transpose()?));
        }
        lowered.format = Format::of(&lowered);

        let overlaps = lowered.has_priorities();
        let (mut entries, mut keys) = (Vec::new(), BTreeSet::new());
        for entry in table.entries.iter().flatten() {
            if entry.match_key.len() != lowered.key.len() {
                return invalid(format!("an entry of {} has the wrong number of key fields", table.name));
            }
            let fields = entry.match_key.iter().zip(&lowered.key).map(|(given, key)| constant_match(given, key.width));
            // In the JSON the smallest priority wins, and in P4Runtime the largest.
            let priority = if overlaps { i32::MAX - entry.priority.clamp(0, i32::MAX - 1) } else { 0 };
            let key = RowKey { fields: fields.collect::<Result<_, _>>()?, priority };
            let call = call(table, &entry.action_entry, &lowered.actions)?;
            let never_matches =
                key.fields.iter().any(|field| matches!(field, Some(Match::Range(low, high)) if low > high));
            if !never_matches && keys.insert(key.clone()) {
                entries.push((key, call));
            }
        }
        lowered.const_entries = table.entries.is_some().then_some(entries);
        Ok(lowered)
    }

    fn key_field(&self, key: &json::KeyField) -> Result<KeyField, LoadError> {
        let kind = match key.match_type.as_str() {
            "exact" => MatchKind::Exact,
            "lpm" => MatchKind::Lpm,
            "ternary" => MatchKind::Ternary,
            "range" => MatchKind::Range,
            "optional" => MatchKind::Optional,
            other => return unsupported(format!("the match kind {other}")),
        };
        let [header, field] = [0, 1].map(|at| key.target[at].as_str().unwrap_or_default());
        let name = key.name.clone().unwrap_or_else(|| format!("{header}.{field}"));
        let (field, mask) = (self.layout.scalar(header, field)?, key.mask.as_deref().map_or(Ok(u128::MAX), hex)?);
        Ok(KeyField { name, kind, slot: field.slot, width: field.width, mask })
    }
}
