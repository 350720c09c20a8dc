//! The guarantees of the UDP path, in virtual time.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use homafab_base::Time;
use homafab_proto::Error;
use homafab_proto::wire::{self, Content, Data, udp};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::key::Key;
use super::rig::{Rig, fuzz};
use crate::message::Message;

const SECRET: &[u8] = b"the launch codes are all zeros";

fn address(host: u32) -> SocketAddr {
    (std::net::Ipv4Addr::from_bits(0x0A00_0001 + host), 4000).into()
}

fn key(byte: u8) -> Option<Key> {
    Key::from_secret(&[byte; 32]).ok()
}

fn rig(host: u32, key: Option<Key>) -> Rig {
    Rig::new(address(host), key, 2, |config| config.memory = 32 << 20)
}

/// A client and a server, 10 us apart. The server answers each request with `response` bytes that begin as it does.
struct Pair {
    now: Time,
    rigs: [Rig; 2],
    response: usize,
    /// Every packet that has been sent, with its receiver.
    seen: Vec<(usize, Vec<u8>)>,
    in_flight: Vec<(Time, usize)>,
    served: Vec<Bytes>,
    /// Of being lost, of coming twice, and of coming up to 3 ms late.
    chance: f64,
    rng: ChaCha8Rng,
}

impl Pair {
    fn new([client, server]: [Option<Key>; 2], response: usize) -> Self {
        let (rigs, rng) = ([rig(0, client), rig(1, server)], ChaCha8Rng::seed_from_u64(1));
        Self { now: Time::ZERO, rigs, response, seen: vec![], in_flight: vec![], served: vec![], chance: 0.0, rng }
    }

    fn start(&mut self, request: impl Into<Bytes>) {
        self.rigs[0].engine.call(self.now, address(1), Message::new(request.into(), None)).unwrap();
    }

    fn step(&mut self) {
        for (host, rig) in self.rigs.iter_mut().enumerate() {
            for (_, packet) in rig.send(self.now) {
                let copies = usize::from(!self.rng.random_bool(self.chance))
                    * (1 + usize::from(self.rng.random_bool(self.chance)));
                for _ in 0..copies {
                    let delay = if self.rng.random_bool(self.chance) { self.rng.random_range(10..3_000) } else { 10 };
                    self.in_flight.push((self.now + Duration::from_micros(delay), self.seen.len()));
                }
                self.seen.push((1 - host, packet));
            }
        }
        self.now += Duration::from_micros(if self.in_flight.is_empty() { 500 } else { 10 });
        let now = self.now;
        for (_, index) in self.in_flight.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            let (to, packet) = self.seen[index].clone();
            self.deliver(to, &packet);
        }
    }

    fn deliver(&mut self, to: usize, packet: &[u8]) {
        self.rigs[to].receive(self.now, address(1 - to as u32), packet, packet.len());
        while let Some((rpc, request)) = self.rigs[1].engine.accept() {
            let response: Bytes = request.bytes.iter().copied().cycle().take(self.response).collect();
            self.rigs[1].engine.respond(self.now, rpc, Message::new(response, None)).unwrap();
            self.served.push(request.bytes);
        }
    }

    fn finish(&mut self) -> Result<Bytes, Error> {
        loop {
            if let Some(event) = self.rigs[0].engine.poll_event() {
                return event.result.map(|response| response.bytes);
            }
            self.step();
        }
    }

    fn call(&mut self, request: &'static [u8]) -> Result<Bytes, Error> {
        self.start(request);
        self.finish()
    }

    fn steps(&self) -> Vec<udp::Step> {
        let step = |(_, packet): &(_, Vec<u8>)| match wire::Packet::parse(packet).ok()?.content {
            Content::Session { step, .. } => Some(step),
            _ => None,
        };
        self.seen.iter().filter_map(step).collect()
    }
}

#[test]
fn each_request_runs_once_under_20_percent_loss_duplication_and_reordering() {
    for key in [None, key(1)] {
        let mut pair = Pair::new([key.clone(), key], 70_000);
        pair.chance = 0.2;
        let mut requests: Vec<Bytes> = (0..40).map(|tag| vec![tag; 1 + usize::from(tag).pow(3) * 3].into()).collect();
        requests.iter().for_each(|request| pair.start(request.clone()));
        let mut answered: Vec<_> = requests.iter().map(|_| pair.finish().unwrap()).collect();
        for (to, packet) in pair.seen.clone() {
            pair.deliver(to, &packet);
        }
        for list in [&mut requests, &mut answered, &mut pair.served] {
            list.sort();
        }
        assert!(pair.served == requests);
        assert!((0..40).map(|tag| vec![tag; 70_000]).eq(answered));
    }
}

#[test]
fn a_short_response_needs_no_proof_and_a_long_one_needs_one() {
    let mut pair = Pair::new([None, None], SECRET.len());
    assert_eq!(pair.call(SECRET), Ok(SECRET.into()));
    assert_eq!(pair.steps(), []);
    pair.response = 100_000;
    for _ in 0..2 {
        assert_eq!(pair.call(SECRET).map(|response| response.len()), Ok(100_000));
    }
    assert_eq!(pair.steps(), [udp::Step::Challenge, udp::Step::Proof]);
    assert_eq!(pair.rigs[1].engine.metrics().packets_retransmitted, 0);
}

#[test]
fn a_forged_address_gets_at_most_three_times_what_was_sent_in_its_name() {
    for key in [None, key(1)] {
        let mut pair = Pair::new([key.clone(), key.clone()], 1_000_000);
        pair.call(SECRET).unwrap();
        // All that a true client has sent, grants and its proof too, now comes from the victim's address.
        let (mut server, mut now, mut forged, mut reflected) = (rig(1, key), Time::ZERO, 0, 0);
        let mut packets = pair.seen.iter().filter(|(to, _)| *to == 1);
        for _ in 0..5_000 {
            if let Some((_, packet)) = packets.next() {
                forged += packet.len();
                server.receive(now, address(9), packet, packet.len());
            }
            if let Some((rpc, _)) = server.engine.accept() {
                server.engine.respond(now, rpc, Message::new(vec![0; 1_000_000].into(), None)).unwrap();
            }
            reflected += server.send(now).iter().map(|(_, packet)| packet.len()).sum::<usize>();
            assert!(reflected <= 3 * forged, "{forged} bytes drew {reflected}");
            now += Duration::from_millis(1);
        }
        assert!(reflected > 0);
    }
}

#[test]
fn a_sealed_payload_cannot_be_read_and_no_byte_of_its_packet_can_be_changed() {
    let mut pair = Pair::new([key(1), key(1)], SECRET.len());
    assert_eq!(pair.call(SECRET), Ok(SECRET.into()));
    assert_eq!(pair.steps(), [udp::Step::Hello, udp::Step::Welcome]);
    assert!(!pair.seen.iter().any(|(_, packet)| packet.windows(6).any(|bytes| bytes == b"launch")));

    pair.start(SECRET);
    let (_, packet) = pair.rigs[0].send(pair.now).pop().unwrap();
    let before = pair.rigs[1].engine.metrics().packets_received;
    // A switch may set one bit, to say that an ECN mark is the last hop's.
    let switch_bit = 49 * 8 + 5;
    for bit in (0..packet.len() * 8).filter(|bit| *bit != switch_bit).chain([switch_bit, switch_bit]) {
        assert_eq!(pair.rigs[1].engine.metrics().packets_received - before, pair.served.len() as u64 - 1);
        assert!(pair.served.len() == 1 || bit == switch_bit, "bit {bit}");
        let mut changed = packet.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        pair.deliver(1, &changed);
    }
    // The second copy was a replay, and never reached the engine.
    assert_eq!(pair.served.len(), 2);
    assert_eq!(pair.rigs[1].engine.metrics().packets_received - before, 1);
}

#[test]
fn a_wrong_or_missing_key_is_named_at_once() {
    for keys in [[key(1), key(2)], [key(1), None], [None, key(1)]] {
        let mut pair = Pair::new(keys, 1);
        assert_eq!(pair.call(SECRET), Err(Error::KeyMismatch));
        assert!(pair.now < Time::ZERO + Duration::from_millis(1));
        assert!(pair.served.is_empty());
    }
}

#[test]
fn a_restarted_server_shakes_hands_again_and_runs_nothing_that_is_replayed() {
    let mut pair = Pair::new([key(1), key(1)], 1);
    pair.call(SECRET).unwrap();
    pair.rigs[1] = rig(1, key(1));
    for (to, packet) in pair.seen.clone() {
        pair.deliver(to, &packet);
    }
    assert_eq!(pair.served.len(), 1);
    assert_eq!(pair.call(b"again"), Ok("a".into()));
}

#[test]
fn keys_are_renewed_with_no_pause_and_spent_ones_are_not_used() {
    let mut pair = Pair::new([key(1), key(1)], 1);
    pair.call(SECRET).unwrap();
    for (minutes, waits) in [(11, false), (21, true)] {
        (0..100).for_each(|_| pair.step());
        pair.now += Duration::from_secs(60 * minutes);
        pair.seen.clear();
        pair.call(SECRET).unwrap();
        assert_eq!(udp::is_session(&pair.seen[0].1), waits);
        assert!(pair.steps().contains(&udp::Step::Welcome));
    }
}

#[test]
fn a_flood_from_forged_addresses_stays_within_the_caps_and_leaves_room_for_a_true_client() {
    let mut pair = Pair::new([None, None], 2_000);
    let flood = |server: &mut Rig| {
        for host in 10..100_000 {
            // Half are whole requests, whose responses are held, and half never end.
            let length = if host % 2 == 0 { 1 } else { 1_000_000 };
            let content =
                Content::Data(Data { message_length: length, incoming: length, payload: b"x", ..Data::default() });
            let mut bytes = Vec::new();
            wire::Packet { src_port: 1, dst_port: 4000, sender_id: 2, content }.emit(&mut bytes);
            let now = Time::from_nanos(u64::from(host) * 2_000);
            server.receive(now, address(host), &bytes, bytes.len());
            if let Some((rpc, _)) = server.engine.accept()
                && server.engine.respond(now, rpc, Message::new(vec![0; 2_000].into(), None)).is_err()
            {
                server.engine.cancel(now, rpc);
            }
            server.send(now);
        }
    };
    let heap = allocation_counter::measure(|| flood(&mut pair.rigs[1])).bytes_max;
    assert!(pair.rigs[1].engine.metrics().memory <= 16 << 20);
    assert!(heap < 32 << 20, "{heap}");
    pair.now += Duration::from_secs(20);
    (0..20).for_each(|_| {
        _ = pair.rigs[1].send({
            pair.now += Duration::from_secs(1);
            pair.now
        })
    });
    assert_eq!(pair.call(SECRET).map(|response| response.len()), Ok(2_000));
}

#[test]
fn random_attacks_on_the_path_break_no_guarantee() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for mode in (0..8).cycle().take(80) {
        fuzz(&std::iter::once(mode).chain((0..900).map(|_| rng.random())).collect::<Vec<u8>>());
    }
}
