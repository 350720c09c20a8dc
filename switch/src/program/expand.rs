//! Says in plainer JSON what would otherwise need operations of its own, in both the interpreter and the compiler.
//!
//! A table with an action profile becomes three. The control plane gives each member and each group a handle:
//!
//! ```text
//! t            the program's key  ->  $indirect(handle)
//! t$weights    handle             ->  pick = hash % total weight     (only with a selector)
//! t$members    handle, pick       ->  one of t's own actions         (a member's range of picks is its weight)
//! ```
//!
//! A table with idle timeouts gets a direct counter of its own, which the control plane watches. A register of more
//! than 128 bits becomes several.

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::json;

use super::json::{self, Call, Primitive, Root};
use super::upgrade::NOTHING;
use super::{LoadError, MAX_COMPUTED_WIDTH, Program, unsupported};

/// The name of the direct counters behind idle timeouts.
pub(super) const HITS: &str = "$hits";
/// The metadata that carries `handle` and `pick` from table to table.
const SELECTION: &str = "$selection";
const INDIRECT: &str = "$indirect";

/// What a table with an action profile has become. Actions and tables are given by index.
#[derive(Clone, Copy)]
pub(crate) struct Indirection {
    /// The action of each of its entries, which takes a handle.
    pub action: usize,
    /// Its first action takes a group's total weight.
    pub weights: Option<usize>,
    /// Its actions are the table's own, at the same indexes, and then one that does nothing.
    pub members: usize,
}

impl Program {
    pub(crate) fn indirection(&self, table: usize) -> Option<Indirection> {
        let table = &self.tables[table];
        let action = table.actions.iter().position(|action| action.name == INDIRECT)?;
        let part = |suffix| self.tables.iter().position(|other| other.name.strip_prefix(&table.name) == Some(suffix));
        // Malformed JSON can give two tables one name.
        let members = part("$members").filter(|members| self.tables[*members].actions.len() == table.actions.len())?;
        Some(Indirection { action, weights: part("$weights"), members })
    }
}

pub(super) fn expand(root: &mut Root) -> Result<(), LoadError> {
    let mut pipelines = std::mem::take(&mut root.pipelines);
    let mut has_profiles = false;
    for pipeline in &mut pipelines {
        let mut added = Vec::new();
        for table in &mut pipeline.tables {
            if let Some(name) = [&table.name].into_iter().chain(&table.actions).find(|name| is_reserved(name)) {
                return unsupported(format!("the name {name}"));
            }
            if table.support_timeout {
                let binding = Some(table.name.clone());
                root.counter_arrays.push(json::Array { name: HITS.into(), binding, ..json::Array::default() });
            }
            if matches!(table.kind.as_str(), "indirect" | "indirect_ws") {
                let profile =
                    pipeline.action_profiles.iter().find(|it| table.action_profile.as_ref() == Some(&it.name));
                let selector = profile.map_or(&table.selector, |profile| &profile.selector).clone();
                added.extend(expand_profile(root, table, selector));
                has_profiles = true;
            }
        }
        pipeline.tables.extend(added);
    }
    root.pipelines = pipelines;
    if has_profiles {
        let fields = ["handle", "pick"].map(|name| vec![name.into(), 32.into()]).into();
        let name = || SELECTION.to_owned();
        root.header_types.push(json::HeaderType { name: name(), fields, max_length: None, length_exp: json!(null) });
        root.headers.push(json::Header { name: name(), id: u32::MAX, header_type: name(), metadata: true });
    }
    split_registers(root)
}

fn is_reserved(name: &str) -> bool {
    name == INDIRECT || name.ends_with("$weights") || name.ends_with("$members")
}

/// Makes the table a plain one, and returns those that follow it.
fn expand_profile(root: &mut Root, table: &mut json::Table, selector: Option<json::Selector>) -> Vec<json::Table> {
    let selection = |name| json::field(SELECTION, name);
    let key = |name: &str, kind: &str| json::KeyField {
        name: None,
        match_type: kind.into(),
        target: json!([SELECTION, name]),
        mask: None,
    };
    let (argument, nothing) =
        (json!({ "type": "runtime_data", "value": 0 }), root.add_action(NOTHING, &[], Vec::new()));
    let part = |suffix: &str, key, actions: &[u32]| json::Table {
        name: format!("{}${suffix}", table.name),
        kind: "simple".into(),
        key,
        action_ids: [actions, &[nothing]].concat(),
        default_entry: Some(Call::without_data(nothing, false)),
        ..json::Table::default()
    };
    let members = json::Table {
        base_default_next: table.base_default_next.clone(),
        next_tables: table.next_tables.clone(),
        ..part("members", vec![key("handle", "exact"), key("pick", "range")], &table.action_ids)
    };
    let weights = selector.map(|json::Selector { algo, input }| {
        let name = format!("{}$hash", table.name);
        let hash =
            [selection("pick"), json::constant(0), json!({ "type": "calculation", "value": name }), argument.clone()];
        root.calculations.push(json::Calculation { name, algo, input });
        let pick =
            root.add_action("$pick", &["weight"], vec![Primitive::new("modify_field_with_hash_based_offset", hash)]);
        json::Table {
            base_default_next: Some(members.name.clone()),
            ..part("weights", vec![key("handle", "exact")], &[pick])
        }
    });

    let body = [[selection("handle"), argument], [selection("pick"), json::constant(0)]];
    table.action_ids.push(root.add_action(INDIRECT, &["handle"], body.map(|it| Primitive::new("assign", it)).into()));
    // Only a miss runs any other action in this table, and `$members` always hits.
    if table.next_tables.contains_key("__HIT__") || table.next_tables.contains_key("__MISS__") {
        table.base_default_next = table.next_tables.get("__MISS__").unwrap_or(&table.base_default_next).clone();
        table.next_tables.clear();
    }
    table.next_tables.insert(INDIRECT.into(), Some(weights.as_ref().unwrap_or(&members).name.clone()));
    table.kind = "simple".into();
    weights.into_iter().chain([members]).collect()
}

fn split_registers(root: &mut Root) -> Result<(), LoadError> {
    let registers = &mut root.register_arrays;
    for index in 0..registers.len() {
        let json::Array { bitwidth: width, size, .. } = registers[index];
        if width as usize > MAX_COMPUTED_WIDTH {
            let name = &registers[index].name;
            return unsupported(format!("the register {name}, which is wider than {MAX_COMPUTED_WIDTH} bits"));
        }
        registers[index].bitwidth = width.min(MAX_WIDTH);
        for below in (MAX_WIDTH..width).step_by(MAX_WIDTH as usize) {
            let (part, bitwidth) = (registers.len(), MAX_WIDTH.min(width - below));
            registers[index].upper_parts.push(part);
            registers.push(json::Array { size, bitwidth, ..json::Array::default() });
        }
    }
    Ok(())
}
