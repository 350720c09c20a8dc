//! `homafab compose`

use std::path::PathBuf;

use homafab_lab::live::docker;
use homafab_lab::{BackendKind, Folder, Registry};

use super::backend::SwitchArgs;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab compose experiments/leaf-spine.yaml --out fabric")]
pub(crate) struct Args {
    /// An experiment, whose sizes set the cutoffs, or a file with only a `topology`, which gets those of w4
    topology: PathBuf,
    #[command(flatten)]
    switches: SwitchArgs,
    /// A new or empty folder for the project
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(crate) fn run(args: &Args, registry: &Registry) -> Outcome {
    let experiment = registry.read_topology(&args.topology).map_err(Failure::bad_input)?;
    let switches = args.switches.switches(BackendKind::Docker)?;
    registry
        .factory(BackendKind::Docker)
        .and_then(|docker| docker.check(&experiment, switches.kind))
        .map_err(Failure::bad_input)?;
    let folder = Folder::claim(&args.out).map_err(Failure::bad_input)?;
    docker::write_compose_project(&experiment, &switches, args.switches.image(), &folder)
        .map_err(|error| Failure::failed(format!("cannot write the project in {}: {error}", args.out.display())))?;
    Ok(output::line(format_args!(
        "Wrote a Compose project. In {}, run `docker compose up --detach`",
        args.out.display()
    ))?)
}
