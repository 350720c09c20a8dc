//! Arbitrary bytes as a fabric's file: htsim's `.topo` if they start with `N`, and otherwise a list in YAML or JSON.

#![no_main]

use std::sync::LazyLock;

use homafab_lab::Experiment;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let name = if input.starts_with(b"N") { "fabric.topo" } else { "fabric.yaml" };
    std::fs::write(FOLDER.path().join(name), input).unwrap();
    let text = format!(
        "{{ backend: sim, transports: [homa], topology: {{ file: {name} }}, \
           traffic: [{{ pattern: permutation, sizes: 1KB, rounds: 1 }}] }}"
    );
    if let Err(error) = Experiment::parse(&text, &FOLDER.path().join("experiment.yaml")) {
        assert!(error.to_string().contains("experiment.yaml"), "{error}");
    }
});
