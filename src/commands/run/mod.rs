//! `homafab run`

mod race;
mod ready;

use std::path::{Path, PathBuf};

use homafab_lab::{
    Backend, BackendKind, Comparison, Error, Experiment, Folder, Label, Overrides, Results, Sweep, Switches,
};
use race::Track;

use super::backend::SwitchArgs;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Place {
    /// Network namespaces and veth pairs, with no need for root
    Netns,
    /// Virtual time, for fast links and many hosts
    Sim,
    /// Mininet
    Mininet,
    /// A container for each host and switch, and one for the controller
    Docker,
}

#[derive(clap::Args)]
#[command(after_help = format!("Example:\n  homafab run rounds --seed 2 --pcap --out rounds\n\nReady experiments:\n  {}", ready::names()))]
pub(crate) struct Args {
    /// An experiment file, or the name of a ready one
    #[arg(default_value = ready::DEFAULT, hide_default_value = true)]
    experiment: PathBuf,
    /// Where the hosts and links are [default: the file's `backend`, or netns]
    #[arg(long, value_enum)]
    backend: Option<Place>,
    #[command(flatten)]
    switches: SwitchArgs,
    /// Replaces the experiment's seed, or its sweep's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also write each transport's frames, as they reach the hosts, to TRANSPORT.pcap
    #[arg(long)]
    pcap: bool,
    /// A new or empty folder for the results, or that of a sweep to go on with [default: results/NAME-N]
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
    fn setup(&self, text: &str, backend: Option<BackendKind>) -> Outcome<Setup> {
        let sweep =
            Sweep::parse(text, &self.experiment, Overrides { backend, seed: self.seed }).map_err(Failure::bad_input)?;
        let place = sweep.backend.unwrap_or(BackendKind::Netns);
        let switches = self.switches.switches(place)?;
        for (_, experiment) in &sweep.points {
            place.check(experiment, switches.kind).map_err(Failure::bad_input)?;
        }
        Ok(Setup { sweep, place, switches })
    }

    fn open(&self) -> Outcome<(Setup, Box<dyn Backend>)> {
        let text = ready::text_of(&self.experiment)?;
        let named = self.backend.map(|place| match place {
            Place::Netns => BackendKind::Netns,
            Place::Sim => BackendKind::Sim,
            Place::Mininet => BackendKind::Mininet,
            Place::Docker => BackendKind::Docker,
        });
        let setup = self.setup(&text, named.or((!cfg!(target_os = "linux")).then_some(BackendKind::Sim)))?;
        let (setup, opened) = match self.switches.open(setup.place, setup.switches.clone()) {
            Err(forbidden @ Error::Forbidden { .. })
                if setup.sweep.backend.is_none() && self.switches.is_embedded() =>
            {
                eprintln!("note: {forbidden}\nnote: so this run is simulated, as with `--backend sim`");
                let setup = self.setup(&text, Some(BackendKind::Sim))?;
                let opened = self.switches.open(setup.place, setup.switches.clone());
                (setup, opened)
            }
            opened => (setup, opened),
        };
        Ok((setup, opened.map_err(Failure::failed)?))
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    let (setup, backend) = args.open()?;
    setup
        .sweep
        .points
        .iter()
        .take(1)
        .flat_map(|(_, experiment)| experiment.notes())
        .for_each(|note| eprintln!("note: {note}"));
    let folder = match (&args.out, setup.sweep.single()) {
        (Some(path), Some(_)) => Folder::claim(path),
        (Some(path), None) => Folder::resume(path),
        (None, _) => {
            Folder::numbered(Path::new("results"), &args.experiment.file_stem().unwrap_or_default().to_string_lossy())
        }
    };
    let (folder, track) = (folder.map_err(Failure::bad_input)?, Track::new(&*backend, args.pcap)?);
    match setup.sweep.single() {
        Some(experiment) => run_one(&setup, experiment, &track, &folder),
        None => run_sweep(&setup, &track, &folder),
    }
}

fn run_one(setup: &Setup, experiment: &Experiment, track: &Track<'_>, folder: &Folder) -> Outcome {
    let mut results = Results::new(experiment, setup.place, &setup.switches);
    track.expect(experiment);
    let (workload, raced) = track.race("", experiment, folder, &mut results);
    track.finish();
    if results.runs.is_empty() {
        return raced.and(Err(Failure::failed(results.warnings().join(" "))));
    }
    // The runs that finished are kept even if a later one failed.
    folder.write(&results, &workload).map_err(Failure::failed)?;
    output::results(&results.headline(), results.tables(), &results.warnings())?;
    output::line(format_args!("Wrote results.json, messages.csv and report.html to {}", folder.path().display()))?;
    raced
}

/// What an earlier try of the sweep finished.
fn earlier(folder: &Folder, label: &Label, fresh: &Results) -> Outcome<Option<Results>> {
    let path = folder.path().join(label.folder());
    match Results::read(&path).map_err(Failure::bad_input)? {
        Some(results) if !results.has_setup_of(fresh) => Err(Failure::bad_input(format!(
            "{} has the results of a different set-up: name another folder with --out, or remove that one",
            path.display()
        ))),
        results => Ok(results),
    }
}

fn run_sweep(setup: &Setup, track: &Track<'_>, folder: &Folder) -> Outcome {
    let (points, mut left) = (&setup.sweep.points, Vec::new());
    for (label, experiment) in points {
        let fresh = Results::new(experiment, setup.place, &setup.switches);
        if earlier(folder, label, &fresh)?.is_none() {
            track.expect(experiment);
            left.push((label, experiment, fresh));
        }
    }
    folder.begin_sweep(points.iter().map(|(label, _)| label.clone()).collect()).map_err(Failure::failed)?;
    eprintln!(
        "{} of {} experiments to run. If it stops, go on with --out {}",
        left.len(),
        points.len(),
        folder.path().display()
    );
    let outcomes = track.each(left, |(label, experiment, mut results)| {
        let folder = folder.point(label).map_err(Failure::failed)?;
        let (workload, raced) = track.race(&label.folder(), experiment, &folder, &mut results);
        raced.and_then(|()| folder.write(&results, &workload).map_err(Failure::failed))
    });
    track.finish();
    outcomes.into_iter().collect::<Outcome>()?;
    let mut comparison = Comparison::default();
    comparison.add_folder("", folder.path()).map_err(Failure::failed)?;
    super::report::publish(&comparison, folder)
}
