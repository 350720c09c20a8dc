//! `homafab top`

mod buffers;
mod counters;
mod screen;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::{Client, Error};
use serde::Serialize;

use super::reader::{ReaderArgs, period};
use crate::failure::{Failure, Outcome};
use crate::output;

/// Moves a terminal's cursor home, and erases from there.
const CLEAR: &[u8] = b"\x1b[H\x1b[J";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Tables, drawn afresh on a terminal
    Table,
    /// One line with one object for each interval
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab top --target 127.0.0.1:9559 --status-addr 127.0.0.1:9600")]
pub(crate) struct Args {
    #[command(flatten)]
    reader: ReaderArgs,
    /// The --status-addr of a `homafab switch`, which gives its drops and queue depths
    #[arg(long, value_name = "ADDR:PORT")]
    status_addr: Option<SocketAddr>,
    /// The time from one reading to the next
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = period)]
    interval: Duration,
    /// Ends after this many intervals [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Reads only this counter; may be repeated [default: all with up to 16,384 cells]
    #[arg(long, value_name = "NAME")]
    counter: Vec<String>,
    /// The most rows of a table. The busiest are shown
    #[arg(long, value_name = "N", default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

struct Reading {
    at: Instant,
    p4info: P4Info,
    counters: counters::Sample,
    buffers: Option<buffers::Sample>,
}

/// The JSON form.
#[derive(Serialize)]
struct Interval {
    seconds: f64,
    #[serde(flatten)]
    rates: counters::Rates,
    #[serde(flatten)]
    buffers: Option<buffers::Buffers>,
}

/// P4Info is fetched each time, since a controller may replace the program at any moment.
fn read(args: &Args, switch: &mut Client) -> Outcome<Reading> {
    loop {
        let p4info = args.reader.program(switch)?;
        let chosen = counters::choose(&p4info, &args.counter)?;
        let at = Instant::now();
        let counters = match counters::Sample::take(switch, &p4info, &chosen) {
            Ok(counters) => counters,
            Err(Error::Refused(_)) if args.reader.program(switch)? != p4info => continue,
            Err(error) => return Err(args.reader.failure(&error)),
        };
        let buffers = args.status_addr.map(|address| {
            buffers::Sample::take(address)
                .map_err(|error| Failure::failed(format!("cannot read a switch's status at {address}: {error}")))
        });
        return Ok(Reading { at, p4info, counters, buffers: buffers.transpose()? });
    }
}

fn print(args: &Args, before: &Reading, now: &Reading) -> io::Result<()> {
    let seconds = (now.at - before.at).as_secs_f64();
    let rates = now.counters.since(&before.counters, seconds);
    let buffers = now.buffers.as_ref().zip(before.buffers.as_ref()).map(|(now, before)| now.since(before, seconds));
    if args.format == Format::Json {
        return output::verbatim((serde_json::to_string(&Interval { seconds, rates, buffers })? + "\n").as_bytes());
    }
    if io::stdout().is_terminal() && args.count != Some(1) {
        output::verbatim(CLEAR)?;
    }
    output::line(format_args!("{}, over {seconds:.2} s", args.reader.target))?;
    screen::print(&rates, buffers.as_ref(), args.rows as usize)?;
    output::line("")
}

pub(crate) fn run(args: &Args) -> Outcome {
    let mut switch = args.reader.connect()?;
    let mut before = read(args, &mut switch)?;
    if args.counter.is_empty() && counters::choose(&before.p4info, &[])?.is_empty() {
        output::note("the P4 program has no counter of up to 16,384 cells, so P4Runtime gives no rates");
    }
    let mut shown = 0;
    while args.count != Some(shown) {
        // Unlike a sleep, this keeps the connection alive.
        let wait = args.interval.saturating_sub(before.at.elapsed());
        switch.listen(wait).map_err(|error| args.reader.failure(&error))?;
        let now = read(args, &mut switch)?;
        if now.p4info == before.p4info {
            print(args, &before, &now)?;
            shown += 1;
        } else {
            output::note("the switch has another P4 program now, so the counts start again");
        }
        before = now;
    }
    Ok(())
}
