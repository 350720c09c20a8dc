//! One transport's run, whichever backend made it.

use homafab_base::{Level, Time};
use homafab_controller::Decision;
use serde::{Deserialize, Serialize};

use super::{QueueDepth, TrafficResult};
use crate::ledger::{Log, Record};
use crate::{Transport, Workload};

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
    pub invalid_reasons: Vec<String>,
}

impl Run {
    pub(crate) fn new(workload: &Workload, transport: Transport, findings: Findings) -> Self {
        let Findings { log, origin, frames, depth, queues, pushes, pauses, mut invalid_reasons } = findings;
        let (sent, received, drops) = (frames.sent + frames.copies, frames.received, frames.drops());
        if sent != received + drops {
            invalid_reasons.push(format!("{sent} frames were sent, but {received} were received and {drops} dropped"));
        }
        let micros = |at: Time| ((at.as_nanos() as f64 - origin.as_nanos() as f64) / 1e3).round();
        Self {
            transport,
            valid: invalid_reasons.is_empty(),
            invalid_reasons,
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
            traffic: TrafficResult::all(workload, &log),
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
