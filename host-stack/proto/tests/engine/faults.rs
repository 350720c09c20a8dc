//! Seeded properties under loss, duplication, reordering, delay, trimming and restarts.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use homafab_base::Faults;
use homafab_proto::Error;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::net::*;

const HOSTS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Call { from: usize, hop: usize, length: usize },
    Wait(Duration),
    Restart(usize),
}

#[derive(Clone, Debug)]
struct Setting {
    mbps: u64,
    mtu: usize,
    is_ipv6: bool,
    start_msg: bool,
    /// Which hosts have our extensions, and in about how many packets one is trimmed or marked.
    extended: [bool; HOSTS],
    congestion: u64,
    delay: Duration,
    longest_hold: Duration,
    faults: Faults,
    seed: u64,
}

/// From a microsecond to that many powers of ten more.
fn durations(decades: f64) -> impl Strategy<Value = Duration> {
    (0.0..decades).prop_map(|exponent| Duration::from_secs_f64(1e-6 * 10f64.powf(exponent)))
}

prop_compose! {
    fn settings(worst: f64)(
        mbps in prop::sample::select(vec![10, 100, 25_000, 400_000]),
        mtu in prop::sample::select(vec![576, 1500, 9000]),
        (is_ipv6, start_msg, seed) in any::<(bool, bool, u64)>(),
        extended in any::<[bool; HOSTS]>(),
        congestion in 2..20u64,
        delay in durations(4.5),
        longest_hold in durations(6.3),
        [loss, duplicate, reorder] in prop::array::uniform3(prop_oneof![Just(worst), 0.0..worst]),
    ) -> Setting {
        Setting { mbps, mtu, is_ipv6, start_msg, extended, congestion, delay, longest_hold, faults: Faults { loss, duplicate, reorder }, seed }
    }
}

fn steps(restarts: u32) -> impl Strategy<Value = Vec<Step>> {
    let length = prop_oneof![1..3_000usize, 1..100_000usize];
    let step = prop_oneof![
        12 => (0..HOSTS, 1..HOSTS, length).prop_map(|(from, hop, length)| Step::Call { from, hop, length }),
        6 => durations(5.0).prop_map(Step::Wait),
        restarts => (0..HOSTS).prop_map(Step::Restart),
    ];
    prop::collection::vec(step, 1..30)
}

/// A response of another length, which depends on every byte of the request.
fn digest(request: &Bytes) -> Bytes {
    let sum = request.iter().fold(0u64, |sum, byte| sum.wrapping_mul(31).wrapping_add((*byte).into()));
    body(sum, 1 + (request.len() * 7) % 50_000)
}

fn assert_ran_once(host: &Host) {
    let distinct: HashSet<_> = host.served.iter().map(|(rpc, _)| rpc).collect();
    assert_eq!(distinct.len(), host.served.len(), "a request ran twice");
}

/// Plays the steps, checks what must always hold, and returns the errors of the calls that failed.
fn play(setting: &Setting, steps: &[Step]) -> Vec<Error> {
    let mut config = config(setting.mbps);
    (config.mtu, config.start_msg) = (setting.mtu, setting.start_msg);
    let net = if setting.is_ipv6 { Net::ipv6(HOSTS as u8, config) } else { Net::new(HOSTS as u8, config) };
    let mut net = net.with_faults(setting.faults, setting.longest_hold, setting.seed).with_delay(setting.delay);
    let start = |net: &mut Net, host: usize| {
        net.restart(host, if setting.extended[host] { extended(net.config.clone()) } else { net.config.clone() });
        net.hosts[host].respond = digest;
    };
    (0..HOSTS).for_each(|host| start(&mut net, host));
    let (mut count, congestion) = (0u64, setting.congestion);
    net.filter = Box::new(move |_, frame| {
        count += 1;
        match (count.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) % (2 * congestion) {
            0 => trim(frame),
            1 => mark(frame, false),
            _ => {}
        }
        true
    });
    let mut calls = Vec::new();
    for (tag, step) in (0..).zip(steps) {
        match *step {
            Step::Call { from, hop, length } => {
                let request = body(tag, length);
                calls.push((from, net.call(from, (from + hop) % HOSTS, request.clone()), digest(&request)));
            }
            Step::Wait(duration) => net.run_for(duration),
            Step::Restart(host) => {
                assert_ran_once(&net.hosts[host]);
                calls.retain(|(from, call, _)| *from != host || net.results.contains_key(call));
                start(&mut net, host);
            }
        }
    }
    let check =
        |(_, call, expected): (usize, u64, Bytes)| net.finish(call).map(|response| assert!(response == expected)).err();
    let errors = calls.into_iter().filter_map(check).collect();
    net.run_for(net.config.at_most_once_window * 4 + Duration::from_secs(120));
    for host in &net.hosts {
        assert_ran_once(host);
        let metrics = host.engine.metrics();
        assert_eq!((metrics.rpcs, metrics.peers, metrics.memory), (0, 0, 0), "state was left behind");
    }
    errors
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn every_call_ends_rightly_and_no_request_runs_twice(setting in settings(0.2), steps in steps(1)) {
        let errors = play(&setting, &steps);
        prop_assert!(errors.iter().all(|error| *error == Error::TimedOut), "{errors:?}");
    }

    #[test]
    fn without_restarts_moderate_faults_fail_no_call(setting in settings(0.1), steps in steps(0)) {
        prop_assert_eq!(play(&setting, &steps), []);
    }
}
