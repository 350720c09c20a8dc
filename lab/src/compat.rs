//! Thin adapters for programs that were written before the [`Registry`]. They know only the built-in names.

use std::path::Path;

use homafab_controller::Fabric;
use homafab_network::{Error, SwitchKind};

use crate::catalog::BackendKind;
use crate::experiment::Experiment;
use crate::registry::Registry;
use crate::yaml::InputError;

impl BackendKind {
    /// Checks that an experiment is within the backend's limits.
    #[deprecated = "use `Registry::factory`, and `BackendFactory::check`"]
    pub fn check(self, experiment: &Experiment, switch: SwitchKind) -> Result<(), Error> {
        Registry::default().factory(self)?.check(experiment, switch)
    }
}

/// A fabric, as a topology file describes it.
#[derive(Debug)]
#[non_exhaustive]
pub struct TopologyFile {
    /// The switches, hosts and cables.
    pub fabric: Fabric,
    /// Whether it is in the format of p4lang/tutorials, whose switches count device ids up from 0.
    pub is_tutorials: bool,
}

impl TopologyFile {
    /// Reads the `topology` of a file such as an experiment, or the tutorials' `topology.json`.
    #[deprecated = "use `homafab_topology::Topology`"]
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let (graph, is_tutorials) = Registry::default().read_graph(path)?;
        Ok(Self { fabric: Fabric::from(&graph), is_tutorials })
    }
}
