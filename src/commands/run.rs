//! `homafab run`

use std::path::{Path, PathBuf};

use homafab_lab::live::{self, Sandbox};
use homafab_lab::{Experiment, Folder, Results, Workload};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome};
use crate::output;

const DEFAULT_NAME: &str = "incast";
const STEPS: u64 = 1_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// Network namespaces and veth pairs, with no need for root
    Netns,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Switch {
    /// The switch inside this program
    Embedded,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab run experiments/rounds.yaml --seed 2 --pcap --out rounds")]
pub(crate) struct Args {
    /// The experiment file. Without one, an 8-to-1 incast with short lookups beside it
    experiment: Option<PathBuf>,
    /// Where the hosts and links are
    #[arg(long, value_enum, default_value_t = Backend::Netns)]
    backend: Backend,
    /// Which switch runs the P4 program
    #[arg(long, value_enum, default_value_t = Switch::Embedded)]
    switch: Switch,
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
    let (Backend::Netns, Switch::Embedded) = (args.backend, args.switch);
    let mut experiment = match &args.experiment {
        Some(path) => Experiment::read(path).map_err(Failure::bad_input)?,
        None => default_experiment()?,
    };
    if let Some(seed) = args.seed {
        experiment = experiment.with_seed(seed);
    }
    live::check(&experiment).map_err(Failure::bad_input)?;
    experiment.notes().for_each(|note| eprintln!("note: {note}"));
    let sandbox = Sandbox::enter().map_err(Failure::failed)?;
    let name =
        args.experiment.as_deref().and_then(Path::file_stem).map_or(DEFAULT_NAME.into(), |stem| stem.to_string_lossy());
    let folder = match &args.out {
        Some(path) => Folder::claim(path),
        None => Folder::numbered(Path::new("results"), &name),
    };
    let folder = folder.map_err(Failure::bad_input)?;

    let workload = Workload::new(experiment);
    let mut results = Results::new(&workload);
    // The runs that finished are kept even if a later one fails.
    let raced = race(&sandbox, &workload, args.pcap.then_some(&folder), &mut results);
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

fn race(sandbox: &Sandbox, workload: &Workload, captures: Option<&Folder>, results: &mut Results<'_>) -> Outcome {
    let transports = workload.experiment().transports();
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%  {elapsed}").map_err(Failure::failed)?;
    let bar = ProgressBar::new(STEPS * transports.len() as u64).with_style(style);
    for (index, transport) in (0..).zip(transports.iter().copied()) {
        if let Some(reason) = sandbox.obstacle(transport) {
            results.skip(transport, reason);
            continue;
        }
        bar.set_message(transport.to_string());
        if bar.is_hidden() {
            eprintln!("running {transport} ({} of {})", index + 1, transports.len());
        }
        let capture = captures.map(|folder| folder.capture_path(transport));
        let mut progress = |share: f64| bar.set_position(index * STEPS + (share * STEPS as f64) as u64);
        let run = sandbox.run(workload, transport, capture.as_deref(), &mut progress);
        results.runs.push(run.map_err(|error| Failure::failed(format!("the {transport} run failed: {error}")))?);
    }
    bar.finish_and_clear();
    Ok(())
}

fn print(results: &Results<'_>, folder: &Folder) -> Outcome {
    output::line("Live results, through the embedded P4 switch:\n")?;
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
