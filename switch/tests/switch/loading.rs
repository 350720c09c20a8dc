//! Programs that the switch must refuse.

use homafab_p4runtime::Target;
use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use prost::Message;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::bench::*;

pub(crate) fn pipeline(p4_device_config: Vec<u8>) -> ForwardingPipelineConfig {
    ForwardingPipelineConfig {
        p4info: Some(P4Info::decode(homafab_p4src::P4INFO).unwrap()),
        p4_device_config,
        cookie: None,
    }
}

fn edited(pointer: &str, value: Value) -> ForwardingPipelineConfig {
    let mut program: Value = serde_json::from_slice(homafab_p4src::BMV2_JSON).unwrap();
    *program.pointer_mut(pointer).unwrap() = value;
    pipeline(serde_json::to_vec(&program).unwrap())
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_the_old_program_stays() {
    let mut bench = Bench::new();
    let cases = [
        ("/register_arrays/0/bitwidth", json!(4096), "the register idle_times"),
        ("/extern_instances", json!([{ "name": "aes0", "type": "Aes" }]), "the extern aes0 of type Aes"),
        ("/actions/0/primitives", json!([{ "op": "encrypt", "parameters": [] }]), "the primitive encrypt"),
        ("/calculations/0/algo", json!("toeplitz"), "the hash algorithm toeplitz"),
        ("/pipelines/0/conditionals/0/expression/value/op", json!("**"), "the operator **"),
        ("/pipelines/0/tables/0/type", json!("learning"), "the type learning of table"),
        ("/pipelines/0/init_table", json!("nowhere"), "there is no node nowhere"),
        ("/counter_arrays/0/size", json!(1u64 << 40), "counter cells"),
        ("/headers", json!("none"), "not BMv2 JSON"),
    ];
    for (pointer, value, name) in cases {
        let error = bench.controller.target().set_pipeline(edited(pointer, value)).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    assert_eq!(bench.pass(&udp(0, 100)).len(), 1);
}

#[test]
fn the_tutorials_wrapper_is_unwrapped() {
    let mut wrapped = vec![0x08, 1];
    prost::encoding::bytes::encode(3, &homafab_p4src::BMV2_JSON.to_vec(), &mut wrapped);
    assert!(bare_switch().set_pipeline(pipeline(wrapped)).is_ok());
}

#[test]
fn a_parser_that_loops_does_not_hang() {
    let mut switch = bare_switch();
    let forever =
        json!({ "name": "start", "parser_ops": [], "transition_key": [], "transitions": [{ "next_state": "start" }] });
    switch.set_pipeline(edited("/parsers/0/parse_states", json!([forever]))).unwrap();
    switch.receive(Default::default(), homafab_base::Port(1), &udp(0, 100), &mut |_, _, _| {});
    assert_eq!(switch.counts().pipeline_drops, 1);
}

fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            map.iter()
                .filter(|(key, _)| *key != "source_info")
                .for_each(|(key, value)| pointers(value, format!("{path}/{key}"), found));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{path}/{index}"), found))
        }
        _ => found.push(path),
    }
}

#[test]
fn a_program_with_any_one_value_changed_loads_or_is_refused_and_never_panics() {
    let program: Value = serde_json::from_slice(homafab_p4src::BMV2_JSON).unwrap();
    let mut places = Vec::new();
    pointers(&program, String::new(), &mut places);
    let odd = [json!(null), json!(0), json!(129), json!(u64::MAX), json!("*"), json!("-0x1"), json!([]), json!(true)];
    let (mut rng, mut loaded) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..300 {
        let borrowed = program.pointer(places.choose(&mut rng).unwrap()).unwrap();
        let value = if rng.random() { borrowed } else { odd.choose(&mut rng).unwrap() };
        let mut switch = bare_switch();
        if switch.set_pipeline(edited(places.choose(&mut rng).unwrap(), value.clone())).is_ok() {
            loaded += 1;
            let frame = homa(H1, 0, homafab_proto::wire::Content::Data(first(50)));
            switch.receive(Default::default(), homafab_base::Port(1), &frame, &mut |_, _, _| {});
        }
    }
    assert!((10..290).contains(&loaded), "{loaded}");
}
