//! `homafab run`

mod race;
pub(super) mod ready;
mod shard;
mod slurm;
mod sweep;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use homafab_lab::trace::Chosen;
use homafab_lab::{Backend, BackendKind, Error, Experiment, Folder, Overrides, Registry, Results, Sweep, Switches};
use race::{Extras, Track};
use shard::Shard;

use super::backend::SwitchArgs;
use super::ending;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  homafab run --list\n  homafab run rounds --seed 2 --pcap --out rounds\n  homafab run load-sweep --shard 2/8 --out sweep\n  homafab run load-sweep --slurm --out sweep -- --partition short --time 30"
)]
pub(crate) struct Args {
    /// An experiment file, or the name of a ready one from --list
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
    /// Also write TRANSPORT.trace.json, for ui.perfetto.dev. It has the jobs, and these messages: `slowest`, `all`, or
    /// numbers from messages.csv such as 7,20-25 [default: slowest]
    #[arg(long, value_name = "MESSAGES", num_args = 0..=1, require_equals = true, default_missing_value = "slowest")]
    trace: Option<Chosen>,
    /// Describe the ready experiments, and run none
    #[arg(long, exclusive = true)]
    list: bool,
    /// Make and check every payload byte in a simulation too, as a live run does. The results are the same
    #[arg(long)]
    verify: bool,
    /// Split each simulated run over this many threads. The results are the same for any number
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// A new or empty folder for the results, or that of a sweep or an unfinished race to go on with [default: results/NAME-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run only the Ith of N parts of a sweep, into the folder that all parts share. `homafab report DIR` then sums them up
    #[arg(long, value_name = "I/N", requires = "out", conflicts_with = "slurm")]
    shard: Option<Shard>,
    /// Submit what a sweep's folder lacks to Slurm, as a job array of N shards and a report [default: a shard for each experiment]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, requires = "out", value_parser = clap::value_parser!(u16).range(1..))]
    #[allow(clippy::option_option, reason = "it is how clap takes a flag whose value is optional")]
    slurm: Option<Option<u16>>,
    /// With --slurm, and after `--`: options for sbatch, such as --partition and --time
    #[arg(value_name = "SBATCH_OPTIONS", requires = "slurm")]
    sbatch_options: Vec<OsString>,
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
    fn extras(&self) -> Extras {
        Extras { captures: self.pcap, trace: self.trace.clone() }
    }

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
        // The limits include the machine's memory, so each experiment is checked where it runs.
        for (index, (_, experiment)) in sweep.points.iter().enumerate() {
            if self.slurm.is_none() && self.shard.is_none_or(|shard| shard.has(index)) {
                factory.check(experiment, switches.kind).map_err(Failure::bad_input)?;
            }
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

    /// The experiment's text, and what it means.
    fn read(&self, registry: &Registry) -> Outcome<(String, Setup)> {
        let text = ready::text_of(&self.experiment)?;
        if let Some(backend) = self.backend.filter(|backend| !registry.backend_names().contains(&backend.name())) {
            let known = registry.backend_names().join(", ");
            return Err(Failure::bad_input(format!("there is no backend {:?}: use one of {known}", backend.name())));
        }
        let setup =
            self.setup(registry, &text, self.backend.or((!cfg!(target_os = "linux")).then_some(BackendKind::Sim)))?;
        Ok((text, setup))
    }

    fn open(&self, registry: &Registry) -> Outcome<(Setup, Box<dyn Backend>)> {
        let (text, setup) = self.read(registry)?;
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

/// Submits what the folder lacks. Nothing runs here, so the backend is not opened.
fn submit(args: &Args, registry: &Registry, shards: Option<u16>, path: &Path) -> Outcome {
    let mut arguments = slurm::own_arguments(&args.sbatch_options)?;
    let (_, setup) = args.read(registry)?;
    shard::require_sweep(&setup.sweep, "--slurm")?;
    if args.backend.is_none() {
        // Otherwise a node that forbids namespaces would simulate, while the others ran live.
        arguments.extend(["--backend".into(), setup.place.name().into()]);
    }
    let (checksum, shards) = (setup.checksum(), shards.map_or(setup.sweep.points.len(), usize::from));
    // The queue comes first, so that a shard which ends meanwhile is not taken for a missing one.
    let queue = slurm::Queue::read(path, &checksum, shards)?;
    let missing = sweep::missing(&setup, path)?;
    let _folder = shard::join(path, &setup.sweep, &checksum, || Ok(()))?;
    if missing.is_empty() {
        output::note("every experiment has finished, so nothing is submitted");
        return super::report::finish_sweep(path, None);
    }
    let is_live = registry.factory(setup.place).map_err(Failure::bad_input)?.is_live();
    let submission = slurm::Submission {
        folder: path,
        missing: missing.into_iter().map(|index| Shard::holding(index, shards).number).collect(),
        arguments,
        cpus_per_task: if is_live { 2 } else { args.threads },
        options: &args.sbatch_options,
    };
    submission.submit(queue)
}

pub(crate) fn run(args: &Args, registry: &Registry) -> Outcome {
    if args.list {
        return ready::list();
    }
    if let Some((shards, path)) = args.slurm.zip(args.out.as_ref()) {
        return submit(args, registry, shards, path);
    }
    let (setup, backend) = args.open(registry)?;
    setup.sweep.points.iter().take(1).flat_map(|(_, experiment)| experiment.notes()).for_each(output::note);
    if let Some((shard, path)) = args.shard.zip(args.out.as_ref()) {
        shard::require_sweep(&setup.sweep, "--shard")?;
        let track = Track::new(&*backend, args.extras())?;
        return catching_signals(path, || sweep::run_shard(&setup, &track, path, shard));
    }
    let folder = match (&args.out, setup.sweep.single()) {
        (Some(path), Some(_)) => Folder::resume_race(path),
        (Some(path), None) => Folder::resume(path),
        (None, _) => {
            Folder::numbered(Path::new("results"), &args.experiment.file_stem().unwrap_or_default().to_string_lossy())
        }
    };
    let (folder, track) = (folder.map_err(Failure::bad_input)?, Track::new(&*backend, args.extras())?);
    catching_signals(folder.path(), || match setup.sweep.single() {
        Some(experiment) => run_one(&setup, experiment, &track, &folder),
        None => sweep::run(&setup, &track, &folder),
    })
}

fn catching_signals(folder: &Path, work: impl FnOnce() -> Outcome) -> Outcome {
    ending::leave_advice(format!("What had finished is saved: go on with --out {}", folder.display()));
    ending::catch_signals()?;
    let outcome = work();
    // If a signal has come, it is what ends the process, and not the failures that it has caused.
    drop(ending::delay());
    outcome
}

impl Setup {
    /// Differs between any two set-ups that give different results.
    fn checksum(&self) -> String {
        self.sweep.checksum(self.place, &self.switches)
    }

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
    let mut printed = output::results(&results.headline(), &results.answer(), results.tables(), &results.legend());
    if is_saved && printed.is_ok() {
        let path = folder.path().display();
        printed = output::line(format_args!("Wrote results.json, messages.csv and report.html to {path}"));
    }
    // A closed pipe must not hide a failure.
    fail_with(&failures)?;
    Ok(printed?)
}
