//! Every run of one experiment: the top of `results.json`.

use std::path::Path;

use homafab_controller::Plan;
use serde::{Deserialize, Serialize};

use crate::name::Transport;
use crate::run::Run;
use crate::store::{self, FORMAT, FolderError};

/// What was run, and where. See the fields of [`Results`].
#[doc(hidden)]
pub struct Setup {
    pub experiment: serde_json::Value,
    pub sizes: Vec<String>,
    pub backend: String,
    pub switch: String,
    pub program: String,
    pub plan: Plan,
    pub own_settings: Vec<Transport>,
}

/// An experiment that can describe itself in its results. The lab's does.
#[doc(hidden)]
pub trait Describe {
    type Backend;
    type Switches;

    fn describe(&self, backend: Self::Backend, switches: &Self::Switches) -> Setup;
}

impl<T: Describe> Describe for &T {
    type Backend = T::Backend;
    type Switches = T::Switches;

    fn describe(&self, backend: Self::Backend, switches: &Self::Switches) -> Setup {
        T::describe(self, backend, switches)
    }
}

/// Every run of one experiment.
#[derive(Debug, Deserialize, Serialize)]
pub struct Results {
    format: u32,
    /// With every default filled in. It is kept as it was written, whichever keys a release knows.
    #[doc(hidden)]
    pub experiment: serde_json::Value,
    /// A checksum of each traffic entry's sizes, and of a fabric that was read, since the experiment only names their files. Earlier releases kept none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sizes: Vec<String>,
    pub(crate) backend: String,
    pub(crate) switch: String,
    /// The P4 program's cookie.
    program: String,
    /// The cutoffs that the controller computed.
    #[doc(hidden)]
    pub plan: Plan,
    /// The transports whose settings are not the defaults. Earlier releases did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) own_settings: Option<Vec<Transport>>,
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
    pub fn new<E: Describe>(experiment: &E, backend: E::Backend, switches: &E::Switches) -> Self {
        let Setup { experiment, sizes, backend, switch, program, plan, own_settings } =
            experiment.describe(backend, switches);
        Self {
            format: FORMAT,
            experiment,
            sizes,
            backend,
            switch,
            program,
            plan,
            own_settings: Some(own_settings),
            runs: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Reads a folder's `results.json`, if it has one.
    pub fn read(folder: &Path) -> Result<Option<Self>, FolderError> {
        store::read_json(&folder.join(store::RESULTS))
    }

    /// Whether both are of the same experiment, on the same backend and switches.
    pub fn has_setup_of(&self, other: &Self) -> bool {
        self.experiment == other.experiment && self.plan == other.plan && self.has_circumstances_of(other)
    }

    /// Whether both have the same backend, switches and sizes. Without checksums, other sizes show in the plan.
    ///
    /// With them the plan may differ, since on rails the seed decides which messages stay on NVLink.
    pub(crate) fn has_circumstances_of(&self, other: &Self) -> bool {
        let has_checksums = !self.sizes.is_empty() && !other.sizes.is_empty();
        let has_same_sizes = if has_checksums { self.sizes == other.sizes } else { self.plan == other.plan };
        has_same_sizes
            && (&self.backend, &self.switch, &self.program) == (&other.backend, &other.switch, &other.program)
    }

    #[doc(hidden)]
    pub fn is_simulated(&self) -> bool {
        self.backend == "sim"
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

    /// Adds a run. Runs are kept in this `order`, whichever ends first.
    pub fn add(&mut self, run: Run, order: &[Transport]) {
        self.skipped.retain(|skipped| skipped.transport != run.transport);
        self.runs.push(run);
        self.runs.sort_by_key(|run| order.iter().position(|transport| *transport == run.transport));
    }

    /// The transports that have failed or have yet to end. Whole results have none.
    pub fn unfinished(&self) -> Vec<Transport> {
        self.skipped.iter().filter(|skipped| skipped.unfinished).map(|skipped| skipped.transport).collect()
    }
}
