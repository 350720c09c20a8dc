//! The experiments that are built in, so that an installed `homafab` finds them by name.

use std::path::Path;

use homafab_lab::Sweep;

use crate::failure::{Failure, Outcome};
use crate::output;

pub(super) const DEFAULT: &str = "incast";

macro_rules! ready {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../experiments/", $name, ".yaml")))),*] };
}

const READY: &[(&str, &str)] = ready![
    "ablations",
    "ai-cluster",
    "ai-jobs",
    "big-gather",
    "big-incast",
    "closed-loop",
    "congested-core",
    "dcqcn-sharing",
    "dctcp-dumbbell",
    "extensions",
    "fan-in-sweep",
    "faults",
    "goals",
    "incast",
    "incast-bmv2",
    "incast-ecn",
    "leaf-spine",
    "load-sweep",
    "one-priority",
    "paper",
    "paper-w4",
    "pfc-victim",
    "rdma-ai",
    "rdma-incast",
    "rdma-live",
    "rivals",
    "rounds",
    "small-core",
    "small-incast",
    "w4-100g",
];

fn names() -> String {
    READY.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

/// The first sentence of the comment that an experiment begins with.
fn description(text: &str) -> String {
    let comment = Vec::from_iter(text.lines().map_while(|line| line.strip_prefix("# "))).join(" ");
    comment.split_inclusive(". ").next().unwrap_or_default().trim().into()
}

pub(super) fn list() -> Outcome {
    let rows = READY.iter().map(|(name, text)| {
        let clock = if text.lines().any(|line| line == "backend: sim") { "simulated" } else { "live" };
        vec![(*name).into(), clock.into(), description(text)]
    });
    output::table(&["experiment", "runs", "shows"], 3, rows.collect())?;
    Ok(output::line("\nRun one with `homafab run NAME`, or copy it with `homafab init FILE --from NAME`.")?)
}

pub(crate) fn named(path: &Path) -> Option<&'static str> {
    READY.iter().find(|(name, _)| path == Path::new(name)).map(|(_, text)| *text)
}

/// A ready experiment's name means that experiment. A file of the same name is `./NAME`.
pub(super) fn text_of(path: &Path) -> Outcome<String> {
    named(path).map_or_else(|| Sweep::text_of(path), |text| Ok(text.into())).map_err(|error| match path.exists() {
        true => Failure::bad_input(error),
        false => Failure::bad_input(format!("{error}. The ready experiments are {}", names())),
    })
}

#[cfg(test)]
mod tests {
    use homafab_lab::{BackendKind, Registry, SwitchKind};

    use super::*;

    #[test]
    fn each_has_a_description_of_one_sentence() {
        for (name, text) in READY {
            assert!(description(text).ends_with(['.', '?']), "{name}");
        }
    }

    #[test]
    fn every_file_of_the_folder_is_built_in_and_within_its_backends_limits() {
        let paths: Vec<_> =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/experiments")).unwrap().flatten().collect();
        assert_eq!(paths.len(), READY.len());
        for path in paths.iter().map(std::fs::DirEntry::path) {
            let sweep =
                Sweep::parse(named(path.file_stem().unwrap().as_ref()).unwrap(), &path, Default::default()).unwrap();
            for (_, experiment) in &sweep.points {
                Registry::default()
                    .factory(sweep.backend.unwrap_or(BackendKind::Sim))
                    .unwrap()
                    .check(experiment, SwitchKind::Embedded)
                    .unwrap();
            }
        }
    }
}
