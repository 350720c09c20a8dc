//! Rewrites what older compilers emit, P4-14's among them, as today's p4c would say it.
//!
//! Whatever is malformed is left as it is, and lowering then refuses it by name.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::json::{self, Call, Primitive, Root};

/// The action that a miss runs in a table without a default. No P4 name has a `$`.
pub(super) const NOTHING: &str = "$nothing";

/// The fields of `standard_metadata` that BMv2 does without if a program lacks them, and their widths today.
const OPTIONAL_METADATA: [(&str, u32); 11] = [
    ("enq_timestamp", 32),
    ("enq_qdepth", 19),
    ("deq_timedelta", 32),
    ("deq_qdepth", 19),
    ("ingress_global_timestamp", 48),
    ("egress_global_timestamp", 48),
    ("mcast_grp", 16),
    ("egress_rid", 16),
    ("checksum_error", 1),
    ("parser_error", 32),
    ("priority", 3),
];

pub(super) fn upgrade(root: &mut Root) {
    complete_standard_metadata(root);
    spell_out_ipv4_checksums(root);
    upgrade_parser(root);
    root.actions.iter_mut().flat_map(|action| &mut action.primitives).for_each(upgrade_primitive);
    upgrade_tables(root);
}

fn complete_standard_metadata(root: &mut Root) {
    let Some(name) = root.header_type("standard_metadata").map(|known| known.name.clone()) else { return };
    for known in root.header_types.iter_mut().filter(|known| known.name == name) {
        for (name, width) in OPTIONAL_METADATA {
            if !known.fields.iter().any(|field| field.first().is_some_and(|own| own == name)) {
                known.fields.push(vec![name.into(), width.into()]);
            }
        }
    }
}

/// A checksum of the type `ipv4` is over all the other fields of its header.
fn spell_out_ipv4_checksums(root: &mut Root) {
    let mut checksums = std::mem::take(&mut root.checksums);
    for checksum in checksums.iter_mut().filter(|checksum| checksum.calculation.is_empty()) {
        let (header, target) = &checksum.target;
        let fields = root.header_type(header).into_iter().flat_map(|known| &known.fields);
        let names = fields.filter_map(|field| field.first()?.as_str()).filter(|name| name != target);
        let input = names.map(|name| json::field(header, name)).collect();
        checksum.calculation = format!("{header}.{target}$sum");
        root.calculations.push(json::Calculation { name: checksum.calculation.clone(), algo: "csum16".into(), input });
    }
    root.checksums = checksums;
}

/// Makes a `length_exp`, which reads its own header's fields by number, read them ahead in the packet.
fn look_ahead(expression: &mut Value, widths: &[u64]) {
    let position = expression["value"].as_u64().filter(|_| expression["type"] == "local");
    if let Some((width, before)) = position.and_then(|at| widths.get(..=at.try_into().ok()?)?.split_last()) {
        let offset = before.iter().copied().fold(0, u64::saturating_add);
        *expression = json!({ "type": "lookahead", "value": [offset, width] });
    } else if let Some(parts) = expression.as_object_mut() {
        parts.values_mut().for_each(|part| look_ahead(part, widths));
    }
}

/// How many variable bits P4-14's `extract` takes into a header or a stack, if that has any.
fn variable_length(root: &Root, target: &Value) -> Option<Value> {
    let mut header = target["value"].as_str()?;
    if target["type"] == "stack" {
        let first = root.header_stacks.iter().find(|stack| stack.name == header)?.header_ids.first()?;
        header = &root.headers.iter().find(|known| known.id == *first)?.name;
    }
    let known = root.header_type(header).filter(|known| !known.length_exp.is_null())?;
    let widths: Vec<_> = known.fields.iter().map_while(|field| field.get(1)?.as_u64()).collect();
    let mut length = known.length_exp.clone();
    look_ahead(&mut length, &widths);
    Some(length)
}

fn upgrade_parser(root: &mut Root) {
    let mut parsers = std::mem::take(&mut root.parsers);
    for op in parsers.iter_mut().flat_map(|parser| &mut parser.parse_states).flat_map(|state| &mut state.parser_ops) {
        match (op.op.as_str(), op.parameters.as_mut_slice()) {
            ("extract", [header]) => {
                if let Some(length) = variable_length(root, header) {
                    *op = Primitive::new("extract_VL", [header.take(), length]);
                }
            }
            ("shift", [bytes]) => {
                if let Some(bytes) = bytes.as_u64() {
                    *op = Primitive::new("advance", [json::constant(bytes.saturating_mul(8))]);
                }
            }
            ("verify", [_, error]) => {
                if let Some(number) = error.as_u64() {
                    *error = json::constant(number);
                }
            }
            _ => {}
        }
    }
    root.parsers = parsers;
}

fn upgrade_primitive(primitive: &mut Primitive) {
    let operator = match primitive.op.as_str() {
        "modify_field" => return primitive.op = "assign".into(),
        "copy_header" => return primitive.op = "assign_header".into(),
        "add_header_fast" => return primitive.op = "add_header".into(),
        "add" | "add_to_field" => "+",
        "subtract" | "subtract_from_field" => "-",
        "bit_and" => "&",
        "bit_or" => "|",
        "bit_xor" => "^",
        "shift_left" => "<<",
        "shift_right" => ">>",
        _ => return,
    };
    // `add_to_field(a, b)` is `add(a, a, b)`.
    if let [to, left, right] | [to @ left, right] = primitive.parameters.as_slice() {
        let result = json!({ "type": "expression", "value": { "op": operator, "left": left, "right": right } });
        *primitive = Primitive::new("assign", [to.clone(), result]);
    }
}

fn upgrade_tables(root: &mut Root) {
    let ids: HashMap<_, _> = root.actions.iter().map(|action| (action.name.clone(), action.id)).collect();
    let nothing = root.add_action(NOTHING, &[], Vec::new());
    for pipeline in &mut root.pipelines {
        pipeline.tables.extend(pipeline.action_calls.drain(..).map(|call| json::Table {
            name: call.name,
            kind: "simple".into(),
            action_ids: vec![call.action_id],
            default_entry: Some(Call::without_data(call.action_id, true)),
            base_default_next: call.next_node,
            ..json::Table::default()
        }));
        for table in &mut pipeline.tables {
            if table.action_ids.is_empty() {
                table.action_ids = table.actions.iter().map(|name| *ids.get(name).unwrap_or(&u32::MAX)).collect();
            }
            if table.default_entry.is_none() {
                table.action_ids.push(nothing);
                table.default_entry = Some(Call::without_data(nothing, false));
            }
            for key in table.key.iter_mut().filter(|key| key.match_type == "valid") {
                key.name = key.name.take().or_else(|| key.target.as_str().map(Into::into));
                (key.match_type, key.target) = ("exact".into(), json!([key.target, "$valid$"]));
            }
        }
    }
}
