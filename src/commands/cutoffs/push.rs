//! `homafab cutoffs push`

use homafab_base::Cutoffs;
use homafab_controller::{Controller, Error, Policy, Program};
use homafab_p4runtime::{Client, Target};
use homafab_switch::{Switch, Units};
use serde::Serialize;

use super::compute::{self, Computed, Format};
use super::targets::{SwitchTarget, TargetArgs, WriteArgs, advise};
use crate::failure::{Failure, Outcome};
use crate::{admin, output};

#[derive(clap::Args)]
#[command(mut_arg("sizes", |sizes| sizes.required(false).required_unless_present("cutoffs")))]
pub(crate) struct Args {
    #[command(flatten)]
    compute: compute::Args,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    write: WriteArgs,
    /// Pushes these, in place of working them out from sizes: eight numbers from level 0 up, as a report gives them
    #[arg(long, value_name = "'N N N N N N N N'", value_parser = eight_numbers, conflicts_with_all = ["sizes", "plot"])]
    cutoffs: Option<Cutoffs>,
    /// Prints the writes that it would make, and makes none
    #[arg(long)]
    dry_run: bool,
}

fn eight_numbers(text: &str) -> Result<Cutoffs, &'static str> {
    let words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let numbers: Option<Vec<u32>> = words.map(|word| word.parse().ok()).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .map(Cutoffs)
        .ok_or("write eight numbers, with 0 for a level not in use")
}

impl Args {
    /// The cutoffs, and how they were worked out if they were.
    fn cutoffs(&self) -> Outcome<(Cutoffs, Option<Computed>)> {
        let Some(given) = self.cutoffs else {
            return self.compute.compute(None).map(|computed| (computed.plan.cutoffs, Some(computed)));
        };
        let priorities = self.compute.rule.priorities;
        if given.0[priorities.into()..].iter().any(|cutoff| *cutoff > 0) {
            return Err(Failure::bad_input(format!(
                "with {priorities} priorities, only the first {priorities} cutoffs may be above 0"
            )));
        }
        if matches!(self.compute.format, Format::Sysctl | Format::Sonic) {
            return Err(Failure::bad_input("with --cutoffs, the format is `table` or `json`"));
        }
        Ok((given, None))
    }
}

/// What was done to a switch or a host, or would be.
#[derive(Serialize)]
struct Done {
    name: String,
    installed_program: bool,
    changes: Vec<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    computed: Option<&'a Computed>,
    dry_run: bool,
    targets: &'a [Done],
}

fn push_to<T: Target>(
    mut controller: Controller<T>,
    target: &SwitchTarget,
    args: &Args,
    cutoffs: Cutoffs,
) -> Result<(Done, Policy), Error> {
    let mut changes = target.prepare(&mut controller, &args.write, args.compute.rule.priorities)?;
    let mut policy = if args.write.destination.is_empty() { Policy::uniform(cutoffs) } else { controller.policy()? };
    policy
        .destinations
        .extend(args.write.destination.iter().filter(|host| target.has_host(**host)).map(|host| (*host, cutoffs)));
    // The limit is one for the whole switch, so a push for single destinations keeps any that it has.
    policy.unsched_bytes.get_or_insert(args.compute.rule.unsched_bytes);
    changes.extend(controller.push(&policy)?);
    let changes = changes.iter().map(ToString::to_string).collect();
    Ok((Done { name: target.name.clone(), installed_program: controller.installed_program(), changes }, policy))
}

/// Connects, and finds out whether the switch needs our program. Nothing is changed yet.
fn inspect(target: &SwitchTarget, program: &Program, args: &WriteArgs) -> Result<(Client, bool), Error> {
    let mut client = Client::connect(target.options.clone())?;
    client.require_primary()?;
    let needs_program = target.needs_program(&mut client, program, args)?;
    Ok((client, needs_program))
}

pub(super) fn run(args: &Args) -> Outcome {
    let (cutoffs, computed) = args.cutoffs()?;
    let (force, program) = (args.write.force, args.write.program(&args.targets)?);
    let targets = args.targets.resolve((!args.dry_run).then_some(args.write.election_id))?;
    args.write.check_destinations(&targets)?;
    // Everything is reached before anything is written, so that a dead switch leaves the fabric as it was.
    let clients: Vec<_> = targets
        .iter()
        .map(|target| inspect(target, &program, &args.write).map_err(|error| target.failure(error)))
        .collect::<Outcome<_>>()?;
    args.write.host.iter().try_for_each(|host| admin::get(host).map(drop)).map_err(Failure::Failed)?;

    let (mut done, mut policies) = (Vec::new(), Vec::new());
    for (target, (client, needs_program)) in targets.iter().zip(clients) {
        let pushed = match (args.dry_run, needs_program) {
            (false, _) => Controller::install_program(client, &program, force)
                .and_then(|controller| push_to(controller, target, args, cutoffs)),
            (true, false) => {
                Controller::attach(client).and_then(|controller| push_to(controller.dry_run(), target, args, cutoffs))
            }
            // A switch of our own stands in for the one that would get the program.
            (true, true) => Controller::install(Switch::new([], Units::Bmv2, 0), false)
                .and_then(|controller| push_to(controller, target, args, cutoffs)),
        };
        let (result, policy) = pushed.map_err(|error| target.failure(error))?;
        done.push(result);
        policies.push(policy);
    }
    for host in &args.write.host {
        let advised = advise(host, targets.iter().zip(&policies), args.dry_run).map_err(Failure::Failed)?;
        let changes = advised.iter().map(|cutoffs| format!("advertise {}", super::describe(cutoffs))).collect();
        done.push(Done { name: format!("host {host}"), installed_program: false, changes });
    }
    print(args, computed.as_ref(), &done)
}

fn print(args: &Args, computed: Option<&Computed>, done: &[Done]) -> Outcome {
    if args.compute.format == Format::Json {
        return Ok(output::json(&Report { computed, dry_run: args.dry_run, targets: done })?);
    }
    if let Some(computed) = computed {
        args.compute.print(computed)?;
        output::line("")?;
    }
    let mark = if args.compute.format == Format::Sysctl { "# " } else { "" };
    for Done { name, installed_program, changes } in done {
        let what = match (changes.len(), args.dry_run, installed_program) {
            (0, ..) => "nothing to change".into(),
            (count, true, true) => format!("would install the P4 program, and make {count} changes"),
            (count, true, false) => format!("would make {count} changes"),
            (count, false, true) => format!("installed the P4 program, and made and verified {count} changes"),
            (count, false, false) => format!("made and verified {count} changes"),
        };
        output::line(format_args!("{mark}{name}: {what}"))?;
        for change in changes.iter().filter(|_| args.dry_run) {
            output::line(format_args!("{mark}  {change}"))?;
        }
    }
    Ok(())
}
