//! The requests of an inference service: from Mooncake's or Azure's traces, or made up from the seed.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::error::{Result, TraceError, quoted};
use crate::lines::{Line, Lines};
use crate::table::{Column, Row, Table};

pub(crate) const MAX_REQUESTS: u32 = 1_000_000;
/// The most tokens in a prompt, or in an answer.
pub(crate) const MAX_TOKENS: u32 = 10_000_000;
/// The most `hash_ids` in a trace.
const MAX_BLOCKS: usize = 50_000_000;

const AZURE: &[Column] = &[
    Column::number(&["TIMESTAMP"]),
    Column::number(&["ContextTokens", "Request tokens"]),
    Column::number(&["GeneratedTokens", "Response tokens"]),
];

#[derive(Clone, Debug, Hash, Deserialize, Serialize)]
pub(crate) struct Request {
    /// From the start of the measurement.
    pub arrival: Duration,
    pub prompt: u32,
    pub output: u32,
    /// Names each block of the prompt. Prompts that start alike have the same names.
    pub blocks: Vec<u64>,
}

/// A request as its file has it.
struct Entry {
    line: u64,
    /// On the file's own clock.
    time: Duration,
    request: Request,
}

/// Keeps the first `limit` entries that are within the horizon, and counts their times from the earliest.
fn collect(entries: impl Iterator<Item = Result<Entry>>, limit: Option<u32>, bounds: Bounds) -> Result<Vec<Request>> {
    let (mut kept, mut origin, mut blocks) = (Vec::new(), Duration::MAX, 0);
    for entry in entries.take(limit.map_or(usize::MAX, |limit| limit as usize)) {
        let entry = entry?;
        origin = origin.min(entry.time);
        if bounds.excludes((entry.time - origin).as_secs_f64()) {
            continue;
        }
        blocks += entry.request.blocks.len();
        if kept.len() == MAX_REQUESTS as usize || blocks > MAX_BLOCKS {
            let limits = format!("{MAX_REQUESTS} requests or {MAX_BLOCKS} hash ids");
            return Err(TraceError::at(
                entry.line,
                format!("the trace is past the limit of {limits}: set `requests` or `duration`"),
            ));
        }
        kept.push(entry);
    }
    kept.retain(|entry| !bounds.excludes((entry.time - origin).as_secs_f64()));
    kept.sort_by_key(|entry| entry.time);
    if kept.is_empty() {
        return Err(TraceError::new("the trace has no request"));
    }
    let timed = |Entry { line, time, request }| {
        let arrival = bounds.time((time - origin).as_secs_f64()).map_err(|message| TraceError::at(line, message))?;
        Ok(Request { arrival, ..request })
    };
    kept.into_iter().map(timed).collect()
}

/// JSON lines, with `timestamp` in milliseconds.
pub(crate) fn mooncake(lines: Lines<'_>, limit: Option<u32>, bounds: Bounds) -> Result<Vec<Request>> {
    #[derive(Deserialize)]
    struct Given {
        timestamp: f64,
        input_length: f64,
        output_length: f64,
        #[serde(default)]
        hash_ids: Vec<u64>,
    }
    let entries = lines.filter(|line| !line.as_ref().is_ok_and(Line::is_remark)).map(|line| {
        let line = line?;
        let given: Given = serde_json::from_str(&line.text).map_err(|error| {
            let cause = error.to_string();
            line.error(format!(
                "each line must be one request in JSON: {:.100}",
                cause.split(" at line").next().unwrap_or_default()
            ))
        })?;
        let tokens = |key: &str, count: f64| {
            let is_sound = count.fract() == 0.0 && (0.0..=MAX_TOKENS.into()).contains(&count);
            is_sound
                .then_some(count as u32)
                .ok_or_else(|| line.error(format!("`{key}` must be a whole number from 0 to {MAX_TOKENS}")))
        };
        let (prompt, output) =
            (tokens("input_length", given.input_length)?, tokens("output_length", given.output_length)?);
        let time = Duration::try_from_secs_f64(given.timestamp / 1e3);
        let time = time.map_err(|_| line.error("`timestamp` must be milliseconds from 0 up"))?;
        Ok(Entry {
            line: line.number,
            time,
            request: Request { arrival: Duration::ZERO, prompt, output, blocks: given.hash_ids },
        })
    });
    collect(entries, limit, bounds)
}

/// A date and a time such as `2023-11-16 18:15:46.68`, or seconds.
fn timestamp(row: &Row) -> Result<Duration> {
    let cell = row.text(0);
    let time = if cell.contains(':') {
        let date = humantime::parse_rfc3339_weak(cell.trim_end_matches("+00:00"));
        date.ok().and_then(|date| date.duration_since(UNIX_EPOCH).ok())
    } else {
        Duration::try_from_secs_f64(row.real(0)?).ok()
    };
    time.ok_or_else(|| {
        row.error(0, format!("it must be seconds, or like 2023-11-16 18:15:46.68, not {}", quoted(cell)))
    })
}

pub(crate) fn azure(lines: Lines<'_>, limit: Option<u32>, bounds: Bounds) -> Result<Vec<Request>> {
    let entries = Table::open(lines, AZURE, &BTreeMap::new())?.map(|row| {
        let row = row?;
        let (prompt, output) = (row.count(1, MAX_TOKENS.into())? as u32, row.count(2, MAX_TOKENS.into())? as u32);
        let request = Request { arrival: Duration::ZERO, prompt, output, blocks: Vec::new() };
        Ok(Entry { line: row.line, time: timestamp(&row)?, request })
    });
    collect(entries, limit, bounds)
}

/// `count` requests at random times within `span`, which makes them a Poisson process.
///
/// Their lengths are the quantiles of a log-logistic distribution with these medians, whose P99 is 6.3 times its
/// median. Only their order depends on the seed, so every seed offers the same load.
pub(crate) fn synthetic(count: u32, span: Duration, medians: [u32; 2], rng: &mut impl Rng) -> Vec<Request> {
    let [prompts, outputs] = medians.map(|median| {
        let odds = (0..count).map(|index| (f64::from(index) + 0.5) / (f64::from(count - index) - 0.5));
        let mut lengths: Vec<_> =
            odds.map(|odds| ((f64::from(median) * odds.powf(0.4)).round() as u32).clamp(1, MAX_TOKENS)).collect();
        lengths.shuffle(rng);
        lengths
    });
    let request =
        |(prompt, output)| Request { arrival: span.mul_f64(rng.random()), prompt, output, blocks: Vec::new() };
    let mut requests: Vec<_> = prompts.into_iter().zip(outputs).map(request).collect();
    requests.sort_by_key(|request| request.arrival);
    requests
}
