//! The figures of AI jobs: a training job's steps, and the tokens of inference.

use std::time::Duration;

use homafab_workload::{EntryLog, Traffic};
use serde::{Deserialize, Serialize};

use crate::statistics::Statistic::{Mean, P50, P99};
use crate::statistics::rounded;

/// The mean, the P50 and the P99 in microseconds, where those of `count` that are not among `times` rank as slowest.
fn summary(times: impl Iterator<Item = Duration>, count: usize) -> [Option<f64>; 3] {
    let mut times: Vec<_> = times.map(|time| time.as_secs_f64() * 1e6).collect();
    times.sort_by(f64::total_cmp);
    [Mean, P50, P99].map(|statistic| statistic.of(&times, count))
}

/// To a thousandth of a percent.
fn rounded_share(share: f64) -> f64 {
    rounded(100.0 * share) / 100.0
}

/// How a job fared. Each GPU's step runs from the start of its computing to the start of the next.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Steps {
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// The share of the steps' time in which the GPUs were not computing.
    pub gpu_idle: f64,
    /// A collective's size x nccl-tests' factor, over the part of the mean step that is not computing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bus_bandwidth_bps: Option<f64>,
}

impl Steps {
    pub(crate) fn of(log: &EntryLog, traffic: &Traffic) -> Option<Self> {
        let [mean, p50, p99] = summary(log.step_times.iter().copied(), log.step_times.len());
        let (mean_us, shape) = (mean.filter(|mean| *mean > 0.0)?, traffic.pattern.shape());
        let (waited_us, parts) = (mean_us - shape.compute.as_secs_f64() * 1e6, f64::from(shape.parts));
        let largest_part = traffic.max_size.map_or(f64::INFINITY, |bytes| bytes as f64 / parts);
        let bits = 8.0 * parts * traffic.sizes.bytes_up_to(f64::INFINITY, largest_part);
        let bus_bandwidth = shape.bus_factor.filter(|_| waited_us > 0.0).map(|factor| factor * bits / waited_us * 1e6);
        Some(Self {
            mean_us,
            p50_us: p50?,
            p99_us: p99?,
            gpu_idle: rounded_share(waited_us / mean_us),
            bus_bandwidth_bps: bus_bandwidth.map(f64::round),
        })
    }
}

/// The time to first token (TTFT) and the time between tokens (TBT). A request that got no token ranks as slowest.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Inference {
    pub requests: usize,
    pub ttft_mean_us: Option<f64>,
    pub ttft_p50_us: Option<f64>,
    pub ttft_p99_us: Option<f64>,
    /// The share of all the TTFT in which prefill had ended, and the KV cache was still on its way.
    pub ttft_network_share: Option<f64>,
    pub tbt_mean_us: Option<f64>,
    pub tbt_p50_us: Option<f64>,
    pub tbt_p99_us: Option<f64>,
}

impl Inference {
    pub(crate) fn of(log: &EntryLog) -> Option<Self> {
        let (requests, answered) = (log.first_tokens.len(), log.first_tokens.iter().flatten());
        let [ttft_mean_us, ttft_p50_us, ttft_p99_us] = summary(answered.clone().map(|token| token.total), requests);
        let [on_network, ..] = summary(answered.map(|token| token.on_network), requests);
        let [tbt_mean_us, tbt_p50_us, tbt_p99_us] = summary(log.step_times.iter().copied(), log.step_times.len());
        (requests > 0).then_some(Self {
            requests,
            ttft_mean_us,
            ttft_p50_us,
            ttft_p99_us,
            ttft_network_share: on_network.zip(ttft_mean_us).map(|(part, whole)| rounded_share(part / whole)),
            tbt_mean_us,
            tbt_p50_us,
            tbt_p99_us,
        })
    }
}
