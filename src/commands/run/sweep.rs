//! Runs what a sweep's folder lacks, and sums up what has finished, whatever becomes of the rest.

use std::path::Path;
use std::time::Instant;

use homafab_lab::{Comparison, Experiment, Folder, FolderError, Label, Workload};
use parking_lot::Mutex;

use super::race::{Track, catching_panics, damage};
use super::shard::{self, Shard};
use super::{Setup, fail_with};
use crate::commands::{ending, report};
use crate::failure::{Failure, Outcome};
use crate::output;

/// Keeps `summary.csv` and `report.html` fresh while the sweep runs, in case it is killed.
struct Summary<'a> {
    folder: &'a Folder,
    next_refresh: Mutex<Instant>,
}

impl Summary<'_> {
    /// A refresh reads every result, so in a long sweep it waits until it costs at most a twentieth of the time.
    const REST: u32 = 20;

    fn read(&self) -> Result<Comparison, FolderError> {
        let mut comparison = Comparison::default();
        comparison.add_folder("", self.folder.path())?;
        Ok(comparison)
    }

    fn refresh(&self) {
        let Some(mut next_refresh) = self.next_refresh.try_lock() else { return };
        let started = Instant::now();
        if started >= *next_refresh {
            let _saving = ending::delay();
            // The sweep's end tries again, and reports a failure.
            let _ = self.read().and_then(|comparison| self.folder.write_comparison(&comparison));
            *next_refresh = started + started.elapsed() * Self::REST;
        }
    }
}

/// Returns the cause of each failure.
fn run_point(setup: &Setup, track: &Track<'_>, sweep: &Folder, label: &Label, experiment: &Experiment) -> Vec<String> {
    let folder = match sweep.point(label) {
        Ok(folder) => folder,
        Err(error) => return vec![error.to_string()],
    };
    // Another shard may have added to it before the folder was ours.
    let so_far = match setup.results_so_far(experiment, folder.path()) {
        Ok(results) => results,
        Err(Failure::BadInput(cause) | Failure::Failed(cause)) => return vec![cause],
        Err(Failure::BrokenPipe) => return Vec::new(),
    };
    let mut raced = track.race(&label.folder(), experiment, &folder, so_far);
    // If this machine can run none of the transports, the summary must still say so.
    if raced.results.runs.is_empty()
        && raced.failures.is_empty()
        && let Err(error) = folder.write(&raced.results, &Workload::new(experiment.clone()))
    {
        raced.failures.push(error.to_string());
    }
    raced.failures
}

fn named(label: &Label, causes: Vec<String>) -> Vec<String> {
    causes.iter().map(|cause| format!("in {}, {cause}", label.folder())).collect()
}

/// What a folder has of a sweep, or of one shard.
struct Survey<'a> {
    /// How many experiments were looked at.
    all: usize,
    /// Those that have yet to finish.
    left: Vec<&'a (Label, Experiment)>,
    /// What is wrong with the others.
    failures: Vec<String>,
}

impl<'a> Survey<'a> {
    /// Makes room on the track's bar for what is left.
    fn of(setup: &'a Setup, track: &Track<'_>, path: &Path, shard: Option<Shard>) -> Outcome<Self> {
        let mut survey = Self { all: 0, left: Vec::new(), failures: Vec::new() };
        let points = setup.sweep.points.iter().enumerate();
        for (_, point @ (label, experiment)) in points.filter(|(index, _)| shard.is_none_or(|shard| shard.has(*index)))
        {
            let so_far = setup.results_so_far(experiment, &path.join(label.folder()))?;
            survey.all += 1;
            if so_far.unfinished().is_empty() {
                survey.failures.extend(named(label, damage(&so_far)));
            } else {
                track.expect(&so_far);
                survey.left.push(point);
            }
        }
        Ok(survey)
    }

    /// Runs what is left, and calls `after_each` experiment. Returns the cause of every failure.
    fn run(self, setup: &Setup, track: &Track<'_>, folder: &Folder, after_each: impl Fn() + Sync) -> Vec<String> {
        output::log(format_args!(
            "{} of {} experiments to run. If it stops, go on with --out {}",
            self.left.len(),
            self.all,
            folder.path().display()
        ));
        let causes = track.each(self.left, |(label, experiment)| {
            let causes = catching_panics(|| {
                let causes = run_point(setup, track, folder, label, experiment);
                after_each();
                causes
            });
            named(label, causes.unwrap_or_else(|panic| vec![panic.to_string()]))
        });
        track.finish();
        self.failures.into_iter().chain(causes.into_iter().flatten()).collect()
    }
}

/// The index of each experiment that has yet to finish. Fails if the folder has results of another set-up.
pub(super) fn missing(setup: &Setup, path: &Path) -> Outcome<Vec<usize>> {
    let mut missing = Vec::new();
    for (index, (label, experiment)) in setup.sweep.points.iter().enumerate() {
        if !setup.results_so_far(experiment, &path.join(label.folder()))?.unfinished().is_empty() {
            missing.push(index);
        }
    }
    Ok(missing)
}

pub(super) fn run(setup: &Setup, track: &Track<'_>, folder: &Folder) -> Outcome {
    let survey = Survey::of(setup, track, folder.path(), None)?;
    folder.begin_sweep(setup.sweep.points.iter().map(|(label, _)| label.clone()).collect()).map_err(shard::refusal)?;
    let summary = Summary { folder, next_refresh: Mutex::new(Instant::now()) };
    let failures = survey.run(setup, track, folder, || summary.refresh());
    let published = summary.read().map_err(Failure::failed).and_then(|comparison| report::publish(&comparison, folder));
    // The experiments' own failures come first: they are why there may be nothing to sum up.
    fail_with(&failures).and(published)
}

/// A shard writes no summary: it cannot know whether it is the last, on a file system that may have no locks.
pub(super) fn run_shard(setup: &Setup, track: &Track<'_>, path: &Path, shard: Shard) -> Outcome {
    let checksum = setup.checksum();
    let folder = shard::join(path, &setup.sweep, &checksum, || missing(setup, path).map(drop))?;
    let mut failures = Survey::of(setup, track, path, Some(shard))?.run(setup, track, &folder, || ());
    if Folder::sharded_setup(path).map_err(Failure::failed)? != Some(checksum) {
        failures.push(format!(
            "a different sweep began in {} while this shard ran: give every shard the same file and options",
            path.display()
        ));
    }
    fail_with(&failures)?;
    Ok(output::line(format_args!("Shard {shard} is done. When all are, run `homafab report {}`", path.display()))?)
}
