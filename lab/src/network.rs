//! Everything between the hosts, with no I/O and no clock: their NICs, faults, switches and cables.

use std::collections::{BTreeMap, VecDeque};

use homafab_base::flow::Throttle;
use homafab_base::{FaultInjector, Level, Link, Nic, Port, Time, Timers};
use homafab_controller::{Attachment, Fabric};
use homafab_switch::{FlowControl, PortConfig, SharedSwitch, Switch, Units};

use crate::experiment::{Experiment, HostId};
use crate::lossless::Lossless;
use crate::results::{Frames, PausedPort, Pauses};
use crate::{Transport, model};

/// What is at the far end of a switch port's cable.
#[derive(Clone, Copy)]
enum FarEnd {
    Host(HostId),
    Switch(Attachment),
}

/// Buffers for frames, to be used again. They hold whatever they last did.
#[derive(Default)]
pub(crate) struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub(crate) fn give(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > 0 {
            self.0.push(buffer);
        }
    }
}

pub(crate) struct Network {
    pub fabric: Fabric,
    switches: Vec<SharedSwitch>,
    nics: Vec<Nic>,
    /// For each switch, from port 1 on.
    cables: Vec<Vec<FarEnd>>,
    faults: FaultInjector<(Attachment, Vec<u8>)>,
    /// Faults spare the connections' set-up and the idle probes.
    pub has_faults: bool,
    /// With PFC, that of a port to a host and of one to a switch.
    headroom: Option<(u64, u64)>,
    delay: std::time::Duration,
    /// The switches', then the NICs', then that of the faults. At one instant they run in this order and before any
    /// arrival, so a link that falls idle then sees none.
    timers: Timers,
    /// Every switch has the same delay, so frames come out of it in the order in which they went in.
    arrivals: VecDeque<(Time, Attachment, Vec<u8>)>,
    pub spare: Buffers,
}

impl Network {
    /// The switches have no program yet.
    pub(crate) fn new(experiment: &Experiment, transport: Transport) -> Self {
        let lossless = Lossless::of(experiment, transport);
        let (topology, fabric) = (&experiment.topology, experiment.topology.fabric());
        let hosts = fabric.hosts.iter().zip(0..).map(|(host, index)| (host.at, FarEnd::Host(HostId(index))));
        let trunks = fabric.trunks.iter().flat_map(|[a, b]| [(*a, FarEnd::Switch(*b)), (*b, FarEnd::Switch(*a))]);
        let mut cables = vec![Vec::new(); fabric.switches.len()];
        hosts.chain(trunks).collect::<BTreeMap<_, _>>().into_iter().for_each(|(at, far)| cables[at.switch].push(far));
        let switch = |index: usize| {
            let configure = |(port, link)| (port, PortConfig { link: Some(link), buffer: topology.buffer });
            let links = topology.links(&fabric, index);
            let mut switch = Switch::new(
                links.iter().copied().map(configure),
                Units::Tofino,
                experiment.seed.wrapping_add(index as u64),
            );
            for (port, Link { rate, .. }) in links {
                let Some(control) = lossless.control(rate) else { break };
                // A host takes whatever comes, and grants no credit.
                let is_trunk = matches!(cables[index][usize::from(port.0) - 1], FarEnd::Switch(_));
                let throttle = if is_trunk { lossless.throttle(rate) } else { Throttle::pauses(rate) };
                switch.set_flow_control(port, control, throttle, lossless.preempts);
            }
            switch.into_shared()
        };
        let nic = || Nic::new(Link::ethernet(topology.link));
        let headroom = |rate| match lossless.control(rate) {
            Some(FlowControl::Pause { headroom }) => Some(headroom.0),
            _ => None,
        };
        // Long enough for a few full packets to pass one that is held back.
        let longest_hold = topology.link.time_for(8 * model::MTU);
        Self {
            switches: (0..fabric.switches.len()).map(switch).collect(),
            nics: fabric.hosts.iter().map(|_| if lossless.preempts { nic().preempting() } else { nic() }).collect(),
            cables,
            faults: FaultInjector::new(experiment.faults, longest_hold, experiment.seed),
            has_faults: false,
            headroom: headroom(topology.link).zip(headroom(topology.uplink())),
            delay: topology.delay.0,
            timers: Timers::default(),
            arrivals: VecDeque::new(),
            spare: Buffers::default(),
            fabric,
        }
    }

    pub(crate) fn switches(&self) -> impl Iterator<Item = &SharedSwitch> {
        self.switches.iter()
    }

    /// Gives a frame to a host's NIC. Call [`advance`](Self::advance) for the same time first.
    pub(crate) fn send(&mut self, now: Time, host: HostId, frame: Vec<u8>) {
        let nic = &mut self.nics[host.index()];
        nic.push(now, frame);
        self.timers.wake(self.switches.len() + host.index(), nic.deadline());
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        Time::earliest(self.timers.deadline(), self.arrivals.front().map(|next| next.0))
    }

    /// Runs up to `now`, and hands `deliver` each frame that reaches a host, with the time that it did.
    /// It may swap the frame's buffer for another.
    pub(crate) fn advance(&mut self, now: Time, deliver: &mut impl FnMut(Time, HostId, &mut Vec<u8>)) {
        while let Some(at) = self.deadline().filter(|due| *due <= now) {
            if let Some(timer) = self.timers.pop(at) {
                match timer.checked_sub(self.switches.len()) {
                    None => self.run_switch(at, timer, None, deliver),
                    Some(host) if host < self.nics.len() => self.run_nic(at, host),
                    Some(_) => self.run_faults(at),
                }
            } else if self.arrivals.front().is_some_and(|next| next.0 == at)
                && let Some((_, place, mut frame)) = self.arrivals.pop_front()
            {
                self.run_switch(at, place.switch, Some((place.port, &mut frame)), deliver);
                self.spare.give(frame);
            }
        }
    }

    fn run_nic(&mut self, now: Time, host: usize) {
        let (nic, place) = (&mut self.nics[host], self.fabric.hosts[host].at);
        while let Some((_, frame)) = nic.pop(now) {
            let passed = if self.has_faults { self.faults.pass(now, (place, frame)) } else { Some((place, frame)) };
            self.arrivals.extend(passed.map(|(place, frame)| (now + self.delay, place, frame)));
        }
        self.timers.wake(self.switches.len() + host, nic.deadline());
        self.wake_faults();
    }

    fn run_faults(&mut self, now: Time) {
        while let Some((_, (place, frame))) = self.faults.pop(now) {
            self.arrivals.push_back((now + self.delay, place, frame));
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
        deliver: &mut impl FnMut(Time, HostId, &mut Vec<u8>),
    ) {
        let mut switch = self.switches[index].lock();
        let mut output = |at: Time, port: Port, frame: &mut Vec<u8>| match self.cables[index][usize::from(port.0) - 1] {
            FarEnd::Host(host) => deliver(at, host, frame),
            FarEnd::Switch(place) => {
                self.arrivals.push_back((at + self.delay, place, std::mem::replace(frame, self.spare.take())))
            }
        };
        match arrival {
            Some((port, frame)) => switch.receive_in_place(now, port, |own| std::mem::swap(own, frame), &mut output),
            None => switch.advance_in_place(now, &mut output),
        }
        self.timers.wake(index, switch.deadline());
    }

    /// The bytes at each level of whichever port has been fullest since the last call.
    pub(crate) fn take_recent_peak(&mut self) -> [u64; Level::COUNT] {
        Level::fullest(self.ports().map(|(switch, port)| switch.lock().take_port_stats(port).recent_peak))
    }

    /// The bytes that the busiest port has held on average since the last call.
    pub(crate) fn take_mean_buffer(&mut self, now: Time) -> f64 {
        self.ports().map(|(switch, port)| switch.lock().take_mean_buffer(now, port)).fold(0.0, f64::max)
    }

    /// The ports that have paused their neighbours, if the fabric has PFC.
    pub(crate) fn pauses(&self, now: Time) -> Option<Pauses> {
        let (host_headroom_bytes, trunk_headroom_bytes) = self.headroom?;
        let mut ports = Vec::new();
        for ((switch, name), cables) in self.switches().zip(&self.fabric.switches).zip(&self.cables) {
            for (port, far_end) in (1..).zip(cables) {
                let neighbour = match far_end {
                    FarEnd::Host(host) => host.to_string(),
                    FarEnd::Switch(place) => self.fabric.switches[place.switch].clone(),
                };
                let paused_us = switch.lock().paused_for(now, Port(port)).as_nanos() as f64 / 1e3;
                ports.extend((paused_us > 0.0).then(|| PausedPort {
                    switch: name.clone(),
                    port,
                    neighbour,
                    paused_us,
                }));
            }
        }
        Some(Pauses { host_headroom_bytes, trunk_headroom_bytes, ports })
    }

    fn ports(&self) -> impl Iterator<Item = (&SharedSwitch, Port)> {
        let all = self.switches().zip(&self.cables);
        all.flat_map(|(switch, cables)| (1..=cables.len() as u16).map(move |port| (switch, Port(port))))
    }

    /// The copies and the drops of the switches and the faults.
    pub(crate) fn losses(&self) -> Frames {
        let faults = self.faults.counts();
        let mut frames = Frames { copies: faults.duplicated, fault_drops: faults.lost, ..Frames::default() };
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
