//! What a backend has seen of a run, before any statistics.

use homafab_base::{Level, Stall, Time};
use homafab_controller::Decision;
use homafab_workload::Log;
use serde::{Deserialize, Serialize};

use crate::depth::QueueDepth;
use crate::fabric::FabricFindings;

/// A backend's whole account of one run. A container sends it to the lab as JSON.
#[derive(Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Findings {
    pub log: Log,
    pub frames: Frames,
    pub depth: QueueDepth,
    pub queues: QueueTotals,
    /// What the controller's closed loop pushed, and when.
    pub pushes: Vec<(Time, Decision)>,
    pub pauses: Option<Pauses>,
    pub fabric: FabricFindings,
    /// `None` in virtual time.
    pub stalls: Option<Vec<Stall>>,
    pub invalid_reasons: Vec<String>,
    /// Only a simulation knows these two.
    pub mean_buffer_bytes: Option<f64>,
    pub retransmissions: Option<u64>,
    /// The furthest that a frame left behind its link's schedule.
    pub max_lateness_us: f64,
    pub real_hosts: Option<RealHosts>,
}

/// What is particular to a run on the user's own machines. Their network's drops and buffers are not known.
#[derive(Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct RealHosts {
    /// For each host.
    pub machines: Vec<String>,
    /// Whether the switches were programmed, and so counted their marks and trims.
    pub has_switches: bool,
    /// The most by which a latency that was timed on two machines' clocks is wrong.
    pub clock_error_us: f64,
    /// The pause before each message that waited for another, if any did.
    pub handover_us: Option<f64>,
}

/// Where every frame went: `sent + copies` equals `received` plus the drops.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Frames {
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
    pub(crate) fn drops(&self) -> u64 {
        self.buffer_drops + self.pipeline_drops + self.fault_drops + self.socket_drops
    }
}

/// What the switches' counters say.
#[derive(Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct QueueTotals {
    pub marks: u64,
    pub trims: u64,
    /// What went to the hosts at each level.
    pub level_bytes: [u64; Level::COUNT],
}

/// What PFC cost.
#[derive(Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Pauses {
    /// What each port may hold beyond the buffers, for each level.
    pub host_headroom_bytes: u64,
    pub trunk_headroom_bytes: u64,
    pub ports: Vec<PausedPort>,
}

/// How long a port kept its neighbour from sending, over the whole run.
#[derive(Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct PausedPort {
    pub switch: String,
    pub port: u16,
    pub neighbour: String,
    pub paused_us: f64,
}
