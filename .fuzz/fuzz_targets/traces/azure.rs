//! Arbitrary bytes as Azure's requests.

#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::check(
        "inference",
        serde_json::json!({ "file": "t", "format": "azure", "layers": 2, "tensor_parallel": 2 }),
        &[("t", input)],
    );
});
