//! `homafab schema`: every key of an experiment file, for an editor or for a reader.

use homafab_lab::Registry;
use serde_json::Value;

use crate::failure::Outcome;
use crate::output;

const INTRODUCTION: &str = "# Every key of an experiment

`homafab schema --format markdown` writes this page, from the types that read the file. Only `topology` and `traffic` are
required. [Experiments](experiments.md) explains the file, and the RTT and BDP that many defaults follow from. The defaults of
[RDMA](rdma.md#settings) and of [the other rivals](rivals.md#settings) are derived on their own pages.

A *size* is written as `50B`, `10KB` (10,000 bytes) or `256KiB`; a *rate* as `100Gbit`; and a *time* as `250ns`, `2ms` or `5s`.
";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// JSON Schema, with which an editor completes and checks a file
    Json,
    /// A reference to read
    Markdown,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab schema > experiment.schema.json\n  homafab schema --format markdown")]
pub(crate) struct Args {
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten()
}

/// Adds the kinds of value that a schema allows, each once.
fn add_kinds(schema: &Value, kinds: &mut Vec<String>) {
    let words = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    let mut own = Vec::from_iter(words.filter_map(Value::as_str).map(|word| format!("`{word}`")));
    own.extend(schema["title"].as_str().map(str::to_lowercase));
    if own.is_empty() {
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        own.extend(types.iter().filter_map(|name| match name.as_str()? {
            "array" if schema["items"].get("enum").is_some() => Some(format!("a list of {}", kind(&schema["items"]))),
            "array" => Some("list".into()),
            "object" => Some("map".into()),
            "string" => Some("text".into()),
            "boolean" => Some("`true`, `false`".into()),
            "null" => None,
            other => Some(other.into()),
        }));
    }
    for word in own {
        if !kinds.contains(&word) {
            kinds.push(word);
        }
    }
    for alternative in alternatives(schema) {
        add_kinds(alternative, kinds);
    }
}

fn kind(schema: &Value) -> String {
    let mut kinds = Vec::new();
    add_kinds(schema, &mut kinds);
    kinds.join(", ")
}

fn meaning(schema: &Value) -> String {
    match schema["description"].as_str() {
        Some(text) => Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|"),
        None => Vec::from_iter(alternatives(schema).map(meaning).filter(|text| !text.is_empty())).join(" "),
    }
}

/// The map of keys that a value is, or that each item of a list is.
fn inner(schema: &Value) -> Option<&Value> {
    let has_keys = |schema: &&Value| schema["properties"].is_object();
    [schema, &schema["items"], &schema["additionalProperties"]].into_iter().chain(alternatives(schema)).find(has_keys)
}

/// Writes a table of a map's keys, and then one for each map within it.
fn write_section(path: &str, schema: &Value, page: &mut String) {
    // What refers to another part, as `per_transport` does, is described there.
    let keys = || schema["properties"].as_object().into_iter().flatten().filter(|(_, key)| key.get("$ref").is_none());
    if keys().next().is_none() {
        return;
    }
    let title = if path.is_empty() { "At the top".into() } else { format!("`{path}`") };
    *page += &format!("\n## {title}\n\n| Key | Value | Meaning |\n|---|---|---|\n");
    for (name, key) in keys() {
        *page += &format!("| `{name}` | {} | {} |\n", kind(key), meaning(key));
    }
    for (name, key) in keys() {
        if let Some(inner) = inner(key) {
            write_section(format!("{path}.{name}").trim_start_matches('.'), inner, page);
        }
    }
}

pub(crate) fn run(args: &Args, registry: &Registry) -> Outcome {
    match args.format {
        Format::Json => Ok(output::json(&registry.schema())?),
        Format::Markdown => {
            let mut page = INTRODUCTION.to_owned();
            write_section("", &registry.schema(), &mut page);
            Ok(output::verbatim(page.as_bytes())?)
        }
    }
}
