//! What a run's results say of its links and its events.

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::units::Span;
use homafab_results::{EventFindings, FabricFindings, LinkTotals};
use homafab_switch::PortTraffic;
use homafab_topology::{End, HostId, Topology};

use crate::race::Race;
use crate::timeline::Course;

/// What a backend has seen of the fabric.
#[derive(Default)]
#[doc(hidden)]
pub struct Account {
    /// For each switch. It is empty if they keep no such counts.
    pub traffic: Vec<Vec<PortTraffic>>,
    /// How many of the timeline's events happened before the run ended.
    pub events_done: usize,
    /// See [`Repairs::rerouted`](crate::Repairs::rerouted).
    pub rerouted: Vec<Option<Duration>>,
    /// The switches that were waiting for each other at the end, in a circle.
    pub deadlock: Option<Vec<String>>,
}

/// Names a few hosts, as in `h1, h2, h3 and 5 more`.
fn some_of(topology: &Topology, hosts: &[HostId]) -> String {
    const NAMED: usize = 3;
    let names = Vec::from_iter(hosts.iter().take(NAMED).map(|host| &*topology.hosts()[host.index()].name)).join(", ");
    if hosts.len() > NAMED { format!("{names} and {} more", hosts.len() - NAMED) } else { names }
}

/// Says where these events cut hosts off, and where they leave routes that lead into a dead link.
fn outages(race: &Race<'_>, events_done: usize) -> Vec<String> {
    let (mut course, mut last, mut outages) = (Course::new(&race.topology, &race.timeline), None, Vec::new());
    let events = race.timeline.events[..events_done].chunk_by(|a, b| a.at == b.at);
    for together in events.filter(|events| events.iter().any(|event| event.is_up.is_some())) {
        course.advance_to(together[0].at);
        let partition = course.topology.partition();
        if let Some(cause) = together.iter().rfind(|event| event.is_up == Some(false)) {
            let when = format!("when {}, at {}", cause.title, Span(cause.at));
            if let Some([cut_off, others]) = partition.as_ref().filter(|_| partition != last) {
                let [cut_off, others] = [cut_off, others].map(|hosts| some_of(&course.topology, hosts));
                outages.push(format!("the fabric is partitioned {when}: no path leads from {cut_off} to {others}"));
            } else if race.timeline.reroute_after.is_none() {
                outages.push(format!("a black hole opens {when}, since `controller.reroute_after` is `never`"));
            }
        }
        last = partition;
    }
    outages
}

impl Account {
    fn links(&self, topology: &Topology) -> Vec<LinkTotals> {
        let ports = topology.switch_ids().zip(&self.traffic);
        let ports: BTreeMap<_, _> =
            ports.flat_map(|(switch, ports)| ports.iter().map(move |port| ((switch, port.port), port))).collect();
        let totals = topology.links().iter().filter_map(|link| {
            let [a, b] = link.ends.map(|end| match end {
                End::Port(at) => ports.get(&(at.switch, at.port.0)),
                End::Nic { .. } => None,
            });
            let bytes_from_a = a.map_or(b?.received_bytes, |a| a.sent_bytes);
            let lost = |port: &&PortTraffic| port.buffer_drops + port.losses.iter().map(|it| it.frames).sum::<u64>();
            Some(LinkTotals {
                a: topology.name_of(link.ends[0]).into(),
                b: topology.name_of(link.ends[1]).into(),
                bytes: bytes_from_a + b?.sent_bytes,
                bytes_from_a,
                drops: a.into_iter().chain(b).map(lost).sum(),
                peak_buffer_bytes: a.map_or(0, |a| a.peak_bytes).max(b?.peak_bytes),
                rate_bps: link.cable.rate.bps(),
            })
        });
        totals.collect()
    }

    /// `origin` is the start of the measurement.
    pub fn findings(self, race: &Race<'_>, origin: Time) -> FabricFindings {
        let (happened, missed) = race.timeline.events.split_at(self.events_done);
        let mut events = Vec::from_iter(happened.iter().enumerate().map(|(number, event)| EventFindings {
            title: event.title.clone(),
            at: origin + event.at,
            frames_lost: 0,
            last_loss: None,
            rerouted: self.rerouted.get(number).copied().flatten().map(|after| origin + after),
        }));
        for losses in self.traffic.iter().flatten().flat_map(|port| &port.losses) {
            if let Some(event) = losses.event.and_then(|number| events.get_mut(number)) {
                event.frames_lost += losses.frames;
                event.last_loss = event.last_loss.max(losses.last);
            }
        }
        let mut incidents = outages(race, self.events_done);
        if let Some(circle) = &self.deadlock {
            let (first, circle) = (&circle[0], circle.join(", which waits for "));
            incidents.push(format!("flow control has deadlocked: {circle}, which waits for {first}"));
        }
        if let Some(first) = missed.first() {
            incidents.push(format!("the traffic had ended before the event \"{}\"", first.title));
        }
        FabricFindings { links: self.links(&race.topology), events, incidents }
    }
}
