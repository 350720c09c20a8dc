//! Runs each transport of an experiment, on as many cores as the backend allows, and shows progress.

use std::time::Instant;

use homafab_lab::{Backend, Error, Experiment, Folder, Heat, Results, Workload};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use crate::failure::{Failure, Outcome};

/// What one run adds to the bar.
const STEPS: u64 = 1_000;

pub(super) struct Track<'a> {
    backend: &'a dyn Backend,
    captures: bool,
    bar: ProgressBar,
}

impl<'a> Track<'a> {
    pub(super) fn new(backend: &'a dyn Backend, captures: bool) -> Outcome<Self> {
        let style =
            ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%  {elapsed}").map_err(Failure::failed)?;
        Ok(Self { backend, captures, bar: ProgressBar::new(0).with_style(style) })
    }

    /// Makes room on the bar for an experiment that is to run.
    pub(super) fn expect(&self, experiment: &Experiment) {
        self.bar.inc_length(STEPS * experiment.transports().len() as u64);
    }

    pub(super) fn each<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        match self.backend.is_parallel() {
            true => items.into_par_iter().with_max_len(1).map(work).collect(),
            false => items.into_iter().map(work).collect(),
        }
    }

    fn log(&self, line: &str) {
        if self.bar.is_hidden() {
            eprintln!("{line}");
        }
    }

    /// Fills in the results of the runs that finish, whatever becomes of the others.
    pub(super) fn race(
        &self,
        name: &str,
        experiment: &Experiment,
        folder: &Folder,
        results: &mut Results,
    ) -> (Workload, Outcome) {
        let workload = Workload::new(experiment.clone());
        let runs = self.each(experiment.transports().into(), |transport| {
            let (title, started, mut shown) = (format!("{transport} {name}"), Instant::now(), 0);
            self.bar.set_message(transport.to_string());
            self.log(&format!("running {}", title.trim()));
            let mut progress = |share: f64| {
                let done = (share * STEPS as f64) as u64;
                self.bar.inc(done.saturating_sub(std::mem::replace(&mut shown, done)));
            };
            let capture = self.captures.then(|| folder.capture_path(transport));
            let run = self.backend.run(Heat {
                workload: &workload,
                transport,
                capture: capture.as_deref(),
                progress: &mut progress,
            });
            progress(1.0);
            self.log(&format!("ran {} in {:.1} s", title.trim(), started.elapsed().as_secs_f64()));
            (transport, run)
        });
        let mut failure = None;
        for (transport, run) in runs {
            match run {
                Ok(run) => {
                    failure = failure
                        .or(run.is_damaged().then(|| format!("{transport} delivered corrupt or duplicate messages")));
                    results.runs.push(run);
                }
                Err(Error::Unavailable(reason)) => results.skip(transport, reason),
                Err(error) => failure = failure.or(Some(format!("the {transport} run failed: {error}"))),
            }
        }
        (workload, failure.map_or(Ok(()), |failure| Err(Failure::Failed(failure))))
    }

    pub(super) fn finish(&self) {
        self.bar.finish_and_clear();
    }
}
