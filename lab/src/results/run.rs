//! One transport's run, whichever backend made it.

use homafab_base::{Level, Stalls, Time};
use homafab_controller::Decision;
use serde::{Deserialize, Serialize};

use super::{QueueDepth, Statistic, TrafficResult, time_text};
use crate::ledger::{Log, Record};
use crate::{Transport, Workload, control};

/// One transport's run.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The transport.
    pub transport: Transport,
    /// False if the machine, and not the emulated network, may have set the figures.
    pub valid: bool,
    /// Why it is not valid.
    pub invalid_reasons: Vec<String>,
    /// What a live run's threads lost during the measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stalls: Option<LostTime>,
    /// What the fabric did for this transport beyond forwarding, such as spraying or a class for short messages.
    #[serde(default)]
    pub(crate) fabric_help: Vec<String>,
    /// Frames dropped anywhere, for any reason.
    pub drops: u64,
    /// Packets that the switches marked.
    pub ecn_marks: u64,
    /// Packets that they cut to their headers.
    #[serde(default)]
    pub trims: u64,
    /// The most that any one port held during the measurement.
    pub peak_buffer_bytes: u64,
    /// What the busiest port held, averaged over time. Only a simulation knows.
    pub(crate) mean_buffer_bytes: Option<f64>,
    /// Packets that were sent again. Only a simulation knows.
    pub(crate) retransmissions: Option<u64>,
    /// If the fabric had PFC.
    pub(crate) pfc: Option<Pauses>,
    /// What reached the hosts at each level.
    pub(crate) level_bytes: [u64; Level::COUNT],
    pub(crate) frames: Frames,
    /// The furthest that a frame left behind its link's schedule.
    pub(crate) max_lateness_us: f64,
    /// One for each traffic entry.
    pub traffic: Vec<TrafficResult>,
    pub(crate) queue_depth: QueueDepth,
    pub(crate) cutoff_changes: Vec<CutoffChange>,
    #[serde(skip)]
    pub(crate) records: Vec<Record>,
    /// When the measurement began.
    #[serde(skip)]
    pub(crate) origin: Time,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct LostTime {
    /// For how long at least one thread was stalled.
    pub lost_us: f64,
    /// Whether stalls alone make the run invalid. Then the figures that they did not set can be used.
    pub is_only_fault: bool,
}

/// What PFC cost.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Pauses {
    /// What each port may hold beyond the buffers, for each level.
    pub host_headroom_bytes: u64,
    pub trunk_headroom_bytes: u64,
    pub ports: Vec<PausedPort>,
}

/// How long a port kept its neighbour from sending, over the whole run.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct PausedPort {
    pub switch: String,
    pub port: u16,
    pub neighbour: String,
    pub paused_us: f64,
}

/// A push by the closed loop.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct CutoffChange {
    /// From the start of the measurement. It is negative in the warm-up.
    pub at_us: f64,
    #[serde(flatten)]
    pub decision: Decision,
}

/// Where every frame went: `sent + copies` equals `received` plus the drops.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Frames {
    pub sent: u64,
    /// Made by flooding, by flow control and by `faults.duplicate`.
    pub copies: u64,
    pub received: u64,
    pub buffer_drops: u64,
    pub pipeline_drops: u64,
    pub fault_drops: u64,
    pub socket_drops: u64,
}

impl Frames {
    fn drops(&self) -> u64 {
        self.buffer_drops + self.pipeline_drops + self.fault_drops + self.socket_drops
    }
}

/// What the switches' counters say.
#[derive(Default)]
pub(crate) struct QueueTotals {
    pub marks: u64,
    pub trims: u64,
    pub level_bytes: [u64; Level::COUNT],
}

/// What a backend has seen of a run.
pub(crate) struct Findings {
    pub log: Log,
    pub origin: Time,
    pub frames: Frames,
    pub depth: QueueDepth,
    pub queues: QueueTotals,
    pub pushes: Vec<(Time, Decision)>,
    pub pauses: Option<Pauses>,
    /// `None` in virtual time.
    pub stalls: Option<Stalls>,
    pub invalid_reasons: Vec<String>,
}

/// Names each median and P99 of the tables that stalls have set. The rarer statistics are only marked.
fn stalled_figures(traffic: &TrafficResult) -> Vec<String> {
    let mut parts = vec![(traffic.name.clone(), traffic.figures)];
    if traffic.has_many_sizes() {
        parts.push((format!("the shorter half of {}", traffic.name), traffic.shorter_half));
    }
    let mut reasons = Vec::new();
    for (part, figures) in parts {
        for statistic in [Statistic::P50, Statistic::P99] {
            if let Some(value) = figures.latency_us(statistic).filter(|_| figures.set_by_stalls.contains(statistic)) {
                reasons.push(format!(
                    "stalls of the CPU set the {} of {part}, {}",
                    statistic.title(),
                    time_text(value)
                ));
            }
        }
    }
    reasons
}

impl Run {
    pub(crate) fn new(workload: &Workload, transport: Transport, findings: Findings) -> Self {
        let Findings { log, origin, frames, depth, queues, pushes, pauses, stalls, mut invalid_reasons } = findings;
        let (sent, received, drops) = (frames.sent + frames.copies, frames.received, frames.drops());
        if sent != received + drops {
            invalid_reasons.push(format!("{sent} frames were sent, but {received} were received and {drops} dropped"));
        }
        let traffic = TrafficResult::all(workload, &log, stalls.as_ref().unwrap_or(&Stalls::default()));
        let had_other_faults = !invalid_reasons.is_empty();
        invalid_reasons.extend(traffic.iter().flat_map(stalled_figures));
        let end = log.records.iter().filter_map(|record| Some(record.start + record.latency()?)).max();
        let stalls = stalls.map(|stalls| LostTime {
            lost_us: stalls.lost_between(origin, end.unwrap_or(origin)).as_nanos() as f64 / 1e3,
            is_only_fault: !had_other_faults && !invalid_reasons.is_empty(),
        });
        let micros = |at: Time| ((at.as_nanos() as f64 - origin.as_nanos() as f64) / 1e3).round();
        Self {
            transport,
            valid: invalid_reasons.is_empty(),
            invalid_reasons,
            stalls,
            fabric_help: control::fabric_help(&workload.experiment, transport),
            drops,
            ecn_marks: queues.marks,
            trims: queues.trims,
            peak_buffer_bytes: depth.peak(),
            mean_buffer_bytes: None,
            retransmissions: None,
            pfc: pauses,
            level_bytes: queues.level_bytes,
            frames,
            max_lateness_us: 0.0,
            traffic,
            queue_depth: depth,
            cutoff_changes: pushes
                .into_iter()
                .map(|(at, decision)| CutoffChange { at_us: micros(at), decision })
                .collect(),
            records: log.records,
            origin,
        }
    }

    /// Whether a message arrived with the wrong bytes, or twice.
    pub fn is_damaged(&self) -> bool {
        self.traffic.iter().any(|traffic| traffic.corrupt > 0 || traffic.duplicated > 0)
    }
}
