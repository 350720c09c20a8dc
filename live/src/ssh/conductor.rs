//! Plays a workload through the agents: it cues the messages, and collects what became of them.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use homafab_base::io::now;
use homafab_base::{Stall, Time};
use homafab_network::Race;
use homafab_topology::HostId;
use homafab_workload::Log;

use super::clocks::{Clocks, Comparison, Offset};
use super::crew::Crew;
use super::protocol::{Cue, Cues, Order, Report, Sighting, Summary};
use super::schedule::{Plan, Schedule};
use crate::steering::Advice;
use crate::threads::Signals;

/// How often progress is reported.
const TICK: Duration = Duration::from_millis(100);
/// Where no message waits for another, cues and reports collect for this long, which spares SSH most of its work.
const BATCH: Duration = Duration::from_millis(50);
const ROUND_TRIPS: usize = 16;
/// What a handover allows beyond two round trips over SSH, for threads that wake late.
const HANDOVER_MARGIN: Duration = Duration::from_millis(1);

/// What the agents did. Its times are the ledger's.
pub(super) struct Played {
    pub log: Log,
    pub summaries: Vec<Summary>,
    pub stalls: Vec<Stall>,
    pub clock_error: Duration,
    /// The pause before each message that waited for another, if any did.
    pub handover: Option<Duration>,
    /// How far our own clock was ahead of the ledger's times.
    pub lead: Duration,
}

/// Returns the first host's clock less ours, and the usual round trip to the furthest agent.
fn time_ssh(crew: &mut Crew<'_>) -> io::Result<(Offset, Duration)> {
    let (mut offsets, mut trips) = (Vec::new(), Vec::new());
    for _ in 0..ROUND_TRIPS {
        let sent = now();
        let timed = |report| if let Report::Time(theirs) = report { Some((theirs, now())) } else { None };
        let (theirs, received) = crew.ask(|_| Order::TellTime, timed)?[0];
        offsets.push(Offset::of_exchange(sent, theirs, received));
        trips.push(now() - sent);
    }
    trips.sort();
    Ok((offsets.into_iter().reduce(Offset::and).unwrap_or_default(), trips[ROUND_TRIPS / 2]))
}

fn compare_clocks(crew: &mut Crew<'_>) -> io::Result<Comparison> {
    let (asked, offset) = (now(), |report| if let Report::Offset(offset) = report { Some(offset) } else { None });
    let offsets = crew.ask(|_| Order::CompareClocks, offset)?;
    Ok(Comparison { at: asked + (now() - asked) / 2, offsets })
}

/// Gives each message that has come due to its client, and tells its server how long the response is.
fn cue(crew: &Crew<'_>, clocks: &Clocks, schedule: &mut Schedule<'_>, patience: Duration) {
    let mut all: Vec<_> = crew.machines.iter().map(|_| Cues::default()).collect();
    schedule.advance(now(), |at, message| {
        let (client, server) = (message.id.client.index(), message.server.index());
        all[client].sends.push(Cue::new(clocks.theirs(client, at), message));
        all[server].serves.push(Cue::new(clocks.theirs(server, at), message));
    });
    for (index, cues) in all.into_iter().enumerate().filter(|(_, cues)| cues.sends.len() + cues.serves.len() > 0) {
        crew.tell(index, Order::Play(Cues { is_load: schedule.is_load(), patience, ..cues }));
    }
}

/// Plays the workload to its end. Every agent's transport must be ready.
pub(super) fn play(
    race: &Race<'_>,
    crew: &mut Crew<'_>,
    signals: &Signals,
    advice: &Receiver<Advice>,
    progress: &mut dyn FnMut(f64),
) -> io::Result<Played> {
    let (first, round_trip) = time_ssh(crew)?;
    let plan = Plan::new(race.workload, 2 * round_trip + HANDOVER_MARGIN);
    let clocks = Clocks { first, before: compare_clocks(crew)? };
    let (mut schedule, mut next_tick, mut next_cue) = (Schedule::new(&plan, now()), now(), Time::ZERO);
    while !schedule.ledger.is_done() {
        let Some(due) = schedule.ledger.deadline() else {
            return Err(io::Error::other(schedule.ledger.deadlock().unwrap_or("nothing is left to happen".into())));
        };
        if let Some((host, Report::Seen(sightings))) = crew.listen(due.max(next_cue).min(next_tick) - now())? {
            for sighting in sightings {
                schedule.note(HostId(host as u32), Sighting { at: clocks.ours(host, sighting.at), ..sighting });
            }
        }
        if next_cue <= now() {
            let patience = if plan.is_open_loop && schedule.is_load() { BATCH } else { Duration::ZERO };
            cue(crew, &clocks, &mut schedule, patience);
            next_cue = now() + patience;
        }
        if let Some(probe) = schedule.lost_probe() {
            let [from, to] = [probe.id.client, probe.server].map(|host| crew.machines[host.index()]);
            return Err(io::Error::other(format!(
                "{} bytes from {from} did not reach {to} within the timeout, on an idle network that carries UDP: \
                 does a firewall drop this transport's packets?",
                probe.bytes
            )));
        }
        if let Some(epoch) = schedule.ledger.epoch() {
            signals.epoch.get_or_init(|| epoch + plan.lead);
        }
        for Advice { host, cutoffs } in advice.try_iter() {
            if let Some(host) = race.topology.host_at(host) {
                crew.tell(host.index(), Order::Cutoffs(cutoffs));
            }
        }
        if next_tick <= now() {
            progress(schedule.ledger.progress());
            next_tick = now() + TICK;
        }
    }

    let summary = |report| if let Report::Summary(summary) = report { Some(summary) } else { None };
    let (mut summaries, after) = (crew.ask(|_| Order::Finish, summary)?, compare_clocks(crew)?);
    let mut stalls = Vec::new();
    for (host, summary) in summaries.iter_mut().enumerate() {
        let in_ledger = |time| clocks.ours(host, time) - plan.lead;
        stalls.extend(summary.stalls.drain(..).map(|stall| Stall::new(in_ledger(stall.start), in_ledger(stall.end))));
    }
    let load_begins = schedule.ledger.epoch().unwrap_or_default();
    // The idle probes had a shorter lead, so earlier stalls would be laid over the wrong messages.
    stalls.retain(|stall| stall.end > load_begins);
    let log = schedule.into_log(|hosts, end| {
        let at = if end > load_begins { end + plan.lead } else { end };
        clocks.without_drift(&after, hosts.map(HostId::index), at, end)
    });
    let handover = (!plan.is_open_loop).then_some(plan.handover);
    Ok(Played { log, summaries, stalls, clock_error: clocks.error(&after), handover, lead: plan.lead })
}
