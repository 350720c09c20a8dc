//! What a race found. These types are the format of `results.json`.

mod comparison;
mod depth;
mod figures;
mod folder;
mod messages;
mod metric;
mod run;
mod statistics;
mod table;

use std::path::Path;

pub use comparison::Comparison;
pub(crate) use comparison::Group;
pub(crate) use depth::QueueDepth;
pub use figures::TrafficResult;
pub use folder::{Folder, FolderError};
use homafab_controller::Plan;
pub(crate) use metric::{Estimate, Metric};
pub use run::Run;
pub(crate) use run::{CutoffChange, Findings, Frames, PausedPort, Pauses, QueueTotals};
use serde::{Deserialize, Serialize};
pub use statistics::Figures;
pub(crate) use statistics::Statistic;
pub use table::Table;
pub(crate) use table::{three_digits, time_text};

use crate::{BackendKind, Experiment, SwitchKind, Switches, Transport, control};

/// The version of `results.json` and `sweep.json`. It rises only when a field changes its meaning.
const FORMAT: u32 = 1;

/// Every run of one experiment.
#[derive(Debug, Deserialize, Serialize)]
pub struct Results {
    format: u32,
    /// With every default filled in. It is kept as it was written, whichever keys a release knows.
    pub(crate) experiment: serde_json::Value,
    pub(crate) backend: BackendKind,
    pub(crate) switch: SwitchKind,
    /// The P4 program's cookie.
    program: String,
    /// The cutoffs that the controller computed.
    pub(crate) plan: Plan,
    /// One for each transport that ran.
    pub runs: Vec<Run>,
    /// The transports that have no run, and why.
    pub(crate) skipped: Vec<Skipped>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Skipped {
    pub transport: Transport,
    pub reason: String,
    /// It failed, or had yet to end, so another try may run it. If not, this machine cannot run it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
}

impl Results {
    /// No runs yet.
    pub fn new(experiment: &Experiment, backend: BackendKind, switches: &Switches) -> Self {
        Self {
            format: FORMAT,
            experiment: serde_json::json!(experiment),
            backend,
            switch: switches.kind,
            program: format!("{:016x}", switches.program.cookie()),
            plan: control::plan(experiment),
            runs: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Reads a folder's `results.json`, if it has one.
    pub fn read(folder: &Path) -> Result<Option<Self>, FolderError> {
        folder::read_json(&folder.join(folder::RESULTS))
    }

    /// Whether both are of the same experiment, on the same backend and switches.
    pub fn has_setup_of(&self, other: &Self) -> bool {
        (&self.experiment, self.backend, self.switch, &self.program, &self.plan)
            == (&other.experiment, other.backend, other.switch, &other.program, &other.plan)
    }

    /// Records that a transport could not run.
    pub fn skip(&mut self, transport: Transport, reason: String) {
        self.record_absence(Skipped { transport, reason, unfinished: false });
    }

    /// Records that a transport has failed or has yet to end. The results are not whole until it has a run.
    pub fn postpone(&mut self, transport: Transport, reason: String) {
        self.record_absence(Skipped { transport, reason, unfinished: true });
    }

    fn record_absence(&mut self, absence: Skipped) {
        match self.skipped.iter_mut().find(|skipped| skipped.transport == absence.transport) {
            Some(earlier) => *earlier = absence,
            None => self.skipped.push(absence),
        }
    }

    /// Adds a run. Runs are kept in the experiment's order, whichever ends first.
    pub fn add(&mut self, run: Run, experiment: &Experiment) {
        self.skipped.retain(|skipped| skipped.transport != run.transport);
        self.runs.push(run);
        self.runs.sort_by_key(|run| experiment.transports().iter().position(|transport| *transport == run.transport));
    }

    /// The transports that have failed or have yet to end. Whole results have none.
    pub fn unfinished(&self) -> Vec<Transport> {
        self.skipped.iter().filter(|skipped| skipped.unfinished).map(|skipped| skipped.transport).collect()
    }
}
