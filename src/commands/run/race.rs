//! Runs each transport of an experiment, on as many cores as the backend allows, and saves each as it ends.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use homafab_lab::trace::Chosen;
use homafab_lab::{Backend, Error, Experiment, Folder, Heat, Results, Run, Transport, Workload};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::commands::ending;
use crate::failure::{Failure, Outcome};
use crate::output;

/// What one run adds to the bar.
const STEPS: u64 = 1_000;
/// How often a run says how far it is, where there is no terminal to draw the bar on.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// What each run writes besides its results.
#[derive(Default)]
pub(super) struct Extras {
    pub captures: bool,
    pub trace: Option<Chosen>,
}

pub(super) struct Track<'a> {
    backend: &'a dyn Backend,
    extras: Extras,
    bar: ProgressBar,
}

/// How a race went.
pub(super) struct Raced {
    pub results: Results,
    /// The cause of each thing that went wrong.
    pub failures: Vec<String>,
    /// Whether the folder has these results.
    pub is_saved: bool,
}

/// Turns a panic into an error, so that it costs only the work that it happened in.
pub(super) fn catching_panics<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        io::Error::other(format!("a bug in homafab made it panic: {}", message.unwrap_or("no message")))
    })
}

/// A failure for each run that delivered the wrong bytes.
pub(super) fn damage(results: &Results) -> Vec<String> {
    let damaged = results.runs.iter().filter(|run| run.is_damaged());
    damaged.map(|run| format!("{} delivered corrupt or duplicate messages", run.transport)).collect()
}

/// An error's text, with the cure for running out of descriptors (EMFILE), which any layer may report in its own words.
fn explained(error: &Error) -> String {
    let text = error.to_string();
    if text.contains("Too many open files") { format!("{text}; raise the limit with `ulimit -n`") } else { text }
}

fn progress_line(transport: Transport, share: f64, elapsed: Duration) -> String {
    match Duration::try_from_secs_f64(elapsed.as_secs_f64() * (1.0 - share) / share) {
        Ok(left) => format!("{transport} is {:.0}% done, with about {} left", 100.0 * share, HumanDuration(left)),
        Err(_) => format!("{transport} is running, and no message has ended yet"),
    }
}

impl<'a> Track<'a> {
    pub(super) fn new(backend: &'a dyn Backend, extras: Extras) -> Outcome<Self> {
        let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%  {elapsed}, about {eta} left")
            .map_err(Failure::failed)?;
        Ok(Self { backend, extras, bar: ProgressBar::new(0).with_style(style) })
    }

    /// Makes room on the bar for the transports that have yet to run.
    pub(super) fn expect(&self, results: &Results) {
        self.bar.inc_length(STEPS * results.unfinished().len() as u64);
    }

    pub(super) fn each<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        match self.backend.is_parallel() {
            true => items.into_par_iter().with_max_len(1).map(work).collect(),
            false => items.into_iter().map(work).collect(),
        }
    }

    fn log(&self, line: &str) {
        if self.bar.is_hidden() {
            output::log(line);
        }
    }

    fn run(&self, workload: &Workload, transport: Transport, folder: &Folder) -> Result<Run, Error> {
        let (mut shown, started, mut next_log) = (0, Instant::now(), LOG_INTERVAL);
        let mut progress = |share: f64| {
            let elapsed = started.elapsed();
            if elapsed >= next_log && share < 1.0 {
                next_log = elapsed + LOG_INTERVAL;
                self.log(&progress_line(transport, share, elapsed));
            }
            let done = (share * STEPS as f64) as u64;
            self.bar.inc(done.saturating_sub(std::mem::replace(&mut shown, done)));
        };
        let capture = self.extras.captures.then(|| folder.capture_path(transport));
        let heat = Heat { workload, transport, capture: capture.as_deref(), progress: &mut progress };
        let run = catching_panics(|| self.backend.run(heat)).unwrap_or_else(|panic| Err(panic.into()));
        progress(1.0);
        if let (Err(Error::Io(error)), Some(capture)) = (&run, capture)
            && matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
        {
            // It is cut short, and it holds the room that the other transports' results need.
            let _ = std::fs::remove_file(capture);
        }
        run
    }

    /// Runs the transports that `results` lacks. It saves after each, so that even SIGKILL loses only those under way.
    pub(super) fn race(&self, name: &str, experiment: &Experiment, folder: &Folder, mut results: Results) -> Raced {
        let workload = Workload::new(experiment.clone());
        let save = |results: &mut Results| {
            let _saving = ending::delay();
            let saved = catching_panics(|| folder.save(results, &workload)).map_err(|panic| panic.to_string())?;
            saved.map_err(|error| error.to_string())
        };
        // Finds out now, and not after the next run, whether an earlier try's files can be added to.
        if !results.runs.is_empty()
            && let Err(failure) = save(&mut results)
        {
            return Raced { results, failures: vec![failure], is_saved: false };
        }
        // The second is the outcome of the latest save. Each save writes all that an earlier one failed to.
        let (transports, shared) = (results.unfinished(), Mutex::new((results, None)));
        let failures = self.each(transports, |transport| {
            let (title, started) = (format!("{transport} {name}"), Instant::now());
            self.bar.set_message(transport.to_string());
            self.log(&format!("running {}", title.trim()));
            let run = self.run(&workload, transport, folder);
            let (seconds, mut failure) = (started.elapsed().as_secs_f64(), None);
            if let Some((run, chosen)) = run.as_ref().ok().zip(self.extras.trace.as_ref()) {
                let _saving = ending::delay();
                failure = folder.write_trace(run, chosen, &workload).err().map(|error| error.to_string());
            }
            let mut guard = shared.lock();
            let (results, saved) = &mut *guard;
            match run {
                Ok(run) => results.add(run, experiment.transports()),
                Err(Error::Unavailable(reason)) => results.skip(transport, reason),
                Err(error) => {
                    let cause = explained(&error);
                    results.postpone(transport, format!("it failed: {}", cause.trim_end_matches('.')));
                    failure = Some(format!("the {transport} run failed: {cause}"));
                }
            }
            if !results.runs.is_empty() {
                *saved = Some(save(results));
            }
            drop(guard);
            // A signal may be what made the run fail. If so this waits for the end, and no other run starts.
            drop(ending::delay());
            match &failure {
                None => self.log(&format!("ran {} in {seconds:.1} s", title.trim())),
                Some(_) => self.log(&format!("failed {} after {seconds:.1} s", title.trim())),
            }
            failure
        });
        let (results, saved) = shared.into_inner();
        let is_saved = saved == Some(Ok(()));
        let mut failures: Vec<_> = failures.into_iter().flatten().chain(damage(&results)).collect();
        if let Some(Err(failure)) = saved {
            failures.push(failure);
        }
        Raced { results, failures, is_saved }
    }

    pub(super) fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use homafab_lab::{BackendKind, Sim, Switches};

    use super::*;

    struct PanicsOnTcp;

    impl Backend for PanicsOnTcp {
        fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
            assert!(heat.transport != Transport::Tcp, "no TCP today");
            Sim { switches: Switches::default() }.run(heat)
        }
    }

    #[test]
    fn the_time_left_follows_from_the_share_that_is_done() {
        let line = |share| progress_line(Transport::Homa, share, Duration::from_secs(60));
        assert_eq!(line(0.25), "homa is 25% done, with about 3 minutes left");
        assert_eq!(line(0.0), "homa is running, and no message has ended yet");
    }

    #[test]
    fn a_panic_costs_only_its_own_transport() {
        let text = "backend: sim\ntopology: { hosts: 3, link: 1Gbit }\ntransports: [homa, tcp, dctcp]\n\
                    traffic: [{ pattern: incast, sizes: 1KB, rounds: 1 }]";
        let experiment = Experiment::parse(text, "e.yaml".as_ref()).unwrap();
        let mut results = Results::new(&experiment, BackendKind::Sim, &Switches::default());
        for transport in experiment.transports() {
            results.postpone(*transport, String::new());
        }
        let out = tempfile::tempdir().unwrap();
        let folder = Folder::claim(out.path()).unwrap();
        let raced = Track::new(&PanicsOnTcp, Extras::default()).unwrap().race("", &experiment, &folder, results);
        assert_eq!(raced.failures, ["the tcp run failed: a bug in homafab made it panic: no TCP today"]);
        let saved = Results::read(out.path()).unwrap().unwrap();
        assert_eq!(Vec::from_iter(saved.runs.iter().map(|run| run.transport)), [Transport::Homa, Transport::Dctcp]);
        assert_eq!(saved.unfinished(), [Transport::Tcp]);
    }
}
