//! `homafab run`

use std::path::{Path, PathBuf};

use homafab_lab::{Backend, BackendKind, Error, Experiment, Folder, Heat, Results, Workload, live};
use indicatif::{ProgressBar, ProgressStyle};

use super::backend::SwitchArgs;
use crate::failure::{Failure, Outcome};
use crate::output;

const DEFAULT_NAME: &str = "incast";
const STEPS: u64 = 1_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Place {
    /// Network namespaces and veth pairs, with no need for root
    Netns,
    /// Mininet
    Mininet,
    /// A container for each host and switch, and one for the controller
    Docker,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab run experiments/rounds.yaml --seed 2 --pcap --out rounds")]
pub(crate) struct Args {
    /// The experiment file. Without one, an 8-to-1 incast with short lookups beside it
    experiment: Option<PathBuf>,
    /// Where the hosts and links are
    #[arg(long, value_enum, default_value_t = Place::Netns)]
    backend: Place,
    #[command(flatten)]
    switches: SwitchArgs,
    /// Replaces the experiment's seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also write each transport's frames, as they reach the hosts, to TRANSPORT.pcap
    #[arg(long)]
    pcap: bool,
    /// A new or empty folder for the results [default: results/NAME-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(super) fn default_experiment() -> Outcome<Experiment> {
    Experiment::parse(include_str!("../../experiments/incast.yaml"), Path::new(DEFAULT_NAME)).map_err(Failure::failed)
}

pub(crate) fn run(args: &Args) -> Outcome {
    let place = match args.backend {
        Place::Netns => BackendKind::Netns,
        Place::Mininet => BackendKind::Mininet,
        Place::Docker => BackendKind::Docker,
    };
    let mut experiment = match &args.experiment {
        Some(path) => Experiment::read(path).map_err(Failure::bad_input)?,
        None => default_experiment()?,
    };
    if let Some(seed) = args.seed {
        experiment = experiment.with_seed(seed);
    }
    let switches = args.switches.switches(place)?;
    let switch = switches.kind;
    live::check(&experiment, place, switch).map_err(Failure::bad_input)?;
    experiment.notes().for_each(|note| eprintln!("note: {note}"));
    let backend = args.switches.open(place, switches)?;
    let name =
        args.experiment.as_deref().and_then(Path::file_stem).map_or(DEFAULT_NAME.into(), |stem| stem.to_string_lossy());
    let folder = match &args.out {
        Some(path) => Folder::claim(path),
        None => Folder::numbered(Path::new("results"), &name),
    };
    let folder = folder.map_err(Failure::bad_input)?;

    let workload = Workload::new(experiment);
    let mut results = Results::new(&workload, place, switch);
    // The runs that finished are kept even if a later one fails.
    let raced = race(&*backend, &workload, args.pcap.then_some(&folder), &mut results);
    if results.runs.is_empty() {
        return raced.and(Err(Failure::failed(results.warnings().join(" "))));
    }
    folder.write(&results).map_err(Failure::failed)?;
    print(&results, &folder)?;
    raced?;
    let damaged =
        results.runs.iter().find(|run| run.traffic.iter().any(|traffic| traffic.corrupt + traffic.duplicated > 0));
    damaged.map_or(Ok(()), |run| {
        Err(Failure::failed(format!("{} delivered corrupt or duplicate messages", run.transport)))
    })
}

fn race(backend: &dyn Backend, workload: &Workload, captures: Option<&Folder>, results: &mut Results<'_>) -> Outcome {
    let transports = workload.experiment().transports();
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%  {elapsed}").map_err(Failure::failed)?;
    let bar = ProgressBar::new(STEPS * transports.len() as u64).with_style(style);
    for (index, transport) in (0..).zip(transports.iter().copied()) {
        bar.set_message(transport.to_string());
        if bar.is_hidden() {
            eprintln!("running {transport} ({} of {})", index + 1, transports.len());
        }
        let capture = captures.map(|folder| folder.capture_path(transport));
        let mut progress = |share: f64| bar.set_position(index * STEPS + (share * STEPS as f64) as u64);
        match backend.run(Heat { workload, transport, capture: capture.as_deref(), progress: &mut progress }) {
            Ok(run) => results.runs.push(run),
            Err(Error::Unavailable(reason)) => results.skip(transport, reason),
            Err(error) => return Err(Failure::failed(format!("the {transport} run failed: {error}"))),
        }
    }
    bar.finish_and_clear();
    Ok(())
}

fn print(results: &Results<'_>, folder: &Folder) -> Outcome {
    output::line(format_args!("{}:\n", results.headline()))?;
    let tables = [results.latency_table(), results.network_table(), results.cutoff_table()];
    for table in tables.into_iter().filter(|table| !table.rows.is_empty()) {
        output::table(table.header, table.labels, table.rows)?;
        output::line("")?;
    }
    for warning in results.warnings() {
        output::line(warning)?;
    }
    Ok(output::line(format_args!("Wrote results.json, messages.csv and report.html to {}", folder.path().display()))?)
}
