//! The JSON Schema of an experiment file, put together from the types that read it.

use serde_json::{Value, json};

use super::keys::side_by_side;
use super::{events, host_model, network, resolve, traffic};
use crate::catalog::{Catalog, Kind, Named, PER_TRANSPORT, keys_of, schema_of};

/// A map with common keys, and those of whichever kind its key `selector` names.
fn with_kinds<F: ?Sized>(common: &Value, selector: &str, kinds: &Named<Kind<F>>) -> Value {
    let own = kinds.0.iter().rev().map(|(_, kind)| kind.schema["properties"].clone());
    let first = json!({ selector: { "enum": kinds.names() } });
    let requirement = |(name, kind): &(&str, Kind<F>)| {
        let is_chosen = json!({ "properties": { selector: { "const": name } }, "required": [selector] });
        Some(json!({ "if": is_chosen, "then": { "required": kind.schema.get("required")? } }))
    };
    let mut schema = common.clone();
    schema["properties"] = side_by_side([first].into_iter().chain(own).chain([common["properties"].clone()]));
    for (_, kind) in &kinds.0 {
        for key in keys_of(&kind.schema).into_iter().filter(|key| common["properties"].get(key).is_some()) {
            schema["properties"][key] = json!({ "anyOf": [schema["properties"][key], kind.schema["properties"][key]] });
        }
    }
    schema["additionalProperties"] = false.into();
    schema["allOf"] = kinds.0.iter().filter_map(requirement).collect();
    schema
}

pub(crate) fn schema(catalog: &Catalog) -> Value {
    let mut entry = with_kinds(&traffic::SCHEMA, "pattern", &catalog.patterns);
    entry["required"] = json!(["pattern"]);
    let mut properties = json!({
        "topology": with_kinds(&network::SCHEMA, "kind", &catalog.topologies),
        "backend": { "description": "Where it runs, unless `--backend` says.", "enum": catalog.backends.names() },
        "transports": { "description": "The competitors.", "type": "array", "items": { "enum": catalog.transports.names() } },
        "traffic": { "type": "array", "items": entry },
        "events": { "description": "What happens to links and switches during the run.", "type": "array", "items": *events::SCHEMA },
        "sweep": {
            "description": "Runs every combination of these values. Any key can be varied, written with dots: `topology.link`.",
            "type": "object",
            "additionalProperties": { "type": "array" },
        },
        "cases": {
            "description": "Runs each of these changes, which may have a `name`, at every point of the sweep.",
            "type": "array",
            "items": { "type": "object" },
        },
    });
    properties[host_model::KEY] = schema_of::<host_model::ModelKeys>();
    // It may also be a file's name, or `none`.
    properties[host_model::KEY]["type"] = json!(["object", "string"]);
    properties[PER_TRANSPORT] = json!({
        "description": "Settings for one transport alone, laid over those of the section that it shares with others.",
        "type": "object",
        "additionalProperties": false,
    });
    for (key, section) in &catalog.sections.0 {
        // Every key of a section has a default.
        properties[key] = side_by_side([section.schema.clone(), json!({ "required": [] })]);
        for reader in &section.readers {
            properties[PER_TRANSPORT]["properties"][reader] = json!({ "$ref": format!("#/properties/{key}") });
        }
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Homa Fabric experiment",
        "type": "object",
        "properties": side_by_side([properties, resolve::SCHEMA["properties"].clone()]),
        "required": ["topology", "traffic"],
        "additionalProperties": false,
    })
}
