//! The NICs, cables and switches between live hosts. It has no I/O and no clock, and takes frames as they come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::frame::IpPacket;
use homafab_base::packet::{Frame, Packet};
use homafab_base::{Level, Port, Time, Timers};
use homafab_network::{Bond, Core, Course, Race, Uplink, Wire};
use homafab_results::Frames;
use homafab_topology::{End, Routing};

/// The frames that are on cables or inside a switch's delay.
#[derive(Default)]
struct Transit {
    /// By the time of arrival. Where every cable has the same delay, they are added in that order.
    frames: VecDeque<(Time, End, Frame)>,
}

impl Transit {
    fn send(&mut self, now: Time, Wire { to, delay }: Wire, frame: Frame) {
        let place = self.frames.partition_point(|(due, ..)| *due <= now + delay);
        self.frames.insert(place, (now + delay, to, frame));
    }
}

/// A live host has one interface, whose frames a bond may deal out among several uplinks.
struct HostLinks {
    first_uplink: usize,
    bond: Option<Bond>,
}

pub(crate) struct Network {
    pub core: Core,
    /// For each switch and port number.
    wires: Vec<Vec<Option<Wire>>>,
    hosts: Vec<HostLinks>,
    uplinks: Vec<Uplink>,
    /// The switches', and then the uplinks'. At one instant they run before any arrival.
    timers: Timers,
    transit: Transit,
    /// Buffers of frames that have been delivered.
    spare: Vec<Vec<u8>>,
}

impl Network {
    /// The switches have no program yet.
    pub(crate) fn new(race: &Race<'_>) -> Self {
        let (topology, mut hosts, mut uplinks) = (&race.topology, Vec::new(), Vec::new());
        for (id, host) in topology.host_ids().zip(topology.hosts()) {
            hosts.push(HostLinks { first_uplink: uplinks.len(), bond: Bond::of(race, id) });
            uplinks.extend(host.nics.iter().map(|nic| Uplink::new(race, nic)));
        }
        Self {
            core: Core::new(race),
            wires: topology.switch_ids().map(|switch| Wire::all_from(topology, switch)).collect(),
            hosts,
            uplinks,
            timers: Timers::default(),
            transit: Transit::default(),
            spare: Vec::new(),
        }
    }

    pub(crate) fn start_faults(&mut self) {
        for uplink in &mut self.uplinks {
            uplink.start_faults();
        }
    }

    /// Lets the events up to this time happen.
    pub(crate) fn follow(&mut self, course: &mut Course, time: Duration) {
        self.core.change_links(&course.advance_to(time));
        for uplink in &mut self.uplinks {
            uplink.follow(&course.topology);
        }
    }

    pub(crate) fn set_routing(&mut self, routing: &Arc<Routing>) {
        for bond in self.hosts.iter_mut().filter_map(|host| host.bond.as_mut()) {
            bond.routing = Arc::clone(routing);
        }
    }

    /// Gives a host's NIC a frame. Call [`advance`](Self::advance) for the same time first.
    pub(crate) fn send(&mut self, now: Time, host: usize, frame: &[u8]) {
        let HostLinks { first_uplink, bond } = &mut self.hosts[host];
        let picked = bond.as_mut().and_then(|bond| Some(bond.pick(&Packet::from_frame(frame)?)));
        let index = *first_uplink + picked.unwrap_or(0);
        let (mut bytes, uplink) = (self.spare.pop().unwrap_or_default(), &mut self.uplinks[index]);
        frame.clone_into(&mut bytes);
        let level = IpPacket::from_frame(frame).map_or(Level::LOWEST, |ip| ip.level());
        uplink.push(now, level, Frame { bytes, elided: 0 });
        self.timers.wake(self.wires.len() + index, uplink.deadline());
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        Time::earliest(self.timers.deadline(), self.transit.frames.front().map(|(due, ..)| *due))
    }

    /// Runs up to `now`, and hands `deliver` each frame that reaches a host, with the time that it did.
    pub(crate) fn advance(&mut self, now: Time, deliver: &mut impl FnMut(Time, usize, &[u8])) {
        while let Some(at) = self.deadline().filter(|due| *due <= now) {
            if let Some(timer) = self.timers.pop(at) {
                match timer.checked_sub(self.wires.len()) {
                    None => self.run_switch(at, timer, None),
                    Some(uplink) => self.run_uplink(at, uplink),
                }
            } else if self.transit.frames.front().is_some_and(|(due, ..)| *due <= at)
                && let Some((_, to, frame)) = self.transit.frames.pop_front()
            {
                match to {
                    End::Port(to) => self.run_switch(at, to.switch.index(), Some((to.port, frame))),
                    End::Nic { host, .. } => {
                        deliver(at, host.index(), &frame.bytes);
                        self.spare.push(frame.bytes);
                    }
                }
            }
        }
    }

    fn run_uplink(&mut self, now: Time, index: usize) {
        let uplink = &mut self.uplinks[index];
        while let Some((at, frame)) = uplink.pop(now) {
            self.transit.send(at, uplink.wire, frame);
        }
        self.timers.wake(self.wires.len() + index, uplink.deadline());
    }

    fn run_switch(&mut self, now: Time, index: usize, arrival: Option<(Port, Frame)>) {
        let (mut switch, wires) = (self.core.switches()[index].lock(), &self.wires[index]);
        let mut output = |at, port: Port, frame| {
            if let Some(Some(wire)) = wires.get(usize::from(port.0)) {
                self.transit.send(at, *wire, frame);
            }
        };
        match arrival {
            Some((port, frame)) => switch.receive_frame(now, port, frame, &mut output),
            None => switch.advance_frames(now, &mut output),
        }
        self.timers.wake(index, switch.deadline());
    }

    /// The copies and the drops of the switches and the faults.
    pub(crate) fn losses(&self) -> Frames {
        let mut frames = Frames::default();
        for uplink in &self.uplinks {
            uplink.count(&mut frames);
        }
        self.core.count(frames)
    }
}
