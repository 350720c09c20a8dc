//! A file's `sweep` and `cases`: the experiments that it stands for.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file::{self, Problem, Root};
use super::scalar::{Scalar, nearest};
use super::sizes::Source;
use super::{Experiment, InputError, resolve};
use crate::BackendKind;

const MAX_POINTS: usize = 1_000;
const MAX_FOLDER_NAME: usize = 200;
const SEED: &str = "seed";

/// Every place in a file that takes a key's value.
type Places = for<'a> fn(&'a mut Root) -> Vec<&'a mut Option<Scalar>>;

/// The traffic entries that have a key, or else all of them.
fn entries(root: &mut Root, key: fn(&mut file::Traffic) -> &mut Option<Scalar>) -> Vec<&mut Option<Scalar>> {
    let mut places: Vec<_> = root.traffic.value.iter_mut().map(|entry| key(&mut entry.value)).collect();
    let any_has_it = places.iter().any(|place| place.is_some());
    places.retain(|place| place.is_some() == any_has_it);
    places
}

const KEYS: &[(&str, Places)] = &[
    (SEED, |root| vec![&mut root.seed]),
    ("priorities", |root| vec![&mut root.priorities]),
    ("duration", |root| vec![&mut root.duration]),
    ("warmup", |root| vec![&mut root.warmup]),
    ("load", |root| entries(root, |entry| &mut entry.load)),
    ("fan_in", |root| entries(root, |entry| &mut entry.fan_in)),
    ("sizes", |root| entries(root, |entry| &mut entry.sizes).into_iter().take(1).collect()),
    ("topology.buffer", |root| vec![&mut root.topology.value.buffer]),
    ("topology.uplink", |root| vec![&mut root.topology.value.uplink]),
    ("topology.ecn_threshold", |root| vec![&mut root.topology.value.ecn_threshold]),
    ("homa.unsched_bytes", |root| vec![&mut root.homa.get_or_insert_default().unsched_bytes]),
    ("homa.overcommit", |root| vec![&mut root.homa.get_or_insert_default().overcommit]),
    ("homa.max_incoming", |root| vec![&mut root.homa.get_or_insert_default().max_incoming]),
    ("homa.ecn", |root| vec![&mut root.homa.get_or_insert_default().ecn]),
    ("homa.trim", |root| vec![&mut root.homa.get_or_insert_default().trim]),
    ("homa.incast_control", |root| vec![&mut root.homa.get_or_insert_default().incast_control]),
    ("homa.resend_after", |root| vec![&mut root.homa.get_or_insert_default().resend_after]),
    ("tcp.connections", |root| vec![&mut root.tcp.get_or_insert_default().connections]),
    ("tcp.rto_min", |root| vec![&mut root.tcp.get_or_insert_default().rto_min]),
    ("tcp.ecn", |root| vec![&mut root.tcp.get_or_insert_default().ecn]),
    ("tcp.ecn_threshold", |root| vec![&mut root.tcp.get_or_insert_default().ecn_threshold]),
    ("tcp.short_bytes", |root| vec![&mut root.tcp.get_or_insert_default().short_bytes]),
    ("roce.ecn_threshold", |root| vec![&mut root.roce.get_or_insert_default().ecn_threshold]),
    ("roce.short_bytes", |root| vec![&mut root.roce.get_or_insert_default().short_bytes]),
    ("roce.pfc", |root| vec![&mut root.roce.get_or_insert_default().pfc]),
    ("roce.dcqcn", |root| vec![&mut root.roce.get_or_insert_default().dcqcn]),
    ("roce.timeout", |root| vec![&mut root.roce.get_or_insert_default().timeout]),
    ("roce.queue_pairs", |root| vec![&mut root.roce.get_or_insert_default().queue_pairs]),
    ("controller.cutoffs", |root| vec![&mut root.controller.get_or_insert_default().cutoffs]),
    ("controller.spray", |root| vec![&mut root.controller.get_or_insert_default().spray]),
];

/// What sets one of a sweep's experiments apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Label {
    /// The name of its case, if the file has cases.
    pub(crate) case: Option<String>,
    /// The swept keys and their values.
    pub(crate) values: Vec<(String, String)>,
}

impl Label {
    fn words(&self, with_seed: bool) -> Vec<String> {
        let values = self.values.iter().filter(|(key, _)| with_seed || key != SEED);
        self.case.iter().cloned().chain(values.map(|(key, value)| format!("{key}={value}"))).collect()
    }

    /// The same for runs that differ only in their seeds.
    pub(crate) fn group(&self) -> String {
        self.words(false).join(", ")
    }

    /// The name of the folder for its results.
    pub fn folder(&self) -> String {
        let name = self.words(true).join("_").replace(|c: char| !c.is_alphanumeric() && !"._=".contains(c), "-");
        name.trim_start_matches(['.', '-']).into()
    }
}

/// What the command line says in place of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    /// Where to run.
    pub backend: Option<BackendKind>,
    /// The one seed to run with.
    pub seed: Option<u64>,
}

/// Every experiment of a file. Most files have one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// Where they are to run, if anybody has said.
    pub backend: Option<BackendKind>,
    /// The experiments. A file with no `sweep` and no `cases` has one, with an empty label.
    pub points: Vec<(Label, Experiment)>,
}

/// A case's name or a varied value, as it appears in tables and in `summary.csv`.
fn label_text(scalar: &Scalar) -> Result<String, Problem> {
    let text = scalar.value.trim();
    if text.contains(char::is_control) {
        return Err(Problem::at(scalar, format!("{text:?} must be one line, with no control characters")));
    }
    Ok(text.into())
}

fn set(root: &mut Root, key: &str, value: &Scalar) -> Result<(), Problem> {
    let (_, places) = KEYS.iter().find(|(known, _)| *known == key).ok_or_else(|| {
        let known: Vec<_> = KEYS.iter().map(|(known, _)| *known).collect();
        Problem::at(value, format!("{key:?} cannot be varied: {}", nearest(key, &known)))
    })?;
    places(root).into_iter().for_each(|place| *place = Some(value.clone()));
    Ok(())
}

fn expand(mut root: Root, overrides: Overrides) -> Result<Vec<(Label, Root)>, Problem> {
    let (mut sweep, cases) = (root.sweep.take().unwrap_or_default(), root.cases.take());
    sweep.retain(|key, _| key != SEED || overrides.seed.is_none());
    let count = sweep.values().map(|values| values.value.len()).chain(cases.iter().map(|cases| cases.value.len()));
    match count.fold(1, usize::saturating_mul) {
        0 => return Err(Problem::anywhere("a list in `sweep` or `cases` is empty: give it a value, or remove it")),
        count if count > MAX_POINTS => {
            return Err(Problem::anywhere(format!("this is {count} experiments, and the limit is {MAX_POINTS}")));
        }
        _ => {}
    }
    let mut points = Vec::new();
    for mut case in cases.map_or(Vec::new(), |cases| cases.value) {
        let (mut root, name) = (root.clone(), case.remove("name").as_ref().map(label_text).transpose()?);
        case.iter().try_for_each(|(key, value)| set(&mut root, key, value))?;
        if let Some((key, value)) = case.iter().find(|(key, _)| sweep.contains_key(*key)) {
            return Err(Problem::at(value, format!("`{key}` is in `sweep` too: vary it in one place")));
        }
        let settings = case.iter().map(|(key, value)| Ok(format!("{key}={}", label_text(value)?)));
        let settings = settings.collect::<Result<Vec<_>, Problem>>()?;
        let name = name.unwrap_or_else(|| if settings.is_empty() { "base".into() } else { settings.join(", ") });
        points.push((Label { case: Some(name), values: Vec::new() }, root));
    }
    if points.is_empty() {
        points.push((Label::default(), root));
    }
    for (key, values) in &sweep {
        for (label, root) in std::mem::take(&mut points) {
            for value in &values.value {
                let (mut label, mut root) = (label.clone(), root.clone());
                label.values.push((key.clone(), label_text(value)?));
                set(&mut root, key, value)?;
                points.push((label, root));
            }
        }
    }
    let mut folders = BTreeSet::new();
    for (label, _) in points.iter().filter(|(label, _)| *label != Label::default()) {
        let name = label.folder();
        if !(1..=MAX_FOLDER_NAME).contains(&name.len()) || !folders.insert(name.to_lowercase()) {
            let rule = format!("each needs its own, of 1 to {MAX_FOLDER_NAME} bytes");
            return Err(Problem::anywhere(format!("{name:?} cannot name an experiment's folder: {rule}")));
        }
    }
    Ok(points)
}

impl Sweep {
    /// Reads a file's text. `path` names it in errors, and files of sizes are relative to it.
    pub fn parse(text: &str, path: &Path, overrides: Overrides) -> Result<Self, InputError> {
        let parsed = file::parse(text).and_then(|root: Root| {
            let backend = overrides.backend.or(resolve::backend(&root)?);
            let resolve = |(label, root)| {
                let experiment = resolve::resolve(root, Source::Folder(path.parent().unwrap_or(path)), backend)?;
                Ok((label, Experiment { seed: overrides.seed.unwrap_or(experiment.seed), ..experiment }))
            };
            Ok(Self { backend, points: expand(root, overrides)?.into_iter().map(resolve).collect::<Result<_, _>>()? })
        });
        parsed.map_err(|problem| problem.locate(text, path))
    }

    /// The text of a file, however it was saved.
    pub fn text_of(path: &Path) -> Result<String, InputError> {
        file::read(path)
    }

    /// The experiment of a file that varies nothing.
    pub fn single(&self) -> Option<&Experiment> {
        self.points.first().filter(|(label, _)| *label == Label::default()).map(|(_, experiment)| experiment)
    }
}
