//! The packet simulator: the hosts, the P4 program and the controller of a live run, on a virtual clock.
//!
//! It knows no transport, and does no I/O but for a packet capture. Use it through `homafab-lab`.

mod measurement;
mod world;

use homafab_base::Time;
use homafab_network::control::{self, ClosedLoop};
use homafab_network::{Error, Network, Observer, Race};
use homafab_results::{Findings, Frames};
use measurement::Measurement;
use world::World;

/// How many steps lie between two reports of progress.
const STEPS_PER_REPORT: u64 = 1 << 16;

/// Runs one transport. The same race always gives the same findings.
#[doc(hidden)]
pub fn run(race: &Race<'_>, observer: Observer<'_>) -> Result<Findings, Error> {
    let network = Network::new(race);
    let mut controllers = control::program(network.switches().cloned(), race)?;
    let mut world = World::new(race, network, observer.capture)?;
    world.connect(race)?;
    let epoch = loop {
        match world.ledger.epoch() {
            Some(epoch) => break epoch,
            None => world.step(None)?,
        };
    };
    world.network.has_faults = true;

    let mut measurement = Measurement::new(epoch + race.workload.warmup, race.duration);
    let mut closed_loop = ClosedLoop::of(race);
    let (mut next_poll, mut pushes) = (closed_loop.as_ref().map(|_| epoch), Vec::new());
    let (mut now, mut steps) = (epoch, 0);
    while !world.ledger.is_done() {
        now = world.step(Time::earliest(Some(measurement.next_sample), next_poll))?;
        measurement.sample_if_due(now, &mut world.network);
        if let Some(closed_loop) = closed_loop.as_mut().filter(|_| Some(now) >= next_poll) {
            for decision in closed_loop.step(&mut controllers)? {
                if let Some(host) = decision.destination.and_then(|address| race.topology.host_at(address)) {
                    world.hosts[host.index()].set_cutoffs(decision.plan.cutoffs);
                }
                pushes.push((now, decision));
            }
            next_poll = Some(now + closed_loop.interval);
        }
        if steps % STEPS_PER_REPORT == 0 {
            (observer.progress)(world.ledger.progress());
        }
        steps += 1;
    }
    let (depth, mean_buffer_bytes) = measurement.finish(now, &mut world.network);
    world.drain()?;

    Ok(Findings {
        frames: Frames { sent: world.counts.sent, received: world.counts.received, ..world.network.losses() },
        depth,
        queues: control::count_queues(&mut controllers, &race.topology)?,
        pushes,
        pauses: world.network.pauses(now),
        mean_buffer_bytes: Some(mean_buffer_bytes.round()),
        retransmissions: world.hosts.iter().map(|host| host.retransmissions()).sum(),
        log: world.ledger.into_log(),
        ..Findings::default()
    })
}
