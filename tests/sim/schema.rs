//! `homafab schema`

use serde_json::Value;

use crate::common::race::{folder_with, read_json, run_in};
use crate::common::{finish, homafab};

/// Panics at a key that the schema does not have, and at a required one that is missing.
fn check_keys(schema: &Value, value: &Value, path: &str) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        let inner_schema = schema["properties"].get(key).unwrap_or_else(|| panic!("the schema lacks {path}.{key}"));
        check_keys(inner_schema, inner, &format!("{path}.{key}"));
    }
    for key in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(key.as_str().unwrap()).is_some(), "{path} lacks {key}");
    }
    for item in value.as_array().into_iter().flatten() {
        check_keys(&schema["items"], item, path);
    }
}

#[test]
fn the_manuals_reference_is_the_schemas_and_explains_every_key() {
    let page = finish(&mut homafab("schema --format markdown")).succeeded();
    assert!(
        page == include_str!("../../docs/reference.md"),
        "run `homafab schema --format markdown > docs/reference.md`"
    );
    let unexplained = Vec::from_iter(page.lines().filter(|line| line.contains("|  |")));
    assert!(unexplained.is_empty(), "{unexplained:#?}");
}

#[test]
fn the_schema_has_every_key_and_every_name() {
    let schema: Value = serde_json::from_str(&finish(&mut homafab("schema")).succeeded()).unwrap();
    let folder = folder_with(
        "backend: sim\ntopology: { leaves: 2, spines: 1, hosts_per_leaf: 2, link: 10Gbit, link_delay: 1us }\n\
         transports: [udp]\nduration: 10us\ncontroller: { cutoffs: w1 }\ntraffic:\n\
         - { pattern: gather, from: h2, sizes: w1, rate: 1/s, start: 0s, stop: 5us }\n\
         - { pattern: kv-cache, sizes: 1KB, compute: 1us, rounds: 1 }",
    );
    finish(&mut run_in(&folder, "--out out")).succeeded();
    check_keys(&schema, &read_json(&folder.path().join("out/results.json"))["experiment"], "");
    assert_eq!(schema["properties"]["transports"]["items"]["enum"].as_array().unwrap().len(), 21);
    assert_eq!(
        schema["properties"]["topology"]["properties"]["kind"]["enum"],
        serde_json::json!(["star", "leaf-spine", "fat-tree", "rail", "file"])
    );
}
