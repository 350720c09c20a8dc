//! An attacker on the path between two UDP endpoints, with and without keys: sessions, proofs, sealed packets and runs.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| homafab_host::fuzz(script));
