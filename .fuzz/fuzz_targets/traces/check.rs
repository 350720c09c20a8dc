//! What must hold for every reader of traces: it names a cause, or else its trace runs to the end.

#[path = "../../../traces/tests/common/mod.rs"]
mod common;

use std::time::Duration;

use homafab_workload::{Census, Outcome, Servers};
use serde_json::Value;

/// Longer traces are read and not run, to keep the fuzzer fast.
const MAX_MESSAGES: u64 = 300;

/// With an odd length, the input gets a `duration`, which cuts it.
pub fn check(pattern: &str, keys: Value, files: &[(&str, &[u8])]) {
    let duration = (files[0].1.len() % 2 == 1).then_some(Duration::from_micros(50));
    match common::read(pattern, keys, files, duration) {
        Err(cause) => assert!(cause.contains(": ") || cause.contains("1 TiB"), "{cause}"),
        Ok(mut traffic) => {
            traffic.max_size = Some(2_000_000);
            let Some(census) = Census::of(&traffic, &Servers::default(), MAX_MESSAGES) else { return };
            let records = common::replay(traffic).records;
            assert_eq!(records.len() as u64, census.messages);
            assert!(records.iter().all(|record| record.outcome == Outcome::Completed));
        }
    }
}
