//! Sums up a live run, and decides whether the links or the machine set its figures.

use std::io;
use std::time::Duration;

use homafab_network::Race;
use homafab_results::{Findings, Frames};

use crate::threads::{Observed, Played};
use crate::wiring::HostSide;

/// The share of its rate that a link with a backlog must deliver.
const DELIVERED: std::ops::RangeInclusive<f64> = 0.95..=1.03;
/// The largest share of the measurement for which a thread may fail to keep up.
const MAX_OVERRUN: f64 = 0.05;

pub(crate) fn conclude(
    race: &Race<'_>,
    played: Played,
    observed: Observed,
    sides: &mut [HostSide],
) -> io::Result<Findings> {
    let frames = count_frames(&played, observed.frames, sides)?;
    let mut reasons = Vec::new();
    if frames.socket_drops > 0 {
        reasons.push(format!("sockets dropped {} frames, so the CPU was the bottleneck", frames.socket_drops));
    }
    let outside = observed.delivered.iter().filter(|(share, _)| !DELIVERED.contains(share));
    if let Some((share, link)) = outside.min_by(|a, b| a.0.total_cmp(&b.0)) {
        reasons.push(format!("a link {link} delivered {:.0}% of its rate under backlog", share * 100.0));
    }
    let buffer = race.topology.hardware().shared_buffer.map_or(race.path.buffer, |shared| shared.size);
    let peak_buffer_bytes = observed.depth.peak();
    if peak_buffer_bytes > buffer.0 && observed.pauses.is_none() {
        reasons.push(format!("a port's kernel queues held {peak_buffer_bytes} bytes, past its buffer of {buffer}"));
    }
    if frames.buffer_drops > 0 && observed.pauses.is_some() {
        reasons.push(format!(
            "pauses took longer than their headroom allows, and {} frames were dropped",
            frames.buffer_drops
        ));
    }
    for (part, overrun) in [("hosts", played.overrun.total), ("switch", observed.overrun.total)] {
        reasons.extend(shortage(part, overrun, played.length));
    }
    if let Some(error) =
        sides.iter().find_map(|side| side.shaper_error.as_ref()).filter(|_| race.needs.kernel_tcp.is_some())
    {
        reasons.push(format!("TCP had no back-pressure from its link, for want of the tbf qdisc ({error})"));
    }
    Ok(Findings {
        fabric: observed.account.findings(race, played.log.origin),
        log: played.log,
        frames,
        depth: observed.depth,
        pauses: observed.pauses,
        retransmissions: played.retransmissions,
        stalls: Some([played.stalls, observed.stalls].concat()),
        max_lateness_us: observed.max_lateness_us,
        invalid_reasons: reasons,
        ..Findings::default()
    })
}

/// Sent and received come from the kernel's counters, and the drops from ours, so they check each other.
fn count_frames(played: &Played, mut frames: Frames, sides: &mut [HostSide]) -> io::Result<Frames> {
    for side in sides {
        let (sent, received) = side.frames()?;
        frames.sent += sent;
        frames.received += received;
    }
    // The kernel counts at the interface, which lies between a host's socket and the network.
    for drops in &played.drops {
        frames.sent += drops.outgoing;
        frames.received = frames.received.saturating_sub(drops.incoming);
        frames.socket_drops += drops.total();
    }
    Ok(frames)
}

/// Says that a thread was short of CPU, if it had no idle moment for too much of a measurement of this `length`.
pub(crate) fn shortage(part: &str, overrun: Duration, length: Duration) -> Option<String> {
    let share = overrun.div_duration_f64(length.max(overrun));
    (share > MAX_OVERRUN)
        .then(|| format!("the CPU could not keep up with the {part} for {:.0}% of the time", share * 100.0))
}
