//! A file's `sweep` and `cases`: the experiments that it stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use homafab_network::Switches;
use homafab_results::{Label, Results};

use super::sizes::SizeFiles;
use super::{Experiment, resolve};
use crate::builtin;
use crate::catalog::{BackendKind, Catalog};
use crate::yaml::{self, InputError, Node, Problem, nearest};

const MAX_POINTS: usize = 1_000;
const MAX_FOLDER_NAME: usize = 200;
/// Keys of traffic entries that can be varied without naming an entry.
const SHORTHANDS: [&str; 3] = ["load", "fan_in", "sizes"];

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
fn label_text(value: &Node) -> Result<String, Problem> {
    let words =
        value.items().and_then(|items| items.iter().map(|item| Ok(item.text()?.trim())).collect::<Result<Vec<_>, _>>());
    let text = words
        .map_err(|_| value.problem("vary single values or lists, with a dotted key such as `topology.link`"))?
        .join("+");
    if text.contains(char::is_control) {
        return Err(value.problem(format!("{text:?} must be one line, with no control characters")));
    }
    Ok(text)
}

/// Sets a key of the traffic entries that have it, or else of all of them. `sizes` goes to the first alone.
fn set_in_entries(entries: &mut [Node], key: &str, value: &Node) -> Result<(), Problem> {
    let any_has_it = entries.iter().any(|entry| entry.get(key).is_some());
    let chosen = entries.iter_mut().filter(|entry| entry.get(key).is_some() == any_has_it);
    for entry in chosen.take(if key == "sizes" { 1 } else { usize::MAX }) {
        *entry.slot(key, value)? = value.clone();
    }
    Ok(())
}

/// Sets the value at a dotted path, such as `homa.overcommit`, or `traffic.bulk.sizes` for the entry named `bulk`.
fn set(catalog: &Catalog, root: &mut Node, path: &str, value: &Node) -> Result<(), Problem> {
    if SHORTHANDS.contains(&path) {
        return set_in_entries(root.slot("traffic", value)?.items_mut(), path, value);
    }
    let (first, known) =
        (path.split('.').next().unwrap_or(path), [resolve::top_keys(catalog), SHORTHANDS.into()].concat());
    if !known.contains(&first) {
        return Err(value.problem(format!("{path:?} cannot be varied: {}", nearest(first, &known))));
    }
    if let Some((name, key)) = path.strip_prefix("traffic.").and_then(|rest| rest.rsplit_once('.')) {
        let is_named = |(index, entry): &(usize, &mut Node)| match entry.get("name") {
            Some(own) => own.text().is_ok_and(|own| own.trim() == name),
            None => name == format!("traffic{}", index + 1),
        };
        let entry = root.slot("traffic", value)?.items_mut().iter_mut().enumerate().find(is_named);
        let (_, entry) = entry.ok_or_else(|| value.problem(format!("no traffic entry is named {name:?}")))?;
        *entry.slot(key, value)? = value.clone();
        return Ok(());
    }
    // No section is nested this deeply, and the limit bounds the tree's depth.
    *path.splitn(8, '.').try_fold(root, |node, key| node.slot(key, value))? = value.clone();
    Ok(())
}

/// The entries of a map, in the order of their keys.
fn sorted(map: &Node) -> Result<BTreeMap<&str, &Node>, Problem> {
    Ok(map.entries()?.iter().map(|entry| (&*entry.key, &entry.value)).collect())
}

/// One experiment, as the changes that it makes to the file.
#[derive(Clone, Default)]
struct Point<'a> {
    label: Label,
    changes: Vec<(&'a str, &'a Node)>,
}

fn case<'a>(given: &'a Node, sweep: &BTreeMap<&str, &Node>) -> Result<Point<'a>, Problem> {
    let mut changes = sorted(given)?;
    let name = changes.remove("name").map(label_text).transpose()?;
    if let Some((key, value)) = changes.iter().find(|(key, _)| sweep.contains_key(*key)) {
        return Err(value.problem(format!("`{key}` is in `sweep` too: vary it in one place")));
    }
    // A case with a name needs no label for its values, so it may replace whole maps and lists, such as `traffic`.
    let settings = changes.iter().filter(|_| name.is_none());
    let settings = settings.map(|(key, value)| Ok(format!("{key}={}", label_text(value)?)));
    let settings = settings.collect::<Result<Vec<_>, Problem>>()?;
    let name = name.unwrap_or_else(|| if settings.is_empty() { "base".into() } else { settings.join(", ") });
    Ok(Point { label: Label { case: Some(name), values: Vec::new() }, changes: changes.into_iter().collect() })
}

fn points(root: &Node, overrides: Overrides) -> Result<Vec<Point<'_>>, Problem> {
    let mut sweep = root.get("sweep").map(sorted).transpose()?.unwrap_or_default();
    sweep.retain(|key, _| *key != "seed" || overrides.seed.is_none());
    let mut lists = sweep.values().copied().chain(root.get("cases"));
    match lists.try_fold(1, |count: usize, list| list.items().map(|items| count.saturating_mul(items.len())))? {
        0 => return Err(Problem::anywhere("a list in `sweep` or `cases` is empty: give it a value, or remove it")),
        1..=MAX_POINTS => {}
        count => return Err(Problem::anywhere(format!("this is {count} experiments, and the limit is {MAX_POINTS}"))),
    }
    let mut points = match root.get("cases") {
        Some(cases) => cases.items()?.iter().map(|given| case(given, &sweep)).collect::<Result<_, _>>()?,
        None => vec![Point::default()],
    };
    for (key, values) in sweep {
        for earlier in std::mem::take(&mut points) {
            for value in values.items()? {
                let mut point = earlier.clone();
                point.label.values.push((key.into(), label_text(value)?));
                point.changes.push((key, value));
                points.push(point);
            }
        }
    }
    let mut folders = BTreeSet::new();
    for name in points.iter().filter(|point| point.label != Label::default()).map(|point| point.label.folder()) {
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
        Self::parse_with(&builtin::CATALOG, text, path, overrides)
    }

    pub(crate) fn parse_with(
        catalog: &Arc<Catalog>,
        text: &str,
        path: &Path,
        overrides: Overrides,
    ) -> Result<Self, InputError> {
        let parsed = Node::parse(text).and_then(|root| {
            let (backend, mut files) =
                (overrides.backend.or(resolve::backend(catalog, &root)?), SizeFiles::beside(path));
            let seed = overrides.seed.map(|seed| Node::from_json(&seed.into()));
            let resolve = |Point { label, changes }| {
                let mut file = root.clone();
                for (key, value) in changes.into_iter().chain(seed.iter().map(|seed| ("seed", seed))) {
                    set(catalog, &mut file, key, value)?;
                }
                Ok((label, resolve::resolve(catalog, &file, path, backend, &mut files)?))
            };
            let points = points(&root, overrides)?.into_iter().map(resolve).collect::<Result<_, Problem>>()?;
            Ok(Self { backend, points })
        });
        parsed.map_err(|problem| problem.locate(text, path))
    }

    /// The text of a file, however it was saved.
    pub fn text_of(path: &Path) -> Result<String, InputError> {
        yaml::read(path)
    }

    /// A checksum of all that its results record of their set-up, if it runs there.
    #[doc(hidden)]
    pub fn checksum(&self, backend: BackendKind, switches: &Switches) -> String {
        let mut hasher = crc32fast::Hasher::new();
        for (label, experiment) in &self.points {
            let setup = (label, Results::new(experiment, backend, switches));
            hasher.update(&serde_json::to_vec(&setup).unwrap_or_default());
        }
        format!("{:08x}", hasher.finalize())
    }

    /// The experiment of a file that varies nothing.
    pub fn single(&self) -> Option<&Experiment> {
        self.points.first().filter(|(label, _)| *label == Label::default()).map(|(_, experiment)| experiment)
    }
}
