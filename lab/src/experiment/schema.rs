//! The JSON Schema of an experiment file, put together from the types that read it.

use serde_json::{Value, json};

use super::keys::side_by_side;
use super::{events, host_model, network, resolve, traffic};
use crate::catalog::{Catalog, Kind, Named, PER_TRANSPORT, keys_of, schema_of};

/// The schema of a key that some kinds have, and that may be a common key too. Its description names the kinds.
fn kinds_key<F: ?Sized>(key: &str, kinds: &Named<Kind<F>>, common: Option<&Value>) -> Value {
    // Kinds that describe it alike share one meaning.
    let mut meanings: Vec<(&Value, Vec<String>)> = Vec::new();
    for (name, own) in kinds.0.iter().filter_map(|(name, kind)| Some((name, kind.schema["properties"].get(key)?))) {
        match meanings.iter_mut().find(|(known, _)| *known == own) {
            Some((_, names)) => names.push(format!("`{name}`")),
            None => meanings.push((own, vec![format!("`{name}`")])),
        }
    }
    let described = meanings.into_iter().map(|(own, names)| {
        let mut own = own.clone();
        own["description"] =
            format!("({}) {}", names.join(", "), own["description"].as_str().unwrap_or_default()).into();
        own
    });
    let mut all = Vec::from_iter(common.cloned().into_iter().chain(described));
    if all.len() == 1 { all.remove(0) } else { json!({ "anyOf": all }) }
}

/// A map with common keys, and those of whichever kind its key `selector` names.
fn with_kinds<F: ?Sized>(common: &Value, selector: &str, meaning: &str, kinds: &Named<Kind<F>>) -> Value {
    let description = format!("{meaning} A key whose description begins with names in brackets is only for those.");
    let first = json!({ selector: { "description": description, "enum": kinds.names() } });
    let requirement = |(name, kind): &(&str, Kind<F>)| {
        let is_chosen = json!({ "properties": { selector: { "const": name } }, "required": [selector] });
        Some(json!({ "if": is_chosen, "then": { "required": kind.schema.get("required")? } }))
    };
    let mut schema = common.clone();
    schema["properties"] = side_by_side([first, common["properties"].clone()]);
    for key in kinds.0.iter().flat_map(|(_, kind)| keys_of(&kind.schema)) {
        schema["properties"][key] = kinds_key(key, kinds, common["properties"].get(key));
    }
    schema["additionalProperties"] = false.into();
    schema["allOf"] = kinds.0.iter().filter_map(requirement).collect();
    schema
}

pub(crate) fn schema(catalog: &Catalog) -> Value {
    let mut entry = with_kinds(&traffic::SCHEMA, "pattern", "Who sends to whom, and when.", &catalog.patterns);
    entry["required"] = json!(["pattern"]);
    let mut properties = json!({
        "topology": with_kinds(&network::SCHEMA, "kind", "Its shape. By default it follows from the other keys.", &catalog.topologies),
        "backend": { "description": "Where it runs, unless `--backend` says. The default is `netns`.", "enum": catalog.backends.names() },
        "transports": { "description": "The competitors. The default is `homa`, `tcp`, `tcp-prio`, and `tcp-bbr` live or `dctcp` simulated.", "type": "array", "items": { "enum": catalog.transports.names() } },
        "traffic": { "description": "What the hosts send: up to 32 entries, which run at once.", "type": "array", "items": entry },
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
