//! The smallest BMv2 JSON that runs: two headers, and one action that every packet gets before it goes to port 1.

use homafab_switch::stf::{self, Outcome};
use serde_json::{Value, json};

pub(crate) fn field(header: &str, name: &str) -> Value {
    json!({ "type": "field", "value": [header, name] })
}

pub(crate) fn hex(digits: impl std::fmt::LowerHex) -> Value {
    json!({ "type": "hexstr", "value": format!("{digits:#x}") })
}

pub(crate) fn operation(op: &str, left: Value, right: Value) -> Value {
    json!({ "type": "expression", "value": { "op": op, "left": left, "right": right } })
}

pub(crate) fn primitive<const N: usize>(op: &str, parameters: [Value; N]) -> Value {
    json!({ "op": op, "parameters": parameters.to_vec() })
}

/// `a` and `b` both have these fields. It has only what the oldest compilers wrote, and what BMv2 insists on.
pub(crate) fn program(fields: Value, mut primitives: Vec<Value>) -> Value {
    primitives.push(primitive("modify_field", [field("standard_metadata", "egress_spec"), hex(1)]));
    let standard =
        [("ingress_port", 9), ("packet_length", 32), ("egress_spec", 9), ("egress_port", 9), ("instance_type", 32)];
    let extract = |name| primitive("extract", [json!({ "type": "regular", "value": name })]);
    json!({
        "header_types": [{ "name": "standard", "fields": standard }, { "name": "own", "fields": fields }],
        "headers": [
            { "name": "standard_metadata", "id": 0, "header_type": "standard", "metadata": true },
            { "name": "a", "id": 1, "header_type": "own", "metadata": false },
            { "name": "b", "id": 2, "header_type": "own", "metadata": false },
        ],
        "parsers": [{ "init_state": "start", "parse_states": [{
            "name": "start", "parser_ops": [extract("a"), extract("b")], "transition_key": [],
            "transitions": [{ "value": "default", "next_state": null }],
        }] }],
        "deparsers": [{ "order": ["a", "b"] }],
        "actions": [{ "name": "work", "id": 0, "runtime_data": [], "primitives": primitives }],
        "pipelines": [
            {
                "name": "ingress", "init_table": "call", "tables": [], "conditionals": [],
                "action_calls": [{ "name": "call", "action_id": 0, "next_node": null }],
            },
            { "name": "egress", "init_table": null, "tables": [], "conditionals": [] },
        ],
    })
}

/// Runs an STF script as machine code and in the interpreter.
pub(crate) fn run(program: &Value, script: &str) -> Outcome {
    stf::run(&serde_json::to_vec(program).unwrap(), script)
}

/// Checks what leaves by port 1 for one packet. Both are in hexadecimal.
#[track_caller]
pub(crate) fn turns(program: &Value, packet: &str, into: &str) {
    assert_eq!(run(program, &format!("packet 0 {packet}\nexpect 1 {into} $")), Outcome::Passed);
}
