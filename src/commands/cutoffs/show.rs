//! `homafab cutoffs show`

use homafab_base::Cutoffs;
use homafab_controller::{Controller, Error, Policy, QueueCounts};
use homafab_p4runtime::Client;
use serde::Serialize;

use super::targets::{SwitchTarget, TargetArgs};
use super::{Format, describe};
use crate::failure::Outcome;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab cutoffs show --target 127.0.0.1:9559")]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// JSON is one object for each switch
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Serialize)]
struct Shown<'a> {
    switch: &'a str,
    cutoffs: Option<Cutoffs>,
    destinations: std::collections::BTreeMap<std::net::IpAddr, Cutoffs>,
    unsched_bytes: Option<u32>,
    queues: Vec<QueueCounts>,
}

fn read(target: &SwitchTarget) -> Result<Shown<'_>, Error> {
    let mut controller = Controller::attach(Client::connect(target.options.clone())?)?;
    let (policy, queues) = (controller.policy()?, controller.queues()?);
    let Policy { default: cutoffs, destinations, unsched_bytes, .. } = policy;
    Ok(Shown { switch: &target.name, cutoffs, destinations, unsched_bytes, queues })
}

pub(super) fn run(args: &Args) -> Outcome {
    for target in &args.targets.resolve(None)? {
        let shown = read(target).map_err(|error| target.failure(error))?;
        if args.format == Format::Json {
            output::json(&shown)?;
            continue;
        }
        let shared = shown.cutoffs.as_ref().map_or("no cutoffs, so senders choose the level".into(), describe);
        output::line(format_args!("{}: {shared}", shown.switch))?;
        for (address, cutoffs) in &shown.destinations {
            output::line(format_args!("  to {address}: {}", describe(cutoffs)))?;
        }
        if let Some(limit) = shown.unsched_bytes {
            output::line(format_args!(
                "  from hosts that send `incoming` as zero: for messages of up to {limit} bytes"
            ))?;
        }
        let row = |queue: &QueueCounts| {
            [queue.port.into(), queue.level.get().into(), queue.packets, queue.bytes, queue.marks, queue.trims]
                .map(|n| n.to_string())
                .into()
        };
        output::table(
            &["port", "level", "packets", "bytes", "marks", "trims"],
            2,
            shown.queues.iter().map(row).collect(),
        )?;
    }
    Ok(())
}
