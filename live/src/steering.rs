//! The thread that plays the controller during a run: its closed loop, and its repairs after the events.

use std::net::IpAddr;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use homafab_base::io::now;
use homafab_base::{Cutoffs, Time};
use homafab_controller::{Controller, Decision, Error};
use homafab_network::control::ClosedLoop;
use homafab_network::{Race, Repairs};
use homafab_p4runtime::Client;

use crate::threads::Signals;

/// The cutoffs that a host should now advertise.
pub(crate) struct Advice {
    pub host: IpAddr,
    pub cutoffs: Cutoffs,
}

/// What the controller has done.
#[derive(Default)]
pub(crate) struct Steered {
    /// Each push of cutoffs, with its time.
    pub pushes: Vec<(Time, Decision)>,
    /// See [`Repairs::rerouted`].
    pub rerouted: Vec<Option<Duration>>,
}

/// Works until `stop` is closed, or nothing is left to do.
pub(crate) fn run(
    race: &Race<'_>,
    controllers: &mut [Controller<Client>],
    signals: &Signals,
    hosts: &Sender<Advice>,
    stop: &Receiver<()>,
) -> Result<Steered, Error> {
    let (mut closed_loop, mut repairs, mut steered) = (ClosedLoop::of(race), Repairs::of(race), Steered::default());
    let is_over = |pause| stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
    // The idle probes sample every entry, which would tell the loop of traffic that is yet to come.
    let origin = loop {
        match signals.epoch.get() {
            Some(epoch) => break *epoch + race.workload.warmup,
            None if (closed_loop.is_none() && repairs.is_none()) || is_over(Duration::from_millis(1)) => {
                return Ok(steered);
            }
            None => {}
        }
    };
    let mut next_poll = closed_loop.as_ref().map(|_| now());
    loop {
        if let Some(closed_loop) = closed_loop.as_mut().filter(|_| next_poll <= Some(now())) {
            for decision in closed_loop.step(controllers)? {
                if let Some(host) = decision.destination {
                    // The hosts may have finished already.
                    let _ = hosts.send(Advice { host, cutoffs: decision.plan.cutoffs });
                }
                steered.pushes.push((now(), decision));
            }
            next_poll = Some(now() + closed_loop.interval);
        }
        if let Some(repairs) = repairs.as_mut().filter(|_| now() >= origin) {
            let routing = repairs.step(|| now() - origin, controllers)?;
            if let (Some(routing), Ok(mut slot)) = (routing, signals.routing.lock()) {
                *slot = Some(routing);
            }
            steered.rerouted.clone_from(&repairs.rerouted);
        }
        let next_repair = repairs.as_ref().and_then(Repairs::deadline).map(|after| origin + after);
        if Time::earliest(next_poll, next_repair).is_none_or(|due| is_over(due - now())) {
            return Ok(steered);
        }
    }
}
