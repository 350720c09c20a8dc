//! Arbitrary bytes as a GOAL schedule.

#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::check("trace", serde_json::json!({ "file": "t", "format": "goal" }), &[("t", input)]);
});
