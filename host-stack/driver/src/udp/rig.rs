//! A UDP endpoint with no socket and no clock, for tests and for the fuzzer.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::Time;
use homafab_proto::{Config, Homa};
use parking_lot::Mutex;

use super::envelope::Arrival;
use super::gate::{Failure, Gate, Origin, Output};
use super::inbox::Inbox;
use super::key::Key;
use super::outbox::Outbox;
use crate::endpoint::Endpoint;
use crate::message::Message;

pub(super) struct Rig {
    pub engine: Homa<Message>,
    gate: Mutex<Gate>,
    inbox: Inbox,
    outbox: Outbox,
    output: Output,
}

impl Rig {
    pub(super) fn new(local: SocketAddr, key: Option<Key>, first_id: u64, adjust: fn(&mut Config)) -> Self {
        let mut builder = Endpoint::udp(local).configure(adjust);
        if let Some(key) = key.clone() {
            builder = builder.key(key);
        }
        let engine = builder.config(Some(1_500), 4 << 20).and_then(|config| Homa::new(local, config, first_id));
        Self {
            engine: engine.expect("the settings are valid"),
            gate: Mutex::new(Gate::new(key)),
            inbox: Inbox::new(),
            outbox: Outbox::default(),
            output: Output::default(),
        }
    }

    /// Takes a datagram whose packets are `segment` bytes long.
    pub(super) fn receive(&mut self, now: Time, peer: SocketAddr, datagram: &[u8], segment: usize) {
        let arrival = Arrival { origin: Origin { peer, local: None }, tos: 0, segment: segment.max(1) };
        self.inbox.put(now, datagram, &arrival, &self.gate, &mut self.output);
        self.inbox.deliver(&mut self.engine, now);
        for Failure { peer, id, error } in self.output.failures.drain(..) {
            self.engine.fail_peer(now, peer, id, error);
        }
    }

    /// The packets that leave now, each with its destination.
    pub(super) fn send(&mut self, now: Time) -> Vec<(SocketAddr, Vec<u8>)> {
        self.engine.send_datagrams(now, &mut self.outbox.batch, usize::MAX);
        self.outbox.prepare(now, &self.gate, &mut self.output);
        self.outbox.take_packets()
    }
}

/// Plays an attacker on the path between a client and a server, who follows a script. Panics if a guarantee breaks.
///
/// Each six bytes of the script say what happens to the next packet: it arrives, is lost, replayed, changed, cut short,
/// joined to another, or given a forged source.
pub fn fuzz(script: &[u8]) {
    let Some((mode, script)) = script.split_first() else { return };
    let key = |bit: u8| Key::from_secret(&[mode & bit & 4; 32]).ok().filter(|_| mode & bit & 3 != 0);
    let addresses: [SocketAddr; 3] = [1, 2, 3].map(|host| ([10, 0, 0, host], 4000).into());
    let mut rigs = [(0, 1), (1, 6)].map(|(host, bit)| Rig::new(addresses[host], key(bit), 2, |_| {}));
    let is_sealed = mode & 2 != 0;
    let (mut now, mut wire, mut calls, mut served) = (Time::ZERO, Vec::<(usize, Vec<u8>)>::new(), 0u8, Vec::new());
    let (mut next, mut forged_bytes, mut reflected_bytes) = (0, 0, 0);
    for &[action, a, b, c, d, e] in script.as_chunks().0.iter().take(250) {
        now += Duration::from_micros(u64::from(action >> 3).pow(3));
        if action % 8 == 0 {
            calls += 1;
            let request = Message::new(vec![calls; 1 + usize::from(a) * 12].into(), None);
            let _ = rigs[0].engine.call(now, addresses[1], request);
        } else if !wire.is_empty() {
            let earlier = &wire[usize::from(a) % wire.len()];
            let (to, mut packet) = wire.get(next).filter(|_| action % 8 != 2).unwrap_or(earlier).clone();
            next = wire.len().min(next + 1);
            let (mut from, segment, at) = (addresses[1 - to], packet.len(), usize::from(b) % packet.len());
            match action % 8 {
                3 => packet.iter_mut().skip(at).zip([c, d, e]).for_each(|(byte, change)| *byte ^= change),
                4 => packet.truncate(at),
                5 => packet.extend(&earlier.1),
                6 if to == 1 => (from, forged_bytes) = (addresses[2], forged_bytes + packet.len()),
                _ => {}
            }
            rigs[to].receive(now, from, &packet, segment);
        }
        while let Some((rpc, request)) = rigs[1].engine.accept() {
            let first = request.bytes[0];
            if is_sealed {
                assert!(request.bytes.iter().all(|byte| *byte == first), "a changed request was accepted");
                assert!(!served.contains(&first), "a request ran twice");
            }
            served.push(first);
            let _ = rigs[1].engine.respond(now, rpc, Message::new(vec![first; 5_000].into(), None));
        }
        for (host, rig) in rigs.iter_mut().enumerate() {
            for (to, packet) in rig.send(now) {
                if to == addresses[2] {
                    reflected_bytes += packet.len();
                } else {
                    wire.push((1 - host, packet));
                }
            }
        }
        assert!(reflected_bytes <= 3 * forged_bytes, "{forged_bytes} forged bytes drew {reflected_bytes}");
    }
}
