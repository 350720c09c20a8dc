//! The state of the ports' links, which an experiment may change, and what has crossed each.

use homafab_base::{BitRate, FaultInjector, Faults, Port, Time};
use serde::{Deserialize, Serialize};

use super::Switch;

/// A new state for the link on one port.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct LinkChange {
    pub port: u16,
    pub rate_bps: u64,
    /// The chance that a frame which arrives is lost. It is 1 for a link that is down.
    pub loss: f64,
    /// Whether a host is at the far end. That loses nothing itself, so the port also loses what it sends.
    pub is_to_host: bool,
    /// The number of the experiment's event, to which the losses from now on are put down.
    pub event: Option<usize>,
}

/// The frames that a link lost while it was in one state.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Losses {
    pub event: Option<usize>,
    pub frames: u64,
    pub last: Option<Time>,
}

/// What one port has seen since the switch started.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct PortTraffic {
    pub port: u16,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Frames that found no room in its queues.
    pub buffer_drops: u64,
    /// The most that they have held.
    pub peak_bytes: u64,
    pub losses: Vec<Losses>,
}

/// A link that has been changed.
#[derive(Debug)]
pub(super) struct Wear {
    injector: FaultInjector<()>,
    pub is_to_host: bool,
    /// The last is the present state's.
    losses: Vec<Losses>,
}

impl Switch {
    /// Gives a port's link a new rate and chance of loss. A link that is down still takes frames, and loses them.
    #[doc(hidden)]
    pub fn change_link(&mut self, change: &LinkChange) {
        let port = Port(change.port);
        let Some(egress) = self.port(port) else { return };
        egress.set_rate(BitRate::from_bps(change.rate_bps.max(1)));
        self.wear.resize_with(self.ports.len(), || None);
        let wear = &mut self.wear[usize::from(port.0)];
        let mut losses = wear.take().map(|wear| wear.losses).unwrap_or_default();
        losses.push(Losses { event: change.event, frames: 0, last: None });
        let seed = self.seed ^ u64::from(port.0) << 48 ^ (losses.len() as u64) << 32;
        let injector = FaultInjector::new(Faults { loss: change.loss, ..Faults::default() }, Default::default(), seed);
        *wear = Some(Box::new(Wear { injector, is_to_host: change.is_to_host, losses }));
    }

    /// The rate of a port's link.
    #[doc(hidden)]
    pub fn link_rate(&mut self, port: Port) -> Option<BitRate> {
        self.port(port)?.rate()
    }

    /// Whether a port's link loses a frame that arrives at `now`, or one that `is_leaving`. If so, it is counted.
    #[inline]
    pub(super) fn link_loses(&mut self, now: Time, port: Port, is_leaving: bool) -> bool {
        let Some(Some(wear)) = self.wear.get_mut(usize::from(port.0)) else { return false };
        if (is_leaving && !wear.is_to_host) || wear.injector.pass(now, ()).is_some() {
            return false;
        }
        if let Some(losses) = wear.losses.last_mut() {
            losses.frames += 1;
            losses.last = losses.last.max(Some(now));
        }
        self.counts.link_drops += 1;
        true
    }

    /// What each port has seen.
    #[doc(hidden)]
    pub fn port_traffic(&self) -> Vec<PortTraffic> {
        let ports = self.ports.iter().enumerate().filter_map(|(number, egress)| Some((number, egress.as_ref()?)));
        let traffic = ports.map(|(number, egress)| PortTraffic {
            port: number as u16,
            sent_bytes: egress.sent_bytes,
            received_bytes: egress.received_bytes,
            buffer_drops: egress.buffer_drops,
            peak_bytes: egress.peak_bytes(),
            losses: self.wear.get(number).and_then(Option::as_ref).map(|wear| wear.losses.clone()).unwrap_or_default(),
        });
        traffic.collect()
    }

    /// The packets that all the cells of one of the program's counters have counted. It is 0 if there is no such counter.
    #[doc(hidden)]
    pub fn packets_counted(&self, counter: &str) -> u64 {
        let Some(pipeline) = self.installed.as_ref().map(|installed| &installed.pipeline) else { return 0 };
        let array = pipeline.program.counters.iter().position(|array| array.name == counter);
        array.map_or(0, |array| pipeline.read_state().counters(array).changed().map(|(_, cell)| cell.packets).sum())
    }

    /// How long its ports have kept their neighbours paused, added up.
    #[doc(hidden)]
    pub fn paused_in_all(&self, now: Time) -> std::time::Duration {
        self.ports
            .iter()
            .flatten()
            .filter_map(|egress| egress.flow.as_ref())
            .map(|flow| flow.0.paused_for(now.max(self.now)))
            .sum()
    }

    /// Each port that has packets queued, with each port with flow control by which some of them came in.
    #[doc(hidden)]
    pub fn backlogs(&self) -> Vec<(Port, Vec<Port>)> {
        let ports = (0..).map(Port).zip(&self.ports).filter_map(|(port, egress)| Some((port, egress.as_ref()?)));
        ports.map(|(port, egress)| (port, egress.origins())).filter(|(_, origins)| !origins.is_empty()).collect()
    }
}
