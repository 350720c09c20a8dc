//! `messages.csv`: one row for each measured message of each run.

use std::io;

use serde::Serialize;

use super::Results;
use super::figures::rounded;
use crate::experiment::HostId;
use crate::ledger::Outcome;
use crate::workload::Phase;
use crate::{Transport, Workload};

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
struct Row<'a>(Transport, &'a str, usize, HostId, HostId, u32, Option<u32>, f64, Option<f64>, Option<f64>, &'a str);

/// Keeps a spreadsheet from running a name as a formula.
pub(super) fn as_text(name: &str) -> String {
    if name.starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name.into() }
}

pub(super) fn write(results: &Results, workload: &Workload, out: impl io::Write) -> io::Result<()> {
    let names: Vec<_> = workload.experiment.traffic.iter().map(|entry| as_text(&entry.name)).collect();
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    csv.write_record(COLUMNS)?;
    for run in &results.runs {
        let all = workload.messages.iter().zip(&run.records);
        for (number, (message, record)) in all.filter(|(message, _)| message.phase == Phase::Measured).enumerate() {
            let status = match record.outcome {
                Outcome::Completed(_) => "completed",
                Outcome::Corrupt => "corrupt",
                Outcome::Failed | Outcome::Pending => "failed",
            };
            csv.serialize(Row(
                run.transport,
                &names[message.entry],
                number + 1,
                message.client,
                message.server,
                message.request,
                message.response,
                rounded((record.start - run.origin).as_secs_f64() * 1e6),
                record.latency().map(|latency| rounded(latency.as_secs_f64() * 1e6)),
                record.latency().map(|latency| rounded(latency.div_duration_f64(workload.best_time(message)))),
                status,
            ))?;
        }
    }
    csv.flush()
}
