//! The cutoff rule, against a search that tries every size in whole numbers.

use homafab_base::Cutoffs;
use homafab_controller::{Distribution, Plan, Rule, Segment};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::preset;

fn plan(sizes: &[(u64, u64)], priorities: u8, cap: u32) -> Plan {
    let segments = sizes.iter().map(|(size, count)| Segment::at(*size as f64, *count as f64));
    Plan::compute(&Distribution::new(segments).unwrap(), priorities, cap)
}

fn brute_force(sizes: &[(u64, u64)], priorities: u64, cap: u64) -> Vec<u32> {
    let unscheduled = |up_to: u64| {
        sizes.iter().filter(|(size, _)| *size <= up_to).map(|(size, count)| cap.min(*size) * count).sum::<u64>()
    };
    let (total, all) = (sizes.iter().map(|(size, count)| size * count).sum::<u64>(), unscheduled(u64::MAX));
    let longest = sizes.iter().map(|(size, _)| *size).max().unwrap();
    let straddles = longest > cap && unscheduled(cap) > 0;
    // The count of levels whose share is nearest to that of the bytes, and the larger of two as near.
    let allowed = (1 + u64::from(straddles)).min(priorities)
        ..=(priorities - u64::from(longest > cap)).max(priorities.min(2).min(1 + u64::from(straddles)));
    let levels = allowed.rev().min_by_key(|levels| (levels * total).abs_diff(priorities * all)).unwrap();
    let mut limits = Vec::new();
    for above in 1..levels {
        let reached = sizes
            .iter()
            .map(|(size, _)| *size)
            .filter(|size| unscheduled(*size) * levels >= all * above)
            .min()
            .unwrap();
        let limit = if above == 1 && straddles { reached.min(cap) } else { reached };
        if limit < longest.min(1_000_000) && !limits.contains(&(limit as u32)) {
            limits.push(limit as u32);
        }
    }
    limits
}

fn distributions() -> impl Strategy<Value = Vec<(u64, u64)>> {
    let rows = |sizes: BoxedStrategy<u64>, rows| prop::collection::vec((sizes, 1..1_000u64), rows);
    let any_size = (0.0..24.0f64).prop_map(|exponent| exponent.exp2() as u64).boxed();
    prop_oneof![
        rows(any_size.clone(), 1..2),
        rows((1_000_000..60_000_000u64).boxed(), 1..9),
        rows((1..3_000u64).boxed(), 1..40),
        rows(any_size, 2..40)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cutoffs_are_those_that_a_search_finds(sizes in distributions(), priorities in 1..=8u8, cap in 1..100_000u32) {
        let plan = plan(&sizes, priorities, cap);
        let limits: Vec<_> = plan.levels.iter().filter_map(|level| level.max_bytes).collect();
        prop_assert_eq!(limits, brute_force(&sizes, priorities.into(), cap.into()));
        prop_assert_eq!(plan.levels[0].level.get(), priorities - 1);
        prop_assert!((plan.levels.iter().map(|level| level.byte_share).sum::<f64>() - 1.0).abs() < 1e-9);
    }
}

#[test]
fn short_messages_never_share_a_level_with_the_start_of_bulk_ones() {
    let plan = plan(&[(50, 800), (500_000, 20)], 8, 5_800);
    assert_eq!((plan.unscheduled_levels, plan.cutoffs.0[7], plan.cutoffs.0[6]), (2, 5_800, Cutoffs::UNBOUNDED));
}

#[test]
fn the_presets_keep_the_means_of_the_full_tables_and_their_split_of_levels() {
    for (name, mean, levels) in
        [("w1", 189.2, 7), ("w2", 441.6, 6), ("w3", 2_927.7, 2), ("w4", 127_796.6, 2), ("w5", 2_564_689.7, 2)]
    {
        let plan = Plan::compute(&preset(name), 8, 10_000);
        assert!((plan.mean_bytes / mean - 1.0).abs() < 0.001, "{name}");
        assert_eq!(plan.unscheduled_levels, levels, "{name}: {plan:?}");
    }
}

#[test]
fn the_latency_rule_gives_short_calls_a_level_that_the_papers_rule_does_not() {
    let sizes = Distribution::new([Segment::at(256.0, 10.0), Segment::at(128_000.0, 1.0)]).unwrap();
    let is_apart = |rule: Rule| {
        let cutoffs = rule.plan(&sizes, 8, 200_000).cutoffs;
        cutoffs.level_for(256) > cutoffs.level_for(128_000)
    };
    assert!(!is_apart(Rule::Paper));
    assert!(is_apart(Rule::Latency));
}

#[test]
fn the_latency_rule_keeps_to_the_levels_that_there_are_and_leaves_some_for_grants() {
    for sizes in ["w1", "w2", "w3", "w4", "w5"].map(preset).into_iter().chain([Distribution::fixed(1 << 23)]) {
        for priorities in 1..=8 {
            let plan = Rule::Latency.plan(&sizes, priorities, 10_000);
            assert_eq!(plan.cutoffs.level_for(1).get(), priorities - 1);
            assert!(priorities < 3 || plan.unscheduled_levels < priorities.into(), "{plan:?}");
            assert!(priorities < 2 || plan.levels[0].max_bytes <= Some(1_250), "{plan:?}");
        }
    }
}
