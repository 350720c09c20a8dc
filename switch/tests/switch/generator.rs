//! Random BMv2 JSON. It means nothing, but it loads, and it uses every operation at awkward widths and offsets.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const WIDTHS: [u64; 16] = [1, 2, 3, 7, 8, 8, 13, 16, 16, 32, 48, 63, 64, 65, 112, 128];
const HEADERS: [(&str, &str); 7] =
    [("a", "a"), ("b", "b"), ("c", "b"), ("v", "v"), ("w", "v"), ("s[0]", "s"), ("s[1]", "s")];
const STANDARD: [&str; 10] = [
    "ingress_port",
    "egress_port",
    "instance_type",
    "packet_length",
    "enq_qdepth",
    "deq_timedelta",
    "egress_global_timestamp",
    "egress_rid",
    "checksum_error",
    "parser_error",
];
/// How many fields of fixed width each header has, apart from its padding.
const FIELDS: usize = 4;
/// How many tables and conditions each control has, and how many states the parser.
const NODES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Parser,
    Ingress,
    Egress,
}

struct Generator {
    rng: ChaCha8Rng,
    block: Block,
    parameters: usize,
    /// Most programs do without these, so that their headers stay in the frame.
    moves_headers: bool,
    copies_packets: bool,
    actions: Vec<Value>,
}

fn typed(kind: &str, value: impl Into<Value>) -> Value {
    json!({ "type": kind, "value": value.into() })
}

fn hex(value: u128) -> Value {
    typed("hexstr", format!("{value:#x}"))
}

fn operation(op: &str, left: Value, right: Value) -> Value {
    typed("expression", json!({ "op": op, "left": left, "right": right }))
}

fn primitive<const N: usize>(op: &str, parameters: [Value; N]) -> Value {
    json!({ "op": op, "parameters": parameters.to_vec() })
}

impl Generator {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.rng).unwrap()
    }

    fn several(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..self.rng.random_range(least..=most)).map(|_| make(self)).collect()
    }

    fn header_type(&mut self, name: &str) -> Value {
        let widths = [(); FIELDS].map(|()| self.pick(&WIDTHS));
        let bits: u64 = widths.iter().sum();
        let mut fields: Vec<_> = widths
            .iter()
            .enumerate()
            .map(|(at, width)| json!([format!("f{at}"), width, self.rng.random_ratio(1, 5)]))
            .collect();
        fields.push(json!(["padding", bits.next_multiple_of(self.pick(&[8, 16])) - bits]));
        if name == "v" {
            fields.insert(self.pick(&[1, FIELDS + 1, FIELDS + 1]), json!(["rest", "*"]));
        }
        json!({ "name": name, "fields": fields, "max_length": bits / 8 + 26 })
    }

    fn field_name(&mut self) -> Value {
        let header = self.pick(&["a", "a", "a", "b", "b", "c", "v", "s[0]", "s[1]", "meta", "meta"]);
        json!([header, format!("f{}", self.rng.random_range(0..FIELDS))])
    }

    fn field(&mut self) -> Value {
        typed("field", self.field_name())
    }

    fn small(&mut self, most: u128) -> Value {
        operation("&", self.value(1), hex(most))
    }

    fn condition(&mut self, depth: u32) -> Value {
        match self.rng.random_range(0..8) {
            0 => operation("d2b", Value::Null, typed("field", json!([self.pick(&HEADERS).0, "$valid$"]))),
            1 if depth > 0 => {
                operation(self.pick(&["and", "or"]), self.condition(depth - 1), self.condition(depth - 1))
            }
            _ => operation(self.pick(&["==", "!=", "<", "<=", ">", ">="]), self.value(depth), self.value(depth)),
        }
    }

    fn value(&mut self, depth: u32) -> Value {
        let width = self.pick(&WIDTHS) as u128;
        match self.rng.random_range(0..if depth == 0 { 9 } else { 22 }) {
            0 => hex(self.rng.random::<u128>() >> (128 - width)),
            1 => hex(self.pick(&[0, 1, 2, u128::MAX >> (128 - width)])),
            2 if self.parameters > 0 => typed("runtime_data", self.rng.random_range(0..self.parameters)),
            2 if self.block == Block::Parser => typed("lookahead", json!([self.rng.random_range(0..40), width as u64])),
            3 => typed("field", json!(["standard_metadata", self.pick(&STANDARD)])),
            2 | 4..9 => self.field(),
            9..15 => operation(
                self.pick(&["+", "-", "*", "/", "%", "&", "|", "^"]),
                self.value(depth - 1),
                self.value(depth - 1),
            ),
            15 => operation(self.pick(&["<<", ">>"]), self.value(depth - 1), hex(width - 1)),
            16 => {
                let most = self.pick(&[7, 63, 255]);
                operation(self.pick(&["<<", ">>"]), self.value(depth - 1), self.small(most))
            }
            17 | 18 => operation(
                self.pick(&["two_comp_mod", "sat_cast", "usat_cast"]),
                self.value(depth - 1),
                hex(width.min(126)),
            ),
            19 => operation(self.pick(&["~", "-"]), Value::Null, self.value(depth - 1)),
            20 => operation("b2d", Value::Null, self.condition(depth - 1)),
            _ => {
                let mut choice = operation("?", self.value(depth - 1), self.value(depth - 1));
                choice["value"]["cond"] = self.condition(depth - 1);
                choice
            }
        }
    }

    fn header_primitive(&mut self) -> Value {
        let header = typed("header", self.pick(&HEADERS).0);
        match self.rng.random_range(0..5) {
            0 => primitive("add_header", [header]),
            1 => primitive("remove_header", [header]),
            2 => primitive(
                "assign_header",
                self.pick(&[["b", "c"], ["c", "b"], ["w", "v"]]).map(|it| typed("header", it)),
            ),
            3 => primitive("assign_VL", ["v", "w"].map(|it| typed("field", json!([it, "rest"])))),
            _ => primitive(self.pick(&["push", "pop"]), [typed("header_stack", "s"), hex(1)]),
        }
    }

    fn primitive(&mut self) -> Value {
        let standard = |name: &str| typed("field", json!(["standard_metadata", name]));
        let (list, is_ingress) = (hex(self.pick(&[0, 1])), self.block == Block::Ingress);
        match self.rng.random_range(0..24) {
            0 => primitive("count", [typed("counter_array", "counter"), self.small(1023)]),
            1 => primitive("register_read", [self.field(), typed("register_array", "register"), self.small(3)]),
            2 => primitive("register_write", [typed("register_array", "register"), self.small(3), self.value(2)]),
            3 => primitive("execute_meter", [typed("meter_array", "meter"), self.small(3), self.field()]),
            4 => primitive("modify_field_rng_uniform", [self.field(), self.value(0), self.value(0)]),
            5 | 6 => {
                let calculation = typed("calculation", self.pick(&["0", "1", "2"]));
                primitive(
                    "modify_field_with_hash_based_offset",
                    [self.field(), self.value(0), calculation, self.value(0)],
                )
            }
            7 => primitive("truncate", [self.small(511)]),
            8 => primitive("assign", [standard(self.pick(&["egress_spec", "priority", "mcast_grp"])), self.value(1)]),
            16 => {
                let values = typed("parameters_vector", vec![self.value(1), self.field()]);
                primitive("log_msg", [typed("string", "{} {}"), values])
            }
            17 if self.block == Block::Ingress => primitive("generate_digest", [hex(0), hex(1)]),
            18 if self.rng.random_ratio(1, 5) => primitive("assert", [self.condition(0)]),
            9..13 if self.moves_headers => self.header_primitive(),
            13..16 if self.copies_packets && self.block != Block::Parser => match (self.rng.random(), is_ingress) {
                (true, true) => primitive("clone_ingress_pkt_to_egress", [self.value(0), list]),
                (true, false) => primitive("clone_egress_pkt_to_egress", [self.value(0), list]),
                (false, _) => primitive(if is_ingress { "resubmit" } else { "recirculate" }, [list]),
            },
            _ => primitive("assign", [self.field(), self.value(3)]),
        }
    }

    /// Nearly always one of the next few. A rare step back makes a loop.
    fn next_node(&mut self, prefix: &str, from: usize) -> Value {
        let to =
            if self.block == Block::Parser && self.rng.random_ratio(1, 12) { 0 } else { from + self.pick(&[1, 1, 2]) };
        if to < NODES { json!(format!("{prefix}{to}")) } else { Value::Null }
    }

    fn state(&mut self, number: usize) -> Value {
        let extraction = match if self.rng.random_ratio(3, 4) { number } else { self.rng.random_range(0..6) } {
            0 => primitive("extract", [typed("regular", "a")]),
            1 => primitive("extract", [typed("regular", "b")]),
            2 => primitive("extract", [typed("regular", "c")]),
            3 => {
                let bits = self.pick(&[0x18, 0xF8, 0x1C]);
                primitive("extract_VL", [typed("regular", "v"), self.small(bits)])
            }
            _ => primitive("extract", [typed("stack", "s")]),
        };
        let mut ops = vec![extraction];
        ops.extend(self.several(0, 1, |this| match this.rng.random_range(0..8) {
            0 => primitive("advance", [this.small(0x38)]),
            1 => primitive("verify", [this.condition(0), hex(9)]),
            _ => primitive("primitive", [this.primitive()]),
        }));
        let transitions = [
            json!({ "type": "parse_vset", "value": "set", "next_state": self.next_node("state", number) }),
            json!({ "value": "0x01", "mask": "0x03", "next_state": self.next_node("state", number) }),
            json!({ "value": "default", "next_state": self.next_node("state", number) }),
        ];
        json!({ "name": format!("state{number}"), "parser_ops": ops, "transition_key": [self.field()], "transitions": transitions })
    }

    fn action(&mut self) -> Value {
        let parameters = self.several(0, 3, |this| json!({ "name": "p", "bitwidth": this.pick(&WIDTHS) }));
        self.parameters = parameters.len();
        let (id, primitives) = (self.actions.len(), self.several(1, 3, Self::primitive));
        self.actions
            .push(json!({ "name": id.to_string(), "id": id, "runtime_data": parameters, "primitives": primitives }));
        json!({ "action_id": id, "action_data": vec!["0x1"; std::mem::take(&mut self.parameters)] })
    }

    fn control(&mut self, name: &str, block: Block) -> Value {
        self.block = block;
        let (mut tables, mut conditionals) = (Vec::new(), Vec::new());
        for number in 0..NODES {
            let (node, [one, other]) = (format!("{name}{number}"), [(); 2].map(|()| self.next_node(name, number)));
            if self.rng.random_ratio(1, 3) {
                conditionals.push(
                    json!({ "name": node, "expression": self.condition(1), "true_next": one, "false_next": other }),
                );
                continue;
            }
            let key = self.several(0, 3, |this| {
                let (kind, mask) =
                    (this.pick(&["exact", "lpm", "ternary", "range"]), this.pick(&[None, None, Some("0x1d")]));
                json!({ "match_type": kind, "target": this.field_name(), "mask": mask })
            });
            let calls = self.several(1, 3, Self::action);
            let (kind, has_timeouts) =
                (self.pick(&["simple", "simple", "simple", "indirect_ws"]), self.rng.random::<bool>());
            tables.push(json!({
                "name": node, "type": kind, "max_size": 8, "action_profile": "profile", "support_timeout": has_timeouts,
                "key": key, "default_entry": calls[0],
                "action_ids": calls.iter().map(|call| &call["action_id"]).collect::<Vec<_>>(),
                "base_default_next": one, "next_tables": if self.rng.random() { json!({ "__HIT__": other }) } else { json!({}) },
            }));
        }
        let profiles = [json!({ "name": "profile", "selector": { "algo": "crc16", "input": [self.field()] } })];
        json!({
            "name": name, "init_table": format!("{name}0"), "tables": tables, "conditionals": conditionals,
            "action_profiles": profiles,
        })
    }

    fn calculation(&mut self, name: &str) -> Value {
        let mut input = Vec::new();
        for _ in 0..self.rng.random_range(1..4) {
            let header = self.pick(&["a", "b", "v", "meta"]);
            match self.rng.random_range(0..8) {
                0 => input.push(typed("field", json!(["v", "rest"]))),
                1 => input.push(json!({ "type": "hexstr", "value": "0xabcd", "bitwidth": self.pick(&[5, 16]) })),
                2 | 3 => input.push(self.field()),
                4 => input.push(typed("header", header)),
                _ => input
                    .extend(["f0", "f1", "f2", "f3", "padding"].map(|field| typed("field", json!([header, field])))),
            }
        }
        if self.rng.random_ratio(1, 4) {
            input.push(json!({ "type": "payload" }));
        }
        json!({ "name": name, "algo": self.pick(&["csum16", "csum16", "csum16", "crc16", "crc32", "xor16", "identity"]), "input": input })
    }
}

pub(crate) fn program(mut rng: ChaCha8Rng) -> Vec<u8> {
    let (moves_headers, copies_packets) = (rng.random_ratio(1, 3), rng.random_ratio(1, 3));
    let mut it =
        Generator { rng, block: Block::Parser, parameters: 0, moves_headers, copies_packets, actions: Vec::new() };
    let real: Value = serde_json::from_slice(include_bytes!("../../../benches/speed/forward.json")).unwrap();
    let mut types: Vec<_> = ["a", "b", "v", "s", "meta"].map(|name| it.header_type(name)).into();
    types.extend(
        real["header_types"].as_array().unwrap().iter().filter(|it| it["name"] == "standard_metadata").cloned(),
    );
    let headers = HEADERS.into_iter().chain([("meta", "meta"), ("standard_metadata", "standard_metadata")]).enumerate();
    let headers = headers.map(
        |(id, (name, kind))| json!({ "name": name, "id": id, "header_type": kind, "metadata": id >= HEADERS.len() }),
    );
    let states: Vec<_> = (0..NODES).map(|number| it.state(number)).collect();
    let pipelines = [it.control("ingress", Block::Ingress), it.control("egress", Block::Egress)];
    let mut order: Vec<_> = HEADERS.map(|(name, _)| name).into();
    if it.rng.random_ratio(1, 5) {
        order[it.rng.random_range(0..HEADERS.len())] = it.pick(&HEADERS).0;
    }
    let kept = if copies_packets { it.several(1, 3, Generator::field) } else { Vec::new() };
    let program = json!({
        "header_types": types,
        "headers": headers.collect::<Vec<_>>(),
        "header_stacks": [{ "name": "s", "id": 0, "header_ids": [5, 6] }],
        "field_lists": [{ "id": 1, "elements": kept }],
        "learn_lists": [{ "id": 1, "name": "digest", "elements": it.several(1, 3, Generator::field) }],
        "parse_vsets": [{ "name": "set" }],
        "errors": real["errors"],
        "parsers": [{ "init_state": "state0", "parse_states": states }],
        "deparsers": [{ "order": order }],
        "counter_arrays": [{ "name": "counter", "size": 700 }, { "name": "direct", "binding": "ingress0" }],
        "meter_arrays": [
            { "name": "meter", "size": 3, "type": "bytes" },
            { "name": "direct", "binding": "egress0", "type": "packets", "result_target": it.field_name() },
        ],
        "register_arrays": [{ "name": "register", "size": 3, "bitwidth": it.pick(&WIDTHS) }],
        "calculations": (["0", "1", "2"].map(|name| it.calculation(name))),
        "checksums": [{ "target": it.field_name(), "calculation": "0" }],
        "actions": it.actions,
        "pipelines": pipelines,
    });
    serde_json::to_vec(&program).unwrap()
}
