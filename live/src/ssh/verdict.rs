//! Sums up a run on real hosts, and says what besides the network has set its figures.

use std::time::Duration;

use homafab_results::{FabricFindings, Findings, Frames, RealHosts};

use super::conductor::Played;
use super::inventory::Machine;
use super::protocol::Summary;
use crate::verdict::shortage;

/// A larger share of late cues could set a P99.
const MAX_LATE_CUES: f64 = 0.01;

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn faults(machine: &Machine, summary: &Summary) -> Vec<String> {
    let Summary { cues, late_cues, socket_drops, .. } = *summary;
    let mut faults = Vec::from_iter(shortage(&format!("host {machine}"), summary.overrun, summary.length));
    if socket_drops > 0 {
        faults.push(format!("sockets on {machine} dropped {socket_drops} frames, so its CPU was the bottleneck"));
    }
    if late_cues as f64 > MAX_LATE_CUES * cues as f64 {
        faults.push(format!("SSH told {machine} too late of {late_cues} of its {cues} messages"));
    }
    faults
}

pub(super) fn conclude(machines: &[&Machine], played: Played, has_switches: bool) -> Findings {
    let Played { log, summaries, stalls, clock_error, handover, .. } = played;
    let mut notes = Vec::new();
    if log.records.iter().any(|record| record.response.is_none()) {
        notes.push(format!(
            "a message that has no response is timed on two clocks, which were within {:.0} us of each other",
            micros(clock_error).ceil()
        ));
    }
    if let Some(handover) = handover {
        notes.push(format!(
            "a message that waits for another starts {:.0} us late, for a trip over SSH: \
             that is in goodput and in the times of steps, and in no latency",
            micros(handover)
        ));
    }
    let total = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum();
    let frames = Frames {
        sent: total(|summary| summary.frames_sent),
        received: total(|summary| summary.frames_received),
        socket_drops: total(|summary| summary.socket_drops),
        ..Frames::default()
    };
    Findings {
        log,
        frames,
        stalls: Some(stalls),
        retransmissions: summaries.iter().map(|summary| summary.retransmissions).sum(),
        invalid_reasons: machines.iter().zip(&summaries).flat_map(|(it, summary)| faults(it, summary)).collect(),
        fabric: FabricFindings { incidents: notes, ..FabricFindings::default() },
        real_hosts: Some(RealHosts {
            machines: machines.iter().map(|machine| machine.destination.clone()).collect(),
            has_switches,
            clock_error_us: micros(clock_error),
            handover_us: handover.map(micros),
        }),
        ..Findings::default()
    }
}
