//! A model of Linux's module in each of its generations, and a cable between it and one of our engines.
//!
//! It has the rules that decide whether an exchange works, and its own reading and writing of packets. It has no
//! priorities and no pacing, and it serves by echoing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::{BitRate, Engine, Time};
use homafab_proto::{Config, Error, Homa};

use crate::net::MS;

pub(crate) const DATA: u8 = 0x10;
pub(crate) const GRANT: u8 = 0x11;
pub(crate) const RESEND: u8 = 0x12;
const RPC_UNKNOWN: u8 = 0x13;
const BUSY: u8 = 0x14;
pub(crate) const CUTOFFS: u8 = 0x15;
pub(crate) const NEED_ACK: u8 = 0x17;
const ACK: u8 = 0x18;
pub(crate) const START_MSG: u8 = 0x19;

const ALL: u32 = u32::MAX;
const UNSCHEDULED: u32 = 40_000;
const WINDOW: u32 = 200_000;
const PAYLOAD: u32 = 1_424;
const PORT: u16 = 4000;
const OURS: [u8; 4] = [10, 0, 0, 1];
const THEIRS: [u8; 4] = [10, 0, 0, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Build {
    /// Up to July 2026: a long message opens with an unscheduled prefix.
    Prefix,
    /// After that: it opens with START_MSG.
    StartMsg,
    /// For mainline: there are no grants.
    Stripped,
}

pub(crate) const BUILDS: [Build; 3] = [Build::Prefix, Build::StartMsg, Build::Stripped];

struct Sending {
    body: Bytes,
    unscheduled: u32,
    granted: u32,
    /// The packets that have gone.
    sent: Vec<Range<u32>>,
}

impl Sending {
    fn end(&self) -> u32 {
        self.sent.last().map_or(0, |packet| packet.end)
    }
}

struct Receiving {
    bytes: Vec<Option<u8>>,
    received: u32,
    granted: u32,
}

#[derive(Default)]
struct Rpc {
    /// Its own port, and the peer's.
    ports: (u16, u16),
    sending: Option<Sending>,
    receiving: Option<Receiving>,
    was_announced: bool,
    silent_ticks: u32,
}

pub(crate) struct Module {
    build: Build,
    /// Whether it sends as IP protocol 6.
    pub hijacks: bool,
    /// Whether it has grants to spare, as an overloaded host does not.
    pub is_granting: bool,
    /// How its calls have ended. `None` is a timeout.
    pub results: BTreeMap<u64, Option<Bytes>>,
    rpcs: BTreeMap<u64, Rpc>,
    next_id: u64,
    /// Those of the whole host, whichever socket made the call.
    acks: Vec<u64>,
    peer_version: u16,
    out: Vec<Vec<u8>>,
}

fn number(packet: &[u8], place: Range<usize>) -> u64 {
    packet[place].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn word(packet: &[u8], at: usize) -> u32 {
    number(packet, at..at + 4) as u32
}

impl Module {
    pub(crate) fn new(build: Build) -> Self {
        let (results, rpcs, acks, out) = Default::default();
        Self { build, hijacks: false, is_granting: true, results, rpcs, next_id: 2, acks, peer_version: 0, out }
    }

    pub(crate) fn call(&mut self, from_port: u16, request: Bytes) -> u64 {
        let id = self.next_id;
        self.next_id += 2;
        self.rpcs.insert(id, Rpc { ports: (from_port, PORT), ..Rpc::default() });
        self.start_sending(id, request);
        id
    }

    fn send(&mut self, id: u64, ports: (u16, u16), kind: u8, fields: &[u8]) {
        let mut packet = [&ports.0.to_be_bytes()[..], &ports.1.to_be_bytes(), &[0; 16], &id.to_be_bytes()].concat();
        packet[11] = kind;
        if self.build != Build::Stripped {
            (packet[13], packet[18], packet[19]) = (6, 0xB9, 0x7D);
        }
        packet.extend(fields);
        self.out.push(packet);
    }

    fn control(&mut self, id: u64, kind: u8, fields: &[u8]) {
        self.send(id, self.rpcs[&id].ports, kind, fields);
    }

    fn start_sending(&mut self, id: u64, body: Bytes) {
        let length = body.len() as u32;
        let unscheduled = match self.build {
            Build::Prefix => length.min(UNSCHEDULED),
            Build::StartMsg if length > UNSCHEDULED => 0,
            _ => length,
        };
        self.rpcs.get_mut(&id).unwrap().sending = Some(Sending { body, unscheduled, granted: 0, sent: Vec::new() });
        self.grant(id, unscheduled);
        self.announce_if_ungranted(id);
    }

    fn announce_if_ungranted(&mut self, id: u64) -> bool {
        let Some(message) = self.rpcs[&id].sending.as_ref().filter(|it| it.granted == 0) else { return false };
        self.control(id, START_MSG, &(message.body.len() as u32).to_be_bytes());
        true
    }

    fn grant(&mut self, id: u64, offset: u32) {
        while let Some(message) = &mut self.rpcs.get_mut(&id).unwrap().sending {
            let (start, length) = (message.end(), message.body.len() as u32);
            message.granted = message.granted.max(offset.min(length));
            if start >= message.granted {
                return;
            }
            let packet =
                start..(start + PAYLOAD).min(if start < message.unscheduled { message.unscheduled } else { length });
            message.sent.push(packet.clone());
            self.send_data(id, packet, None);
        }
    }

    fn send_data(&mut self, id: u64, packet: Range<u32>, resent_up_to: Option<u32>) {
        let (message, ack, mut fields) = (self.rpcs[&id].sending.as_ref().unwrap(), self.acks.pop(), Vec::new());
        fields.put_u32(message.body.len() as u32);
        fields.put_u32(if self.build == Build::Prefix { resent_up_to.unwrap_or(message.unscheduled) } else { 0 });
        fields.put_u64(ack.unwrap_or(0));
        fields.put_u16(ack.map_or(0, |_| PORT));
        fields.put_u16(self.peer_version);
        fields.put_slice(&[resent_up_to.is_some().into(), 0, 0, 0]);
        fields.put_u32(packet.start);
        fields.put_slice(&message.body[packet.start as usize..packet.end as usize]);
        self.control(id, DATA, &fields);
    }

    fn resend(&mut self, id: u64, range: Range<u32>) {
        let sent = self.rpcs[&id].sending.as_ref().map_or(Vec::new(), |message| message.sent.clone());
        for packet in sent.into_iter().filter(|it| !range.is_empty() && it.start < range.end && it.end > range.start) {
            self.send_data(id, packet, Some(range.end));
        }
    }

    fn send_all_again(&mut self, id: u64) {
        if !self.announce_if_ungranted(id) {
            self.resend(id, 0..self.rpcs[&id].sending.as_ref().unwrap().end());
        }
    }

    fn receive(&mut self, packet: &[u8]) {
        let (kind, id) = (packet[11], number(packet, 20..28) ^ 1);
        let (ports, is_client) = ((number(packet, 2..4) as u16, number(packet, 0..2) as u16), id % 2 == 0);
        let is_understood = match kind {
            START_MSG => self.build == Build::StartMsg,
            GRANT | CUTOFFS => self.build != Build::Stripped,
            _ => (DATA..=ACK).contains(&kind),
        };
        if !is_understood {
            return;
        }
        if !is_client && matches!(kind, DATA | START_MSG) {
            self.rpcs.entry(id).or_insert(Rpc { ports, ..Rpc::default() });
        }
        if let (Some(rpc), DATA | GRANT | BUSY) = (self.rpcs.get_mut(&id), kind) {
            rpc.silent_ticks = 0;
        }
        match (kind, self.rpcs.get_mut(&id)) {
            (DATA, Some(_)) => self.receive_data(id, packet),
            (START_MSG, Some(rpc)) => {
                if std::mem::replace(&mut rpc.was_announced, true) {
                    self.control(id, BUSY, &[]);
                }
                self.open(id, word(packet, 28), 0);
                self.send_grant(id);
            }
            (GRANT, Some(_)) => self.grant(id, word(packet, 28)),
            (RESEND, Some(_)) => self.receive_resend(id, word(packet, 28), word(packet, 32)),
            (RESEND, None) => self.send(id, ports, RPC_UNKNOWN, &[]),
            (RPC_UNKNOWN, Some(rpc)) if is_client && rpc.receiving.is_some() => {}
            (RPC_UNKNOWN, Some(_)) if is_client => self.send_all_again(id),
            (RPC_UNKNOWN | ACK, Some(_)) => _ = self.rpcs.remove(&id),
            (CUTOFFS, _) => self.peer_version = number(packet, 60..62) as u16,
            (NEED_ACK, Some(_)) => self.ask_again(id),
            (NEED_ACK, None) => self.send(id, ports, ACK, &[0; 52]),
            _ => {}
        }
    }

    fn open(&mut self, id: u64, length: u32, unscheduled: u32) {
        let (bytes, granted) = (|| vec![None; length as usize], unscheduled.min(length));
        self.rpcs.get_mut(&id).unwrap().receiving.get_or_insert_with(|| Receiving {
            bytes: bytes(),
            received: 0,
            granted,
        });
    }

    fn receive_data(&mut self, id: u64, packet: &[u8]) {
        let (length, offset, payload) = (word(packet, 28), word(packet, 52) as usize, &packet[56..]);
        self.open(id, length, if self.build == Build::Prefix { word(packet, 32) } else { length });
        if self.build != Build::Stripped && number(packet, 46..48) != 1 {
            let cutoffs = [0, 0, 0, 0, 1_000_000, 15_000, 2_800, 200u32].map(u32::to_be_bytes).concat();
            self.control(id, CUTOFFS, &[&cutoffs[..], &[0, 1]].concat());
        }
        self.rpcs.remove(&(number(packet, 36..44) ^ 1));
        let message = self.rpcs.get_mut(&id).unwrap().receiving.as_mut().unwrap();
        let place = &mut message.bytes[offset..offset + payload.len()];
        // A packet that overlaps what has come, even in part, is dropped whole.
        if place.iter().any(Option::is_some) {
            return;
        }
        place.iter_mut().zip(payload).for_each(|(slot, byte)| *slot = Some(*byte));
        message.received += payload.len() as u32;
        if message.received < length {
            return self.send_grant(id);
        }
        let body = message.bytes.iter().flatten().copied().collect();
        if id % 2 == 1 {
            return self.start_sending(id, body);
        }
        self.results.insert(id, Some(body));
        self.rpcs.remove(&id);
        self.acks.push(id);
    }

    fn send_grant(&mut self, id: u64) {
        let Some(message) = &mut self.rpcs.get_mut(&id).unwrap().receiving else { return };
        let offset = (message.received + WINDOW).min(message.bytes.len() as u32);
        if self.is_granting && offset > message.granted {
            message.granted = offset;
            self.control(id, GRANT, &[&offset.to_be_bytes()[..], &[0]].concat());
        }
    }

    fn receive_resend(&mut self, id: u64, offset: u32, length: u32) {
        let Some(sent) = self.rpcs[&id].sending.as_ref().map(Sending::end) else { return self.control(id, BUSY, &[]) };
        if length == ALL && self.announce_if_ungranted(id) {
            return;
        }
        let end = if length == ALL { sent } else { offset + length };
        self.resend(id, offset..end.min(sent));
        self.grant(id, end);
        if offset >= sent {
            self.control(id, BUSY, &[]);
        }
    }

    fn ask_again(&mut self, id: u64) {
        let mut holes = Vec::new();
        if let Some(message) = &self.rpcs[&id].receiving {
            let frontier = message.bytes.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            let mut start = 0;
            for run in
                message.bytes[..frontier.max(message.granted as usize)].chunk_by(|a, b| a.is_some() == b.is_some())
            {
                if run[0].is_none() {
                    holes.push((start, run.len() as u32));
                }
                start += run.len() as u32;
            }
        } else if !self.announce_if_ungranted(id) {
            holes.push((0, ALL));
        }
        let level: &[u8] = if self.build == Build::Stripped { &[] } else { &[7] };
        for (offset, length) in holes {
            self.control(id, RESEND, &[&offset.to_be_bytes()[..], &length.to_be_bytes(), level].concat());
        }
    }

    /// Its timer, which runs each millisecond.
    fn tick(&mut self) {
        for id in self.rpcs.keys().copied().collect::<Vec<_>>() {
            self.send_grant(id);
            let rpc = self.rpcs.get_mut(&id).unwrap();
            let has_all_granted = rpc.receiving.as_ref().is_some_and(|message| message.received >= message.granted);
            rpc.silent_ticks = if has_all_granted { 0 } else { rpc.silent_ticks + 1 };
            if id % 2 == 1 && rpc.sending.as_ref().is_some_and(|it| it.end() as usize == it.body.len()) {
                self.control(id, NEED_ACK, &[]);
            } else if rpc.silent_ticks >= 100 {
                self.rpcs.remove(&id);
                if id % 2 == 0 {
                    self.results.insert(id, None);
                }
            } else if rpc.silent_ticks > 0 && rpc.silent_ticks.is_multiple_of(5) {
                self.ask_again(id);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum From {
    Us,
    Linux,
}

/// Sees each Homa packet, and says whether it survives.
type Filter = Box<dyn FnMut(From, &[u8]) -> bool>;

/// One of our engines, which echoes too, and a module.
pub(crate) struct Pair {
    pub now: Time,
    pub ours: Homa<Bytes>,
    pub linux: Module,
    /// Whether our application takes requests.
    pub is_reading: bool,
    pub filter: Filter,
    /// The sender and the type of each packet since the last call began.
    pub log: Vec<(From, u8)>,
}

/// The settings of an endpoint on a real interface.
pub(crate) fn live_config() -> Config {
    let rate = BitRate::from_mbps(25_000);
    let mut config = Config::for_path(rate, rate.time_for(UNSCHEDULED.into()));
    (config.resend_after, config.probe_generation, config.probe_mtu) = (5 * MS, true, true);
    config
}

impl Pair {
    pub(crate) fn new(build: Build) -> Self {
        Self::with(build, live_config())
    }

    pub(crate) fn with(build: Build, config: Config) -> Self {
        let ours = Homa::new((OURS, PORT).into(), config, 1 << 40).unwrap();
        Self {
            now: Time::ZERO,
            ours,
            linux: Module::new(build),
            is_reading: true,
            filter: Box::new(|_, _| true),
            log: Vec::new(),
        }
    }

    /// Moves packets both ways, in 5 us.
    fn step(&mut self) {
        self.now += Duration::from_micros(5);
        if self.now.as_nanos().is_multiple_of(1_000_000) {
            self.linux.tick();
        }
        let (protocol, mut frame) = (if self.linux.hijacks { 6 } else { 146 }, Vec::new());
        for packet in std::mem::take(&mut self.linux.out) {
            self.log.push((From::Linux, packet[11]));
            if (self.filter)(From::Linux, &packet) {
                let header = IpHeader { src: THEIRS.into(), dst: OURS.into(), protocol, tos: 0 };
                header.build(&mut frame, |frame| frame.extend(&packet));
                self.ours.receive(self.now, &frame);
            }
        }
        while let Some((rpc, request)) = self.is_reading.then(|| self.ours.accept()).flatten() {
            self.ours.respond(self.now, rpc, request).unwrap();
        }
        while self.ours.transmit(self.now, &mut frame).is_some() {
            let ip = IpPacket::from_frame(&frame).unwrap();
            self.log.push((From::Us, ip.payload[11]));
            // Whether a module hears protocol 6 depends on its build and its NIC. Every one hears 146.
            if (self.filter)(From::Us, ip.payload) && ip.header.protocol == 146 {
                self.linux.receive(ip.payload);
            }
        }
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.now < until {
            self.step();
        }
    }

    /// Has one end call the other, checks the echo, and returns how long that took.
    pub(crate) fn call(&mut self, caller: From, request: Bytes) -> Result<Duration, Error> {
        let start = self.now;
        self.log.clear();
        let id = match caller {
            From::Us => self.ours.call(start, SocketAddr::from((THEIRS, PORT)), request.clone()).unwrap().id,
            From::Linux => self.linux.call(40_000, request.clone()),
        };
        let response = loop {
            self.step();
            assert!(self.now - start < 5_000 * MS, "the call never ended");
            if let Some(event) = self.ours.poll_event() {
                break event.result?;
            }
            if let Some(result) = self.linux.results.remove(&id) {
                break result.ok_or(Error::TimedOut)?;
            }
        };
        assert!(response == request, "the response differs");
        Ok(self.now - start)
    }

    /// How many packets of a type one end has sent since the last call began.
    pub(crate) fn count(&self, sender: From, kind: u8) -> usize {
        self.log.iter().filter(|entry| **entry == (sender, kind)).count()
    }

    /// From now on, loses the first packet of a type from one end.
    pub(crate) fn lose_first(&mut self, sender: From, kind: u8) {
        let mut is_lost = false;
        self.filter =
            Box::new(move |from, packet| (from, packet[11]) != (sender, kind) || std::mem::replace(&mut is_lost, true));
    }
}
