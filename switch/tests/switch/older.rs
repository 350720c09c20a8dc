//! What older compilers write, and the rarer parts of BMv2's JSON.

use homafab_switch::stf::Outcome;
use serde_json::{Value, json};

use crate::tiny::*;

fn bytes(primitives: Vec<Value>) -> Value {
    program(json!([["x", 8], ["y", 8]]), primitives)
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

#[test]
fn p4_14s_primitives_compute() {
    let (x, y) = (|| field("a", "x"), || field("a", "y"));
    let cases = [
        ("add", "0f"),
        ("subtract", "09"),
        ("bit_and", "00"),
        ("bit_or", "0f"),
        ("bit_xor", "0f"),
        ("shift_left", "60"),
        ("shift_right", "01"),
    ];
    for (op, result) in cases {
        turns(&bytes(vec![primitive(op, [field("b", "x"), x(), y()])]), "0c03 ffff", &format!("0c03 {result}ff"));
    }
    turns(&bytes(vec![primitive("add_to_field", [x(), y()]), primitive("no_op", [])]), "ff03 0000", "0203 0000");
    turns(&bytes(vec![primitive("subtract_from_field", [x(), y()])]), "0103 0000", "fe03 0000");
    let headers = ["b", "a"].map(|name| json!({ "type": "header", "value": name }));
    turns(&bytes(vec![primitive("copy_header", headers)]), "0103 0000", "0103 0103");
}

#[test]
fn division_and_remainder_are_unsigned_and_zero_for_a_divisor_of_zero() {
    let set = |name, op| primitive("assign", [field("b", name), operation(op, field("a", "x"), field("a", "y"))]);
    let program = bytes(vec![set("x", "/"), set("y", "%")]);
    turns(&program, "fe07 ffff", "fe07 2402");
    turns(&program, "fe00 ffff", "fe00 0000");
}

#[test]
fn a_register_can_be_an_operand() {
    let cell = json!({ "type": "register", "value": ["total", hex(1)] });
    let add = primitive("assign", [cell.clone(), operation("+", cell.clone(), field("a", "x"))]);
    let mut program = bytes(vec![add, primitive("assign", [field("a", "y"), cell])]);
    program["register_arrays"] = json!([{ "name": "total", "size": 2, "bitwidth": 8 }]);
    assert_eq!(run(&program, "packet 0 05000000\npacket 0 06000000\nexpect 1 0505\nexpect 1 060b"), Outcome::Passed);
}

#[test]
fn a_table_may_match_on_validity_name_its_actions_and_lack_a_default() {
    let mut program = bytes(Vec::new());
    program["pipelines"][0] = json!({ "name": "ingress", "init_table": "t", "conditionals": [], "tables": [{
        "name": "t", "type": "simple", "key": [{ "match_type": "valid", "target": "b" }], "actions": ["work"],
        "next_tables": { "work": null },
    }] });
    assert_eq!(
        run(&program, "add t b:1 work()\npacket 2 010203\npacket 2 01020304\nexpect 0 010203$\nexpect 1 01020304$"),
        Outcome::Passed
    );
}

#[test]
fn multicast_is_asked_for_in_a_header_of_intrinsic_metadata() {
    let mut program = bytes(vec![primitive("modify_field", [field("intrinsic_metadata", "mcast_grp"), hex(5)])]);
    push(&mut program["header_types"], json!({ "name": "intrinsic", "fields": [["mcast_grp", 16]] }));
    push(
        &mut program["headers"],
        json!({ "name": "intrinsic_metadata", "id": 3, "header_type": "intrinsic", "metadata": true }),
    );
    let script =
        "mc_mgrp_create 5\nmc_node_create 0 2 3\nmc_node_associate 5 0\npacket 0 01020304\nexpect 2 01\nexpect 3 01";
    assert_eq!(run(&program, script), Outcome::Passed);
}

#[test]
fn no_error_has_the_number_that_the_program_gives_it() {
    let mut program = bytes(vec![primitive("assign", [field("a", "x"), field("standard_metadata", "parser_error")])]);
    program["errors"] = json!([["NoError", 1], ["PacketTooShort", 2]]);
    turns(&program, "0000 0000", "0100 0000");
    turns(&program, "0000 00", "0200 00");
}

#[test]
fn the_parser_shifts_and_finds_a_length_in_the_header_itself() {
    let mut program = bytes(Vec::new());
    push(&mut program["parsers"][0]["parse_states"][0]["parser_ops"], json!({ "op": "shift", "parameters": [2] }));
    turns(&program, "0102 0304 eeee 05", "0102 0304 05");

    let mut program = crate::tiny::program(json!([["kind", 8], ["length", 8], ["rest", "*"]]), Vec::new());
    program["header_types"][1]["max_length"] = json!(10);
    program["header_types"][1]["length_exp"] = operation("*", json!({ "type": "local", "value": 1 }), hex(8));
    program["deparsers"][0]["order"] = json!(["b", "a"]);
    turns(&program, "0a02aaaa 0b01bb ff", "0b01bb 0a02aaaa ff");
}

#[test]
fn checksums_cover_a_whole_header_or_the_rest_of_their_own_and_the_deparser_runs_after_them() {
    let mut program = program(json!([["x", 16], ["sum", 16]]), Vec::new());
    program["calculations"] =
        json!([{ "name": "all", "algo": "csum16", "input": [{ "type": "header", "value": "a" }] }]);
    program["checksums"] =
        json!([{ "target": ["a", "sum"], "type": "ipv4" }, { "target": ["b", "x"], "calculation": "all" }]);
    program["deparsers"][0]["primitives"] = json!([primitive("assign", [field("b", "sum"), field("a", "sum")])]);
    turns(&program, "12340000 55555555", "1234edcb 0000edcb");
}

/// The CRCs' are the catalogue's check values, but for BMv2's own CRC-64. XXH64's is that of its reference code.
#[test]
fn each_hash_of_123456789_is_the_known_one() {
    let cases = [
        ("crc8_custom", 0xF4),
        ("crc16", 0xBB3D),
        ("crcCCITT", 0x29B1),
        ("crc32", 0xCBF4_3926),
        ("crc64_custom", 0x46A5_A938_8A5B_EFFE),
        ("xor32", 0x3D04_040C),
        ("bmv2_hash", 0x8CB8_41DB_40E6_AE83_u64),
    ];
    for (algo, hash) in cases {
        let arguments = [field("b", "x"), hex(0), json!({ "type": "calculation", "value": "h" }), hex(u64::MAX)];
        let mut program =
            program(json!([["x", 72]]), vec![primitive("modify_field_with_hash_based_offset", arguments)]);
        program["calculations"] = json!([{ "name": "h", "algo": algo, "input": [field("a", "x")] }]);
        turns(&program, &"313233343536373839".repeat(2), &format!("313233343536373839 {hash:018x}"));
    }
}

#[test]
fn an_assertion_in_the_parser_fails_the_script_only_if_it_is_false() {
    let mut program = bytes(Vec::new());
    let mut assume = primitive("assume", [field("a", "x")]);
    assume["source_info"] = json!({ "filename": "t.p4", "line": 7, "source_fragment": "assume(x)" });
    push(&mut program["parsers"][0]["parse_states"][0]["parser_ops"], primitive("primitive", [assume]));
    turns(&program, "0100 0000", "0100 0000");
    assert_eq!(run(&program, "packet 0 00000000"), Outcome::Failed("line 1: t.p4:7: assume(x) failed".into()));

    let mut switch = crate::bench::bare_switch();
    switch.load_json(&serde_json::to_vec(&program).unwrap()).unwrap();
    switch.receive(Default::default(), homafab_base::Port(2), &[0; 4], &mut |_, _, _| {});
    assert_eq!(switch.counts().pipeline_drops, 1);
}
