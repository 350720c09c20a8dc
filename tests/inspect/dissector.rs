//! `homafab dissector` in tshark, held to `homafab decode`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::common::{finish, homafab};
use crate::frames::*;

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/host-stack/proto/tests/captures");

/// Each field's values, as text.
type Fields = BTreeMap<String, Vec<String>>;

/// What only the dissector shows.
const EXTRA: [&str; 8] = ["rpc_id", "from_client", "understands_paths", "path", "payload", "session", "counter", "tag"];
/// What is in other layers of Wireshark's tree.
const OF_THE_FRAME: [&str; 5] = ["frame", "time", "src", "dst", "ecn"];

fn tshark(file: &Path, with_dissector: bool, arguments: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("homa.lua");
    std::fs::write(&script, finish(&mut homafab("dissector")).succeeded()).unwrap();
    let mut command = Command::new("tshark");
    // No preferences or plugins of the user's.
    command.env("HOME", folder.path()).env("WIRESHARK_CONFIG_DIR", folder.path());
    if with_dissector {
        command.arg("-X").arg(format!("lua_script:{}", script.display()));
    }
    let finished = finish(command.arg("-nr").arg(file).args(arguments.split_whitespace()));
    assert!(!finished.err.contains("Lua"), "{}", finished.err);
    finished.succeeded()
}

fn each(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |all| all.iter().collect())
}

/// Flattens one packet's subtree. Expert items have no value.
fn collect_dissected(name: &str, value: &Value, fields: &mut Fields) {
    match (value, name.strip_prefix("homa.")) {
        (Value::Array(all), _) => all.iter().for_each(|value| collect_dissected(name, value, fields)),
        (Value::Object(all), _) => all.iter().for_each(|(name, value)| collect_dissected(name, value, fields)),
        (Value::String(text), Some(name)) => {
            let text = match (name, text.as_str()) {
                ("cut" | "malformed", _) => return drop(fields.insert("error".into(), vec![])),
                ("cut_batch", _) | (_, "True") => "1",
                ("retransmit", "0" | "False") => return,
                (_, text) => text,
            };
            fields.entry(name.into()).or_default().push(text.into());
        }
        _ => {}
    }
}

/// Flattens one of `decode`'s objects into the dissector's terms.
fn collect_decoded(name: &str, value: &Value, fields: &mut Fields) {
    const TYPES: [&str; 10] =
        ["DATA", "GRANT", "RESEND", "RPC_UNKNOWN", "BUSY", "CUTOFFS", "FREEZE", "NEED_ACK", "ACK", "START_MSG"];
    let place = |all: &[&str], text: &str| all.iter().position(|known| *known == text);
    let text = match (value, name) {
        (Value::Null | Value::Bool(false), _) => return,
        (Value::Array(all), _) => return all.iter().for_each(|value| collect_decoded(name, value, fields)),
        (Value::Object(all), "ack" | "acks") => {
            return all.iter().for_each(|(name, value)| collect_decoded(&format!("ack.{name}"), value, fields));
        }
        (Value::Object(all), _) => return all.iter().for_each(|(name, value)| collect_decoded(name, value, fields)),
        (_, "error") => return drop(fields.insert("error".into(), vec![])),
        (Value::String(text), "type") => {
            let ours = place(&["TRIMMED", "PATHS", "SESSION"], text).map(|place| 0x90 + place);
            format!("{:#04x}", ours.unwrap_or_else(|| 0x10 + place(&TYPES, text).unwrap()))
        }
        (Value::String(text), "step") => place(&["", "challenge", "proof", "hello"], text).unwrap().to_string(),
        (Value::String(text), _) => text.clone(),
        (Value::Bool(true), _) => "1".into(),
        (Value::Number(number), _) => number.to_string(),
    };
    fields.entry(name.into()).or_default().push(text);
}

/// Returns how many packets both have found.
fn compare(file: &Path) -> usize {
    let out = tshark(file, true, "-T json --no-duplicate-keys");
    assert!(!out.contains("Lua Error"), "{:?}", out.lines().find(|line| line.contains("Lua Error")));
    let frames: Vec<Value> = serde_json::from_str(&out).unwrap();
    let decoded = decode(file);
    for (number, frame) in (1..).zip(&frames) {
        let dissected = frame["_source"]["layers"].get("homa").map(each).unwrap_or_default();
        let decoded: Vec<_> = decoded.iter().filter(|packet| packet["frame"] == number).collect();
        assert_eq!(dissected.len(), decoded.len(), "frame {number}: {frame:#} against {decoded:#?}");
        for (dissected, decoded) in dissected.into_iter().zip(decoded) {
            let (mut theirs, mut ours) = (Fields::new(), Fields::new());
            collect_dissected("", dissected, &mut theirs);
            collect_decoded("", decoded, &mut ours);
            ours.retain(|name, _| !OF_THE_FRAME.contains(&name.as_str()));
            // Of a header that is cut short, the dissector shows each field that is left.
            theirs.retain(|name, _| {
                !EXTRA.contains(&name.as_str()) && (ours.contains_key(name) || !ours.contains_key("error"))
            });
            if ours.contains_key("error") {
                ours.remove("sealed");
                theirs.remove("sealed");
            }
            // `decode` gives a RESEND of 36 bytes level 0.
            if decoded["type"] == "RESEND" && !theirs.contains_key("priority") {
                assert_eq!(decoded["length"], 100, "only one specimen has no priority");
                ours.remove("priority");
            }
            assert_eq!(theirs, ours, "frame {number}");
        }
    }
    decoded.len()
}

pub(crate) fn it_agrees_with_decode_at_any_snap_length() {
    let frames: Vec<_> =
        specimens().into_iter().map(|(frame, _)| frame).chain(wrappings()).chain(strangers()).collect();
    let snapped = [usize::MAX, 1_600, 128, 96, 90, 70, 64, 44]
        .into_iter()
        .flat_map(|length| frames.iter().map(move |it| (it, length)));
    assert!(compare(pcap(ETHERNET, snapped).path()) > 5 * frames.len());
}

pub(crate) fn it_agrees_with_decode_on_captures_of_linux() {
    for name in ["linux-ipv4.pcap", "linux-ipv6.pcapng", "linux-1mb-headers.pcap"] {
        assert!(compare(&Path::new(CAPTURES).join(name)) > 20, "{name}");
    }
}

pub(crate) fn other_traffic_is_left_alone() {
    let file = whole(ETHERNET, &strangers());
    let shown = |with_dissector| {
        let out = tshark(file.path(), with_dissector, "-P -V");
        out.lines().filter(|line| !line.contains("Protocols in frame")).map(String::from).collect::<Vec<_>>()
    };
    let plain = shown(false);
    assert!(plain.iter().any(|line| line.contains("Request Method: GET")), "{plain:#?}");
    assert_eq!(shown(true), plain);
}
