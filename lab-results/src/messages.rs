//! `messages.csv`: one row for each measured message of each run.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use homafab_topology::HostId;
use homafab_workload::{Outcome, Record};
use serde::Serialize;

use crate::name::Transport;
use crate::race::Results;
use crate::rules::Rules;
use crate::run::Run;
use crate::statistics::rounded;

const COLUMNS: [&str; 11] = [
    "transport",
    "traffic",
    "message",
    "src",
    "dst",
    "bytes",
    "response_bytes",
    "start_us",
    "latency_us",
    "slowdown",
    "status",
];

/// In the order of [`COLUMNS`].
#[derive(Serialize)]
struct Row<'a>(
    Transport,
    &'a str,
    usize,
    HostId,
    HostId,
    u64,
    Option<u64>,
    Option<f64>,
    Option<f64>,
    Option<f64>,
    &'a str,
);

/// Keeps a spreadsheet from running a name as a formula, and a terminal from obeying it.
pub(crate) fn as_text(name: &str) -> String {
    let name = name.replace(char::is_control, " ");
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}

pub fn write(results: &Results, rules: Rules<'_>, out: impl Write) -> io::Result<()> {
    let mut csv = begin(out)?;
    for run in &results.runs {
        write_run(run, rules, &mut csv)?;
    }
    csv.flush()
}

/// The same, but the rows of a run that no longer has its records are copied from `saved`, an earlier `messages.csv`.
pub fn extend(saved: &Path, results: &Results, rules: Rules<'_>, out: impl Write) -> io::Result<()> {
    let (mut csv, mut reader) = (begin(out)?, None);
    for run in &results.runs {
        let measured: usize = run.traffic.iter().map(|traffic| traffic.sent).sum();
        if run.records.len() == measured {
            write_run(run, rules, &mut csv)?;
            continue;
        }
        let reader = match &mut reader {
            Some(reader) => reader,
            None => reader.insert(csv::Reader::from_reader(File::open(saved).map_err(|error| lost_rows(run, error))?)),
        };
        // Both files have the runs in the same order, so one pass finds them all.
        let (transport, mut row, mut copied) = (run.transport.to_string(), csv::ByteRecord::new(), 0);
        while copied < measured {
            if !reader.read_byte_record(&mut row).map_err(|error| lost_rows(run, error))? {
                return Err(lost_rows(run, format!("it has {copied} of {measured}")));
            }
            if row.get(0) == Some(transport.as_bytes()) {
                csv.write_byte_record(&row)?;
                copied += 1;
            }
        }
    }
    csv.flush()
}

fn lost_rows(run: &Run, cause: impl std::fmt::Display) -> io::Error {
    let transport = run.transport;
    io::Error::other(format!("the rows saved for {transport} are gone ({cause}): remove its folder to start afresh"))
}

fn begin<W: Write>(out: W) -> io::Result<csv::Writer<W>> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    csv.write_record(COLUMNS)?;
    Ok(csv)
}

pub(crate) fn status(record: &Record) -> &'static str {
    match record.outcome {
        Outcome::Completed => "completed",
        Outcome::Corrupt => "corrupt",
        Outcome::Abandoned => "abandoned",
        _ => "failed",
    }
}

fn write_run(run: &Run, rules: Rules<'_>, csv: &mut csv::Writer<impl Write>) -> io::Result<()> {
    let names: Vec<_> = rules.traffic.iter().map(|entry| as_text(&entry.name)).collect();
    for (record, number) in run.records.iter().zip(1..) {
        csv.serialize(Row(
            run.transport,
            &names[usize::from(record.entry)],
            number,
            record.client,
            record.server,
            record.bytes,
            record.response,
            (record.outcome != Outcome::Abandoned).then(|| rounded((record.start - run.origin).as_secs_f64() * 1e6)),
            record.latency().map(|latency| rounded(latency.as_secs_f64() * 1e6)),
            record.latency().map(|latency| rounded(latency.div_duration_f64((rules.best_time)(record)))),
            status(record),
        ))?;
    }
    Ok(())
}
