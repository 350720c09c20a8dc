//! What happens to the links and the switches during a run.

use std::time::Duration;

use homafab_base::BitRate;
use homafab_switch::LinkChange;
use homafab_topology::{End, LinkId, SwitchId, Topology};

/// What an event happens to.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub enum Subject {
    Links(Vec<LinkId>),
    Switch(SwitchId),
}

/// One change to the fabric. What it leaves out stays as it was.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct Event {
    /// From the start of the measurement.
    pub at: Duration,
    pub subject: Subject,
    pub is_up: Option<bool>,
    pub rate: Option<BitRate>,
    pub loss: Option<f64>,
    /// How the results name it.
    pub title: String,
}

impl Event {
    /// Whether frames are lost from now on.
    pub fn loses_frames(&self) -> bool {
        self.is_up == Some(false) || self.loss > Some(0.0)
    }

    /// Whether the controller hears of it. A link that only loses frames looks healthy.
    pub fn is_visible(&self) -> bool {
        self.is_up.is_some() || self.rate.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct Timeline {
    /// In the order of time.
    pub events: Vec<Event>,
    /// How long after an event the controller mends the routes, if it ever does.
    pub reroute_after: Option<Duration>,
}

/// The fabric, as it is at one point of a timeline.
#[derive(Clone)]
#[doc(hidden)]
pub struct Course {
    events: Vec<Event>,
    /// How many of them have happened.
    done: usize,
    /// Here a link is down if either it or one of its switches has failed.
    pub topology: Topology,
    link_works: Vec<bool>,
    switch_works: Vec<bool>,
    losses: Vec<f64>,
}

impl Course {
    /// Before the first event.
    pub fn new(topology: &Topology, timeline: &Timeline) -> Self {
        Self {
            events: timeline.events.clone(),
            done: 0,
            topology: topology.clone(),
            link_works: topology.links().iter().map(|link| link.is_up).collect(),
            switch_works: vec![true; topology.switches().len()],
            losses: vec![0.0; topology.links().len()],
        }
    }

    /// What the ports of the links that start out down must be told.
    pub fn first_changes(&self) -> Vec<(SwitchId, LinkChange)> {
        let down = (0..).map(LinkId).zip(&self.link_works).filter(|(_, works)| !**works);
        down.flat_map(|(link, _)| self.changes_of(link, None)).collect()
    }

    pub fn events_done(&self) -> usize {
        self.done
    }

    /// When the next event happens.
    pub fn next_at(&self) -> Option<Duration> {
        Some(self.events.get(self.done)?.at)
    }

    /// Lets every event up to this time happen, and returns what the switches' ports must be told.
    pub fn advance_to(&mut self, time: Duration) -> Vec<(SwitchId, LinkChange)> {
        let mut changes = Vec::new();
        while let Some(event) = self.events.get(self.done).filter(|event| event.at <= time).cloned() {
            for link in self.apply(&event) {
                changes.extend(self.changes_of(link, Some(self.done)));
            }
            self.done += 1;
        }
        changes
    }

    /// Returns the links that it touches.
    fn apply(&mut self, event: &Event) -> Vec<LinkId> {
        let links = match &event.subject {
            Subject::Links(links) => {
                for link in links {
                    self.link_works[link.index()] = event.is_up.unwrap_or(self.link_works[link.index()]);
                }
                links.clone()
            }
            Subject::Switch(switch) => {
                self.switch_works[switch.index()] = event.is_up.unwrap_or(self.switch_works[switch.index()]);
                self.topology.switches()[switch.index()].ports.values().copied().collect()
            }
        };
        for &link in &links {
            let has_switches = self.topology.link(link).ends.iter().all(|end| match end {
                End::Port(at) => self.switch_works[at.switch.index()],
                End::Nic { .. } => true,
            });
            self.topology.set_up(link, has_switches && self.link_works[link.index()]);
            if let Some(rate) = event.rate {
                self.topology.set_rate(link, rate);
            }
            self.losses[link.index()] = event.loss.unwrap_or(self.losses[link.index()]);
        }
        links
    }

    fn changes_of(&self, id: LinkId, event: Option<usize>) -> impl Iterator<Item = (SwitchId, LinkChange)> + use<> {
        let link = *self.topology.link(id);
        let loss = if link.is_up { self.losses[id.index()] } else { 1.0 };
        let (rate_bps, is_to_host) = (link.cable.rate.bps(), matches!(link.ends[0], End::Nic { .. }));
        link.ends.into_iter().filter_map(move |end| match end {
            End::Port(at) => Some((at.switch, LinkChange { port: at.port.0, rate_bps, loss, is_to_host, event })),
            End::Nic { .. } => None,
        })
    }
}
