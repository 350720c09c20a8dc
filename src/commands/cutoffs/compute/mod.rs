//! `homafab cutoffs compute`

mod sonic;

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use homafab_controller::{Interpolation, Kind, Plan, ReadOptions, Reading, Unit};
use homafab_lab::Tuned;
use serde::Serialize;

use super::{RuleArgs, optimize};
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
    /// Lines for sysctl.conf on Linux Homa hosts
    Sysctl,
    /// QoS tables for a SONiC switch's `config load`, and the hosts' lines on standard error. Not for `push`
    Sonic,
}

/// A parser for one of these words.
pub(super) fn choice<T: Copy + Send + Sync + 'static>(words: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| *word))
        .try_map(|given| words.iter().find(|(word, _)| *word == given).map(|(_, value)| *value).ok_or("unknown"))
}

#[derive(clap::Args)]
#[group(id = "compute")]
pub(crate) struct Args {
    /// A CDF, a histogram, a list of sizes or a capture; w1 to w5; or - for standard input
    #[arg(required = true)]
    sizes: Option<String>,
    #[command(flatten)]
    pub(super) rule: RuleArgs,
    /// The column with the sizes: its name in the header, or its number from 1
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// What the sizes count [default: what the file says, or bytes]
    #[arg(long, value_parser = choice(&[("bytes", Unit::Bytes), ("packets", Unit::Packets)]))]
    unit: Option<Unit>,
    /// The payload of one packet
    #[arg(long, value_name = "N", default_value_t = 1_460, value_parser = clap::value_parser!(u32).range(1..=65_535))]
    packet_bytes: u32,
    /// What lies between a table's rows [default: linear for a CDF that starts at 0, or step]
    #[arg(long, value_parser = choice(&[("step", Interpolation::Step), ("linear", Interpolation::Linear)]))]
    interpolate: Option<Interpolation>,
    /// What the file holds, where its numbers leave that open
    #[arg(long, value_parser = choice(&[("cdf", Kind::Cdf), ("histogram", Kind::Histogram), ("list", Kind::List)]))]
    kind: Option<Kind>,
    /// Also draws the CDF with the cutoffs
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(super) format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Command {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    optimize: optimize::Args,
    #[command(flatten)]
    sonic: sonic::Args,
}

/// The JSON form.
#[derive(Serialize)]
pub(super) struct Computed {
    format: u32,
    #[serde(flatten)]
    pub plan: Plan,
    input: Reading,
    #[serde(skip_serializing_if = "Option::is_none")]
    optimized: Option<Tuned>,
}

impl Args {
    /// Prints the notes at once, so that they are seen before a switch is written to.
    pub(super) fn compute(&self, optimize: Option<&optimize::Args>) -> Outcome<Computed> {
        if self.format == Format::Sonic {
            return Err(Failure::bad_input("SONiC is not set up over P4Runtime: use `cutoffs compute --format sonic`"));
        }
        let computed = self.plan(optimize)?;
        print_notes(&computed.input);
        Ok(computed)
    }

    fn plan(&self, optimize: Option<&optimize::Args>) -> Outcome<Computed> {
        if self.plot.as_ref().is_some_and(|path| path.extension().is_none_or(|end| !end.eq_ignore_ascii_case("svg"))) {
            return Err(Failure::bad_input("the plot is SVG, so its file's name must end in .svg"));
        }
        let mut options = ReadOptions::default();
        (options.kind, options.unit, options.interpolation) = (self.kind, self.unit, self.interpolate);
        options.packet_bytes = self.packet_bytes;
        let column = self.column.as_deref();
        let input = match self.sizes.as_deref().unwrap_or_default() {
            "-" => Reading::read_column(std::io::stdin(), column, &options)
                .map_err(|error| format!("standard input: {error}")),
            name => {
                Reading::open_column(name, Path::new(""), column, &options).map_err(|error| format!("{name}: {error}"))
            }
        };
        let input = input.map_err(Failure::BadInput)?;
        let optimized = optimize.map_or(Ok(None), |optimize| optimize.tune(&input.distribution, &self.rule))?;
        let plan = match &optimized {
            Some(tuned) => tuned.plan.clone(),
            None => self.rule.rule.plan(&input.distribution, self.rule.priorities, self.rule.unsched_bytes),
        };
        if let Some(path) = &self.plot {
            std::fs::write(path, homafab_lab::cutoffs_chart(&input.distribution, &plan)?)
                .map_err(|error| Failure::bad_input(format!("cannot write {}: {error}", path.display())))?;
        }
        Ok(Computed { format: 1, plan, input, optimized })
    }

    pub(super) fn print(&self, computed: &Computed) -> Outcome {
        let Computed { plan, input, optimized, .. } = computed;
        match self.format {
            Format::Json => output::json(computed)?,
            Format::Table => {
                print_table(plan, input)?;
                optimized.as_ref().map(optimize::describe).map_or(Ok(()), output::line)?;
            }
            Format::Sysctl => output::line(self.sysctl_lines(computed))?,
            // Standard output is the switch's file, and JSON has no comments to carry these.
            Format::Sonic => output::log(sonic::host_settings(&self.sysctl_lines(computed))),
        }
        Ok(())
    }

    fn sysctl_lines(&self, Computed { plan, input, optimized, .. }: &Computed) -> String {
        let mut lines = vec![format!("# From {input}")];
        lines.extend(optimized.as_ref().map(|tuned| format!("# {}", optimize::describe(tuned))));
        lines.push(format!("net.homa.num_priorities = {}", self.rule.priorities));
        lines.push(format!("net.homa.unsched_bytes = {}", plan.unsched_bytes));
        lines.push(format!("net.homa.unsched_cutoffs = {}", plan.cutoffs.0.map(|n| n.to_string()).join(" ")));
        lines.join("\n")
    }
}

fn print_notes(input: &Reading) {
    input.notes.iter().for_each(output::note);
}

fn print_table(plan: &Plan, input: &Reading) -> std::io::Result<()> {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share.max(0.0));
    output::line(format_args!("Read {input}."))?;
    output::line(format_args!(
        "{} of the bytes are unscheduled, at {} to a message.\n",
        percent(plan.unscheduled_share),
        plan.unsched_bytes
    ))?;
    let rows = plan.levels.iter().map(|level| {
        let longest = level.max_bytes.map_or("any".into(), |max| max.to_string());
        vec![
            level.level.to_string(),
            level.min_bytes.to_string(),
            longest,
            percent(level.message_share),
            percent(level.byte_share),
        ]
    });
    output::table(&["level", "from", "to", "messages", "unscheduled bytes"], 1, rows.collect())?;
    match plan.cutoffs.top_scheduled().get() {
        0 => output::line("\nScheduled bytes use level 0."),
        top => output::line(format_args!("\nScheduled bytes use levels 0 to {top}.")),
    }
}

pub(super) fn run(Command { args, optimize, sonic }: &Command) -> Outcome {
    sonic.check(args.format == Format::Sonic)?;
    let computed = args.plan(Some(optimize))?;
    if args.format == Format::Sonic {
        sonic.print(args.rule.priorities, computed.plan.unsched_bytes)?;
    }
    let printed = args.print(&computed);
    // The notes qualify the result, so they follow it.
    print_notes(&computed.input);
    printed
}
