//! One switch, and a cable to each host.
//!
//! ```text
//! host ─► uplink ─► cable ─► faults ─► drop-tail buffer ─► downlink ─► cable ─► host
//!   ▲                                        │
//!   └──────── pause or credit frames ────────┘
//! ```

use std::collections::BTreeMap;

use homafab_base::flow::{LONGEST_PAUSE, credit_frame, pause_frame, pause_time};
use homafab_base::packet::{Envelope, Packet, Payload};
use homafab_base::{FaultInjector, Level, Link, LinkClock, PriorityQueues, Time};
use homafab_topology::HostId;

use super::scenario::{CABLE_DELAY, Scenario};
use crate::{LinkControl, Path};

const SWITCH_MAC: [u8; 6] = [2, 2, 0, 0, 0, 1];

/// A packet that owns its bytes.
#[derive(Clone)]
pub(super) struct Stored {
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
    pub elided: usize,
}

impl Stored {
    pub(super) fn new(packet: Packet<'_>) -> Self {
        Self { envelope: packet.envelope, bytes: packet.content.bytes.to_vec(), elided: packet.content.elided }
    }

    pub(super) fn packet(&self) -> Packet<'_> {
        Packet::new(self.envelope, Payload::new(&self.bytes, self.elided))
    }
}

/// A packet on its way.
#[derive(Clone)]
pub(super) struct Transit {
    /// `None` for the switch's own pause and credit frames.
    pub from: Option<HostId>,
    /// `None` if no host has its destination address.
    pub to: Option<HostId>,
    pub stored: Stored,
}

impl Transit {
    fn level(&self) -> Level {
        self.stored.envelope.level()
    }

    fn frame_length(&self) -> u64 {
        self.stored.packet().frame_length() as u64
    }
}

enum Step {
    LeavesUplink(HostId, Transit),
    ReachesSwitch(Transit),
    LeavesDownlink(HostId, Transit),
    ReachesHost(HostId, Transit),
}

/// Strict-priority queues in front of one direction of a link.
struct Port {
    clock: LinkClock,
    queues: PriorityQueues<Transit>,
    is_sending: bool,
    /// The bytes in the queues and on the wire.
    backlog: u64,
}

impl Port {
    fn push(&mut self, transit: Transit) {
        self.backlog += transit.frame_length();
        self.queues.push(transit.level(), transit);
    }

    /// Puts the next packet on the wire if that is free, and returns it with the time at which its last bit leaves.
    fn start(&mut self, now: Time) -> Option<(Time, Transit)> {
        if self.is_sending {
            return None;
        }
        let (_, transit) = self.queues.pop()?;
        self.is_sending = true;
        Some((self.clock.send(now, transit.frame_length() as usize), transit))
    }

    fn finish(&mut self, transit: &Transit) {
        self.is_sending = false;
        self.backlog -= transit.frame_length();
    }
}

/// What a lossless switch knows of one level of one sender.
#[derive(Clone, Copy, Default)]
struct Lane {
    /// The bytes that are in the switch.
    held: u64,
    /// The bytes that have ever left it.
    freed: u64,
    paused_until: Time,
}

pub(super) struct Network {
    path: Path,
    link_control: Option<LinkControl>,
    uplinks: Vec<Port>,
    downlinks: Vec<Port>,
    lanes: Vec<[Lane; Level::COUNT]>,
    faults: FaultInjector<Transit>,
    /// As in the lab, connections that are made ahead of the run meet no faults.
    pub has_faults: bool,
    /// By time, and then in the order in which they were scheduled.
    steps: BTreeMap<(Time, u64), Step>,
    scheduled: u64,
}

impl Network {
    pub(super) fn new(scenario: &Scenario, link_control: Option<LinkControl>, seed: u64) -> Self {
        let path = scenario.path;
        let port = |_| Port {
            clock: LinkClock::new(Link::ethernet(path.link)),
            queues: PriorityQueues::default(),
            is_sending: false,
            backlog: 0,
        };
        Self {
            path,
            link_control,
            uplinks: (0..path.hosts).map(port).collect(),
            downlinks: (0..path.hosts).map(port).collect(),
            lanes: vec![Default::default(); path.hosts as usize],
            faults: FaultInjector::new(scenario.faults, 3 * path.rtt, seed),
            has_faults: false,
            steps: BTreeMap::new(),
            scheduled: 0,
        }
    }

    /// Queues a packet at its sender's NIC, which has no limit.
    pub(super) fn send(&mut self, now: Time, from: HostId, to: Option<HostId>, stored: Stored) {
        self.uplinks[from.index()].push(Transit { from: Some(from), to, stored });
        self.start_uplink(now, from);
    }

    /// When something next happens. `None` once the network is empty.
    pub(super) fn deadline(&self) -> Option<Time> {
        Time::earliest(self.steps.keys().next().map(|(due, _)| *due), self.faults.deadline())
    }

    /// Takes the next packet that reaches a host. Call it at each deadline, until it has no more.
    pub(super) fn poll(&mut self, now: Time) -> Result<Option<(HostId, Transit)>, String> {
        while let Some((_, transit)) = self.faults.pop(now) {
            self.forward(now, transit)?;
        }
        while let Some(step) = self.steps.first_entry().filter(|first| first.key().0 <= now) {
            match step.remove() {
                Step::LeavesUplink(host, transit) => {
                    self.uplinks[host.index()].finish(&transit);
                    self.start_uplink(now, host);
                    self.schedule(now + CABLE_DELAY, Step::ReachesSwitch(transit));
                }
                Step::ReachesSwitch(transit) => {
                    let passed = if self.has_faults { self.faults.pass(now, transit) } else { Some(transit) };
                    if let Some(transit) = passed {
                        self.forward(now, transit)?;
                    }
                }
                Step::LeavesDownlink(host, transit) => {
                    self.downlinks[host.index()].finish(&transit);
                    self.start_downlink(now, host);
                    self.release(now, &transit);
                    self.schedule(now + CABLE_DELAY, Step::ReachesHost(host, transit));
                }
                Step::ReachesHost(host, transit) => return Ok(Some((host, transit))),
            }
        }
        Ok(None)
    }

    fn schedule(&mut self, due: Time, step: Step) {
        self.scheduled += 1;
        self.steps.insert((due, self.scheduled), step);
    }

    fn start_uplink(&mut self, now: Time, host: HostId) {
        if let Some((done, transit)) = self.uplinks[host.index()].start(now) {
            self.schedule(done, Step::LeavesUplink(host, transit));
        }
    }

    fn start_downlink(&mut self, now: Time, host: HostId) {
        if let Some((done, transit)) = self.downlinks[host.index()].start(now) {
            self.schedule(done, Step::LeavesDownlink(host, transit));
        }
    }

    fn forward(&mut self, now: Time, transit: Transit) -> Result<(), String> {
        self.hold(now, &transit)?;
        let Some(to) = transit.to else {
            self.release(now, &transit);
            return Ok(());
        };
        let port = &mut self.downlinks[to.index()];
        if self.link_control.is_some() || port.backlog + transit.frame_length() <= self.path.buffer.0 {
            port.push(transit);
            self.start_downlink(now, to);
        }
        Ok(())
    }

    /// The bytes of one lane at which its sender is paused (XOFF). It may go on at half of that (XON).
    fn xoff(&self) -> u64 {
        self.path.buffer.0 / u64::from(self.path.hosts)
    }

    /// On lossless links, accounts for a packet that enters the switch.
    fn hold(&mut self, now: Time, transit: &Transit) -> Result<(), String> {
        let (Some(control), Some(from)) = (self.link_control, transit.from) else { return Ok(()) };
        let (level, xoff) = (transit.level(), self.xoff());
        let lane = &mut self.lanes[from.index()][level.index()];
        lane.held += transit.frame_length();
        match control {
            LinkControl::Credits(buffer) if lane.held > buffer.0 => {
                return Err(format!("{from} sent without credit: {} bytes are in a buffer of {buffer}", lane.held));
            }
            LinkControl::Pause if lane.held > xoff && lane.paused_until <= now => {
                lane.paused_until = now + pause_time(self.path.link, LONGEST_PAUSE);
                self.signal(now, from, &pause_frame(SWITCH_MAC, level, LONGEST_PAUSE));
            }
            LinkControl::Credits(_) | LinkControl::Pause => {}
        }
        Ok(())
    }

    /// The same for one that leaves it.
    fn release(&mut self, now: Time, transit: &Transit) {
        let (Some(control), Some(from)) = (self.link_control, transit.from) else { return };
        let (level, xon) = (transit.level(), self.xoff() / 2);
        let lane = &mut self.lanes[from.index()][level.index()];
        lane.held -= transit.frame_length();
        lane.freed += transit.frame_length();
        let frame = match control {
            LinkControl::Credits(_) => credit_frame(SWITCH_MAC, level, lane.freed),
            LinkControl::Pause if lane.held <= xon && now < lane.paused_until => {
                lane.paused_until = now;
                pause_frame(SWITCH_MAC, level, 0)
            }
            LinkControl::Pause => return,
        };
        self.signal(now, from, &frame);
    }

    fn signal(&mut self, now: Time, host: HostId, frame: &[u8]) {
        let stored = Stored::new(Packet::from_frame(frame).expect("a flow-control frame is whole"));
        self.schedule(now + CABLE_DELAY, Step::ReachesHost(host, Transit { from: None, to: Some(host), stored }));
    }
}
