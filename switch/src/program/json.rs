//! The parts of BMv2's JSON format that the switch reads (behavioral-model, docs/JSON_format.md).

use serde::Deserialize;
use serde_json::{Value, json};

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
    #[serde(default)]
    pub parse_vsets: Vec<ValueSet>,
    /// What each digest holds.
    #[serde(default)]
    pub learn_lists: Vec<FieldList>,
    #[serde(default)]
    pub field_aliases: Vec<(String, FieldRef)>,
    #[serde(default)]
    pub extern_instances: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct ValueSet {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct HeaderType {
    pub name: String,
    /// A name, a width or `"*"`, and perhaps whether it is signed.
    pub fields: Vec<Vec<Value>>,
    pub max_length: Option<u32>,
    /// P4-14's way to give the bits of the variable field.
    #[serde(default)]
    pub length_exp: Value,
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

/// The fields of a digest, or those that a clone or a packet on a further pass keeps.
#[derive(Deserialize)]
pub(super) struct FieldList {
    #[serde(default)]
    pub name: String,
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
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: Option<String>,
    pub mask: Option<String>,
    pub next_state: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Deparser {
    pub order: Vec<String>,
    #[serde(default)]
    pub primitives: Vec<Primitive>,
}

/// Counters, meters or registers.
#[derive(Default, Deserialize)]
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
    /// The registers that hold this one's bits above the lowest 128, by index.
    #[serde(skip)]
    pub upper_parts: Vec<usize>,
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
    /// Only the old type `ipv4` has none.
    #[serde(default)]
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
    #[serde(default)]
    pub source_info: Option<SourceInfo>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct SourceInfo {
    pub filename: String,
    pub line: u64,
    pub source_fragment: String,
}

#[derive(Deserialize)]
pub(super) struct Pipeline {
    pub name: String,
    pub init_table: Option<String>,
    pub tables: Vec<Table>,
    pub conditionals: Vec<Conditional>,
    #[serde(default)]
    pub action_profiles: Vec<ActionProfile>,
    #[serde(default)]
    pub action_calls: Vec<ActionCall>,
}

#[derive(Deserialize)]
pub(super) struct ActionProfile {
    pub name: String,
    pub selector: Option<Selector>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Selector {
    pub algo: String,
    pub input: Vec<Value>,
}

/// A node that runs an action without a table.
#[derive(Deserialize)]
pub(super) struct ActionCall {
    pub name: String,
    pub action_id: u32,
    pub next_node: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct Table {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub max_size: Option<usize>,
    pub key: Vec<KeyField>,
    #[serde(default)]
    pub action_ids: Vec<u32>,
    /// Old compilers give only these names.
    #[serde(default)]
    pub actions: Vec<String>,
    pub action_profile: Option<String>,
    /// Old compilers put it here, and not in a profile.
    pub selector: Option<Selector>,
    #[serde(default)]
    pub support_timeout: bool,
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
    /// A header and a field, or for the match kind `valid` a header alone.
    pub target: Value,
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
    Valid { key: bool },
}

#[derive(Deserialize)]
pub(super) struct Conditional {
    pub name: String,
    pub expression: Value,
    pub true_next: Option<String>,
    pub false_next: Option<String>,
}

/// An operand that names a field.
pub(super) fn field(header: &str, name: &str) -> Value {
    json!({ "type": "field", "value": [header, name] })
}

pub(super) fn constant(value: u64) -> Value {
    json!({ "type": "hexstr", "value": format!("{value:#x}") })
}

impl Primitive {
    pub(super) fn new<const N: usize>(op: &str, parameters: [Value; N]) -> Self {
        Self { op: op.into(), parameters: parameters.into(), source_info: None }
    }
}

impl Call {
    pub(super) fn without_data(action_id: u32, action_const: bool) -> Self {
        Self { action_id, action_data: Vec::new(), action_const }
    }
}

impl Root {
    /// Adds an action with parameters of 32 bits, and returns its id.
    pub(super) fn add_action(&mut self, name: &str, parameters: &[&str], primitives: Vec<Primitive>) -> u32 {
        let id = self.actions.iter().map(|action| action.id.saturating_add(1)).max().unwrap_or(0);
        let runtime_data = parameters.iter().map(|name| Parameter { name: (*name).into(), bitwidth: 32 }).collect();
        self.actions.push(Action { name: name.into(), id, runtime_data, primitives });
        id
    }

    pub(super) fn header_type(&self, header: &str) -> Option<&HeaderType> {
        let header = self.headers.iter().find(|known| known.name == header)?;
        self.header_types.iter().find(|known| known.name == header.header_type)
    }
}
