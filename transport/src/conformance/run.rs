//! One run of one scenario: the event loop, and the checks on packets and deadlines.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use homafab_base::frame::ETHERNET_HEADER;
use homafab_base::packet::{Batch, Envelope, Packet};
use homafab_base::{Cutoffs, Level, Time};
use homafab_topology::HostId;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::audit::Audit;
use super::garble::garble;
use super::network::{Network, Stored, Transit};
use super::scenario::{Kind, Planned, Scenario, flows};
use super::signals::signal;
use crate::{Event, Host, HostContext, Needs, Transport};

/// The most packets in a run. The traffic needs about 1,500, and as many ACKs.
const MAX_PACKETS: usize = 200_000;
/// The most events and packets that a host may give at one instant.
const MAX_BURST: usize = 20_000;
/// The most deadlines in a row at which a host may have neither an event nor a packet.
const MAX_IDLE_WAKES: u32 = 20_000;
/// A garbled packet may wedge a connection for good, so that scenario ends after this long or this many packets.
const GARBLING_TIME: Duration = Duration::from_millis(20);
const GARBLING_PACKETS: usize = 10_000;
const GARBLED_SHARE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Payloads {
    Real,
    Elided,
    /// Elided, but of each three packets one arrives with three bytes of that as zeros, and one with all.
    PartlyZeroed,
}

/// How packets are taken from the hosts.
#[derive(Clone, Copy)]
pub(super) struct Driver {
    pub payloads: Payloads,
    pub capacity: usize,
}

impl Driver {
    fn batch(self) -> Batch {
        if self.payloads == Payloads::Real { Batch::new(self.capacity) } else { Batch::eliding(self.capacity) }
    }

    /// The run's packet of that number, as it will arrive.
    fn store(self, packet: Packet<'_>, number: usize) -> Stored {
        let mut stored = Stored::new(packet);
        if self.payloads == Payloads::PartlyZeroed {
            let zeros = stored.elided.min([0, 3, usize::MAX][number % 3]);
            stored.bytes.resize(stored.bytes.len() + zeros, 0);
            stored.elided -= zeros;
        }
        stored
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payloads = match self.payloads {
            Payloads::Real => "real payloads",
            Payloads::Elided => "elided payloads",
            Payloads::PartlyZeroed => "elided payloads of which some become zeros",
        };
        write!(f, "{payloads}, batches of {}", self.capacity)
    }
}

/// Two hashes of a packet that was sent.
pub(super) struct Sent {
    /// Of its time, sender, receiver, level and length.
    pub shape: u64,
    /// Of its frame.
    pub content: u64,
}

struct Slot {
    host: Box<dyn Host>,
    deadline: Option<Time>,
    idle_wakes: u32,
}

pub(super) struct Run<'a> {
    scenario: &'a Scenario,
    needs: Needs,
    driver: Driver,
    slots: Vec<Slot>,
    network: Network,
    audit: Audit,
    plan: VecDeque<Planned>,
    batch: Batch,
    rng: ChaCha8Rng,
    now: Time,
    /// When every host was ready, and the traffic began.
    epoch: Option<Time>,
    packets: Vec<Sent>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        transport: &dyn Transport,
        driver: Driver,
        seed: u64,
    ) -> Result<Self, String> {
        let (needs, plan) = (transport.needs(), scenario.traffic(seed));
        let mut slots = Vec::new();
        for id in scenario.topology.host_ids() {
            let flows = if needs.connects_ahead { flows(&plan, id) } else { Vec::new() };
            let cutoffs = needs.cutoffs_for.map(|_| Cutoffs::from_limits(Level::HIGHEST, &[200, 2_000, 20_000]));
            let context = HostContext { id, topology: scenario.topology.clone(), seed, cutoffs, flows: &flows };
            let host = transport.host(&context).map_err(|error| format!("{id} could not be made: {error}"))?;
            // A host may have something to say before any message starts.
            slots.push(Slot { host, deadline: Some(Time::ZERO), idle_wakes: 0 });
        }
        Ok(Self {
            scenario,
            needs,
            driver,
            slots,
            network: Network::new(scenario, needs.link_control, seed),
            audit: Audit::default(),
            plan: plan.into(),
            batch: driver.batch(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Time::ZERO,
            epoch: None,
            packets: Vec::new(),
        })
    }

    /// Runs until nothing is left to happen, and returns the hashes of the packets.
    pub(super) fn finish(mut self) -> Result<Vec<Sent>, String> {
        while let Some(due) = self.next_time() {
            self.now = self.now.max(due);
            if self.is_garbling() && (self.elapsed() > GARBLING_TIME || self.packets.len() > GARBLING_PACKETS) {
                break;
            }
            self.step().map_err(|problem| format!("after {:?}, {problem}", self.now - Time::ZERO))?;
        }
        match self.unfinished() {
            Some(problem) => Err(format!("the hosts went quiet, but {problem}")),
            None => Ok(self.packets),
        }
    }

    fn is_garbling(&self) -> bool {
        self.scenario.kind == Kind::Garbling
    }

    fn elapsed(&self) -> Duration {
        self.now - self.epoch.unwrap_or(Time::ZERO)
    }

    /// What the transport owes, if anything.
    fn unfinished(&self) -> Option<String> {
        if self.epoch.is_none() {
            return self.slots.iter().position(|slot| !slot.host.is_ready()).map(|index| {
                let host = HostId(index as u32);
                format!("{host} is not ready")
            });
        }
        let must_deliver = match self.scenario.kind {
            Kind::Clean => true,
            Kind::Faulty | Kind::Incast | Kind::Signals => self.needs.is_reliable,
            Kind::Garbling => false,
        };
        self.audit.first_missing().filter(|_| must_deliver).map(|part| format!("{part} has not arrived"))
    }

    fn next_start(&self) -> Option<Time> {
        Some(self.epoch? + self.plan.front()?.after)
    }

    fn next_time(&self) -> Option<Time> {
        let wakes = self.slots.iter().map(|slot| slot.deadline);
        wakes.chain([self.network.deadline(), self.next_start()]).flatten().min()
    }

    fn step(&mut self) -> Result<(), String> {
        while let Some((host, mut transit)) = self.network.poll(self.now)? {
            if self.scenario.kind == Kind::Signals {
                signal(&mut transit.stored, &self.needs, &mut self.rng);
            }
            self.deliver(host, &transit)?;
        }
        for host in self.scenario.topology.host_ids() {
            if self.slots[host.index()].deadline.is_some_and(|due| due <= self.now) {
                self.wake(host)?;
            }
        }
        if self.epoch.is_none() && self.slots.iter().all(|slot| slot.host.is_ready()) {
            self.epoch = Some(self.now);
            self.network.has_faults = true;
        }
        while self.next_start().is_some_and(|due| due <= self.now) {
            let Some(Planned { message, .. }) = self.plan.pop_front() else { break };
            self.audit.start(message);
            self.slots[message.id.client.index()].host.send(self.now, message);
            self.poll_host(message.id.client)?;
        }
        Ok(())
    }

    fn deliver(&mut self, host: HostId, transit: &Transit) -> Result<(), String> {
        if let Some(from) = transit.from {
            self.audit.count_packet(from, host, transit.stored.packet().content.len());
            if self.is_garbling() && self.epoch.is_some() && self.rng.random_bool(GARBLED_SHARE) {
                let garbled = garble(&transit.stored, &mut self.rng);
                self.slots[host.index()].host.receive(self.now, garbled.packet());
                self.poll_host(host)?;
            }
        }
        let slot = &mut self.slots[host.index()];
        slot.idle_wakes = 0;
        slot.host.receive(self.now, transit.stored.packet());
        self.poll_host(host).map(drop)
    }

    fn wake(&mut self, host: HostId) -> Result<(), String> {
        let is_idle = self.poll_host(host)? == 0;
        let slot = &mut self.slots[host.index()];
        slot.idle_wakes = if is_idle { slot.idle_wakes + 1 } else { 0 };
        if slot.idle_wakes > MAX_IDLE_WAKES {
            return Err(format!(
                "{host} is in a busy loop: it had nothing to do at {MAX_IDLE_WAKES} deadlines in a row"
            ));
        }
        Ok(())
    }

    /// Takes a host's events and then its packets, as any driver does. Returns how many there were.
    fn poll_host(&mut self, host: HostId) -> Result<usize, String> {
        let mut work = 0;
        while work <= MAX_BURST
            && let Some(event) = self.slots[host.index()].host.poll_event(self.now)
        {
            work += 1;
            if !self.is_garbling() {
                self.audit.check(host, event, self.needs.is_reliable)?;
            }
            if let Event::Request { id, .. } = event {
                self.slots[host.index()].host.respond(self.now, id, self.audit.response_to(id));
            }
        }
        while work <= MAX_BURST {
            work += self.transmit(host)?;
            if !self.batch.is_full() {
                break;
            }
        }
        if work > MAX_BURST {
            return Err(format!("{host} gave over {MAX_BURST} events and packets at one instant"));
        }
        let slot = &mut self.slots[host.index()];
        slot.deadline = slot.host.deadline();
        match slot.host.take_error() {
            Some(error) if self.scenario.kind != Kind::Garbling => Err(format!("{host} failed: {error}")),
            _ => Ok(work),
        }
    }

    /// Sends one batch, and returns its length.
    fn transmit(&mut self, host: HostId) -> Result<usize, String> {
        self.batch.clear();
        self.slots[host.index()].host.transmit(self.now, &mut self.batch);
        let length = self.batch.packets().len();
        if length > self.driver.capacity {
            return Err(format!("{host} put {length} packets in a batch with room for {}", self.driver.capacity));
        }
        for packet in self.batch.packets() {
            let to = self.check_packet(host, packet)?;
            self.packets.push(fingerprint(self.now, host, to, packet));
            self.network.send(self.now, host, to, self.driver.store(packet, self.packets.len()));
        }
        if length > 0 && (self.packets.len() > MAX_PACKETS || self.elapsed() > self.scenario.path.timeout) {
            let state = self.unfinished().unwrap_or("nothing is left to deliver".into());
            return Err(format!("{host} is still sending after {} packets in all, and {state}", self.packets.len()));
        }
        Ok(length)
    }

    /// Returns the host that the packet is for.
    fn check_packet(&self, host: HostId, packet: Packet<'_>) -> Result<Option<HostId>, String> {
        let (topology, length) = (&self.scenario.topology, packet.frame_length());
        let (is_own, to, longest) = match packet.envelope {
            Envelope::Ip(ip) => {
                let longest = self.needs.mtu as usize + ETHERNET_HEADER;
                (ip.src == topology.nic(host).address, topology.host_at(ip.dst), longest)
            }
            // The MTU is that of IP packets. RoCEv1's header, which stands in for IP's, is longer.
            Envelope::Link { src, dst, .. } => {
                let to = topology.host_ids().find(|other| topology.nic(*other).mac == dst);
                (src == topology.nic(host).mac, to, self.needs.longest_frame() as usize)
            }
            envelope => return Err(format!("{host} sent a packet that this network cannot carry: {envelope:?}")),
        };
        let problem = if length > longest {
            format!("of {} bytes, and its MTU is {}", length - ETHERNET_HEADER, self.needs.mtu)
        } else if packet.content.elided > 0 && !self.batch.elides() {
            "with elided bytes, to a driver that needs them all".into()
        } else if !is_own {
            format!("from an address that is not its own: {:?}", packet.envelope)
        } else if to.is_none() && !self.is_garbling() {
            format!("to an address that no host has: {:?}", packet.envelope)
        } else {
            return Ok(to);
        };
        Err(format!("{host} sent a packet {problem}"))
    }
}

fn fingerprint(now: Time, from: HostId, to: Option<HostId>, packet: Packet<'_>) -> Sent {
    let (hasher, mut frame) = (BuildHasherDefault::<DefaultHasher>::new(), Vec::with_capacity(packet.frame_length()));
    packet.write_frame(&mut frame);
    Sent {
        shape: hasher.hash_one((now, from, to, packet.envelope.level(), frame.len())),
        content: hasher.hash_one(frame),
    }
}
