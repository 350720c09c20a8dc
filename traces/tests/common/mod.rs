//! Reads a trace from memory, and replays it on a network that takes 1 ns for each byte. The fuzz targets use it too.

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::Time;
use homafab_traces::{Files, InferenceSettings, Shelf, TraceSettings};
use homafab_workload::{Distribution, Ledger, Log, Message, Pace, Phase, Site, Traffic, Workload};
use serde_json::Value;

pub(crate) const HOSTS: u32 = 4;

/// `keys` are those of the entry's own pattern. `duration` is the experiment's.
pub(crate) fn read(
    pattern: &str,
    keys: Value,
    files: &[(&str, &[u8])],
    duration: Option<Duration>,
) -> Result<Traffic, String> {
    let files = files.iter().map(|(name, bytes)| (name.to_string(), bytes.to_vec()));
    let (mut shelf, mut site) = (Shelf::new(Files::Memory(files.collect())), Site::flat(HOSTS));
    site.duration = duration;
    let pattern = match pattern {
        "trace" => serde_json::from_value::<TraceSettings>(keys).unwrap().build(&mut site, &mut shelf),
        _ => serde_json::from_value::<InferenceSettings>(keys).unwrap().build(&mut site, &mut shelf),
    };
    let pattern = pattern.map_err(|error| error.message)?;
    Ok(Traffic::new("t", pattern.into(), Distribution::fixed(1).into(), Pace::Rounds(1)))
}

/// Panics if the programs wait for ever. The log has only the measured messages.
pub(crate) fn replay(traffic: Traffic) -> Log {
    let workload = Workload::new(vec![traffic], HOSTS);
    let (mut ledger, mut in_flight) = (Ledger::new(&workload, Time::ZERO), BTreeMap::new());
    while !ledger.is_done() {
        let next = Time::earliest(ledger.deadline(), in_flight.keys().next().map(|(at, _)| *at));
        let now = next.unwrap_or_else(|| panic!("{:?}", ledger.deadlock()));
        while let Some(first) = in_flight.first_entry().filter(|first| first.key().0 <= now) {
            let message: Message = first.remove();
            if ledger.delivered(now, message.server, message.id, true).is_some() {
                ledger.answered(now, message.id, true);
            }
        }
        while let Some(message) = ledger.next_due(now) {
            let bytes = message.bytes + message.response.unwrap_or(0);
            in_flight.insert((now + Duration::from_nanos(bytes.into()), message.id), message);
        }
    }
    let mut log = ledger.into_log();
    log.records.retain(|record| record.phase == Phase::Measured);
    log
}
