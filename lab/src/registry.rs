//! Joins names to transports, topologies, traffic patterns and backends.

use std::path::Path;
use std::sync::Arc;

use homafab_base::settings::SettingError;
use homafab_network::Error;
use homafab_topology::{Builder, Topology};
use homafab_transport::{Settings, Transport};
use homafab_workload::Pattern;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::builtin;
use crate::catalog::{BackendKind, Catalog, Named};
use crate::experiment::{self, Experiment, Network, Overrides, Sweep};
use crate::opening::BackendFactory;
use crate::sim::SimFactory;
use crate::yaml::{InputError, Node};

/// What the names in experiment files stand for. The default has all that is built in.
///
/// Adding a name again replaces what it stood for. A name is a small letter, and then small letters, digits and
/// hyphens. Any other causes a panic, as do two types of settings that claim one section.
#[derive(Clone)]
pub struct Registry {
    catalog: Arc<Catalog>,
    backends: Named<Arc<dyn BackendFactory>>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut backends: Named<Arc<dyn BackendFactory>> = Named::default();
        #[cfg(target_os = "linux")]
        for factory in crate::live::LiveFactory::ALL {
            backends.insert(factory.kind().name(), Arc::new(factory));
        }
        backends.insert(BackendKind::Sim.name(), Arc::new(SimFactory));
        #[cfg(target_os = "linux")]
        backends.insert(BackendKind::Ssh.name(), Arc::new(crate::live::ssh::SshFactory));
        Self { catalog: Arc::clone(&builtin::CATALOG), backends }
    }
}

impl Registry {
    /// Adds a transport, which `build` makes from its section of the file.
    pub fn transport<S: Settings>(
        &mut self,
        name: &'static str,
        build: impl Fn(&S, &homafab_transport::Path) -> Result<Box<dyn Transport>, SettingError> + Send + Sync + 'static,
    ) {
        Arc::make_mut(&mut self.catalog).add_transport(name, build);
    }

    /// Adds a `kind` of topology. Its settings stand beside the common keys, and `generate` may fill in their defaults.
    pub fn topology<S: DeserializeOwned + Serialize + JsonSchema>(
        &mut self,
        name: &'static str,
        generate: impl Fn(&mut S, &mut Builder) -> Result<(), SettingError> + Send + Sync + 'static,
    ) {
        Arc::make_mut(&mut self.catalog).add_topology(name, generate);
    }

    /// Adds a traffic `pattern`. `build` gets its settings, whose defaults it may fill in, and the number of its hosts.
    pub fn pattern<S: DeserializeOwned + Serialize + JsonSchema>(
        &mut self,
        name: &'static str,
        build: impl Fn(&mut S, u32) -> Result<Box<dyn Pattern>, SettingError> + Send + Sync + 'static,
    ) {
        Arc::make_mut(&mut self.catalog).add_pattern(name, move |settings, site| build(settings, site.hosts()));
    }

    /// Adds a backend.
    pub fn backend(&mut self, name: &'static str, factory: impl BackendFactory + 'static) {
        Arc::make_mut(&mut self.catalog).backends.insert(name, factory.is_live());
        self.backends.insert(name, Arc::new(factory));
    }

    /// Reads an experiment file's text, as [`Sweep::parse`] does with the built-in names.
    pub fn parse(&self, text: &str, path: &Path, overrides: Overrides) -> Result<Sweep, InputError> {
        Sweep::parse_with(&self.catalog, text, path, overrides)
    }

    /// The backend of this name.
    pub fn factory(&self, backend: BackendKind) -> Result<&dyn BackendFactory, Error> {
        let unsuited = |problem: crate::yaml::Problem| Error::Unsuited(problem.to_string());
        let (name, _) = self.catalog.backends.find(backend.name(), "backend").map_err(unsuited)?;
        let needs_linux = |_| Error::Unsuited(format!("the {name} backend needs Linux: use `--backend sim`"));
        Ok(&*self.backends.find(name, "backend").map_err(needs_linux)?.1)
    }

    pub(crate) fn check_transport(&self, name: &str) -> Result<(), Error> {
        let found = self.catalog.transports.find(name, "transport");
        found.map(drop).map_err(|problem| Error::Unsuited(problem.to_string()))
    }

    /// The JSON Schema of experiment files.
    pub fn schema(&self) -> serde_json::Value {
        experiment::schema(&self.catalog)
    }

    #[doc(hidden)]
    pub fn backend_names(&self) -> Vec<&'static str> {
        self.catalog.backends.names()
    }

    /// As [`Experiment::read_topology`].
    #[doc(hidden)]
    pub fn read_topology(&self, path: &Path) -> Result<Experiment, InputError> {
        Experiment::read_topology_with(&self.catalog, path)
    }

    /// Reads the `topology` of a file such as an experiment, or the `topology.json` of p4lang/tutorials.
    /// Also says whether it was the latter, whose switches count device ids up from 0.
    #[doc(hidden)]
    pub fn read_graph(&self, path: &Path) -> Result<(Topology, bool), InputError> {
        let text = crate::yaml::read(path)?;
        // p4-utils nests the tutorials' keys under `topology`, where an experiment has no `links`.
        let has_links = |node: &Node| node.get("links").is_some();
        let is_tutorials = match Node::parse(&text) {
            Ok(root) => has_links(&root) || root.get("topology").is_some_and(has_links),
            Err(_) => text.contains("\"switches\""),
        };
        if is_tutorials {
            let problem = |error| crate::yaml::Problem::anywhere(format!("{error}")).locate(&text, path);
            return Ok((Topology::from_tutorials(&text).map_err(problem)?, true));
        }
        Ok((Arc::unwrap_or_clone(Network::read(&self.catalog, path)?.graph), false))
    }

    /// What the ssh backend runs on each machine.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    pub fn serve_as_agent(&self) -> std::io::Result<()> {
        crate::live::ssh::serve_as_agent(&self.catalog)
    }

    /// What the controller's container does: a race, or with the path of a `job`, a Compose project's set-up.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    pub fn conduct(&self, job: Option<&Path>) -> Result<(), Error> {
        use crate::live::docker::{conduct_race_with, conduct_standing_with};
        job.map_or_else(|| conduct_race_with(&self.catalog), |job| conduct_standing_with(&self.catalog, job))
    }
}
