//! Runs what a sweep's folder lacks, and sums up what has finished, whatever becomes of the rest.

use std::time::Instant;

use homafab_lab::{Comparison, Experiment, Folder, FolderError, Label, Results, Workload};
use parking_lot::Mutex;

use super::race::{Track, catching_panics, damage};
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
fn run_point(
    track: &Track<'_>,
    sweep: &Folder,
    label: &Label,
    experiment: &Experiment,
    so_far: Results,
) -> Vec<String> {
    let folder = match sweep.point(label) {
        Ok(folder) => folder,
        Err(error) => return vec![error.to_string()],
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

pub(super) fn run(setup: &Setup, track: &Track<'_>, folder: &Folder) -> Outcome {
    let named = |label: &Label, causes: Vec<String>| -> Vec<String> {
        causes.iter().map(|cause| format!("in {}, {cause}", label.folder())).collect()
    };
    let (points, mut left, mut failures) = (&setup.sweep.points, Vec::new(), Vec::new());
    for (label, experiment) in points {
        let so_far = setup.results_so_far(experiment, &folder.path().join(label.folder()))?;
        if so_far.unfinished().is_empty() {
            failures.extend(named(label, damage(&so_far)));
        } else {
            track.expect(&so_far);
            left.push((label, experiment, so_far));
        }
    }
    folder.begin_sweep(points.iter().map(|(label, _)| label.clone()).collect()).map_err(|error| match error {
        FolderError::OtherSweep(_) => Failure::bad_input(error),
        _ => Failure::failed(error),
    })?;
    output::log(format_args!(
        "{} of {} experiments to run. If it stops, go on with --out {}",
        left.len(),
        points.len(),
        folder.path().display()
    ));
    let summary = Summary { folder, next_refresh: Mutex::new(Instant::now()) };
    let causes = track.each(left, |(label, experiment, so_far)| {
        let causes = catching_panics(|| {
            let causes = run_point(track, folder, label, experiment, so_far);
            summary.refresh();
            causes
        });
        named(label, causes.unwrap_or_else(|panic| vec![panic.to_string()]))
    });
    track.finish();
    failures.extend(causes.into_iter().flatten());
    let published = summary.read().map_err(Failure::failed).and_then(|comparison| report::publish(&comparison, folder));
    // The experiments' own failures come first: they are why there may be nothing to sum up.
    fail_with(&failures).and(published)
}
