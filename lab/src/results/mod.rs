//! What a race found. These types are the format of `results.json`.

mod figures;
mod folder;
mod messages;
mod table;

use std::time::Duration;

pub use figures::{Figures, TrafficResult};
pub use folder::{Folder, FolderError};
use homafab_base::{Level, Time};
use homafab_controller::{Decision, Plan};
use serde::Serialize;
pub use table::Table;
pub(crate) use table::time_text;

use crate::ledger::Record;
use crate::{BackendKind, Experiment, SwitchKind, Transport, Workload, control};

/// The version of `results.json`. It rises only when a field changes its meaning.
const FORMAT: u32 = 1;

/// Every run of one experiment.
#[derive(Debug, Serialize)]
pub struct Results<'a> {
    format: u32,
    pub(crate) experiment: &'a Experiment,
    pub(crate) backend: BackendKind,
    pub(crate) switch: SwitchKind,
    /// The cutoffs that the controller computed.
    pub(crate) plan: Plan,
    /// One for each transport that ran.
    pub runs: Vec<Run>,
    /// The transports that this machine could not run.
    pub(crate) skipped: Vec<Skipped>,
    #[serde(skip)]
    pub(crate) workload: &'a Workload,
}

#[derive(Debug, serde::Deserialize, Serialize)]
pub(crate) struct Skipped {
    pub transport: Transport,
    pub reason: String,
}

impl<'a> Results<'a> {
    /// No runs yet.
    pub fn new(workload: &'a Workload, backend: BackendKind, switch: SwitchKind) -> Self {
        let (experiment, plan) = (&workload.experiment, control::plan(&workload.experiment));
        Self { format: FORMAT, experiment, backend, switch, plan, runs: Vec::new(), skipped: Vec::new(), workload }
    }

    /// Records that a transport could not run.
    pub fn skip(&mut self, transport: Transport, reason: String) {
        self.skipped.push(Skipped { transport, reason });
    }
}

/// One transport's run.
#[derive(Debug, serde::Deserialize, Serialize)]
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
    /// The most that any one port held during the measurement.
    pub peak_buffer_bytes: u64,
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

/// A push by the closed loop.
#[derive(Clone, Debug, serde::Deserialize, Serialize)]
pub(crate) struct CutoffChange {
    /// From the start of the measurement. It is negative in the warm-up.
    pub at_us: f64,
    #[serde(flatten)]
    pub decision: Decision,
}

/// Where every frame went: `sent + copies` equals `received` plus the drops.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize, Serialize)]
pub(crate) struct Frames {
    pub sent: u64,
    /// Made by flooding and by `faults.duplicate`.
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

/// The fullest port's buffer over time.
#[derive(Clone, Debug, Default, serde::Deserialize, Serialize)]
pub(crate) struct QueueDepth {
    pub interval_us: f64,
    /// For each interval, the bytes at each level when the port was fullest.
    pub bytes: Vec<[u64; Level::COUNT]>,
}

impl QueueDepth {
    /// A run that outlasts its plan halves its resolution each time that it has this many samples.
    const MAX_SAMPLES: usize = 1_000;

    /// With 500 samples for a run of this length, unless they would be closer than `least`.
    pub(crate) fn over(duration: Duration, least: Duration) -> Self {
        Self { interval_us: (duration / 500).max(least).as_nanos() as f64 / 1e3, bytes: Vec::new() }
    }

    pub(crate) fn interval(&self) -> Duration {
        Duration::from_nanos((self.interval_us * 1e3).round() as u64)
    }

    pub(crate) fn push(&mut self, sample: [u64; Level::COUNT]) {
        self.bytes.push(sample);
        if self.bytes.len() == Self::MAX_SAMPLES {
            self.bytes = self.bytes.chunks(2).map(|pair| Level::fullest(pair.iter().copied())).collect();
            self.interval_us *= 2.0;
        }
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = u64> {
        self.bytes.iter().map(|levels| levels.iter().sum())
    }
}
