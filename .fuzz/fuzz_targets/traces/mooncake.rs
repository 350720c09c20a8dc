//! Arbitrary bytes as Mooncake's requests.

#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::check("inference", serde_json::json!({ "file": "t", "format": "mooncake", "layers": 2 }), &[("t", input)]);
});
