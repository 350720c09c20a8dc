//! `homafab completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Outcome;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab completions bash > ~/.local/share/bash-completion/completions/homafab")]
pub(crate) struct Args {
    /// The shell to write them for
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> Outcome {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "homafab", &mut script);
    Ok(output::verbatim(&script)?)
}
