//! Arbitrary bytes as Chakra's files: those of two ranks if `RANK` parts them, or else one that four ranks run.

#![no_main]

mod check;

use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.windows(4).position(|window| window == b"RANK") {
        Some(at) => check::check(
            "trace",
            json!({ "file": "t.0.et" }),
            &[("t.0.et", &input[..at]), ("t.1.et", &input[at + 4..])],
        ),
        None => check::check("trace", json!({ "file": "t.0.et", "ranks": 4 }), &[("t.0.et", input)]),
    }
});
