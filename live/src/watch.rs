//! The thread that runs the controller's closed loop during a run.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use homafab_base::io::now;
use homafab_base::{Cutoffs, Time};
use homafab_controller::{Controller, Decision, Error};
use homafab_network::control::ClosedLoop;
use homafab_p4runtime::Client;

/// The cutoffs that a host should now advertise.
pub(crate) struct Advice {
    pub host: IpAddr,
    pub cutoffs: Cutoffs,
}

/// Steps every switch's loop until `stop` is closed, and returns each push with its time.
pub(crate) fn run(
    mut closed_loop: ClosedLoop,
    controllers: &mut [Controller<Client>],
    epoch: &OnceLock<Time>,
    hosts: &Sender<Advice>,
    stop: &Receiver<()>,
) -> Result<Vec<(Time, Decision)>, Error> {
    let mut pushes = Vec::new();
    let is_over = |pause| stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
    // The idle probes sample every entry, which would tell the loop of traffic that is yet to come.
    while epoch.get().is_none() && !is_over(Duration::from_millis(1)) {}
    loop {
        for decision in closed_loop.step(controllers)? {
            if let Some(host) = decision.destination {
                // The hosts may have finished already.
                let _ = hosts.send(Advice { host, cutoffs: decision.plan.cutoffs });
            }
            pushes.push((now(), decision));
        }
        if is_over(closed_loop.interval) {
            return Ok(pushes);
        }
    }
}
