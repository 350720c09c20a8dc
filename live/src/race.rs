//! Plays a workload on hosts that are wired to programmed switches.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use homafab_controller::Controller;
use homafab_network::{Error, Race, control};
use homafab_p4runtime::Client;
use homafab_results::Findings;

use crate::hosts::Hosts;
use crate::steering::{self, Steered};
use crate::threads::{Observed, Signals};
use crate::verdict;
use crate::wiring::HostSide;

/// Plays the hosts on this thread, while `network` runs on another until it has drained.
pub(crate) fn run(
    race: &Race<'_>,
    progress: &mut dyn FnMut(f64),
    sides: &mut [HostSide],
    controllers: &mut [Controller<Client>],
    network: impl FnOnce(&Signals) -> io::Result<Observed> + Send,
) -> Result<Findings, Error> {
    let signals = Signals::default();
    let (played, mut observed, Steered { pushes, rerouted }) = std::thread::scope(|scope| {
        let ((advise, advice), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let (controllers, signals) = (&mut *controllers, &signals);
        let steering = scope.spawn(move || steering::run(race, controllers, signals, &advise, &stopped));
        let forwarding = scope.spawn(|| network(signals));
        let played = {
            let _stop = (StopOnDrop(signals), stop);
            Hosts::open(race, sides).and_then(|hosts| hosts.play(signals, &advice, progress))
        };
        let observed = join(forwarding)?;
        Ok::<_, Error>((played?, observed, join(steering)?))
    })?;
    observed.account.rerouted = rerouted;
    let queues = control::count_queues(controllers, &race.topology)?;
    Ok(Findings { queues, pushes, ..verdict::conclude(race, played, observed, sides)? })
}

pub(crate) fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Ends the fabric's thread however the hosts' work ends.
struct StopOnDrop<'a>(&'a Signals);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Ordering::Relaxed);
    }
}
