//! What the names in an experiment file stand for. A name that is not here is an error, and never runs something else.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use homafab_base::settings::SettingError;
use homafab_topology::Builder;
use homafab_traces::Shelf;
use homafab_transport::{Path, Settings, Transport};
use homafab_workload::{Pattern, Site};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::yaml::{Node, Problem, choose};

homafab_results::names! {
    /// The name of a backend: where the hosts and links are.
    pub enum BackendKind {
        /// Network namespaces that this process makes.
        Netns = "netns",
        /// Mininet.
        Mininet = "mininet",
        /// A container for each node.
        Docker = "docker",
        /// Virtual time.
        Sim = "sim",
        /// The user's own machines, over SSH.
        Ssh = "ssh",
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for BackendKind {
    type Err = std::convert::Infallible;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(Self::named(name))
    }
}

homafab_base::serde_as_text!(BackendKind);

/// The JSON Schema of a type, with no references to others.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.remove("title");
    schema.to_value()
}

/// The keys that a schema describes.
pub(crate) fn keys_of(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// Things of one kind, in the order in which they were added.
#[derive(Clone)]
pub(crate) struct Named<T>(pub Vec<(&'static str, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Named<T> {
    pub(crate) fn insert(&mut self, name: &'static str, item: T) {
        // A name becomes a file's name, a cell of a CSV file and a word on the command line.
        let is_fit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(
            name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_fit),
            "the name {name:?} must be a small letter, and then small letters, digits and hyphens"
        );
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, earlier)) => *earlier = item,
            None => self.0.push((name, item)),
        }
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    /// `what` says what they are, for the error.
    pub(crate) fn find(&self, name: &str, what: &str) -> Result<&(&'static str, T), Problem> {
        Ok(&self.0[choose(name, what, &self.names())?])
    }

    /// The one that a value of the file names.
    pub(crate) fn named_by(&self, node: &Node, what: &str) -> Result<&(&'static str, T), Problem> {
        self.find(node.text()?, what).map_err(|problem| node.blame(problem))
    }
}

/// Each of these reads settings from the file, and returns them with the defaults filled in.
type CompleteSection = fn(&Node, &Path) -> Result<Value, Problem>;
type Generate = dyn Fn(&Node, &mut Builder) -> Result<Value, Problem> + Send + Sync;
type BuildPattern = dyn Fn(&Node, &mut Site, &mut Shelf) -> Result<(Box<dyn Pattern>, Value), Problem> + Send + Sync;
/// Takes a whole experiment with its defaults filled in.
type BuildTransport = dyn Fn(&Value, &Path) -> Result<Box<dyn Transport>, SettingError> + Send + Sync;

/// The key under which single transports have settings that differ from their section's.
pub(crate) const PER_TRANSPORT: &str = "per_transport";

/// A section of the file that holds transports' settings.
#[derive(Clone)]
pub(crate) struct Section {
    settings: TypeId,
    /// The transports that read it.
    pub readers: Vec<&'static str>,
    pub schema: Value,
    pub complete: CompleteSection,
}

/// A kind of topology or a traffic pattern, whose own keys stand beside the common ones.
pub(crate) struct Kind<F: ?Sized> {
    pub schema: Value,
    pub build: Arc<F>,
}

impl<F: ?Sized> Clone for Kind<F> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), build: Arc::clone(&self.build) }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub transports: Named<Arc<BuildTransport>>,
    pub sections: Named<Section>,
    pub topologies: Named<Kind<Generate>>,
    pub patterns: Named<Kind<BuildPattern>>,
    /// Whether each is live.
    pub backends: Named<bool>,
}

fn complete<S: Settings>(given: &Node, path: &Path) -> Result<Value, Problem> {
    let defaults = json!(S::defaults(path));
    given.allow_keys(&keys_of(&schema_of::<S>()))?;
    let mut settings: S = given.over(&Node::from_json(&defaults))?.to()?;
    settings.complete(path).map_err(|error| given.blame_setting(error))?;
    Ok(json!(settings))
}

impl Catalog {
    pub(crate) fn add_transport<S: Settings>(
        &mut self,
        name: &'static str,
        build: impl Fn(&S, &Path) -> Result<Box<dyn Transport>, SettingError> + Send + Sync + 'static,
    ) {
        // A transport that replaces the only reader of a section may bring its own type for it.
        let earlier = self.sections.find(S::SECTION, "section").ok().map(|(_, section)| section);
        let mut readers = earlier.map(|section| section.readers.clone()).unwrap_or_default();
        readers.retain(|reader| *reader != name);
        let settings = TypeId::of::<S>();
        let is_free = readers.is_empty() || earlier.is_some_and(|section| section.settings == settings);
        assert!(is_free, "two types of settings claim `{}`", S::SECTION);
        readers.push(name);
        self.sections
            .insert(S::SECTION, Section { settings, readers, schema: schema_of::<S>(), complete: complete::<S> });
        let build = move |experiment: &Value, path: &Path| {
            let section = experiment[PER_TRANSPORT].get(name).unwrap_or(&experiment[S::SECTION]);
            let settings = S::deserialize(section).map_err(|error| SettingError::new(error.to_string()))?;
            build(&settings, path)
        };
        self.transports.insert(name, Arc::new(build));
    }

    pub(crate) fn add_topology<S: DeserializeOwned + Serialize + JsonSchema>(
        &mut self,
        name: &'static str,
        generate: impl Fn(&mut S, &mut Builder) -> Result<(), SettingError> + Send + Sync + 'static,
    ) {
        let build = move |given: &Node, builder: &mut Builder| {
            let mut settings: S = given.to()?;
            generate(&mut settings, builder).map_err(|error| given.blame_setting(error))?;
            Ok(json!(settings))
        };
        self.topologies.insert(name, Kind { schema: schema_of::<S>(), build: Arc::new(build) });
    }

    pub(crate) fn add_pattern<S: DeserializeOwned + Serialize + JsonSchema>(
        &mut self,
        name: &'static str,
        build: impl Fn(&mut S, &Site) -> Result<Box<dyn Pattern>, SettingError> + Send + Sync + 'static,
    ) {
        self.add_pattern_with_files(name, move |settings, site, _| build(settings, site));
    }

    /// Adds a pattern that may read traces, and pick its own hosts.
    pub(crate) fn add_pattern_with_files<S: DeserializeOwned + Serialize + JsonSchema>(
        &mut self,
        name: &'static str,
        build: impl Fn(&mut S, &mut Site, &mut Shelf) -> Result<Box<dyn Pattern>, SettingError> + Send + Sync + 'static,
    ) {
        let build = move |given: &Node, site: &mut Site, shelf: &mut Shelf| {
            let mut settings: S = given.to()?;
            let pattern = build(&mut settings, site, shelf).map_err(|error| given.blame_setting(error))?;
            Ok((pattern, json!(settings)))
        };
        self.patterns.insert(name, Kind { schema: schema_of::<S>(), build: Arc::new(build) });
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog").field("transports", &self.transports.names()).finish_non_exhaustive()
    }
}
