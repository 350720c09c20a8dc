//! The NICs, cables and switches between live hosts. It has no I/O and no clock, and takes frames as they come.

use std::collections::VecDeque;

use homafab_base::frame::IpPacket;
use homafab_base::packet::Frame;
use homafab_base::{Level, Port, Time, Timers};
use homafab_network::{Core, Race, Uplink, Wire};
use homafab_results::Frames;
use homafab_topology::End;

/// The frames that are on cables or inside a switch's delay.
#[derive(Default)]
struct Transit {
    /// By the time of arrival. Where every cable has the same delay, they are added in that order.
    frames: VecDeque<(Time, End, Frame)>,
    lost_on_dead_links: u64,
}

impl Transit {
    fn send(&mut self, now: Time, wire: Option<Wire>, frame: Frame) {
        match wire {
            Some(Wire { to, delay }) => {
                let place = self.frames.partition_point(|(due, ..)| *due <= now + delay);
                self.frames.insert(place, (now + delay, to, frame));
            }
            None => self.lost_on_dead_links += 1,
        }
    }
}

/// A live host has one NIC, so hosts and uplinks have the same numbers.
pub(crate) struct Network {
    pub core: Core,
    /// For each switch and port number.
    wires: Vec<Vec<Option<Wire>>>,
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
        let topology = &race.topology;
        Self {
            core: Core::new(race),
            wires: topology.switch_ids().map(|switch| Wire::all_from(topology, switch)).collect(),
            uplinks: topology.host_ids().map(|host| Uplink::new(race, topology.nic(host))).collect(),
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

    /// Gives a host's NIC a frame. Call [`advance`](Self::advance) for the same time first.
    pub(crate) fn send(&mut self, now: Time, host: usize, frame: &[u8]) {
        let (mut bytes, uplink) = (self.spare.pop().unwrap_or_default(), &mut self.uplinks[host]);
        frame.clone_into(&mut bytes);
        let level = IpPacket::from_frame(frame).map_or(Level::LOWEST, |ip| ip.level());
        uplink.push(now, level, Frame { bytes, elided: 0 });
        self.timers.wake(self.wires.len() + host, uplink.deadline());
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
                    Some(host) => self.run_uplink(at, host),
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

    fn run_uplink(&mut self, now: Time, host: usize) {
        let uplink = &mut self.uplinks[host];
        while let Some((at, frame)) = uplink.pop(now) {
            self.transit.send(at, uplink.wire, frame);
        }
        self.timers.wake(self.wires.len() + host, uplink.deadline());
    }

    fn run_switch(&mut self, now: Time, index: usize, arrival: Option<(Port, Frame)>) {
        let (mut switch, wires) = (self.core.switches()[index].lock(), &self.wires[index]);
        let mut output =
            |at, port: Port, frame| self.transit.send(at, wires.get(usize::from(port.0)).copied().flatten(), frame);
        match arrival {
            Some((port, frame)) => switch.receive_frame(now, port, frame, &mut output),
            None => switch.advance_frames(now, &mut output),
        }
        self.timers.wake(index, switch.deadline());
    }

    /// The copies and the drops of the switches and the faults.
    pub(crate) fn losses(&self) -> Frames {
        let mut frames = Frames { fault_drops: self.transit.lost_on_dead_links, ..Frames::default() };
        for uplink in &self.uplinks {
            uplink.count(&mut frames);
        }
        self.core.count(frames)
    }
}
