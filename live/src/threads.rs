//! What a run's threads tell each other, and what each has seen at the end.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use homafab_base::io::{Drops, Overrun};
use homafab_base::{Stall, Time};
use homafab_network::Account;
use homafab_results::{Frames, Pauses, QueueDepth};
use homafab_topology::Routing;
use homafab_workload::Log;

/// Both threads poll through any shorter pause, so no transport pays for waking an idle core.
pub(crate) const SPIN: Duration = Duration::from_millis(50);
/// The longest wait for the network to empty after the last message.
pub(crate) const MAX_DRAIN: Duration = Duration::from_secs(10);

/// What the hosts' thread and the controller's tell the others.
#[derive(Default)]
pub(crate) struct Signals {
    /// When the warm-up starts.
    pub epoch: OnceLock<Time>,
    /// The last message has ended.
    pub stop: AtomicBool,
    /// Routes that the controller has installed, and that the bonds have yet to hear of.
    pub routing: Mutex<Option<Arc<Routing>>>,
}

/// What the hosts' thread saw.
pub(crate) struct Played {
    pub log: Log,
    /// How long the measurement took.
    pub length: Duration,
    pub overrun: Overrun,
    pub stalls: Vec<Stall>,
    /// What the hosts' packet sockets lost.
    pub drops: Vec<Drops>,
    pub retransmissions: Option<u64>,
}

/// What the network's thread saw.
pub(crate) struct Observed {
    /// The copies and the drops.
    pub frames: Frames,
    pub depth: QueueDepth,
    pub pauses: Option<Pauses>,
    pub account: Account,
    /// The share of its rate that a link delivered under backlog, and which link that was.
    pub delivered: Vec<(f64, String)>,
    /// How long the thread could not keep up during the measurement.
    pub overrun: Overrun,
    pub stalls: Vec<Stall>,
    pub max_lateness_us: f64,
}
