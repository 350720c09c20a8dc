//! Where the slowest messages spent their time.
//!
//! No transport says why a message waits, and the answer must mean the same for each. So this works from what every
//! backend records: when each message began and ended. It takes each to have moved its bytes at an even rate.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use homafab_base::{Stalls, Time};
use homafab_topology::HostId;
use homafab_workload::{Phase, Record};
use serde::{Deserialize, Serialize};

use crate::rules::Rules;
use crate::statistics::rounded;

/// The slowest hundredth of an entry's messages are looked at, but no more than this.
const MOST: usize = 100;

/// The mean latency of the messages with the highest slowdown, in parts that add up to it.
///
/// Each part takes what it can explain of the delay that those above it have left.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Slowest {
    pub messages: usize,
    /// What they need on an idle network.
    pub best_us: f64,
    /// While a live run's threads were stalled.
    pub stalled_us: f64,
    /// While a failed link or switch was losing frames.
    pub outage_us: f64,
    /// While the receiver's link carried other messages.
    pub receiver_us: f64,
    /// While the sender's did.
    pub sender_us: f64,
    /// Queues in the core, timeouts, and waits for a window or a grant.
    pub other_us: f64,
}

impl Slowest {
    pub(crate) fn parts(&self) -> [f64; 6] {
        [self.best_us, self.stalled_us, self.outage_us, self.receiver_us, self.sender_us, self.other_us]
    }
}

/// A request, or a response.
#[derive(Clone, Copy)]
struct Leg {
    from: HostId,
    to: HostId,
    bytes: u64,
}

fn legs(record: &Record) -> impl Iterator<Item = Leg> {
    let request = Leg { from: record.client, to: record.server, bytes: record.bytes };
    std::iter::once(request).chain(record.response.map(|bytes| Leg { from: record.server, to: record.client, bytes }))
}

fn overlap(record: &Record, span: Range<Time>) -> Duration {
    let start = record.start.max(span.start);
    record.end.min(span.end).max(start) - start
}

/// An entry's completed messages with the highest slowdown, by their places in `records`.
pub(crate) fn choose(entry: usize, most: impl Fn(usize) -> usize, records: &[Record], rules: Rules<'_>) -> Vec<usize> {
    let own =
        records.iter().enumerate().filter(|(_, it)| usize::from(it.entry) == entry && it.phase == Phase::Measured);
    let slowdown = |record: &Record| Some(record.latency()?.div_duration_f64((rules.best_time)(record)));
    let mut ranked = Vec::from_iter(own.filter_map(|(place, record)| Some((slowdown(record)?, place))));
    let count = most(ranked.len());
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        ranked.truncate(count);
    }
    let mut places = Vec::from_iter(ranked.into_iter().map(|(_, place)| place));
    places.sort_unstable();
    places
}

/// For each chosen message, the bytes of others that crossed its receiver's link and its sender's while it was under way.
fn competing_bytes(chosen: &[usize], records: &[Record]) -> Vec<[f64; 2]> {
    let mut by_host: [BTreeMap<HostId, Vec<usize>>; 2] = Default::default();
    for (number, place) in chosen.iter().enumerate() {
        // A call is judged by its longer half, and by its request if they are as long.
        if let Some(leg) = legs(&records[*place]).min_by_key(|leg| std::cmp::Reverse(leg.bytes)) {
            by_host[0].entry(leg.to).or_default().push(number);
            by_host[1].entry(leg.from).or_default().push(number);
        }
    }
    let mut bytes = vec![[0.0; 2]; chosen.len()];
    for (place, other) in records.iter().enumerate() {
        let Some(length) = other.latency().filter(|length| !length.is_zero()) else { continue };
        for leg in legs(other) {
            for (side, host) in [leg.to, leg.from].into_iter().enumerate() {
                for number in by_host[side].get(&host).into_iter().flatten().filter(|it| chosen[**it] != place) {
                    let own = &records[chosen[*number]];
                    if own.start < other.end && other.start < own.end {
                        let share = overlap(own, other.start..other.end).div_duration_f64(length);
                        bytes[*number][side] += leg.bytes as f64 * share;
                    }
                }
            }
        }
    }
    bytes
}

impl Slowest {
    /// `None` if no message of the entry completed.
    pub(crate) fn of(
        entry: usize,
        records: &[Record],
        rules: Rules<'_>,
        stalls: &Stalls,
        outages: &[Range<Time>],
    ) -> Option<Self> {
        let chosen = choose(entry, |completed| completed.div_ceil(100).min(MOST), records, rules);
        let (mut sums, micros) = ([0.0; 6], |time: Duration| time.as_secs_f64() * 1e6);
        for (place, bytes) in chosen.iter().zip(competing_bytes(&chosen, records)) {
            let record = &records[*place];
            let [receiver, sender] = bytes.map(|bytes| bytes * 8e6 / rules.link.bps() as f64);
            let best = micros((rules.best_time)(record));
            let stalled = micros(stalls.lost_between(record.start, record.end));
            let outage = outages.iter().map(|span| micros(overlap(record, span.clone()))).fold(0.0, f64::max);
            let mut left = micros(record.end - record.start);
            for (sum, explained) in sums.iter_mut().zip([best, stalled, outage, receiver, sender, f64::INFINITY]) {
                *sum += explained.min(left);
                left -= explained.min(left);
            }
        }
        let messages = chosen.len();
        let [best_us, stalled_us, outage_us, receiver_us, sender_us, other_us] =
            sums.map(|sum| rounded(sum / messages as f64));
        (messages > 0).then_some(Self { messages, best_us, stalled_us, outage_us, receiver_us, sender_us, other_us })
    }
}

#[cfg(test)]
mod tests {
    use homafab_base::BitRate;
    use serde_json::json;

    use super::*;

    fn micros(count: u64) -> Time {
        Time::from_nanos(1_000 * count)
    }

    fn record(entry: u16, [client, server]: [&str; 2], bytes: u64, [start, end]: [u64; 2]) -> Record {
        let fields = json!({
            "entry": entry, "order": 0, "client": client, "server": server, "bytes": bytes, "response": null,
            "start": micros(start), "end": micros(end), "phase": "Measured", "outcome": "Completed", "deliveries": 1,
        });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn each_cause_takes_its_share_of_the_slowest_messages_delay() {
        // A byte takes 1 us. The slow message shares half of the life of one to its receiver, and all of one from its sender.
        let records = [
            record(0, ["h1", "h2"], 10, [100, 200]),
            record(0, ["h5", "h6"], 10, [100, 120]),
            record(1, ["h3", "h2"], 60, [150, 250]),
            record(1, ["h1", "h4"], 20, [110, 130]),
            record(1, ["h2", "h1"], 90, [100, 200]),
        ];
        let best_time = |record: &Record| Duration::from_micros(record.bytes);
        let rules = Rules { traffic: &[], best_time: &best_time, link: BitRate::from_mbps(8) };
        let slowest = Slowest::of(0, &records, rules, &Stalls::default(), &[micros(0)..micros(105)]).unwrap();
        assert_eq!((slowest.messages, slowest.parts()), (1, [10.0, 0.0, 5.0, 30.0, 20.0, 35.0]));
        assert!(Slowest::of(2, &records, rules, &Stalls::default(), &[]).is_none());
    }
}
