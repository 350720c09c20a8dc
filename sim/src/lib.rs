//! The packet simulator: the hosts, the P4 program and the controller of a live run, on a virtual clock.
//!
//! It knows no transport, and does no I/O but for a packet capture. Use it through `homafab-lab`.

mod capture;
mod cpu;
mod crew;
mod host_node;
mod interventions;
mod layout;
mod measurement;
mod options;
mod partition;
mod post;
mod switch_node;
mod world;

use std::io;

use homafab_base::Time;
use homafab_network::{Core, Error, Observer, Race, control};
use homafab_results::Findings;
use interventions::Interventions;
pub use options::Options;
use post::{NEVER, after};
use world::World;

/// How many phases lie between two reports of progress.
const PHASES_PER_REPORT: u64 = 16;

fn stuck() -> io::Error {
    io::Error::other("nothing is left to happen")
}

/// Runs the next phase that is due before `limit`, if there is one. Fails if the programs wait for ever.
fn step(world: &mut World<'_>, limit: Time) -> io::Result<bool> {
    match world.ledger.deadlock() {
        Some(deadlock) => Err(io::Error::other(deadlock)),
        None => world.step(limit),
    }
}

/// Runs one transport. The same race always gives the same findings.
#[doc(hidden)]
pub fn run(race: &Race<'_>, options: Options, observer: Observer<'_>) -> Result<Findings, Error> {
    let core = Core::new(race);
    for switch in core.switches() {
        switch.lock().hand_over_early();
    }
    let mut controllers = control::program(core.switches().iter().cloned(), race)?;
    let mut world = World::new(race, &core, options, observer.capture)?;
    world.connect(race)?;
    let epoch = loop {
        match world.ledger.epoch() {
            Some(epoch) => break epoch,
            None if step(&mut world, NEVER)? => {}
            None => return Err(stuck().into()),
        }
    };
    world.begin_load(race, epoch);

    let (mut interventions, mut phases) = (Interventions::new(race, epoch), 0);
    while !world.ledger.is_done() {
        if phases % PHASES_PER_REPORT == 0 {
            (observer.progress)(world.ledger.progress());
        }
        phases += 1;
        let deadline = interventions.deadline();
        if !step(&mut world, after(deadline, 1))? {
            if deadline == NEVER {
                return Err(stuck().into());
            }
            interventions.act(&mut world, &core, &mut controllers)?;
        }
    }
    let (end, buffers) = world.end_load()?;
    let (frames, deadlock) = world.drain(&core, race.stuck_after())?;

    Ok(Findings {
        frames: core.count(frames),
        depth: buffers.depth,
        queues: control::count_queues(&mut controllers, &race.topology)?,
        fabric: interventions.account(&core, deadlock).findings(race, epoch + race.workload.warmup),
        pushes: interventions.pushes,
        pauses: core.pauses(end),
        mean_buffer_bytes: Some(buffers.mean_bytes.round()),
        retransmissions: race.topology.host_ids().map(|id| world.host(id).retransmissions()).sum(),
        log: world.ledger.into_log(),
        ..Findings::default()
    })
}
