//! The parts of BMv2's JSON format that the switch reads (behavioral-model, docs/JSON_format.md).

use serde::Deserialize;
use serde_json::Value;

/// A header and one of its fields.
pub(super) type FieldRef = (String, String);

#[derive(Deserialize)]
pub(super) struct Root {
    pub header_types: Vec<HeaderType>,
    pub headers: Vec<Header>,
    #[serde(default)]
    pub header_stacks: Vec<HeaderGroup>,
    #[serde(default)]
    pub header_union_types: Vec<UnionType>,
    #[serde(default)]
    pub header_unions: Vec<HeaderGroup>,
    #[serde(default)]
    pub header_union_stacks: Vec<UnionStack>,
    #[serde(default)]
    pub field_lists: Vec<FieldList>,
    #[serde(default)]
    pub errors: Vec<(String, u32)>,
    pub parsers: Vec<Parser>,
    pub deparsers: Vec<Deparser>,
    #[serde(default)]
    pub counter_arrays: Vec<Array>,
    #[serde(default)]
    pub meter_arrays: Vec<Array>,
    #[serde(default)]
    pub register_arrays: Vec<Array>,
    #[serde(default)]
    pub calculations: Vec<Calculation>,
    #[serde(default)]
    pub checksums: Vec<Checksum>,
    pub actions: Vec<Action>,
    pub pipelines: Vec<Pipeline>,
    /// Among these are the kinds of object that the switch must refuse.
    #[serde(flatten)]
    pub other: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct HeaderType {
    pub name: String,
    /// A name, a width or `"*"`, and perhaps whether it is signed.
    pub fields: Vec<Vec<Value>>,
    pub max_length: Option<u32>,
}

#[derive(Deserialize)]
pub(super) struct Header {
    pub name: String,
    pub id: u32,
    pub header_type: String,
    pub metadata: bool,
}

/// A stack or a union.
#[derive(Deserialize)]
pub(super) struct HeaderGroup {
    pub name: String,
    pub id: u32,
    pub header_ids: Vec<u32>,
}

#[derive(Deserialize)]
pub(super) struct UnionType {
    pub name: String,
    /// Each member's name and type.
    pub headers: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub(super) struct UnionStack {
    pub name: String,
    pub union_type: String,
    pub header_union_ids: Vec<u32>,
}

/// The metadata that a clone, or a packet on a further pass, keeps.
#[derive(Deserialize)]
pub(super) struct FieldList {
    pub id: u32,
    pub elements: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct Parser {
    pub init_state: String,
    pub parse_states: Vec<ParseState>,
}

#[derive(Deserialize)]
pub(super) struct ParseState {
    pub name: String,
    pub parser_ops: Vec<Primitive>,
    pub transition_key: Vec<Value>,
    pub transitions: Vec<Transition>,
}

#[derive(Deserialize)]
pub(super) struct Transition {
    pub value: Option<String>,
    pub mask: Option<String>,
    pub next_state: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Deparser {
    pub order: Vec<String>,
    #[serde(default)]
    pub primitives: Vec<Value>,
}

/// Counters, meters or registers.
#[derive(Deserialize)]
pub(super) struct Array {
    pub name: String,
    #[serde(default)]
    pub size: u64,
    /// The table of a direct counter or meter.
    pub binding: Option<String>,
    /// Where a direct meter leaves its colour.
    pub result_target: Option<FieldRef>,
    /// What a meter counts: `bytes` or `packets`.
    #[serde(rename = "type")]
    pub unit: Option<String>,
    /// Of a register.
    #[serde(default)]
    pub bitwidth: u32,
}

#[derive(Deserialize)]
pub(super) struct Calculation {
    pub name: String,
    pub algo: String,
    pub input: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct Checksum {
    pub target: FieldRef,
    pub calculation: String,
    pub verify: Option<bool>,
    pub update: Option<bool>,
    pub if_cond: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Action {
    pub name: String,
    pub id: u32,
    pub runtime_data: Vec<Parameter>,
    pub primitives: Vec<Primitive>,
}

#[derive(Deserialize)]
pub(super) struct Parameter {
    pub name: String,
    pub bitwidth: u32,
}

#[derive(Deserialize)]
pub(super) struct Primitive {
    pub op: String,
    pub parameters: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct Pipeline {
    pub name: String,
    pub init_table: Option<String>,
    pub tables: Vec<Table>,
    pub conditionals: Vec<Conditional>,
}

#[derive(Deserialize)]
pub(super) struct Table {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub max_size: usize,
    pub key: Vec<KeyField>,
    pub action_ids: Vec<u32>,
    pub base_default_next: Option<String>,
    /// By action name, or by `__HIT__` and `__MISS__`.
    pub next_tables: std::collections::HashMap<String, Option<String>>,
    pub default_entry: Option<Call>,
    pub entries: Option<Vec<ConstEntry>>,
}

#[derive(Deserialize)]
pub(super) struct KeyField {
    pub name: Option<String>,
    pub match_type: String,
    pub target: FieldRef,
    pub mask: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Call {
    pub action_id: u32,
    #[serde(default)]
    pub action_data: Vec<String>,
    #[serde(default)]
    pub action_const: bool,
}

#[derive(Deserialize)]
pub(super) struct ConstEntry {
    pub match_key: Vec<ConstMatch>,
    pub action_entry: Call,
    #[serde(default)]
    pub priority: i32,
}

#[derive(Deserialize)]
#[serde(tag = "match_type", rename_all = "lowercase")]
pub(super) enum ConstMatch {
    Exact { key: String },
    Lpm { key: String, prefix_length: u32 },
    Ternary { key: String, mask: String },
    Range { start: String, end: String },
}

#[derive(Deserialize)]
pub(super) struct Conditional {
    pub name: String,
    pub expression: Value,
    pub true_next: Option<String>,
    pub false_next: Option<String>,
}
