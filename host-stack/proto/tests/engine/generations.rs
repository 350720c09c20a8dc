//! Every generation of Linux Homa, with no setting that names it. The peers are [models](crate::module).

use homafab_base::Engine;
use homafab_proto::wire::Content;
use rand::{RngExt, SeedableRng};

use crate::module::From::{Linux, Us};
use crate::module::*;
use crate::net::{MS, Net, body, parse};

const LONG: usize = 100_000;

#[test]
fn calls_of_any_length_go_both_ways_and_wait_for_no_timer() {
    for (build, caller) in BUILDS.into_iter().flat_map(|build| [(build, Us), (build, Linux)]) {
        let mut pair = Pair::new(build);
        for length in [1, 1_425, 40_001, LONG, 1_000_000] {
            let took = pair.call(caller, body(1, length)).unwrap();
            assert!(took < MS, "{build:?}, called by {caller:?}: {length} bytes took {took:?}");
            assert_eq!(pair.count(Us, RESEND) + pair.count(Linux, RESEND), 0);
        }
        assert_eq!(pair.ours.metrics().packets_invalid, 0);
    }
}

#[test]
fn a_first_call_may_be_long_and_only_the_stripped_build_holds_it_up_once() {
    for (build, caller) in BUILDS.into_iter().flat_map(|build| [(build, Us), (build, Linux)]) {
        let mut pair = Pair::new(build);
        let limit = if (build, caller) == (Build::Stripped, Us) { 6 * MS } else { MS };
        assert!(pair.call(caller, body(1, LONG)).unwrap() < limit, "{build:?}, called by {caller:?}");
        assert!(pair.call(caller, body(2, LONG)).unwrap() < MS, "{build:?}, called by {caller:?}");
    }
}

#[test]
fn each_generation_is_then_sent_only_what_it_understands() {
    for (build, starts, grants) in [(Build::Prefix, 0, true), (Build::StartMsg, 1, true), (Build::Stripped, 0, false)] {
        let mut pair = Pair::new(build);
        pair.call(Us, body(1, LONG)).unwrap();
        pair.run_for(20 * MS);
        pair.call(Us, body(2, LONG)).unwrap();
        assert_eq!(pair.count(Us, START_MSG), starts, "{build:?}");
        assert_eq!(pair.count(Us, GRANT) > 0, grants, "{build:?}");
        assert_eq!(pair.count(Us, CUTOFFS), 0, "{build:?}");
        let first = |entry| pair.log.iter().position(|logged| *logged == entry);
        assert_eq!(
            first((Linux, GRANT)).is_some_and(|grant| Some(grant) < first((Us, DATA))),
            build == Build::StartMsg
        );
    }
}

#[test]
fn whatever_the_settings_the_second_call_waits_for_no_timer() {
    for (build, caller) in BUILDS.into_iter().flat_map(|build| [(build, Us), (build, Linux)]) {
        for start_msg in [false, true] {
            let mut config = live_config();
            (config.start_msg, config.probe_generation) = (start_msg, false);
            let (mut pair, case) = (Pair::with(build, config), format!("{build:?}, {caller:?}, {start_msg}"));
            assert!(pair.call(caller, body(1, LONG)).expect(&case) < 30 * MS, "{case}");
            assert!(pair.call(caller, body(2, LONG)).expect(&case) < MS, "{case}");
        }
    }
}

#[test]
fn a_host_that_boots_another_generation_is_learned_again() {
    for (before, after) in BUILDS.into_iter().flat_map(|before| BUILDS.map(|after| (before, after))) {
        let mut pair = Pair::new(before);
        pair.call(Us, body(1, LONG)).unwrap();
        pair.linux = Module::new(after);
        assert!(pair.call(Us, body(2, LONG)).unwrap() < 30 * MS, "{before:?} to {after:?}");
        pair.call(Us, body(3, LONG)).unwrap();
        assert!(pair.call(Us, body(4, LONG)).unwrap() < MS, "{before:?} to {after:?}");
        assert_eq!(pair.count(Linux, GRANT) > 0, after != Build::Stripped, "{before:?} to {after:?}");
    }
}

#[test]
fn every_generation_repairs_loss_with_us() {
    for (seed, build) in (0..).zip(BUILDS) {
        let (mut pair, mut rng) = (Pair::new(build), rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        pair.filter = Box::new(move |_, _| !rng.random_bool(0.1));
        for tag in 0..40 {
            let (caller, length) = ([Us, Linux][tag % 2], [50, 5_000, LONG][tag % 3]);
            assert!(pair.call(caller, body(tag as u64, length)).is_ok(), "{build:?}: call {tag}");
        }
        assert!(pair.ours.metrics().packets_retransmitted > 50);
        assert_eq!(pair.ours.metrics().mtu_reductions, 0);
    }
}

#[test]
fn a_slow_handler_keeps_a_client_of_any_generation_waiting() {
    for build in BUILDS {
        let mut pair = Pair::new(build);
        pair.is_reading = false;
        let id = pair.linux.call(40_000, body(1, 50));
        pair.run_for(300 * MS);
        pair.is_reading = true;
        pair.run_for(MS);
        assert_eq!(pair.linux.results[&id], Some(body(1, 50)), "{build:?}");
    }
}

#[test]
fn a_response_is_kept_for_a_live_client_that_withholds_its_grants() {
    for build in [Build::Prefix, Build::StartMsg] {
        let mut pair = Pair::new(build);
        pair.linux.is_granting = false;
        let id = pair.linux.call(40_000, body(1, LONG));
        pair.run_for(3_000 * MS);
        assert!(pair.linux.results.is_empty());
        pair.linux.is_granting = true;
        pair.run_for(2 * MS);
        assert!(pair.linux.results.get(&id) == Some(&Some(body(1, LONG))), "{build:?}");
    }
}

#[test]
fn it_is_dropped_once_that_client_has_died() {
    let mut pair = Pair::new(Build::Prefix);
    pair.linux.is_granting = false;
    pair.linux.call(40_000, body(1, LONG));
    pair.run_for(700 * MS);
    assert_eq!(pair.ours.metrics().rpcs, 1);
    pair.filter = Box::new(|_, _| false);
    pair.run_for(1_100 * MS);
    assert_eq!(pair.ours.metrics().rpcs, 0);
}

#[test]
fn a_hijacking_peer_is_answered_with_homas_own_protocol() {
    for caller in [Us, Linux] {
        let mut pair = Pair::new(Build::Prefix);
        pair.linux.hijacks = true;
        assert!(pair.call(caller, body(1, LONG)).unwrap() < MS);
    }
}

#[test]
fn an_ack_may_ride_on_a_request_from_another_socket() {
    let mut pair = Pair::new(Build::Prefix);
    for port in 40_000..40_010 {
        pair.linux.call(port, body(1, 50));
        pair.run_for(MS / 10);
        assert_eq!(pair.ours.metrics().rpcs, 1);
    }
    assert_eq!(pair.linux.results.len(), 10);
    assert_eq!(pair.count(Us, NEED_ACK), 0);
}

#[test]
fn a_lost_start_msg_costs_one_timeout() {
    for (is_known, caller, loser) in [(false, Us, Linux), (true, Us, Linux), (true, Us, Us), (true, Linux, Us)] {
        let mut pair = Pair::new(Build::StartMsg);
        if is_known {
            pair.call(caller, body(1, LONG)).unwrap();
        }
        pair.lose_first(loser, START_MSG);
        let took = pair.call(caller, body(2, LONG)).unwrap();
        assert!(took < 7 * MS, "{is_known}, {caller:?}, {loser:?}: {took:?}");
        assert_eq!(pair.count(loser, START_MSG), 2);
    }
}

#[test]
fn our_own_hosts_lose_no_time_to_any_of_this() {
    // The time of each of three calls from the first host, and of one from the second.
    let times = |first: fn(&mut homafab_proto::Config)| {
        let (mut net, mut config) = (Net::new(2, crate::net::config(10_000)), crate::net::config(10_000));
        first(&mut config);
        net.restart(0, config);
        let frames = net.record();
        let times = [0, 0, 0, 1].map(|from| {
            let (start, call) = (net.now, net.call(from, 1 - from, body(1, LONG)));
            net.finish(call).unwrap();
            net.now - start
        });
        let is_start = |frame: &&Vec<u8>| matches!(parse(frame).unwrap().content, Content::StartMsg { .. });
        (times, frames.borrow().iter().filter(is_start).count())
    };
    let ((plain, none), (probing, one)) = (times(|_| {}), times(|config| config.probe_generation = true));
    assert_eq!((none, one), (0, 1));
    // The one START_MSG takes 72 ns of the link.
    assert!(probing.iter().zip(plain).all(|(probing, plain)| probing.abs_diff(plain) < MS / 1_000));
    // A host with `start_msg` is not taken for Linux: only its own four messages open that way.
    assert_eq!(times(|config| config.start_msg = true).1, 4);
}

#[test]
fn our_client_too_answers_a_resend_for_no_bytes() {
    let mut net = Net::new(2, crate::net::config(100));
    let id = net.call(0, 1, body(1, 50));
    let (mut sent, resend) = (Vec::new(), Content::Resend { offset: 50, length: 0, priority: 7 });
    net.hosts[0].engine.transmit(net.now, &mut sent).unwrap();
    let probe = crate::net::frame(net.address(1), net.address(0), id + 1, resend);
    net.hosts[0].engine.receive(net.now, &probe);
    net.hosts[0].engine.transmit(net.now, &mut sent).unwrap();
    assert_eq!(parse(&sent).unwrap().content, Content::Busy);
}
