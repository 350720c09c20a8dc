//! Cutoffs and what they do, and the rule of the Homa paper (Montazeri et al., SIGCOMM 2018, section 3.4).

use homafab_base::{Cutoffs, Level};
use serde::Serialize;

use crate::{Distribution, latency_rule};

/// Keeps rounding in a sum from moving a cutoff to the next size.
const TOLERANCE: f64 = 1e-9;

/// How cutoffs follow from message sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// Each unscheduled level gets the same share of the bytes. See [`Plan::compute`].
    #[default]
    Paper,
    /// The mean slowdown that a queueing model predicts is the least.
    Latency,
}

impl Rule {
    /// The plan for these sizes on that many levels, where `unsched_bytes` of each message go without a grant.
    pub fn plan(self, sizes: &Distribution, priorities: u8, unsched_bytes: u32) -> Plan {
        match self {
            Self::Paper => Plan::compute(sizes, priorities, unsched_bytes),
            Self::Latency => {
                let cutoffs = latency_rule::cutoffs(sizes, Level::top_of(priorities), unsched_bytes);
                Plan::evaluate(sizes, cutoffs, unsched_bytes)
            }
        }
    }
}

/// What one unscheduled level carries.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, Serialize)]
#[non_exhaustive]
pub struct LevelShare {
    /// The level.
    pub level: Level,
    /// The shortest message that it takes.
    pub min_bytes: u32,
    /// The longest, or `None` for no limit.
    pub max_bytes: Option<u32>,
    /// Its share of all messages.
    pub message_share: f64,
    /// Its share of all unscheduled bytes.
    pub byte_share: f64,
}

/// Cutoffs, and what they do to a distribution of sizes.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The mean message size.
    pub mean_bytes: f64,
    /// How much of each message is sent without a grant.
    pub unsched_bytes: u32,
    /// The share of all bytes that are sent so.
    pub unscheduled_share: f64,
    /// How many levels they have. The levels below are for scheduled bytes.
    pub unscheduled_levels: usize,
    /// The cutoffs.
    pub cutoffs: Cutoffs,
    /// The unscheduled levels, highest first.
    pub levels: Vec<LevelShare>,
}

impl Plan {
    /// Splits `priorities` levels by the unscheduled share of bytes, and balances the unscheduled
    /// bytes across their levels.
    ///
    /// Each cutoff is the smallest size at which its level and those above have their share. Where
    /// sizes lie on both sides of `unsched_bytes`, there are at least two unscheduled levels and the
    /// first cutoff is at most that limit, so short messages never queue with the start of long ones.
    pub fn compute(sizes: &Distribution, priorities: u8, unsched_bytes: u32) -> Self {
        let (top, cap) = (Level::top_of(priorities), f64::from(unsched_bytes.max(1)));
        let (available, longest) = (top.index() + 1, sizes.max());
        let unscheduled = sizes.bytes_up_to(f64::INFINITY, cap);
        let has_scheduled = longest as f64 > cap;

        let by_share = (available as f64 * unscheduled / sizes.mean()).round() as usize;
        let least = if straddles(sizes, cap) { 2 } else { 1 };
        let levels = by_share.min(available - usize::from(has_scheduled)).max(least).min(available);

        Self::with_shares(sizes, priorities, unsched_bytes, &vec![1.0; levels])
    }

    /// The same with a split of one's own: an unscheduled level for each weight, from the top down, with that part of
    /// the unscheduled bytes.
    pub fn with_shares(sizes: &Distribution, priorities: u8, unsched_bytes: u32, weights: &[f64]) -> Self {
        let (top, cap) = (Level::top_of(priorities), f64::from(unsched_bytes.max(1)));
        let (unscheduled, longest) = (sizes.bytes_up_to(f64::INFINITY, cap), sizes.max());
        let sum = |weights: &[f64]| weights.iter().sum::<f64>();
        let mut limits: Vec<u64> = (1..weights.len())
            .map(|above| {
                let share = unscheduled * sum(&weights[..above]) / sum(weights) * (1.0 - TOLERANCE);
                first_size(longest, |size| sizes.bytes_up_to(size as f64, cap) >= share)
            })
            .collect();
        if let Some(first) = limits.first_mut().filter(|_| straddles(sizes, cap)) {
            *first = (cap as u64).min(*first);
        }
        // A size with several levels' worth of bytes cannot be split. The spare levels become scheduled.
        limits.dedup();
        limits.retain(|limit| *limit < longest.min(Cutoffs::UNBOUNDED.into()));
        let limits: Vec<u32> = limits.into_iter().map(|limit| limit as u32).collect();
        Self::evaluate(sizes, Cutoffs::from_limits(top, &limits), unsched_bytes)
    }

    /// What any cutoffs would do to these sizes.
    pub fn evaluate(sizes: &Distribution, cutoffs: Cutoffs, unsched_bytes: u32) -> Self {
        let cap = f64::from(unsched_bytes.max(1));
        let unscheduled = sizes.bytes_up_to(f64::INFINITY, cap);
        let share = |(level, lengths): (Level, std::ops::RangeInclusive<u32>)| {
            let max_bytes = Some(*lengths.end()).filter(|end| *end != u32::MAX);
            // The top level also takes whatever a file gave as zero bytes.
            let below = if *lengths.start() == 1 { -1.0 } else { f64::from(lengths.start() - 1) };
            let up_to = max_bytes.map_or(f64::INFINITY, f64::from);
            LevelShare {
                level,
                min_bytes: *lengths.start(),
                max_bytes,
                message_share: sizes.share_up_to(up_to) - sizes.share_up_to(below),
                byte_share: (sizes.bytes_up_to(up_to, cap) - sizes.bytes_up_to(below, cap)) / unscheduled,
            }
        };
        let levels: Vec<_> = cutoffs.ranges().into_iter().map(share).collect();
        let mean_bytes = sizes.mean();
        let unscheduled_share = unscheduled / mean_bytes;
        Self { mean_bytes, unsched_bytes, unscheduled_share, unscheduled_levels: levels.len(), cutoffs, levels }
    }
}

/// Whether sizes lie on both sides of a limit.
fn straddles(sizes: &Distribution, limit: f64) -> bool {
    sizes.max() as f64 > limit && sizes.share_up_to(limit) > 0.0
}

/// The smallest size from 1 to `longest` that is `enough`, which must stay true from there on.
fn first_size(longest: u64, enough: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (1, longest);
    while low < high {
        let middle = low + (high - low) / 2;
        if enough(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
