//! Arbitrary bytes as BMv2 JSON, and as edits to real programs. Whatever loads is then given packets, and
//! its machine code must agree with the interpreter.

#![no_main]

use std::sync::LazyLock;

use homafab_base::frame::IpHeader;
use homafab_base::{ByteSize, Port, Time};
use homafab_p4runtime::Target;
use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use homafab_switch::{PortConfig, Switch, Units, differential};
use serde_json::{Value, json};

/// A program, and the JSON pointer of each of its values.
struct Base(Value, Vec<String>);

fn list(value: &mut Value, at: String, pointers: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter_mut().zip(0..).for_each(|(item, index)| list(item, format!("{at}/{index}"), pointers))
        }
        Value::Object(fields) => {
            fields.remove("source_info");
            fields.iter_mut().for_each(|(key, field)| list(field, format!("{at}/{key}"), pointers));
        }
        _ => {}
    }
    pointers.push(at);
}

static BASES: LazyLock<[Base; 2]> = LazyLock::new(|| {
    [include_str!("../../bmv2-tests/programs/features.json"), include_str!("../../p4src/compiled/homa.json")].map(
        |text| {
            let (mut program, mut pointers) = (serde_json::from_str(text).unwrap(), Vec::new());
            list(&mut program, String::new(), &mut pointers);
            Base(program, pointers)
        },
    )
});

/// Each edit is two bytes of place, a byte of kind and two bytes of argument.
fn edited(Base(original, pointers): &Base, edits: &[u8]) -> Value {
    let mut program = original.clone();
    for [a, b, kind, c, d] in edits.as_chunks().0.iter().take(8) {
        let [place, argument] = [[*a, *b], [*c, *d]].map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let pointer = &pointers[place % pointers.len()];
        let Some(value) = program.pointer_mut(pointer) else { continue };
        let key = |pointer: &str| pointer.rsplit('/').next().map(String::from);
        match (kind % 8, value) {
            (0, value) => {
                *value = [json!(null), json!([]), json!({}), json!("*"), json!(true), json!(-1)][argument % 6].clone()
            }
            (1, value) => *value = json!(argument),
            (2, value) => *value = json!((1u64 << (argument % 64)) - u64::from(d % 2)),
            (3, value) => *value = json!(format!("{}{:#x}", ["", "-"][usize::from(d % 2)], u128::MAX >> (c % 128))),
            (4, Value::Array(items)) if !items.is_empty() => drop(items.remove(argument % items.len())),
            (5, Value::Array(items)) if !items.is_empty() => items.push(items[argument % items.len()].clone()),
            // A value that stands under the same key elsewhere is likely to get past the first checks.
            (_, value) => {
                let mut others = pointers.iter().cycle().skip(argument % pointers.len());
                let other = others.find(|other| key(other) == key(pointer)).and_then(|other| original.pointer(other));
                *value = other.cloned().unwrap_or_default();
            }
        }
    }
    program
}

fn run(json: Vec<u8>, packet: &[u8]) {
    let p4_device_config = json.clone();
    let ports = (0..4).map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(1 << 16) }));
    let mut switch = Switch::new(ports, Units::Bmv2, 0);
    if switch
        .set_pipeline(ForwardingPipelineConfig { p4info: Some(Default::default()), p4_device_config, cookie: None })
        .is_err()
    {
        return;
    }
    let (address, mut homa) = ([10, 0, 0, 1].into(), Vec::new());
    IpHeader { src: address, dst: address, protocol: 146, tos: 2 }.build(&mut homa, |frame| frame.extend([0x10; 400]));
    let frames = [homa, packet.into(), [packet, &[1; 64]].concat()];
    for frame in &frames {
        switch.receive(Time::ZERO, Port(1), frame, &mut |_, _, _| {});
    }
    let counts = switch.counts();
    assert_eq!(counts.received + counts.copies, counts.sent + counts.dropped());
    differential::compare(&json, &frames, 20, 0).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'{', ..] => run(input.into(), &[]),
        [choices, rest @ ..] => {
            let (edits, packet) = rest.split_at(rest.len().min(usize::from(choices % 8 + 1) * 5));
            run(serde_json::to_vec(&edited(&BASES[usize::from(*choices >= 224)], edits)).unwrap(), packet);
        }
        [] => {}
    }
});
