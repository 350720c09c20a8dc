//! The patterns, run by the ledger on a transport that only takes time.

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::Time;
use homafab_topology::HostId;
use homafab_workload::patterns::{AllToAll, Gather, Incast, Moe};
use homafab_workload::{
    Distribution, Draw, Ledger, Log, Message, Op, Outcome, Pace, Pacing, Pattern, Phase, Rank, Record, Segment, Shape,
    Site, Traffic, Workload,
};

const HOSTS: u32 = 5;
const MILLI: Duration = Duration::from_millis(1);

fn settings<S: serde::de::DeserializeOwned>(json: &str) -> S {
    serde_json::from_str(json).unwrap()
}

fn workload(pattern: Box<dyn Pattern>, pace: Pace) -> Workload {
    let sizes = Distribution::new([Segment { low: 1.0, high: 1e6, weight: 1.0 }]).unwrap();
    Workload::new(vec![Traffic::new("t", pattern.into(), sizes.into(), pace)], HOSTS)
}

/// `latency` gives each message's, or loses it. The error is a deadlock.
fn run(workload: &Workload, mut latency: impl FnMut(&Message) -> Option<Duration>) -> Result<Log, String> {
    let (mut ledger, mut in_flight) = (Ledger::new(workload, Time::ZERO), BTreeMap::new());
    while !ledger.is_done() {
        let next = Time::earliest(ledger.deadline(), in_flight.keys().next().map(|(at, _)| *at));
        let now = next.ok_or_else(|| ledger.deadlock().unwrap())?;
        while let Some(first) = in_flight.first_entry().filter(|first| first.key().0 <= now) {
            let message: Message = first.remove();
            if ledger.delivered(now, message.server, message.id, true).is_some() {
                ledger.answered(now, message.id, true);
            }
        }
        while let Some(message) = ledger.next_due(now) {
            if let Some(latency) = latency(&message) {
                in_flight.insert((now + latency, message.id), message);
            }
        }
    }
    Ok(ledger.into_log())
}

fn measured(log: &Log) -> Vec<Record> {
    log.records.iter().copied().filter(|record| record.phase == Phase::Measured).collect()
}

#[test]
fn a_round_starts_when_the_last_has_finished_and_never_after_a_failure() {
    let workload = workload(Incast::build(&mut settings("{}"), &Site::flat(HOSTS)).unwrap(), Pace::Rounds(3));
    // The probe comes first, so the sixth message is the first of the second round.
    let mut numbers = 1..;
    let log = run(&workload, |_| (numbers.next() != Some(6)).then_some(7 * MILLI)).unwrap();
    let records = measured(&log);
    assert_eq!([3, 4].map(|index| records[index].start - log.origin), [Duration::ZERO, 7 * MILLI]);
    assert_eq!(
        [4, 7, 8].map(|index| records[index].outcome),
        [Outcome::Failed, Outcome::Completed, Outcome::Abandoned]
    );
    assert_eq!(records.len(), 12);
}

#[test]
fn a_rate_is_the_total_and_the_seed_alone_decides_the_arrivals() {
    let mut workload = workload(
        AllToAll::build(&mut settings("{}"), &Site::flat(HOSTS)).unwrap(),
        Pace::Rate { per_second: 2_000.0, active: 0.0..5.0 },
    );
    let arrivals = |workload: &Workload, latency| {
        let log = run(workload, |_| Some(latency)).unwrap();
        Vec::from_iter(measured(&log).iter().map(|it| (it.start - log.origin, it.client, it.server, it.bytes)))
    };
    let first = arrivals(&workload, MILLI);
    assert!(first.len().abs_diff(10_000) < 300);
    assert!(first.iter().all(|(_, client, server, _)| client != server));
    assert_eq!(first, arrivals(&workload, 900 * MILLI));
    workload.seed = 2;
    assert_ne!(first, arrivals(&workload, MILLI));
}

#[test]
fn a_periodic_gather_calls_out_and_gets_the_sizes_back() {
    let mut workload = workload(
        Gather::build(&mut settings("{}"), &Site::flat(HOSTS)).unwrap(),
        Pace::Rate { per_second: 40.0, active: 0.0..1.0 },
    );
    workload.traffic[0].reverse = Some(50);
    let log = run(&workload, |_| Some(MILLI)).unwrap();
    let records = measured(&log);
    assert_eq!((records.len(), records[4].start - records[3].start), (40, 100 * MILLI));
    assert_eq!((records[0].client, records[0].bytes, records[0].response.is_some()), (HostId(0), 50, true));
}

#[test]
fn an_expert_returns_as_many_bytes_as_it_was_sent_and_each_step_is_timed() {
    let workload =
        workload(Moe::build(&mut settings(r#"{ "compute": "4ms" }"#), &Site::flat(HOSTS)).unwrap(), Pace::Rounds(2));
    let log = run(&workload, |_| Some(MILLI)).unwrap();
    let records = measured(&log);
    let mut dispatch = Vec::from_iter(records[..20].iter().map(|it| (it.client, it.server, it.bytes)));
    let mut combine = Vec::from_iter(records[20..40].iter().map(|it| (it.server, it.client, it.bytes)));
    dispatch.sort();
    combine.sort();
    assert_eq!(dispatch, combine);
    assert_eq!(log.entries[0].step_times, [6 * MILLI; 10]);
}

#[test]
fn a_dead_network_costs_one_idle_timeout() {
    let mut workload = workload(Incast::build(&mut settings("{}"), &Site::flat(HOSTS)).unwrap(), Pace::Rounds(1));
    workload.probe_bytes = u64::MAX;
    assert_eq!(run(&workload, |_| None).unwrap().origin - Time::ZERO, workload.timeout + MILLI / 2);
}

#[test]
fn a_long_transfer_goes_in_pieces_and_is_measured_as_one() {
    const SIZE: u64 = 5_000_000_001;
    for build in [Incast::build, Gather::build] {
        let pattern = build(&mut settings(r#"{ "fan_in": 1 }"#), &Site::flat(HOSTS)).unwrap();
        let traffic = Traffic::new("t", pattern.into(), Distribution::fixed(SIZE).into(), Pace::Rounds(1));
        let (workload, mut pieces) = (Workload::new(vec![traffic], HOSTS), Vec::new());
        let log = run(&workload, |piece| {
            pieces.push(u64::from(piece.response.unwrap_or(piece.bytes)));
            Some(MILLI)
        });
        assert_eq!((pieces.len(), pieces.iter().sum()), (75, SIZE));
        assert_eq!(workload.flows().concat()[0].messages, 75);
        let [whole] = log.unwrap().records[..] else { panic!("one transfer has one record") };
        assert_eq!((whole.latency(), whole.deliveries), (Some(38 * MILLI), 1));

        let mut numbers = 1..;
        let log = run(&workload, |_| (numbers.next() != Some(9)).then_some(MILLI)).unwrap();
        assert_eq!(log.records[0].outcome, Outcome::Failed);
    }
}

#[derive(Debug)]
struct WaitsForEver;

impl Pattern for WaitsForEver {
    fn shape(&self) -> Shape {
        Shape::new(Pacing::Steps, 1, 1)
    }

    fn ranks(&self, _: Draw) -> Vec<Rank> {
        vec![Rank::new(HostId(2), [Op::Receive { tag: 0, count: 1 }.blocking()].into_iter())]
    }
}

#[test]
fn a_receive_that_nothing_matches_is_named() {
    let error = run(&workload(Box::new(WaitsForEver), Pace::Rounds(1)), |_| Some(MILLI)).unwrap_err();
    assert_eq!(error, "in t, h3 waits for a message or a barrier that never comes");
}
