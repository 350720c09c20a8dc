//! Sums up a live run, and decides whether the links or the machine set its figures.

use std::io;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::io::FrameIo;
use homafab_controller::Decision;

use super::Played;
use super::fabric::LiveFabric;
use super::wiring::HostSide;
use crate::results::{CutoffChange, Frames};
use crate::{Run, TrafficResult, Transport, Workload};

/// The least share of its rate that a link with a backlog must deliver.
const MIN_DELIVERED: f64 = 0.95;
/// The largest share of the measurement for which a thread may fail to keep up.
const MAX_OVERRUN: f64 = 0.05;

pub(super) fn conclude(
    workload: &Workload,
    transport: Transport,
    played: Played,
    mut fabric: LiveFabric<'_>,
    sides: &mut [HostSide],
    ecn_marks: u64,
    pushes: Vec<(Time, Decision)>,
) -> io::Result<Run> {
    let frames = count_frames(&played, &mut fabric, sides)?;
    let mut reasons = Vec::new();
    if frames.socket_drops > 0 {
        reasons.push(format!("sockets dropped {} frames, so the CPU was the bottleneck", frames.socket_drops));
    }
    let shares = fabric
        .meters
        .iter_mut()
        .zip(&fabric.network.fabric.hosts)
        .filter_map(|(meter, host)| Some((meter.delivered_share()?, host)));
    if let Some((share, host)) = shares.filter(|(share, _)| *share < MIN_DELIVERED).min_by(|a, b| a.0.total_cmp(&b.0)) {
        reasons.push(format!(
            "the link to {} delivered only {:.0}% of its rate under backlog",
            host.name,
            share * 100.0
        ));
    }
    for (part, overrun) in [("hosts", played.overrun), ("switch", fabric.overrun)] {
        let share = overrun.div_duration_f64(played.length.max(overrun));
        if share > MAX_OVERRUN {
            reasons.push(format!("the CPU could not keep up with the {part} for {:.0}% of the time", share * 100.0));
        }
    }
    if frames.sent + frames.copies != frames.received + frames.drops() {
        let (sent, received, drops) = (frames.sent + frames.copies, frames.received, frames.drops());
        reasons.push(format!("{sent} frames were sent, but {received} were received and {drops} dropped"));
    }
    if let Some(error) =
        sides.iter().find_map(|side| side.shaper_error.as_ref()).filter(|_| transport != Transport::Homa)
    {
        reasons.push(format!("TCP had no back-pressure from its link, for want of the tbf qdisc ({error})"));
    }
    let latest = fabric.meters.iter().map(|meter| meter.latest).max().unwrap_or(Duration::ZERO);
    let micros = |at: Time| ((at.as_nanos() as f64 - played.origin.as_nanos() as f64) / 1e3).round();
    Ok(Run {
        transport,
        valid: reasons.is_empty(),
        invalid_reasons: reasons,
        drops: frames.drops(),
        ecn_marks,
        peak_buffer_bytes: fabric.depth.totals().max().unwrap_or(0),
        frames,
        max_lateness_us: latest.as_nanos() as f64 / 1e3,
        traffic: TrafficResult::all(workload, &played.records),
        queue_depth: fabric.depth,
        cutoff_changes: pushes.into_iter().map(|(at, decision)| CutoffChange { at_us: micros(at), decision }).collect(),
        records: played.records,
        origin: played.origin,
    })
}

/// Sent and received come from the kernel's counters, and the drops from ours, so they check each other.
fn count_frames(played: &Played, fabric: &mut LiveFabric<'_>, sides: &mut [HostSide]) -> io::Result<Frames> {
    let (switches, faults) = fabric.network.counts();
    let mut frames = Frames { copies: faults.duplicated, fault_drops: faults.lost, ..Frames::default() };
    for counts in switches {
        frames.copies += counts.copies;
        frames.buffer_drops += counts.buffer_drops;
        frames.pipeline_drops += counts.pipeline_drops;
    }
    for (side, socket) in sides.iter_mut().zip(&mut fabric.sockets) {
        let (sent, received) = side.frames()?;
        frames.sent += sent;
        frames.received += received;
        frames.socket_drops += socket.drops().total();
    }
    // The kernel counts at the interface, which lies between a host's socket and the network.
    for drops in &played.drops {
        frames.sent += drops.outgoing;
        frames.received = frames.received.saturating_sub(drops.incoming);
        frames.socket_drops += drops.total();
    }
    Ok(frames)
}
