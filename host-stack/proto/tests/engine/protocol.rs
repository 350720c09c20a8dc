//! One rule of the protocol at a time.

use std::time::Duration;

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::{Cutoffs, Engine, Level};
use homafab_proto::wire::{Content, Data};
use homafab_proto::{Config, Error, Refused, RpcId};

use crate::net::*;

fn kinds(frames: &[Vec<u8>]) -> Vec<String> {
    let name =
        |frame: &Vec<u8>| format!("{:?}", parse(frame).unwrap().content).split([' ', '(']).next().unwrap().to_owned();
    frames.iter().map(name).collect()
}

#[test]
fn a_lone_rpc_is_two_packets_and_is_acknowledged_when_the_server_asks() {
    let mut net = Net::new(2, config(10_000));
    let frames = net.record();
    let call = net.call(0, 1, body(1, 50));
    assert_eq!(net.finish(call), Ok(body(1, 50)));
    net.run_for(10 * MS);
    assert_eq!(kinds(&frames.borrow()), ["Data", "Cutoffs", "Data", "Cutoffs", "NeedAck", "Ack"]);
    assert_eq!(net.hosts[1].engine.metrics().rpcs, 0);
}

#[test]
fn back_to_back_rpcs_need_nothing_but_data() {
    let mut net = Net::new(2, config(10_000));
    let mut frames = net.record();
    for tag in 0..10 {
        let call = net.call(0, 1, body(tag, 50));
        net.finish(call).unwrap();
        if tag == 0 {
            frames = net.record();
        }
    }
    assert_eq!(kinds(&frames.borrow()), ["Data"; 18]);
    assert_eq!(net.hosts[1].engine.metrics().rpcs, 1);
    net.hosts[0].engine.flush_acks();
    net.run_for(Duration::from_micros(10));
    assert_eq!(net.hosts[1].engine.metrics().rpcs, 0);
}

#[test]
fn a_copy_of_a_request_that_comes_after_its_ack_does_not_run_within_the_window() {
    let mut net = Net::new(2, config(10_000));
    let frames = net.record();
    let call = net.call(0, 1, body(1, 50));
    net.finish(call).unwrap();
    let copy = frames.borrow()[0].clone();
    for (wait, runs) in [(9, 1), (30, 2)] {
        net.run_for(Duration::from_secs(wait));
        net.hosts[1].engine.receive(net.now, &copy);
        net.run_for(MS);
        assert_eq!(net.hosts[1].served.len(), runs);
    }
}

#[test]
fn senders_follow_new_cutoffs() {
    let mut net = Net::new(2, config(10_000));
    net.hosts[1].engine.set_cutoffs(Cutoffs::from_limits(Level::HIGHEST, &[10, 20, 30]));
    let levels = [0, 1].map(|tag| {
        let (frames, call) = (net.record(), net.call(0, 1, body(tag, 50)));
        net.finish(call).unwrap();
        IpPacket::from_frame(&frames.borrow()[0]).unwrap().level().get()
    });
    assert_eq!(levels, [7, 4]);
}

#[test]
fn a_slow_server_is_waited_for_and_a_dead_one_is_not() {
    let mut net = Net::new(2, config(10_000));
    net.hosts[1].is_reading = false;
    let (slow, frames) = (net.call(0, 1, body(1, 50)), net.record());
    net.run_for(Duration::from_secs(10));
    assert!(net.results.is_empty() && frames.borrow().len() < 600, "{}", frames.borrow().len());
    net.hosts[1].is_reading = true;
    assert!(net.finish(slow).is_ok());

    net.filter = Box::new(|_, _| false);
    let (start, dead) = (net.now, net.call(0, 1, body(2, 50)));
    assert_eq!(net.finish(dead), Err(Error::TimedOut));
    assert!((1_000..1_100).contains(&(net.now - start).as_millis()));
}

#[test]
fn a_path_that_passes_only_small_packets_ends_in_a_timeout() {
    let mut net = Net::new(2, config(10_000));
    net.filter = Box::new(|_, frame| frame.len() < 1_000);
    let call = net.call(0, 1, body(1, 1_500));
    assert_eq!(net.finish(call), Err(Error::TimedOut));
}

#[test]
fn a_server_that_restarts_mid_request_gets_it_again() {
    let mut net = Net::new(2, config(100));
    let call = net.call(0, 1, body(1, 500_000));
    net.run_for(20 * MS);
    net.restart(1, config(100));
    assert!(net.finish(call) == Ok(body(1, 500_000)));
}

#[test]
fn cancelling_frees_the_server_at_once() {
    let mut net = Net::new(2, config(100));
    let rpc = RpcId { id: net.call(0, 1, body(1, 500_000)), peer: net.address(1) };
    net.run_for(5 * MS);
    net.hosts[0].engine.cancel(net.now, rpc);
    net.run_for(3 * net.config.resend_after);
    assert!(net.results.is_empty() && net.hosts.iter().all(|host| host.engine.metrics().rpcs == 0));
}

#[test]
fn start_msg_opens_long_messages_and_a_plain_peer_takes_them() {
    let mut newer = config(10_000);
    newer.start_msg = true;
    let mut net = Net::new(2, config(10_000));
    net.restart(0, newer);
    let (frames, call) = (net.record(), net.call(0, 1, body(1, 100_000)));
    assert!(net.finish(call) == Ok(body(1, 100_000)));
    assert_eq!(kinds(&frames.borrow())[..3], ["StartMsg", "Grant", "Data"]);
}

#[test]
fn data_with_no_incoming_field_is_wholly_unscheduled() {
    let mut net = Net::new(2, config(10_000));
    let data = Data {
        message_length: 3_000,
        incoming: 0,
        offset: 0,
        ack: None,
        cutoff_version: 0,
        retransmit: false,
        extensions: Default::default(),
        payload: &[1; 1_000],
    };
    let (frames, first) = (net.record(), frame(net.address(0), net.address(1), 2, Content::Data(data)));
    net.hosts[1].engine.receive(net.now, &first);
    net.run_for(net.config.resend_after);
    assert_eq!(
        parse(&frames.borrow()[1]).unwrap().content,
        Content::Resend { offset: 1_000, length: 2_000, priority: 5 }
    );
}

#[test]
fn sizes_are_limited_at_both_ends_and_the_limit_can_be_raised() {
    let mut net = Net::new(2, config(400_000));
    for length in [0, 1_000_001] {
        let peer = net.address(1);
        let refused = net.hosts[0].engine.call(net.now, peer, vec![0; length].into());
        assert!(matches!(refused, Err(Refused::Invalid(Error::BadSize { .. }))));
    }
    let mut large = config(400_000);
    (large.max_message, large.mtu) = (Config::LONGEST_MESSAGE, 9000);
    net.restart(1, large.clone());
    net.hosts[1].respond = |_| vec![1; 2_000_000].into();
    let call = net.call(0, 1, body(1, 50));
    assert_eq!(net.finish(call), Err(Error::ResponseTooLong { length: 2_000_000, max: 1_000_000 }));
    net.restart(0, large);
    let call = net.call(0, 1, vec![7; 64 << 20].into());
    assert_eq!(net.finish(call).unwrap().len(), 2_000_000);
}

#[test]
fn an_endpoint_that_does_not_serve_says_so_with_icmp() {
    for mut net in [Net::new(2, config(100)), Net::ipv6(2, config(100))] {
        let mut client_only = config(100);
        client_only.serve = false;
        net.restart(1, client_only);
        let calls = [1, 2].map(|tag| net.call(0, 1, body(tag, 50)));
        assert_eq!(calls.map(|call| net.finish(call)), [Err(Error::PortUnreachable), Err(Error::PortUnreachable)]);
        assert!(net.now - homafab_base::Time::ZERO < MS);
    }
}

#[test]
fn each_icmp_error_has_its_own_type() {
    let cases = [
        ([3, 1], Error::HostUnreachable),
        ([3, 2], Error::ProtocolUnreachable),
        ([3, 4], Error::PacketTooBig { mtu: 1280 }),
    ];
    for ([kind, code], error) in cases {
        let mut net = Net::new(2, config(100));
        let (call, mut sent, mut icmp) = (net.call(0, 1, body(1, 50)), Vec::new(), Vec::new());
        net.hosts[0].engine.transmit(net.now, &mut sent).unwrap();
        let header = IpHeader { src: [10, 0, 0, 254].into(), dst: net.address(0).ip(), protocol: 1, tos: 0 };
        header.build(&mut icmp, |out| out.extend([kind, code, 0, 0, 0, 0, 5, 0].iter().chain(&sent[14..42])));
        net.hosts[0].engine.receive(net.now, &icmp);
        assert_eq!(net.finish(call), Err(error));
    }
}
