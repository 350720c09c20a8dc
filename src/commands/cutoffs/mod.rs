//! `homafab cutoffs`

mod compute;
mod metrics;
mod optimize;
mod push;
mod show;
mod targets;
mod watch;

use homafab_base::{ByteSize, Cutoffs};
use homafab_controller::Rule;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Work out cutoffs from message sizes
    #[command(after_help = "Example:\n  homafab cutoffs compute w3 --unsched-bytes 10000 --plot w3.svg")]
    Compute(compute::Command),
    /// Work them out, and put them on switches without disturbing a packet
    #[command(after_help = "Example:\n  homafab cutoffs push w4 --target 127.0.0.1:9559 --dry-run")]
    Push(push::Args),
    /// Print the cutoffs in force, and what each queue has sent
    Show(show::Args),
    /// Keep the cutoffs suited to the sizes that the switches measure
    Watch(watch::Args),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// What cutoffs depend on besides sizes.
#[derive(clap::Args)]
struct RuleArgs {
    /// How many levels the network has
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=8))]
    priorities: u8,
    /// How much of a message the hosts send without a grant
    #[arg(long, value_name = "N", default_value = "40000", value_parser = unsched_bytes)]
    unsched_bytes: u32,
    /// `paper` gives each level the same share of the bytes; `latency` minimises the predicted slowdown
    #[arg(long, default_value = "paper", value_parser = compute::choice(&[("paper", Rule::Paper), ("latency", Rule::Latency)]))]
    rule: Rule,
}

fn unsched_bytes(text: &str) -> Result<u32, String> {
    let ByteSize(bytes) = text.parse().map_err(|error| format!("{error}"))?;
    u32::try_from(bytes).ok().filter(|bytes| (1..=1 << 30).contains(bytes)).ok_or("it must be from 1B to 1GiB".into())
}

/// The lengths that each level takes, on one line.
fn describe(cutoffs: &Cutoffs) -> String {
    let range = |(level, lengths): (_, std::ops::RangeInclusive<u32>)| match *lengths.end() {
        u32::MAX => format!("level {level} from {}", lengths.start()),
        end => format!("level {level} to {end}"),
    };
    cutoffs.ranges().into_iter().map(range).collect::<Vec<_>>().join(", ")
}

pub(crate) fn run(command: Command) -> Outcome {
    match command {
        Command::Compute(args) => compute::run(&args),
        Command::Push(args) => push::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Watch(args) => watch::run(args),
    }
}
