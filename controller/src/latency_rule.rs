//! Cutoffs that minimise the mean slowdown which a queueing model predicts.
//!
//! The receiver's link is an M/G/1 queue with strict priorities, at 80% load. A message's unscheduled bytes are one job
//! in it. By Cobham's formula a job waits, in bytes of link time:
//!
//! ```text
//! wait = rate x E[job^2, over its level and those above] / 2 / (1 - load above) / (1 - load of its level and above)
//! ```
//!
//! Its slowdown grows by `wait / (unsched_bytes / 2 + size)`, since an idle network takes about half an RTT. That makes
//! a short message's wait count for most, however few bytes such messages have. The levels that are left are for
//! scheduled bytes. With m of them, a long message is slowed by 1 when more than m compete, which has the chance `load^m`.
//!
//! Grants share the top level, and a late grant idles the link. So that level takes no message over `unsched_bytes / 8`.

use homafab_base::{Cutoffs, Level};

use crate::Distribution;

const LOAD: f64 = 0.8;
/// The headers and the gap of one packet.
const OVERHEAD: f64 = 114.0;
/// Each size that is tried as a cutoff is this much larger than the last.
const STEP: f64 = 1.09;

/// Sums over all the messages up to one size.
#[derive(Clone, Copy, Default)]
struct UpTo {
    size: u64,
    /// Their share of all messages, each divided by its time on an idle network.
    sensitivity: f64,
    /// The share of the link that their unscheduled bytes take.
    load: f64,
    /// The mean of the unscheduled work that an arrival finds in service: `rate x E[job^2] / 2`.
    residual: f64,
}

/// A row for each size that could be a cutoff, between one for no message and one for all.
fn sums(sizes: &Distribution, unscheduled: f64) -> Vec<UpTo> {
    let rate = LOAD / (sizes.mean() + OVERHEAD);
    let steps = std::iter::successors(Some(1.0), |size: &f64| Some((size * STEP).ceil()));
    let steps = steps.take_while(|size| *size < f64::from(Cutoffs::UNBOUNDED - 1));
    let (mut rows, mut share_before, mut bytes_before) = (vec![UpTo::default()], 0.0, 0.0);
    for limit in steps.chain([f64::from(Cutoffs::UNBOUNDED - 1), f64::INFINITY]) {
        let (share_so_far, bytes_so_far) = (sizes.share_up_to(limit), sizes.bytes_up_to(limit, f64::INFINITY));
        let (share, last) = (share_so_far - share_before, rows[rows.len() - 1]);
        if share > 1e-12 || rows.len() == 1 {
            let size = (bytes_so_far - bytes_before) / share.max(1e-12);
            let job = size.min(unscheduled) + OVERHEAD;
            rows.push(UpTo {
                size: limit as u64,
                sensitivity: last.sensitivity + share / (unscheduled / 2.0 + size),
                load: last.load + rate * share * job,
                residual: last.residual + rate * share * job * job / 2.0,
            });
            (share_before, bytes_before) = (share_so_far, bytes_so_far);
        }
    }
    rows
}

/// What the messages of one level add to the mean slowdown. They are longer than those of `above`.
fn level_cost(above: UpTo, own: UpTo) -> f64 {
    (own.sensitivity - above.sensitivity) * own.residual / ((1.0 - above.load) * (1.0 - own.load))
}

/// The best way to put the messages up to some row on some number of levels.
#[derive(Clone)]
struct Split {
    cost: f64,
    limits: Vec<u32>,
}

pub(crate) fn cutoffs(sizes: &Distribution, top: Level, unsched_bytes: u32) -> Cutoffs {
    let unscheduled = f64::from(unsched_bytes.max(1));
    let rows = sums(sizes, unscheduled);
    let all = rows[rows.len() - 1];
    let (long_share, scheduled_load) = (1.0 - sizes.share_up_to(unscheduled), (LOAD - all.load) / (1.0 - all.load));
    let scheduled_cost = |levels: usize| long_share * scheduled_load.max(0.0).powi(levels as i32);
    let most_levels = (top.index() + usize::from(sizes.max() as f64 <= unscheduled)).max(top.index().min(1) + 1);

    // Dynamic programming: each round gives the messages one level more.
    let fits_top =
        |row: &UpTo| row.size <= u64::from(unsched_bytes / 8).max(1) || long_share == 0.0 || most_levels == 1;
    let on_top = |row: &UpTo| if fits_top(row) { level_cost(rows[0], *row) } else { f64::INFINITY };
    let mut splits = Vec::from_iter(rows.iter().map(|row| Split { cost: on_top(row), limits: Vec::new() }));
    let mut best = Split { cost: f64::INFINITY, limits: Vec::new() };
    for levels in 1..=most_levels {
        let whole = &splits[rows.len() - 1];
        let cost = whole.cost + scheduled_cost(top.index() + 1 - levels);
        if cost < best.cost {
            best = Split { cost, limits: whole.limits.clone() };
        }
        // From the last row down, so that each builds on the earlier rows as they were with one level fewer.
        for end in (2..rows.len()).rev() {
            let costs = (1..end).map(|cut| (splits[cut].cost + level_cost(rows[cut], rows[end]), cut));
            if let Some((cost, cut)) = costs.min_by(|a, b| a.0.total_cmp(&b.0)) {
                splits[end] = Split { cost, limits: [&splits[cut].limits[..], &[rows[cut].size as u32]].concat() };
            }
        }
    }
    Cutoffs::from_limits(top, &best.limits)
}
