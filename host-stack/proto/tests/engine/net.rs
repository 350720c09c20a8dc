//! Hosts around one strict-priority switch, which jumps from one event to the next.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use homafab_base::frame::{ECN_CE, IpHeader, IpPacket};
use homafab_base::{BitRate, Engine, FaultInjector, Faults, Link, Nic, Time};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};
use homafab_proto::{Config, Error, Homa, RpcId};

pub(crate) const MS: Duration = Duration::from_millis(1);

pub(crate) fn config(mbps: u64) -> Config {
    let rate = BitRate::from_mbps(mbps);
    Config::for_path(rate, rate.time_for(3_300) + Duration::from_micros(4))
}

/// Bytes that no other tag or place has, but for chance.
pub(crate) fn body(tag: u64, length: usize) -> Bytes {
    (0u64..)
        .flat_map(|index| (tag << 32 ^ index).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes())
        .take(length)
        .collect()
}

pub(crate) fn frame(from: SocketAddr, to: SocketAddr, sender_id: u64, content: Content<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    let packet = Packet { src_port: from.port(), dst_port: to.port(), sender_id, content };
    IpHeader { src: from.ip(), dst: to.ip(), protocol: PROTOCOL, tos: 0 }.build(&mut frame, |frame| packet.emit(frame));
    frame
}

pub(crate) fn parse(frame: &[u8]) -> Option<Packet<'_>> {
    Packet::parse(IpPacket::from_frame(frame).ok().filter(|ip| ip.header.protocol == PROTOCOL)?.payload).ok()
}

/// Cuts a DATA packet to its header, if it has opted in.
pub(crate) fn trim(frame: &mut Vec<u8>) {
    let Some(packet @ Packet { content: Content::Data(data), .. }) = parse(frame) else { return };
    if data.extensions.trim_level.is_some() {
        let (header, trimmed_bytes) = (Data { payload: &[], ..data }, data.payload.len() as u16);
        let (packet, mut cut) = (Packet { content: Content::Trimmed { header, trimmed_bytes }, ..packet }, Vec::new());
        IpPacket::from_frame(frame).unwrap().header.build(&mut cut, |cut| packet.emit(cut));
        *frame = cut;
    }
}

/// Sets CE on a DATA packet that is ECN-capable, as the last hop or an earlier one would.
pub(crate) fn mark(frame: &mut Vec<u8>, marked_last: bool) {
    let Some(mut packet) = parse(frame) else { return };
    let (mut header, mut marked) = (IpPacket::from_frame(frame).unwrap().header, Vec::new());
    if let (Content::Data(data), true) = (&mut packet.content, header.tos & ECN_CE != 0) {
        (header.tos, data.extensions.marked_last) = (header.tos | ECN_CE, marked_last);
        header.build(&mut marked, |marked| packet.emit(marked));
        *frame = marked;
    }
}

pub(crate) fn extended(mut config: Config) -> Config {
    (config.ecn, config.trim, config.incast_control) = (true, true, true);
    config
}

pub(crate) struct Host {
    pub engine: Homa<Bytes>,
    /// Whether its application takes requests, and answers each with `respond`.
    pub is_reading: bool,
    pub respond: fn(&Bytes) -> Bytes,
    /// The requests that its application has run since it last started.
    pub served: Vec<(RpcId, Time)>,
    uplink: Nic,
    downlink: Nic,
}

type Filter = Box<dyn FnMut(Time, &mut Vec<u8>) -> bool>;

pub(crate) struct Net {
    pub now: Time,
    pub hosts: Vec<Host>,
    pub results: HashMap<u64, (Time, Result<Bytes, Error>)>,
    /// Sees each frame as it leaves its host, may change it, and says whether it survives.
    pub filter: Filter,
    pub config: Config,
    faults: FaultInjector<Vec<u8>>,
    delay: Duration,
    cable: std::collections::VecDeque<(Time, Vec<u8>)>,
    starts: u64,
}

impl Net {
    pub(crate) fn new(hosts: u8, config: Config) -> Self {
        Self::with_addresses((1..=hosts).map(|host| [10, 0, 0, host].into()), config)
    }

    pub(crate) fn ipv6(hosts: u8, config: Config) -> Self {
        Self::with_addresses(
            (1..=hosts).map(|host| Ipv6Addr::new(0xFD00, 0, 0, 0, 0, 0, 0, host.into()).into()),
            config,
        )
    }

    fn with_addresses(addresses: impl Iterator<Item = IpAddr>, config: Config) -> Self {
        let link = Link::ethernet(config.link_rate);
        let host = |(index, address): (u64, IpAddr)| Host {
            engine: Homa::new((address, 4000).into(), config.clone(), index << 32).unwrap(),
            is_reading: true,
            respond: Bytes::clone,
            served: Vec::new(),
            uplink: Nic::new(link),
            downlink: Nic::new(link),
        };
        Self {
            now: Time::ZERO,
            hosts: (1..).zip(addresses).map(host).collect(),
            results: HashMap::new(),
            filter: Box::new(|_, _| true),
            config,
            faults: FaultInjector::new(Faults::default(), Duration::ZERO, 0),
            delay: Duration::from_micros(2),
            cable: Default::default(),
            starts: 1_000,
        }
    }

    pub(crate) fn with_faults(self, faults: Faults, longest_hold: Duration, seed: u64) -> Self {
        Self { faults: FaultInjector::new(faults, longest_hold, seed), ..self }
    }

    pub(crate) fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn address(&self, host: usize) -> SocketAddr {
        self.hosts[host].engine.local_addr()
    }

    /// The host starts again with no memory and with new ids.
    pub(crate) fn restart(&mut self, host: usize, config: Config) {
        self.starts += 1;
        self.hosts[host].engine = Homa::new(self.address(host), config, self.starts << 32).unwrap();
        self.hosts[host].served.clear();
    }

    pub(crate) fn call(&mut self, from: usize, to: usize, request: Bytes) -> u64 {
        let (now, peer) = (self.now, self.address(to));
        self.hosts[from].engine.call(now, peer, request).unwrap().id
    }

    /// Runs until a call has ended, and returns how.
    pub(crate) fn finish(&mut self, call: u64) -> Result<Bytes, Error> {
        let limit = self.now + Duration::from_secs(600);
        while !self.results.contains_key(&call) {
            assert!(self.step(limit), "the call never ended");
        }
        self.results[&call].1.clone()
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.step(until) {}
        self.now = until;
    }

    /// Does what is due now, and moves on to the next event. Returns false if that is past `limit`.
    fn step(&mut self, limit: Time) -> bool {
        let (now, results) = (self.now, self.results.len());
        while let Some((_, frame)) = self.faults.pop(now) {
            self.cable.push_back((now + self.delay, frame));
        }
        for index in 0..self.hosts.len() {
            self.run_host(index);
        }
        while self.cable.front().is_some_and(|(due, _)| *due <= now) {
            let (_, frame) = self.cable.pop_front().unwrap();
            let dst = IpPacket::from_frame(&frame).unwrap().header.dst;
            if let Some(host) = self.hosts.iter_mut().find(|host| host.engine.local_addr().ip() == dst) {
                host.downlink.push(now, frame);
            }
        }
        if self.results.len() > results {
            return true;
        }
        let hosts = self
            .hosts
            .iter()
            .flat_map(|host| [host.engine.deadline(), host.uplink.deadline(), host.downlink.deadline()]);
        let next = hosts.chain([self.faults.deadline(), self.cable.front().map(|(due, _)| *due)]).flatten().min();
        next.filter(|next| *next <= limit).map(|next| self.now = next.max(now)).is_some()
    }

    fn run_host(&mut self, index: usize) {
        let (host, now, mut frame) = (&mut self.hosts[index], self.now, Vec::new());
        while let Some((_, frame)) = host.uplink.pop(now) {
            self.cable.extend(self.faults.pass(now, frame).map(|frame| (now + self.delay, frame)));
        }
        while let Some((_, frame)) = host.downlink.pop(now) {
            host.engine.receive(now, &frame);
        }
        while let Some((rpc, request)) = host.is_reading.then(|| host.engine.accept()).flatten() {
            host.served.push((rpc, now));
            host.engine.respond(now, rpc, (host.respond)(&request)).unwrap();
        }
        while host.engine.transmit(now, &mut frame).is_some() {
            if (self.filter)(now, &mut frame) {
                host.uplink.push(now, std::mem::take(&mut frame));
            }
        }
        while let Some(event) = host.engine.poll_event() {
            assert!(self.results.insert(event.rpc.id, (now, event.result)).is_none(), "a call ended twice");
        }
    }

    /// From now on, keeps every frame that is sent.
    pub(crate) fn record(&mut self) -> std::rc::Rc<std::cell::RefCell<Vec<Vec<u8>>>> {
        let frames = std::rc::Rc::<std::cell::RefCell<Vec<Vec<u8>>>>::default();
        let own = frames.clone();
        self.filter = Box::new(move |_, frame| {
            own.borrow_mut().push(frame.clone());
            true
        });
        frames
    }
}
