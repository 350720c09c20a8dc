//! A run's switches, and what can be measured at their ports.

use std::sync::Arc;

use homafab_base::flow::Throttle;
use homafab_base::{BitRate, ByteSize, Level, Link, Time};
use homafab_results::{Congestion, Frames, PausedPort, Pauses};
use homafab_switch::{FlowControl, LinkChange, PortConfig, PortTraffic, SharedSwitch, Switch, Units};
use homafab_topology::{End, SwitchId, Topology};
use homafab_transport::LinkControl;

use crate::deadlock;
use crate::race::Race;
use crate::timeline::Course;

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
    if let Some(shared) = topology.hardware().shared_buffer {
        switch.share_buffer(shared.size, shared.alpha);
    }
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

/// What one switch has done about congestion since it started.
#[doc(hidden)]
pub fn congestion(switch: &Switch, now: Time) -> Congestion {
    Congestion {
        marks: switch.packets_counted("queue_marks"),
        trims: switch.packets_counted("queue_trims"),
        drops: switch.counts().buffer_drops + switch.counts().link_drops,
        paused_ns: switch.paused_in_all(now).as_nanos() as u64,
    }
}

/// Every switch of a topology, in the order of their ids.
#[doc(hidden)]
pub struct Core {
    topology: Arc<Topology>,
    switches: Vec<SharedSwitch>,
    pfc_headroom: Option<[u64; 2]>,
}

impl Core {
    /// The switches have no program yet.
    pub fn new(race: &Race<'_>) -> Self {
        let switches = race.topology.switch_ids().map(|id| make_switch(race, id)).collect();
        let core = Self { topology: Arc::clone(&race.topology), switches, pfc_headroom: pfc_headroom(race) };
        core.change_links(&Course::new(&race.topology, &race.timeline).first_changes());
        core
    }

    pub fn change_links(&self, changes: &[(SwitchId, LinkChange)]) {
        for (switch, change) in changes {
            self.switches[switch.index()].lock().change_link(change);
        }
    }

    /// What each port of each switch has seen.
    pub fn traffic(&self) -> Vec<Vec<PortTraffic>> {
        self.switches.iter().map(|switch| switch.lock().port_traffic()).collect()
    }

    /// How many frames the switches have passed on. It stands still in a deadlock.
    pub fn frames_sent(&self) -> u64 {
        self.switches.iter().map(|switch| switch.lock().counts()).map(|counts| counts.sent).sum()
    }

    /// Drops the frames that are queued although none is moving. Returns the switches that had deadlocked, if any.
    pub fn clear_stuck_frames(&self) -> Option<Vec<String>> {
        let circle = deadlock::circle(&self.topology, &self.switches);
        for switch in &self.switches {
            switch.lock().flush_queues();
        }
        circle
    }

    pub fn switches(&self) -> &[SharedSwitch] {
        &self.switches
    }

    /// The bytes at each level of whichever port has been fullest since the last call.
    pub fn take_recent_peak(&self) -> [u64; Level::COUNT] {
        Level::fullest(self.switches.iter().map(|switch| switch.lock().take_recent_peak()))
    }

    /// What all the switches have done about congestion since they started.
    pub fn congestion(&self, now: Time) -> Congestion {
        self.switches.iter().map(|switch| congestion(&switch.lock(), now)).fold(Congestion::default(), Congestion::plus)
    }

    /// The ports that have paused their neighbours, if the fabric has PFC.
    pub fn pauses(&self, now: Time) -> Option<Pauses> {
        let [host_headroom_bytes, trunk_headroom_bytes] = self.pfc_headroom?;
        let mut ports = Vec::new();
        for (id, switch) in self.topology.switch_ids().zip(&self.switches) {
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

    /// Adds the switches' copies and drops to the frames that were counted elsewhere.
    pub fn count(&self, mut frames: Frames) -> Frames {
        let all: Vec<_> = self.switches.iter().map(|switch| switch.lock().counts()).collect();
        // The pause and credit frames that went to hosts.
        frames.copies += all.iter().map(|counts| counts.signals_sent).sum::<u64>();
        for counts in all {
            frames.copies -= counts.signals_received;
            frames.copies += counts.copies;
            frames.buffer_drops += counts.buffer_drops;
            frames.pipeline_drops += counts.pipeline_drops;
            frames.fault_drops += counts.link_drops;
        }
        frames
    }
}
