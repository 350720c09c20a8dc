//! The `homafab` command: arguments and printing. The work is in the other crates.
//!
//! A program of your own gets the whole command, with more names in it, by calling [`main`] with its own [`Registry`].

// `println!` and `eprintln!` panic if the stream is closed. Use `output`.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod admin;
mod commands;
mod failure;
mod http;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use failure::{Failure, Outcome};
pub use homafab_lab::Registry;

/// Homa through a P4 switch: a lab, a controller, a switch and a host stack.
///
/// Results go to standard output, and progress and logs to standard error. The exit status is 0
/// for success, 1 for a failure and 2 for bad input.
#[derive(Parser)]
#[command(name = "homafab", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented experiment to start from
    Init(commands::init::Args),
    /// Race Homa against its rivals through the P4 switch, and say who won
    Run(commands::run::Args),
    /// Compare the results of several runs
    Report(commands::report::Args),
    /// Measure what each transport costs this machine's CPU, for the simulator's host model
    #[cfg(target_os = "linux")]
    Calibrate(commands::calibrate::Args),
    /// Print the JSON Schema of experiment files, so that an editor can complete and check them
    Schema(commands::schema::Args),
    /// Compute priority cutoffs, and put them on switches
    #[command(subcommand)]
    Cutoffs(Box<commands::cutoffs::Command>),
    /// Run the embedded switch, or BMv2, on this machine's interfaces
    #[cfg(target_os = "linux")]
    Switch(Box<commands::switch::Args>),
    /// Answer each Homa request with its own bytes
    #[cfg(target_os = "linux")]
    Serve(commands::serve::Args),
    /// Time Homa calls to a server that echoes
    #[cfg(target_os = "linux")]
    Ping(commands::ping::Args),
    /// Measure Homa over UDP, or TCP, between two hosts
    #[cfg(target_os = "linux")]
    Perf(commands::perf::Args),
    /// Print the Homa packets in a capture
    Decode(commands::decode::Args),
    /// Print a Wireshark dissector for Homa, in Lua
    #[command(after_help = "Example:\n  homafab dissector > ~/.local/lib/wireshark/plugins/homa.lua")]
    Dissector,
    /// Watch a switch's rates, queues, marks and drops
    Top(commands::top::Args),
    /// Print every entry that a switch holds, by name
    Tables(commands::tables::Args),
    /// Write a Docker Compose project that leaves a topology up
    #[cfg(target_os = "linux")]
    Compose(commands::compose::Args),
    /// Run p4c's STF packet tests on the embedded switch
    Stf(commands::stf::Args),
    /// Prepare what a Tofino needs beyond table entries
    #[command(subcommand)]
    Tofino(commands::tofino::Command),
    /// Show what each backend has and lacks on this machine
    #[cfg(target_os = "linux")]
    #[command(after_help = "Example:\n  homafab doctor")]
    Doctor,
    /// Print a shell's completions
    Completions(commands::completions::Args),
    #[cfg(target_os = "linux")]
    #[command(subcommand, hide = true)]
    Container(commands::container::Command),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Agent,
}

fn dispatch(cli: Cli, registry: &Registry) -> Outcome {
    match cli.command {
        Command::Init(args) => commands::init::run(&args),
        Command::Run(args) => commands::run::run(&args, registry),
        Command::Report(args) => commands::report::run(&args),
        #[cfg(target_os = "linux")]
        Command::Calibrate(args) => commands::calibrate::run(&args, registry),
        Command::Schema(args) => commands::schema::run(&args, registry),
        Command::Cutoffs(command) => commands::cutoffs::run(*command),
        #[cfg(target_os = "linux")]
        Command::Switch(args) => commands::switch::run(*args),
        #[cfg(target_os = "linux")]
        Command::Serve(args) => commands::serve::run(&args),
        #[cfg(target_os = "linux")]
        Command::Ping(args) => commands::ping::run(&args),
        #[cfg(target_os = "linux")]
        Command::Perf(args) => commands::perf::run(&args),
        Command::Decode(args) => commands::decode::run(&args),
        Command::Dissector => commands::dissector::run(),
        Command::Top(args) => commands::top::run(&args),
        Command::Tables(args) => commands::tables::run(&args),
        #[cfg(target_os = "linux")]
        Command::Compose(args) => commands::compose::run(&args, registry),
        Command::Completions(args) => commands::completions::run(&args),
        Command::Stf(args) => commands::stf::run(&args),
        Command::Tofino(command) => commands::tofino::run(&command),
        #[cfg(target_os = "linux")]
        Command::Doctor => commands::doctor::run(),
        #[cfg(target_os = "linux")]
        Command::Container(command) => commands::container::run(command, registry),
        #[cfg(target_os = "linux")]
        Command::Agent => commands::agent::run(registry),
    }
}

/// Runs another of our commands in this process.
#[cfg(target_os = "linux")]
fn run_with(arguments: Vec<String>, registry: &Registry) -> Outcome {
    dispatch(Cli::parse_from(["homafab".into()].into_iter().chain(arguments)), registry)
}

/// Runs the command that this process was started with. Call it before starting any thread.
pub fn main(registry: Registry) -> ExitCode {
    let arguments = std::env::args_os();
    #[cfg(target_os = "linux")]
    let arguments = commands::drop_in::expand(arguments);
    let cli = Cli::parse_from(arguments);
    // It would report a failed write with `eprintln!`.
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
    dispatch(cli, &registry).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn check_examples(command: &clap::Command) {
        let visible: Vec<_> = command.get_subcommands().filter(|command| !command.is_hide_set()).collect();
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  homafab ")).collect();
        assert!(!examples.is_empty() || !visible.is_empty(), "{command} has no example");
        for example in examples {
            let words = example.split_whitespace().take_while(|word| !matches!(*word, ">" | "|" | "&&" | "&" | "#"));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        visible.into_iter().for_each(check_examples);
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        Cli::command().debug_assert();
        check_examples(&Cli::command());
    }
}
