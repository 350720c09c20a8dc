//! One transport's run, as a backend is given it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::flow::{LONGEST_PAUSE, pause_time};
use homafab_base::{ByteSize, Cutoffs, Faults, Time};
use homafab_controller::Rule;
use homafab_topology::{HostId, Routing, Topology};
use homafab_transport::{Event, Flow, Host, HostContext, Needs, Path, Transport};
use homafab_workload::{Ledger, Workload};

use crate::host_costs::HostCosts;
use crate::switches::Switches;
use crate::timeline::Timeline;

/// All that decides a run. It names no transport: the backend knows one only by what it needs.
#[doc(hidden)]
pub struct Race<'a> {
    pub topology: Arc<Topology>,
    /// The routes that the switches start with.
    pub routing: Arc<Routing>,
    pub timeline: Timeline,
    pub workload: &'a Workload,
    pub transport: Box<dyn Transport>,
    pub needs: Needs,
    pub path: Path,
    pub switches: &'a Switches,
    /// How long measured messages keep starting.
    pub duration: Duration,
    pub faults: Faults,
    /// What the switches and the hosts start with.
    pub cutoffs: Cutoffs,
    /// How the closed loop computes others.
    pub rule: Rule,
    /// The ECN threshold for a transport that asks for none.
    pub ecn_threshold: ByteSize,
    /// Whether the switches spray the packets of a transport that asks for it.
    pub allows_spraying: bool,
    /// How often the controller's closed loop looks at the switches, if it runs.
    pub watch_interval: Option<Duration>,
    /// What the transport costs a simulated host, if anything.
    pub host_costs: Option<HostCosts>,
}

/// Who follows a run.
#[doc(hidden)]
pub struct Observer<'a> {
    /// Where to write the frames that reach the hosts.
    pub capture: Option<&'a std::path::Path>,
    /// Gets the share of messages that have ended.
    pub progress: &'a mut dyn FnMut(f64),
}

impl Race<'_> {
    /// Whether the switches spray the transport's packets.
    pub fn is_sprayed(&self) -> bool {
        self.allows_spraying && self.needs.spraying
    }

    /// How long no frame must have moved before the switches count as stuck: the longest pause, on the slowest link.
    pub fn stuck_after(&self) -> Duration {
        let slowed = self.timeline.events.iter().filter_map(|event| event.rate);
        let slowest = self.topology.links().iter().map(|link| link.cable.rate).chain(slowed).min();
        self.path.rtt + pause_time(slowest.unwrap_or(self.path.link), LONGEST_PAUSE)
    }

    /// What each host will send, if the transport wants to know.
    pub fn flows(&self) -> Vec<Vec<Flow>> {
        if self.needs.connects_ahead { self.workload.flows() } else { vec![Vec::new(); self.topology.hosts().len()] }
    }

    pub fn make_host(&self, id: HostId, flows: &[Flow]) -> io::Result<Box<dyn Host>> {
        let mut context = HostContext::new(id, Arc::clone(&self.topology), self.workload.seed);
        context.cutoffs = self.needs.cutoffs_for.map(|_| self.cutoffs);
        context.flows = flows;
        self.transport.host(&context)
    }
}

/// Plays a host's application: tells the ledger what has arrived, and answers the requests.
#[doc(hidden)]
pub fn play_application(now: Time, id: HostId, host: &mut dyn Host, ledger: &mut Ledger<'_>) {
    while let Some(event) = host.poll_event(now) {
        play_event(now, id, event, host, ledger);
    }
}

/// The same for one event that has been taken from the host.
#[doc(hidden)]
pub fn play_event(now: Time, id: HostId, event: Event, host: &mut dyn Host, ledger: &mut Ledger<'_>) {
    match event {
        Event::Request { id: message, is_intact } => {
            let response = ledger.delivered(now, id, message, is_intact);
            host.respond(now, message, response);
        }
        Event::Response { id, is_intact } => ledger.answered(now, id, is_intact),
        Event::Failed(id) => ledger.fail(now, id),
    }
}
