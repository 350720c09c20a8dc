//! ECN, trimming and incast control, with a filter in place of the switch.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use homafab_base::frame::{ECN_CE, IpPacket};
use homafab_base::{Engine, Time};
use homafab_proto::wire::{Content, Data, Extensions};

use crate::net::*;

fn data(frame: &[u8]) -> Option<Data<'_>> {
    if let Content::Data(data) = parse(frame)?.content { Some(data) } else { None }
}

#[test]
fn with_all_of_them_off_nothing_of_them_is_on_the_wire() {
    let mut net = Net::new(2, config(10_000));
    let frames = net.record();
    let calls: Vec<_> = (0..50).map(|tag| net.call(0, 1, body(tag, 20_000))).collect();
    assert!(calls.into_iter().all(|call| net.finish(call).is_ok()));
    for frame in frames.borrow().iter() {
        assert_eq!(IpPacket::from_frame(frame).unwrap().header.tos & ECN_CE, 0);
        assert!(data(frame).is_none_or(|data| data.extensions == Extensions::default()));
    }
}

/// When a call ends whose request loses its first packets' payloads, and all but the first `headers` of their headers.
fn after_trimming(headers: usize, length: usize) -> Time {
    let mut config = extended(config(10_000));
    config.resend_after = 10 * MS;
    let (mut net, mut seen) = (Net::new(2, config), 0);
    net.filter = Box::new(move |_, frame| {
        let is_request = parse(frame).unwrap().sender_id.is_multiple_of(2);
        if !is_request || data(frame).is_none_or(|data| data.retransmit || data.offset >= data.incoming) {
            return true;
        }
        trim(frame);
        seen += 1;
        seen <= headers
    });
    let call = net.call(0, 1, body(1, length));
    assert_eq!(net.finish(call), Ok(body(1, length)));
    assert_eq!(net.hosts[1].engine.metrics().packets_duplicate, 0);
    net.now
}

#[test]
fn one_header_spares_a_message_the_time_out_and_none_is_survivable() {
    for length in [1_000, 6_000, 100_000] {
        assert!(after_trimming(usize::MAX, length) < Time::ZERO + MS);
        assert!(after_trimming(1, length) < Time::ZERO + MS);
        assert!(after_trimming(0, length) > Time::ZERO + 10 * MS);
    }
}

#[test]
fn a_packet_that_is_lost_and_then_trimmed_is_asked_for_again() {
    let (mut net, mut seen) = (Net::new(2, extended(config(10_000))), 0);
    net.filter = Box::new(move |_, frame| {
        if data(frame).is_none_or(|data| data.offset == 0) {
            return true;
        }
        seen += 1;
        if seen == 2 {
            trim(frame);
        }
        seen > 1
    });
    let call = net.call(0, 1, body(1, 2_000));
    assert_eq!(net.finish(call), Ok(body(1, 2_000)));
    assert_eq!(net.hosts[1].engine.metrics().packets_trimmed, 1);
}

#[test]
fn trimmed_messages_are_asked_for_shortest_first() {
    let mut config = extended(config(10_000));
    (config.unsched_bytes, config.overcommit, config.fifo_share) = (200_000, 1, 0.0);
    let mut net = Net::new(4, config);
    net.filter = Box::new(|_, frame| {
        if data(frame).is_some_and(|data| !data.retransmit && data.message_length > 1) {
            trim(frame);
        }
        true
    });
    net.hosts[0].respond = |_| body(0, 1);
    let calls = [(1, 190_000), (2, 50_000), (3, 120_000)].map(|(host, length)| net.call(host, 0, body(1, length)));
    net.run_for(5 * MS);
    let [long, short, middle] = calls.map(|call| net.results[&call].0);
    assert!(short < middle && middle < long, "{short:?} {middle:?} {long:?}");
}

/// The most that a sender has granted and not yet sent or on its way, late in a long message whose packets are all marked.
fn window_under_marks(marked_last: bool) -> u32 {
    let (mut net, most) = (Net::new(2, extended(config(10_000))), Rc::new(Cell::new(0)));
    let (own, mut sent) = (most.clone(), 0);
    net.hosts[1].respond = |_| body(0, 1);
    net.filter = Box::new(move |_, frame| {
        match parse(frame).unwrap().content {
            Content::Data(data) => sent = data.offset.max(sent),
            Content::Grant { offset, .. } if sent > 500_000 => own.set(own.get().max(offset - sent)),
            _ => {}
        }
        mark(frame, marked_last);
        true
    });
    let call = net.call(0, 1, body(1, 1_000_000));
    assert!(net.finish(call).is_ok());
    most.get()
}

#[test]
fn marks_from_the_core_close_a_senders_window_and_those_of_the_last_hop_do_not() {
    let (core, last_hop) = (window_under_marks(false), window_under_marks(true));
    assert!(core <= 3_000 && last_hop > 20_000, "{core} {last_hop}");
}

#[test]
fn a_client_with_many_calls_gets_small_first_bursts_except_from_a_plain_server() {
    let mut net = Net::new(3, extended(config(10_000)));
    net.restart(2, config(10_000));
    let usual = net.config.unsched_bytes;
    for (server, calls, is_limited) in [(1, 10, false), (1, 200, true), (2, 200, false)] {
        net.hosts[server].respond = |_| body(0, 50_000);
        let frames = net.record();
        let calls: Vec<_> = (0..calls).map(|tag| net.call(0, server, body(tag, 50))).collect();
        assert!(calls.into_iter().all(|call| net.finish(call) == Ok(body(0, 50_000))));
        let frames = frames.borrow();
        let bursts = frames.iter().filter_map(|frame| data(frame)).filter(|data| data.message_length == 50_000);
        let most = bursts.map(|data| data.incoming).max().unwrap();
        assert!(if is_limited { most <= 256 } else { most >= usual }, "{most} of {usual}");
    }
}

/// The timeout of the tests below, which is long beside the time that their message needs.
const RTO: Duration = MS;

/// Two hosts. The second answers each request with one byte.
fn pair(ecn: bool) -> Net {
    let mut config = config(10_000);
    (config.ecn, config.resend_after) = (ecn, RTO);
    let mut net = Net::new(2, config);
    net.hosts[1].respond = |_| body(0, 1);
    net
}

/// How long a call takes whose request is marked in the core, and loses these bytes once.
fn time_with_loss(ecn: bool, length: usize, lost: Range<u32>) -> Duration {
    let mut net = pair(ecn);
    net.filter = Box::new(move |_, frame| {
        mark(frame, false);
        data(frame).is_none_or(|data| data.retransmit || !lost.contains(&data.offset))
    });
    let call = net.call(0, 1, body(1, length));
    assert_eq!(net.finish(call), Ok(body(0, 1)));
    net.now - Time::ZERO
}

#[test]
fn marks_from_the_core_do_not_delay_the_repair_of_a_loss() {
    for (length, lost) in [(8_000, 1..2_000), (8_000, 1..8_000), (8_000, 1..5_000)] {
        let [plain, ours] = [false, true].map(|ecn| time_with_loss(ecn, length, lost.clone()));
        assert!(plain > RTO, "{lost:?} of {length} bytes were not lost");
        assert!(ours < plain + RTO / 10, "{lost:?} of {length} bytes: {ours:?}, and {plain:?} with plain Homa");
    }
}

/// How many packets are sent again while a marking core holds all of a request but its first packet, for 1.5 RTOs.
fn copies_while_held(ecn: bool) -> u64 {
    let (mut net, held) = (pair(ecn), Rc::new(RefCell::new(Vec::new())));
    let queue = held.clone();
    net.filter = Box::new(move |_, frame| {
        mark(frame, false);
        let is_held = data(frame).is_some_and(|data| data.offset > 0);
        if is_held {
            queue.borrow_mut().push(frame.clone());
        }
        !is_held
    });
    let call = net.call(0, 1, body(1, 8_000));
    net.run_for(RTO * 3 / 2);
    for frame in held.take() {
        net.hosts[1].engine.receive(net.now, &frame);
    }
    assert_eq!(net.finish(call), Ok(body(0, 1)));
    net.hosts[0].engine.metrics().packets_retransmitted
}

#[test]
fn bytes_that_wait_in_a_congested_core_draw_one_copy() {
    assert_eq!(copies_while_held(false), 5);
    assert_eq!(copies_while_held(true), 1);
}

#[test]
fn lost_unscheduled_bytes_do_not_use_up_a_senders_window() {
    let (mut net, furthest) = (pair(true), Rc::new(Cell::new(0)));
    let sent = furthest.clone();
    net.filter = Box::new(move |_, frame| {
        mark(frame, false);
        let Some(data) = data(frame) else { return true };
        sent.set(sent.get().max(data.offset as usize + data.payload.len()));
        // More than the window that these marks leave, all but the two ends of the unscheduled bytes.
        !(1..7_000).contains(&data.offset)
    });
    net.call(0, 1, body(1, 100_000));
    net.run_for(RTO * 9 / 10);
    assert_eq!(furthest.get(), 100_000);
}

#[test]
fn like_messages_for_many_peers_take_turns_and_a_short_one_passes_them() {
    let receivers_of_first_packets = |config| {
        let mut net = Net::new(7, config);
        let frames = net.record();
        let calls: Vec<_> = (1..=6).map(|to| net.call(0, to, body(1, if to == 6 { 100 } else { 8_000 }))).collect();
        assert!(calls.into_iter().all(|call| net.finish(call).is_ok()));
        let frames = frames.borrow();
        let requests =
            frames.iter().filter(|frame| data(frame).is_some() && parse(frame).unwrap().sender_id.is_multiple_of(2));
        let mut receivers =
            Vec::from_iter(requests.take(6).map(|frame| IpPacket::from_frame(frame).unwrap().header.dst));
        assert_eq!(receivers[0], net.address(6).ip());
        receivers.dedup();
        receivers.len()
    };
    assert_eq!(receivers_of_first_packets(config(10_000)), 2);
    assert_eq!(receivers_of_first_packets(extended(config(10_000))), 6);
}
