//! The thread that runs the controller's closed loop during a run.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use homafab_base::io::now;
use homafab_base::{Cutoffs, Time};
use homafab_controller::{Controller, Decision, Error};
use homafab_p4runtime::Client;

use crate::control::ClosedLoop;

/// A host, and the cutoffs that it should now advertise.
pub(super) type Advice = (IpAddr, Cutoffs);

/// Steps every switch's loop until `stop` is closed, and returns each push with its time.
pub(super) fn run(
    mut closed_loop: ClosedLoop,
    interval: Duration,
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
                let _ = hosts.send((host, decision.plan.cutoffs));
            }
            pushes.push((now(), decision));
        }
        if is_over(interval) {
            return Ok(pushes);
        }
    }
}
