//! Arbitrary bytes as a file of sizes, and the cutoffs for whatever is read.

#![no_main]

use homafab_controller::{Interpolation, Kind, Plan, ReadOptions, Reading, Unit};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The last byte, so that a real file is a good seed.
    let Some((choices, file)) = input.split_last().map(|(last, rest)| (usize::from(*last), rest)) else { return };
    let mut options = ReadOptions::default();
    options.kind = [Some(Kind::Cdf), Some(Kind::List), None, Some(Kind::Histogram)][choices % 4];
    options.unit = [None, Some(Unit::Bytes), None, Some(Unit::Packets)][choices / 4 % 4];
    options.interpolation = [None, Some(Interpolation::Step), Some(Interpolation::Linear)][choices / 16 % 3];
    match Reading::read(file, &options) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(reading) => {
            let sizes = &reading.distribution;
            assert!(sizes.mean().is_finite() && sizes.mean() > 0.0, "{reading}");
            assert!((1..=sizes.max()).contains(&sizes.sample(0.5)), "{reading}");
            let plan = Plan::compute(sizes, 1 + (choices % 8) as u8, 10_000);
            let shares: f64 = plan.levels.iter().map(|level| level.byte_share).sum();
            assert!((shares - 1.0).abs() < 1e-6, "{plan:?}");
        }
    }
});
