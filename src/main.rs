//! The `homafab` command: arguments and printing. The work is in the library crates.

mod admin;
mod commands;
mod failure;
mod http;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Homa through a P4 switch: a lab, a controller, a switch and a host stack.
///
/// Results go to standard output, and progress and logs to standard error. The exit status is 0
/// for success, 1 for a failure and 2 for bad input.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Race Homa against TCP through the P4 switch
    Run(commands::run::Args),
    /// Compute priority cutoffs, and put them on switches
    #[command(subcommand)]
    Cutoffs(Box<commands::cutoffs::Command>),
    /// Run the embedded switch on this machine's interfaces
    Switch(commands::switch::Args),
    /// Answer each Homa request with its own bytes
    Serve(commands::serve::Args),
    /// Time Homa calls to a server that echoes
    Ping(commands::ping::Args),
    /// Print the Homa packets in a capture
    Decode(commands::decode::Args),
    /// Show what each backend has and lacks on this machine
    Doctor,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match cli.command {
        Command::Run(args) => commands::run::run(&args),
        Command::Cutoffs(command) => commands::cutoffs::run(*command),
        Command::Switch(args) => commands::switch::run(&args),
        Command::Serve(args) => commands::serve::run(&args),
        Command::Ping(args) => commands::ping::run(&args),
        Command::Decode(args) => commands::decode::run(&args),
        Command::Doctor => commands::doctor::run(),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
