//! What crossed each link, and how a transport came through each of the experiment's events.

use std::time::Duration;

use homafab_base::Time;
use homafab_workload::{Phase, Record};
use serde::{Deserialize, Serialize};

use crate::rules::Rules;

/// A backend's account of the fabric.
#[derive(Default, Deserialize, Serialize)]
#[doc(hidden)]
pub struct FabricFindings {
    pub links: Vec<LinkTotals>,
    pub events: Vec<EventFindings>,
    pub incidents: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[doc(hidden)]
pub struct EventFindings {
    pub title: String,
    pub at: Time,
    pub frames_lost: u64,
    pub last_loss: Option<Time>,
    pub rerouted: Option<Time>,
}

/// One link, over the whole run.
#[derive(Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct LinkTotals {
    pub a: String,
    pub b: String,
    /// In both directions, counting Ethernet frames without their preamble and gap.
    pub bytes: u64,
    pub bytes_from_a: u64,
    /// Frames that it lost, and those that found no room in its queues.
    pub drops: u64,
    /// The most that the queues of the switch port at either end have held.
    pub peak_buffer_bytes: u64,
    /// Before any event. Earlier releases kept none.
    #[serde(default)]
    pub rate_bps: u64,
}

/// One event. All its times but `at_us` count from the event.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct EventResult {
    pub event: String,
    pub at_us: f64,
    /// On its links, until their next event.
    pub frames_lost: u64,
    /// When the last of those was lost.
    pub outage_us: f64,
    /// When the controller had mended the routes, if it did.
    pub rerouted_us: Option<f64>,
    /// When the transport had made up for the losses. `None` if a message that met the outage failed.
    pub recovery_us: Option<f64>,
}

fn micros(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}

/// The longest that a message was held up, counted from the event, among those under way during the outage:
///
/// ```text
/// (how long after the event it started, if it did) + (its latency - its best time)
/// ```
///
/// So a long message does not count for its length, but only for its delay.
fn recovery(at: Time, last_loss: Time, records: &[Record], rules: Rules<'_>) -> Option<Duration> {
    let met = records.iter().filter(|it| it.phase != Phase::Idle && it.start <= last_loss && it.end >= at);
    let mut held_up = met.map(|record| {
        let delay = record.latency()?.saturating_sub((rules.best_time)(record));
        Some((record.start.max(at) - at + delay).min(record.end - at))
    });
    held_up.try_fold(Duration::ZERO, |longest, time| Some(longest.max(time?)))
}

impl EventResult {
    pub(crate) fn of(found: EventFindings, origin: Time, records: &[Record], rules: Rules<'_>) -> Self {
        let EventFindings { title, at, frames_lost, last_loss, rerouted } = found;
        Self {
            event: title,
            at_us: micros(at - origin),
            frames_lost,
            outage_us: micros(last_loss.unwrap_or(at) - at),
            rerouted_us: rerouted.map(|time| micros(time - at)),
            recovery_us: last_loss.map_or(Some(Duration::ZERO), |last| recovery(at, last, records, rules)).map(micros),
        }
    }
}
