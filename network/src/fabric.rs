//! Everything between the hosts, with no I/O and no clock: their NICs, faults, switches and cables.

use std::sync::Arc;
use std::time::Duration;

use homafab_base::flow::Throttle;
use homafab_base::packet::Envelope;
use homafab_base::{BitRate, ByteSize, FaultInjector, Level, Link, Nic, Port, Time, Timers};
use homafab_results::{Frames, PausedPort, Pauses};
use homafab_switch::{FlowControl, PortConfig, SharedSwitch, Switch, Units};
use homafab_topology::{End, HostId, SwitchId, SwitchPort, Topology};
use homafab_transport::LinkControl;

use crate::race::Race;
use crate::time_queue::TimeQueue;

/// A NIC's place among those of all hosts, which are in the order of their hosts.
#[doc(hidden)]
pub type NicIndex = usize;

#[derive(Clone, Copy)]
enum Destination {
    Nic(NicIndex, HostId),
    Switch(SwitchPort),
}

/// One direction of a link that is up.
#[derive(Clone, Copy)]
struct Wire {
    to: Destination,
    /// The cable's, and if it leads to a switch, that switch's too.
    delay: Duration,
}

/// Buffers for frames, to be used again. They hold whatever they last did.
#[derive(Default)]
struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    fn give(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > 0 {
            self.0.push(buffer);
        }
    }
}

/// How a switch port with a link of this rate keeps its buffer from overflowing.
fn flow_control(race: &Race<'_>, rate: BitRate) -> Option<FlowControl> {
    Some(match race.needs.link_control? {
        LinkControl::Credits(buffer) => FlowControl::Credits { buffer },
        LinkControl::Pause => {
            // What is sent while a pause is on its way, and the frames that each end and each level had begun.
            let in_flight = rate.bytes_in(race.path.rtt + race.path.send_ahead());
            FlowControl::Pause { headroom: ByteSize(in_flight + 4 * race.needs.longest_frame()) }
        }
    })
}

fn make_switch(race: &Race<'_>, id: SwitchId) -> SharedSwitch {
    let (topology, buffer) = (&race.topology, race.topology.hardware().buffer);
    let ports = topology
        .ports(id)
        .map(|(port, link, _)| (port, PortConfig { link: Some(Link::ethernet(link.cable.rate)), buffer }));
    let mut switch = Switch::new(ports, Units::Tofino, race.workload.seed.wrapping_add(id.0.into()));
    for (port, link, far) in topology.ports(id) {
        let rate = link.cable.rate;
        let Some(control) = flow_control(race, rate) else { break };
        // A host takes whatever comes, and grants no credit.
        let throttle = if matches!(far, End::Port(_)) { race.needs.throttle(rate) } else { Throttle::pauses(rate) };
        switch.set_flow_control(port, control, throttle, race.needs.preemption);
    }
    switch.into_shared()
}

/// PFC's headroom for the fastest link to a host, and for the fastest between switches.
fn pfc_headroom(race: &Race<'_>) -> Option<[u64; 2]> {
    let to_hosts = race.topology.hosts().iter().flat_map(|host| &host.nics).map(|nic| race.topology.link(nic.link));
    let to_hosts = to_hosts.map(|link| link.cable.rate).max()?;
    let trunks = race.topology.trunks().map(|(_, link)| link.cable.rate).max().unwrap_or(to_hosts);
    match [to_hosts, trunks].map(|rate| flow_control(race, rate)) {
        [Some(FlowControl::Pause { headroom: host }), Some(FlowControl::Pause { headroom: trunk })] => {
            Some([host.0, trunk.0])
        }
        _ => None,
    }
}

#[doc(hidden)]
pub struct Network {
    topology: Arc<Topology>,
    switches: Vec<SharedSwitch>,
    /// For each switch and port number.
    port_wires: Vec<Vec<Option<Wire>>>,
    nics: Vec<(Nic, Option<Wire>)>,
    /// The index of each host's first NIC.
    first_nic: Vec<NicIndex>,
    faults: FaultInjector<(Wire, Vec<u8>)>,
    /// Faults spare the connections' set-up and the idle probes.
    pub has_faults: bool,
    /// Frames that were put on a link that is down.
    lost_on_dead_links: u64,
    pfc_headroom: Option<[u64; 2]>,
    /// The switches', then the NICs', then that of the faults. At one instant they run in this order and before any
    /// arrival, so a link that falls idle then sees none.
    timers: Timers,
    in_transit: TimeQueue<(Destination, Vec<u8>)>,
    spare: Buffers,
}

impl Network {
    /// The switches have no program yet.
    pub fn new(race: &Race<'_>) -> Self {
        let (topology, hardware) = (&race.topology, race.topology.hardware());
        let (mut nics, mut first_nic) = (Vec::new(), Vec::new());
        for host in topology.hosts() {
            first_nic.push(nics.len());
            for nic in &host.nics {
                let link = topology.link(nic.link);
                let model = Nic::new(Link::ethernet(link.cable.rate));
                let wire = Wire { to: Destination::Switch(nic.at), delay: link.cable.delay + hardware.switch_delay };
                nics.push((if race.needs.preemption { model.preempting() } else { model }, link.is_up.then_some(wire)));
            }
        }
        let wires_of = |switch| {
            let mut wires = Vec::new();
            for (port, link, far) in topology.ports(switch).filter(|(_, link, _)| link.is_up) {
                wires.resize(usize::from(port.0), None);
                wires.push(Some(match far {
                    End::Nic { host, nic } => {
                        Wire { to: Destination::Nic(first_nic[host.index()] + nic, host), delay: link.cable.delay }
                    }
                    End::Port(at) => {
                        Wire { to: Destination::Switch(at), delay: link.cable.delay + hardware.switch_delay }
                    }
                }));
            }
            wires
        };
        // Long enough for a few full packets to pass one that is held back.
        let longest_hold = hardware.cable.rate.time_for(8 * u64::from(race.path.mtu));
        Self {
            topology: Arc::clone(topology),
            switches: topology.switch_ids().map(|id| make_switch(race, id)).collect(),
            port_wires: topology.switch_ids().map(wires_of).collect(),
            nics,
            first_nic,
            faults: FaultInjector::new(race.faults, longest_hold, race.workload.seed),
            has_faults: false,
            lost_on_dead_links: 0,
            pfc_headroom: pfc_headroom(race),
            timers: Timers::default(),
            in_transit: TimeQueue::default(),
            spare: Buffers::default(),
        }
    }

    pub fn switches(&self) -> impl Iterator<Item = &SharedSwitch> {
        self.switches.iter()
    }

    /// The NIC of a host that has a packet's source address, or else its first.
    pub fn nic_for(&self, host: HostId, envelope: &Envelope) -> NicIndex {
        let has_source = |nic: &homafab_topology::Nic| match envelope {
            Envelope::Ip(ip) => nic.address == ip.src,
            Envelope::Link { src, .. } => nic.mac == *src,
            _ => false,
        };
        self.first_nic[host.index()] + self.topology.hosts()[host.index()].nics.iter().position(has_source).unwrap_or(0)
    }

    /// Gives a NIC a frame, which `fill` writes over a used buffer. Call [`advance`](Self::advance) for the same time first.
    pub fn send(&mut self, now: Time, index: NicIndex, fill: impl FnOnce(&mut Vec<u8>)) {
        let (mut frame, (nic, _)) = (self.spare.take(), &mut self.nics[index]);
        fill(&mut frame);
        nic.push(now, frame);
        self.timers.wake(self.switches.len() + index, nic.deadline());
    }

    /// Takes back the buffer of a frame that was delivered.
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare.give(buffer);
    }

    pub fn deadline(&self) -> Option<Time> {
        Time::earliest(self.timers.deadline(), self.in_transit.deadline())
    }

    /// Runs up to `now`, and hands `deliver` each frame that reaches a host, with the time that it did.
    /// It may swap the frame's buffer for another.
    pub fn advance(&mut self, now: Time, deliver: &mut impl FnMut(Time, NicIndex, HostId, &mut Vec<u8>)) {
        while let Some(at) = self.deadline().filter(|due| *due <= now) {
            if let Some(timer) = self.timers.pop(at) {
                match timer.checked_sub(self.switches.len()) {
                    None => self.run_switch(at, timer, None, deliver),
                    Some(nic) if nic < self.nics.len() => self.run_nic(at, nic),
                    Some(_) => self.run_faults(at),
                }
            } else if let Some((to, mut frame)) = self.in_transit.pop(at) {
                match to {
                    Destination::Switch(to) => {
                        self.run_switch(at, to.switch.index(), Some((to.port, &mut frame)), deliver)
                    }
                    Destination::Nic(nic, host) => deliver(at, nic, host, &mut frame),
                }
                self.spare.give(frame);
            }
        }
    }

    fn run_nic(&mut self, now: Time, index: NicIndex) {
        let (nic, wire) = &mut self.nics[index];
        while let Some((_, frame)) = nic.pop(now) {
            let Some(wire) = *wire else {
                self.lost_on_dead_links += 1;
                continue;
            };
            let passed = if self.has_faults { self.faults.pass(now, (wire, frame)) } else { Some((wire, frame)) };
            if let Some((wire, frame)) = passed {
                self.in_transit.push(now + wire.delay, (wire.to, frame));
            }
        }
        self.timers.wake(self.switches.len() + index, nic.deadline());
        self.wake_faults();
    }

    fn run_faults(&mut self, now: Time) {
        while let Some((_, (wire, frame))) = self.faults.pop(now) {
            self.in_transit.push(now + wire.delay, (wire.to, frame));
        }
        self.wake_faults();
    }

    fn wake_faults(&mut self) {
        self.timers.wake(self.switches.len() + self.nics.len(), self.faults.deadline());
    }

    fn run_switch(
        &mut self,
        now: Time,
        index: usize,
        arrival: Option<(Port, &mut Vec<u8>)>,
        deliver: &mut impl FnMut(Time, NicIndex, HostId, &mut Vec<u8>),
    ) {
        let (mut switch, wires) = (self.switches[index].lock(), &self.port_wires[index]);
        let mut output =
            |at: Time, port: Port, frame: &mut Vec<u8>| match wires.get(usize::from(port.0)).copied().flatten() {
                Some(Wire { to: Destination::Nic(nic, host), delay: Duration::ZERO }) => deliver(at, nic, host, frame),
                Some(Wire { to, delay }) => {
                    self.in_transit.push(at + delay, (to, std::mem::replace(frame, self.spare.take())))
                }
                None => self.lost_on_dead_links += 1,
            };
        match arrival {
            Some((port, frame)) => switch.receive_in_place(now, port, |own| std::mem::swap(own, frame), &mut output),
            None => switch.advance_in_place(now, &mut output),
        }
        self.timers.wake(index, switch.deadline());
    }

    /// The bytes at each level of whichever port has been fullest since the last call.
    pub fn take_recent_peak(&mut self) -> [u64; Level::COUNT] {
        Level::fullest(self.ports().map(|(switch, port)| switch.lock().take_port_stats(port).recent_peak))
    }

    /// The bytes that the busiest port has held on average since the last call.
    pub fn take_mean_buffer(&mut self, now: Time) -> f64 {
        self.ports().map(|(switch, port)| switch.lock().take_mean_buffer(now, port)).fold(0.0, f64::max)
    }

    fn ports(&self) -> impl Iterator<Item = (&SharedSwitch, Port)> {
        let all = self.switches().zip(self.topology.switches());
        all.flat_map(|(switch, layout)| layout.ports.keys().map(move |port| (switch, *port)))
    }

    /// The ports that have paused their neighbours, if the fabric has PFC.
    pub fn pauses(&self, now: Time) -> Option<Pauses> {
        let [host_headroom_bytes, trunk_headroom_bytes] = self.pfc_headroom?;
        let mut ports = Vec::new();
        for (id, switch) in self.topology.switch_ids().zip(self.switches()) {
            for (port, _, far) in self.topology.ports(id) {
                let paused_us = switch.lock().paused_for(now, port).as_nanos() as f64 / 1e3;
                if paused_us > 0.0 {
                    let (switch, neighbour) =
                        (self.topology.switches()[id.index()].name.clone(), self.topology.name_of(far).into());
                    ports.push(PausedPort { switch, port: port.0, neighbour, paused_us });
                }
            }
        }
        Some(Pauses { host_headroom_bytes, trunk_headroom_bytes, ports })
    }

    /// The copies and the drops of the switches and the faults.
    pub fn losses(&self) -> Frames {
        let faults = self.faults.counts();
        let fault_drops = faults.lost + self.lost_on_dead_links;
        let mut frames = Frames { copies: faults.duplicated, fault_drops, ..Frames::default() };
        let all: Vec<_> = self.switches().map(|switch| switch.lock().counts()).collect();
        // The pause and credit frames that went to hosts.
        frames.copies += all.iter().map(|counts| counts.signals_sent).sum::<u64>();
        for counts in all {
            frames.copies -= counts.signals_received;
            frames.copies += counts.copies;
            frames.buffer_drops += counts.buffer_drops;
            frames.pipeline_drops += counts.pipeline_drops;
        }
        frames
    }
}
