//! A run as a trace that ui.perfetto.dev opens, in Chrome's JSON format of trace events.
//!
//! Each host is a process, with the messages that it sent and the times at which it computed. Process 0 is the fabric.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use homafab_base::Time;
use homafab_topology::HostId;
use serde_json::{Value, json};

use crate::messages::status;
use crate::rules::Rules;
use crate::run::Run;
use crate::slowest;
use crate::statistics::rounded;

/// How many of each traffic entry [`Chosen::Slowest`] takes.
const SLOWEST: usize = 100;
/// The most messages in a trace. A browser cannot open many more.
const MAX_MESSAGES: usize = 1_000_000;

/// Which messages a trace has, besides those of jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chosen {
    /// Those with the highest slowdown in each entry, and those that failed.
    Slowest,
    All,
    /// By their numbers in `messages.csv`.
    Numbers(Vec<RangeInclusive<usize>>),
}

impl FromStr for Chosen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        match text.trim().to_lowercase().as_str() {
            "slowest" => Ok(Self::Slowest),
            "all" => Ok(Self::All),
            list => (list.split(',').map(range).collect::<Option<_>>().map(Self::Numbers))
                .ok_or("write `slowest`, `all`, or numbers from messages.csv, as in 7,20-25"),
        }
    }
}

/// The places of the chosen messages among the run's records.
fn places(chosen: &Chosen, run: &Run, rules: Rules<'_>) -> Vec<usize> {
    let mut slowest = BTreeSet::new();
    if *chosen == Chosen::Slowest {
        for entry in 0..rules.traffic.len() {
            slowest.extend(slowest::choose(entry, |_| SLOWEST, &run.records, rules));
        }
    }
    let is_chosen = |place: &usize| match chosen {
        Chosen::Slowest => slowest.contains(place) || run.records[*place].latency().is_none(),
        Chosen::All => true,
        Chosen::Numbers(ranges) => ranges.iter().any(|range| range.contains(&(place + 1))),
    };
    let is_of_a_job = |place: &usize| {
        run.computing.get(usize::from(run.records[*place].entry)).is_some_and(|spans| !spans.is_empty())
    };
    // If there are too many, those that were asked for by name come first.
    let (asked, others): (Vec<_>, Vec<_>) = (0..run.records.len()).partition(is_chosen);
    asked.into_iter().chain(others.into_iter().filter(is_of_a_job)).take(MAX_MESSAGES).collect()
}

struct Writer<W> {
    out: W,
    origin: Time,
    events: usize,
    hosts: BTreeSet<HostId>,
}

impl<W: Write> Writer<W> {
    fn event(&mut self, event: &Value) -> io::Result<()> {
        self.out.write_all(if self.events == 0 { b"\n" } else { b",\n" })?;
        self.events += 1;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    fn process(&mut self, pid: u64, name: &str) -> io::Result<()> {
        self.event(&json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }))
    }

    /// It is asynchronous, since a host's slices overlap without nesting.
    fn slice(&mut self, host: HostId, category: &str, name: &str, span: Range<Time>, args: Value) -> io::Result<()> {
        let pid = u64::from(host.0) + 1;
        if self.hosts.insert(host) {
            self.process(pid, &host.to_string())?;
        }
        let id = json!({ "local": format!("{:#x}", self.events) });
        for (phase, time, args) in [("b", span.start, args), ("e", span.end, json!({}))] {
            let ts = rounded((time.max(self.origin) - self.origin).as_secs_f64() * 1e6);
            self.event(&json!({
                "ph": phase, "cat": category, "name": name, "id2": id, "pid": pid, "tid": pid, "ts": ts, "args": args,
            }))?;
        }
        Ok(())
    }

    fn fabric(&mut self, run: &Run) -> io::Result<()> {
        self.process(0, &format!("fabric, with {}", run.transport))?;
        for (number, bytes) in run.queue_depth.totals().enumerate() {
            let (ts, args) = (rounded(number as f64 * run.queue_depth.interval_us), json!({ "bytes": bytes }));
            self.event(&json!({ "ph": "C", "name": "fullest port", "pid": 0, "ts": ts, "args": args }))?;
        }
        for (ts, name) in run.event_times() {
            self.event(&json!({ "ph": "i", "s": "g", "name": name, "pid": 0, "tid": 0, "ts": ts }))?;
        }
        Ok(())
    }
}

/// Writes the trace of a run that still has its records.
pub fn write(run: &Run, chosen: &Chosen, rules: Rules<'_>, mut out: impl Write) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut writer = Writer { out, origin: run.origin, events: 0, hosts: BTreeSet::new() };
    writer.fabric(run)?;
    for (entry, spans) in rules.traffic.iter().zip(&run.computing) {
        let name = format!("{}: compute", entry.name);
        for span in spans.iter().filter(|span| span.end > run.origin) {
            writer.slice(span.host, "compute", &name, span.start..span.end, json!({}))?;
        }
    }
    for place in places(chosen, run, rules) {
        let record = &run.records[place];
        let args = json!({
            "message": place + 1,
            "to": record.server,
            "bytes": record.bytes,
            "response_bytes": record.response,
            "slowdown": record.latency().map(|latency| rounded(latency.div_duration_f64((rules.best_time)(record)))),
            "status": status(record),
        });
        let name = &rules.traffic[usize::from(record.entry)].name;
        writer.slice(record.client, "message", name, record.start..record.end, args)?;
    }
    writer.out.write_all(b"\n]}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_chosen_by_a_word_or_by_number() {
        assert_eq!("7, 20-25".parse(), Ok(Chosen::Numbers(vec![7..=7, 20..=25])));
        assert_eq!("All".parse(), Ok(Chosen::All));
        for bad in ["", "9-3", "fastest", "1,,2"] {
            assert!(bad.parse::<Chosen>().is_err(), "{bad}");
        }
    }
}
