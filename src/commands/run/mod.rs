//! `homafab run`

mod race;
mod ready;
mod sweep;

use std::path::{Path, PathBuf};

use homafab_lab::{Backend, BackendKind, Error, Experiment, Folder, Overrides, Registry, Results, Sweep, Switches};
use race::Track;

use super::backend::SwitchArgs;
use super::ending;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = format!("Example:\n  homafab run rounds --seed 2 --pcap --out rounds\n\nReady experiments:\n  {}", ready::names()))]
pub(crate) struct Args {
    /// An experiment file, or the name of a ready one
    #[arg(default_value = ready::DEFAULT, hide_default_value = true)]
    experiment: PathBuf,
    /// Where the hosts and links are: netns, which needs no root; sim, in virtual time; mininet; docker; or ssh,
    /// on your own machines [default: the file's `backend`, or netns]
    #[arg(long, value_name = "NAME")]
    backend: Option<BackendKind>,
    /// For the ssh backend: which machine each host is
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    #[command(flatten)]
    switches: SwitchArgs,
    /// Replaces the experiment's seed, or its sweep's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also write each transport's frames, as they reach the hosts, to TRANSPORT.pcap
    #[arg(long)]
    pcap: bool,
    /// Make and check every payload byte in a simulation too, as a live run does. The results are the same
    #[arg(long)]
    verify: bool,
    /// Split each simulated run over this many threads. The results are the same for any number
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// A new or empty folder for the results, or that of a sweep or an unfinished race to go on with [default: results/NAME-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[cfg(target_os = "linux")]
pub(super) fn default_experiment() -> Outcome<Experiment> {
    let path = Path::new(ready::DEFAULT);
    Experiment::parse(ready::named(path).unwrap_or_default(), path).map_err(Failure::failed)
}

/// What to run, and where.
struct Setup {
    sweep: Sweep,
    place: BackendKind,
    switches: Switches,
}

impl Args {
    fn setup(&self, registry: &Registry, text: &str, backend: Option<BackendKind>) -> Outcome<Setup> {
        let sweep = registry
            .parse(text, &self.experiment, Overrides { backend, seed: self.seed })
            .map_err(Failure::bad_input)?;
        let place = sweep.backend.unwrap_or(BackendKind::Netns);
        if self.inventory.is_some() && place != BackendKind::Ssh {
            return Err(Failure::bad_input("--inventory is for `--backend ssh`"));
        }
        let switches = self.switches.switches(place)?;
        let factory = registry.factory(place).map_err(Failure::bad_input)?;
        for (_, experiment) in &sweep.points {
            factory.check(experiment, switches.kind).map_err(Failure::bad_input)?;
        }
        Ok(Setup { sweep, place, switches })
    }

    /// No other thread may have started yet.
    fn backend_of(&self, registry: &Registry, setup: &Setup) -> Result<Box<dyn Backend>, Error> {
        let mut opening = self.switches.opening(setup.switches.clone());
        opening.simulation.threads = self.threads.into();
        opening.simulation.verifies = self.verify;
        opening.real_hosts.inventory = self.inventory.as_deref();
        opening.real_hosts.experiments = setup.sweep.points.iter().map(|(_, experiment)| experiment).collect();
        opening.real_hosts.captures = self.pcap;
        registry.factory(setup.place)?.open(opening)
    }

    fn open(&self, registry: &Registry) -> Outcome<(Setup, Box<dyn Backend>)> {
        let text = ready::text_of(&self.experiment)?;
        if let Some(backend) = self.backend.filter(|backend| !registry.backend_names().contains(&backend.name())) {
            let known = registry.backend_names().join(", ");
            return Err(Failure::bad_input(format!("there is no backend {:?}: use one of {known}", backend.name())));
        }
        let setup =
            self.setup(registry, &text, self.backend.or((!cfg!(target_os = "linux")).then_some(BackendKind::Sim)))?;
        let (setup, opened) = match self.backend_of(registry, &setup) {
            Err(forbidden @ Error::Forbidden { .. })
                if setup.sweep.backend.is_none() && self.switches.is_embedded() =>
            {
                output::note(forbidden);
                output::note("so this run is simulated, as with `--backend sim`");
                let setup = self.setup(registry, &text, Some(BackendKind::Sim))?;
                let opened = self.backend_of(registry, &setup);
                (setup, opened)
            }
            opened => (setup, opened),
        };
        match opened {
            Ok(backend) => Ok((setup, backend)),
            Err(unsuited @ Error::Unsuited(_)) => Err(Failure::bad_input(unsuited)),
            Err(error) => Err(Failure::failed(error)),
        }
    }
}

pub(crate) fn run(args: &Args, registry: &Registry) -> Outcome {
    let (setup, backend) = args.open(registry)?;
    setup.sweep.points.iter().take(1).flat_map(|(_, experiment)| experiment.notes()).for_each(output::note);
    let folder = match (&args.out, setup.sweep.single()) {
        (Some(path), Some(_)) => Folder::resume_race(path),
        (Some(path), None) => Folder::resume(path),
        (None, _) => {
            Folder::numbered(Path::new("results"), &args.experiment.file_stem().unwrap_or_default().to_string_lossy())
        }
    };
    let (folder, track) = (folder.map_err(Failure::bad_input)?, Track::new(&*backend, args.pcap)?);
    ending::leave_advice(format!("What had finished is saved: go on with --out {}", folder.path().display()));
    ending::catch_signals()?;
    let outcome = match setup.sweep.single() {
        Some(experiment) => run_one(&setup, experiment, &track, &folder),
        None => sweep::run(&setup, &track, &folder),
    };
    // If a signal has come, it is what ends the process, and not the failures that it has caused.
    drop(ending::delay());
    outcome
}

impl Setup {
    /// What an earlier try has saved in a folder. If there was none, every transport is unfinished.
    fn results_so_far(&self, experiment: &Experiment, path: &Path) -> Outcome<Results> {
        let mut fresh = Results::new(experiment, self.place, &self.switches);
        match Results::read(path).map_err(Failure::bad_input)? {
            Some(earlier) if earlier.has_setup_of(&fresh) => Ok(earlier),
            Some(_) => Err(Failure::bad_input(format!(
                "{} has the results of a different set-up, or of a release with other defaults: \
                 name another folder with --out",
                path.display()
            ))),
            None => {
                for transport in experiment.transports() {
                    fresh.postpone(*transport, "it had not finished when these results were saved".into());
                }
                Ok(fresh)
            }
        }
    }
}

/// Fails with every cause, one on each line.
fn fail_with(failures: &[String]) -> Outcome {
    if failures.is_empty() { Ok(()) } else { Err(Failure::Failed(failures.join("\nerror: "))) }
}

fn run_one(setup: &Setup, experiment: &Experiment, track: &Track<'_>, folder: &Folder) -> Outcome {
    let results = setup.results_so_far(experiment, folder.path())?;
    track.expect(&results);
    let race::Raced { results, failures, is_saved } = track.race("", experiment, folder, results);
    track.finish();
    if results.runs.is_empty() {
        return fail_with(&failures).and(Err(Failure::failed(results.warnings().join(" "))));
    }
    // The figures are printed even if the disk had no room for them.
    let mut printed = output::results(&results.headline(), results.tables(), &results.warnings());
    if is_saved && printed.is_ok() {
        let path = folder.path().display();
        printed = output::line(format_args!("Wrote results.json, messages.csv and report.html to {path}"));
    }
    // A closed pipe must not hide a failure.
    fail_with(&failures)?;
    Ok(printed?)
}
