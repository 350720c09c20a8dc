//! An experiment with every default filled in. It serialises to a file that means the same.

mod cutoffs;
mod estimates;
mod events;
mod host_model;
mod keys;
mod network;
mod resolve;
mod schedule;
mod schema;
mod sizes;
mod sweep;
#[cfg(test)]
mod tests;
mod traffic;
mod traffic_keys;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::{Cutoffs, Faults};
use homafab_controller::Rule;
use homafab_network::{Error, Switches, Timeline};
use homafab_results::{Describe, Setup, Transport};
use homafab_workload::Distribution;
pub(crate) use network::Network;
pub(crate) use schema::schema;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use sizes::SizeFiles;
pub use sweep::{Overrides, Sweep};
use traffic::Entry;

use crate::builtin;
use crate::catalog::{BackendKind, Catalog};
use crate::yaml::{self, InputError, Node};

/// What to run.
#[derive(Clone, Debug)]
pub struct Experiment {
    /// The file, with every default filled in.
    filled: Value,
    catalog: Arc<Catalog>,
    pub(crate) network: Network,
    /// What the transports' defaults follow from.
    pub(crate) path: homafab_transport::Path,
    transports: Vec<Transport>,
    /// Those of them whose settings are not the defaults.
    own_settings: Vec<Transport>,
    pub(crate) traffic: Vec<Entry>,
    pub(crate) duration: Duration,
    pub(crate) warmup: Duration,
    pub(crate) seed: u64,
    pub(crate) faults: Faults,
    pub(crate) timeline: Timeline,
    /// In place of those that suit the traffic.
    pub(crate) cutoffs: Option<Cutoffs>,
    pub(crate) rule: Rule,
    pub(crate) allows_spraying: bool,
    /// How often the closed loop looks, if it runs.
    pub(crate) watch_interval: Option<Duration>,
    /// Only a simulation has one.
    pub(crate) host_model: Option<host_model::HostModel>,
    /// `homa.unsched_bytes`, which the plan in the results is for.
    unsched_bytes: u32,
}

impl Experiment {
    /// Reads an experiment's text, without its `sweep` and `cases`. `path` names it in errors, and files of sizes are relative to it.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        Self::parse_from(&builtin::CATALOG, text, path, SizeFiles::beside(path))
    }

    /// Reads an experiment whose files have been read already: sizes for each entry, and a recording for each trace.
    pub(crate) fn parse_with_sizes(
        catalog: &Arc<Catalog>,
        text: &str,
        sizes: &[Distribution],
        recordings: Vec<homafab_traces::Recording>,
    ) -> Result<Self, InputError> {
        Self::parse_from(catalog, text, Path::new("the experiment"), SizeFiles::given(sizes, recordings))
    }

    fn parse_from(
        catalog: &Arc<Catalog>,
        text: &str,
        path: &Path,
        mut sizes: SizeFiles<'_>,
    ) -> Result<Self, InputError> {
        let resolve = |root| resolve::resolve(catalog, &root, path, resolve::backend(catalog, &root)?, &mut sizes);
        Node::parse(text).and_then(resolve).map_err(|problem| problem.locate(text, path))
    }

    /// Reads an experiment file, or a file with only a topology, whose traffic is then W4.
    pub fn read_topology(path: &Path) -> Result<Self, InputError> {
        Self::read_topology_with(&builtin::CATALOG, path)
    }

    pub(crate) fn read_topology_with(catalog: &Arc<Catalog>, path: &Path) -> Result<Self, InputError> {
        let mut text = yaml::read(path)?;
        if Node::parse(&text).map_err(|problem| problem.locate(&text, path))?.get("traffic").is_none() {
            let traffic = json!([{ "pattern": "all-to-all", "sizes": "w4", "rate": 1 }]);
            text = json!({ "topology": Network::read(catalog, path)?.filled, "traffic": traffic }).to_string();
        }
        Self::parse_from(catalog, &text, path, SizeFiles::beside(path))
    }

    /// What its files of sizes left open, which the user should hear of.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.traffic.iter().flat_map(|entry| &entry.sizes.notes).map(String::as_str)
    }

    /// The transports, in the order in which they run.
    pub fn transports(&self) -> &[Transport] {
        &self.transports
    }

    /// How many messages it has, on average.
    pub(crate) fn messages(&self) -> f64 {
        self.traffic.iter().map(|entry| entry.messages(&self.network, self.warmup, self.duration)).sum()
    }

    /// How many packets they fill.
    pub(crate) fn data_packets(&self) -> f64 {
        let of = |entry: &Entry| {
            entry.messages(&self.network, self.warmup, self.duration) * entry.packets_per_message(&self.network)
        };
        self.traffic.iter().map(of).sum()
    }

    /// Makes a transport with this experiment's settings, whether or not the experiment lists it.
    pub(crate) fn build(
        &self,
        transport: Transport,
        is_live: bool,
    ) -> Result<Box<dyn homafab_transport::Transport>, Error> {
        let unsuited = |cause: &dyn std::fmt::Display| Error::Unsuited(cause.to_string());
        let (_, build) =
            self.catalog.transports.find(transport.name(), "transport").map_err(|problem| unsuited(&problem))?;
        let mut path = self.path;
        path.is_live = is_live;
        build(&self.filled, &path).map_err(|error| unsuited(&error))
    }

    /// The text of a file that gives this very experiment, but for its files of sizes.
    #[cfg(target_os = "linux")]
    pub(crate) fn to_file(&self) -> String {
        let mut file = self.filled.clone();
        if let Some(drawing) = &self.network.drawing {
            file["topology"]["graph"] = drawing.to_json();
            file["topology"]["file"] = Value::Null;
        }
        if self.path.ecn_threshold.is_none() {
            file["topology"]["ecn_threshold"] = Value::Null;
        }
        file.to_string()
    }
}

impl PartialEq for Experiment {
    fn eq(&self, other: &Self) -> bool {
        let sizes = |experiment: &Self| Vec::from_iter(experiment.traffic.iter().map(|entry| entry.sizes.checksum));
        (&self.filled, self.path.is_live, sizes(self)) == (&other.filled, other.path.is_live, sizes(other))
            && self.network.drawing == other.network.drawing
    }
}

impl Serialize for Experiment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.filled.serialize(serializer)
    }
}

impl Describe for Experiment {
    type Backend = BackendKind;
    type Switches = Switches;

    fn describe(&self, backend: BackendKind, switches: &Switches) -> Setup {
        let checksums = self.traffic.iter().map(|entry| entry.sizes.checksum);
        Setup {
            experiment: self.filled.clone(),
            sizes: checksums.chain(self.network.checksum()).map(|checksum| format!("{checksum:08x}")).collect(),
            backend: backend.to_string(),
            switch: switches.kind.to_string(),
            program: format!("{:016x}", switches.program.cookie()),
            plan: self.plan(None, self.rule),
            own_settings: self.own_settings.clone(),
        }
    }
}
