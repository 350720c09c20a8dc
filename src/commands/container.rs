//! `homafab container`, which only our own containers run.

use std::path::PathBuf;

use homafab_lab::Registry;
use nix::sys::signal::{Signal, raise};

use crate::failure::{Failure, Outcome};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Waits for the controller to lay the node's cables, and then runs a command of homafab or just stays
    Node {
        name: String,
        #[arg(last = true)]
        then: Vec<String>,
    },
    /// Runs the race on standard input
    Race,
    /// Sets a Compose project's fabric up, and stays
    Standing { job: PathBuf },
}

fn stay() -> Outcome {
    super::runtime()?.block_on(async {
        super::interruption()?.await;
        Ok(())
    })
}

pub(crate) fn run(command: Command, registry: &Registry) -> Outcome {
    match command {
        Command::Node { then, .. } => {
            raise(Signal::SIGSTOP).map_err(Failure::failed)?;
            if then.is_empty() { stay() } else { crate::run_with(then, registry) }
        }
        Command::Race => registry.conduct(None).map_err(Failure::failed),
        Command::Standing { job } => {
            registry.conduct(Some(&job)).map_err(Failure::failed)?;
            tracing::info!("the fabric is up");
            stay()
        }
    }
}
