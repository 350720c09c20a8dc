//! Hosts that choose their packets' paths, with a filter in place of ECMP.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use homafab_base::frame::IpPacket;
use homafab_proto::wire::Content;
use homafab_proto::{Config, PathChoice};

use crate::net::*;

fn steering(paths: PathChoice) -> Config {
    let mut config = config(100_000);
    (config.paths, config.fast_repair) = (paths, true);
    config
}

/// What ECMP would hash.
fn port_on_the_wire(frame: &[u8]) -> u16 {
    u16::from_be_bytes(*IpPacket::from_frame(frame).unwrap().payload.first_chunk().unwrap())
}

#[test]
fn ports_vary_only_towards_a_peer_that_understands() {
    for (peer, varies) in [(PathChoice::Negotiated, true), (PathChoice::Switches, false)] {
        let mut net = Net::new(2, steering(PathChoice::Negotiated));
        net.restart(1, steering(peer));
        let frames = net.record();
        let call = net.call(0, 1, body(1, 500_000));
        assert_eq!(net.finish(call), Ok(body(1, 500_000)));
        let frames = frames.borrow();
        let ports = BTreeSet::from_iter(frames.iter().map(|frame| port_on_the_wire(frame)));
        assert_eq!(ports.len() > 1, varies);
        assert_eq!(frames.iter().any(|frame| matches!(parse(frame).unwrap().content, Content::Paths { .. })), varies);
        assert!(frames.iter().all(|frame| parse(frame).unwrap().src_port == 4000));
    }
}

#[test]
fn a_dead_path_is_soon_left_alone() {
    let (mut net, lost) = (Net::new(2, steering(PathChoice::Always)), Rc::new(Cell::new(0)));
    let counter = Rc::clone(&lost);
    net.filter = Box::new(move |_, frame| {
        let is_dead = port_on_the_wire(frame) % 4 == 1;
        counter.set(counter.get() + u64::from(is_dead));
        !is_dead
    });
    for tag in 0..3 {
        let call = net.call(0, 1, body(tag, 1_000_000));
        assert_eq!(net.finish(call), Ok(body(tag, 1_000_000)));
    }
    // Blind spraying would lose a quarter.
    let sent: u64 = net.hosts.iter().map(|host| host.engine.metrics().packets_sent).sum();
    assert!(lost.get() > 0);
    assert!(lost.get() < sent / 25, "{} of {sent}", lost.get());
}

#[test]
fn a_host_takes_homa_disguised_as_tcp_and_ignores_real_tcp() {
    let mut disguised = config(10_000);
    disguised.as_tcp = true;
    for (urgent, arrives) in [(0xB9, true), (0, false)] {
        let mut net = Net::new(2, config(10_000));
        net.restart(0, disguised.clone());
        net.filter = Box::new(move |_, frame| {
            if IpPacket::from_frame(frame).unwrap().header.protocol == 6 {
                frame[34 + 18] = urgent;
            }
            true
        });
        let call = net.call(0, 1, body(1, 5_000));
        assert_eq!(net.finish(call).is_ok(), arrives);
    }
}
