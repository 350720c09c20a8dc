//! Plays a workload on hosts that are wired to programmed switches.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use homafab_base::io::{Drops, Overrun, Poller, now};
use homafab_base::{Stall, Time};
use homafab_baselines::roce;
use homafab_controller::Controller;
use homafab_p4runtime::Client;

use super::engines::Engines;
use super::verdict::{self, Observed};
use super::wiring::HostSide;
use super::{SPIN, homa, iwarp, tcp, watch};
use crate::apps::{RoceHosts, UdpHosts};
use crate::control::ClosedLoop;
use crate::ledger::{Ledger, Log};
use crate::workload::MessageId;
use crate::{Error, Heat, Run, Transport, control};

/// How often progress is reported.
const TICK: Duration = Duration::from_millis(100);

/// What the hosts' thread tells the others.
#[derive(Default)]
pub(super) struct Signals {
    /// When the warm-up starts.
    pub epoch: OnceLock<Time>,
    /// The last message has ended.
    pub stop: AtomicBool,
}

/// One transport on every host.
pub(super) trait Hosts {
    /// Hands a message to its client.
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()>;

    /// Serves the descriptors that are ready, and the timers that are due.
    fn poll(&mut self, time: Time, ready: &[usize], ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()>;

    fn deadline(&self) -> Option<Time>;

    /// Stops sending, and returns what the hosts' packet sockets have lost.
    fn close(&mut self) -> Vec<Drops>;
}

/// What the hosts' thread saw.
pub(super) struct Played {
    pub log: Log,
    /// When the measurement began, and how long it took.
    pub origin: Time,
    pub length: Duration,
    pub overrun: Overrun,
    pub stalls: Vec<Stall>,
    pub drops: Vec<Drops>,
    /// Kept until the network has drained.
    _hosts: Box<dyn Hosts>,
}

/// Plays the hosts on this thread, while `network` runs on another until it has drained.
pub(super) fn run(
    heat: Heat<'_>,
    sides: &mut [HostSide],
    controllers: &mut [Controller<Client>],
    network: impl FnOnce(&Signals) -> io::Result<Observed> + Send,
) -> Result<Run, Error> {
    let (workload, transport, signals) = (heat.workload, heat.transport, Signals::default());
    let experiment = &workload.experiment;
    let (closed_loop, interval) =
        (ClosedLoop::of(experiment, transport, controllers.len()), experiment.controller.interval.0);
    let (played, observed, pushes) = std::thread::scope(|scope| {
        let ((advise, advice), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let (controllers, epoch) = (&mut *controllers, &signals.epoch);
        let watching = closed_loop.map(|closed_loop| {
            scope.spawn(move || watch::run(closed_loop, interval, controllers, epoch, &advise, &stopped))
        });
        let forwarding = scope.spawn(|| network(&signals));
        let played = {
            let _stop = (StopOnDrop(&signals), stop);
            play(heat, sides, &signals, advice)
        };
        let observed = join(forwarding)?;
        Ok::<_, Error>((played?, observed, watching.map(join).transpose()?.unwrap_or_default()))
    })?;

    let queues = control::count_queues(controllers, experiment)?;
    Ok(verdict::conclude(workload, transport, played, observed, sides, queues, pushes)?)
}

fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Ends the fabric's thread however the hosts' work ends.
struct StopOnDrop<'a>(&'a Signals);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Ordering::Relaxed);
    }
}

fn play(heat: Heat<'_>, sides: &[HostSide], signals: &Signals, advice: Receiver<watch::Advice>) -> io::Result<Played> {
    let Heat { workload, transport, progress, .. } = heat;
    let (experiment, mut poller) = (&workload.experiment, Poller::new(SPIN)?);
    let mut hosts: Box<dyn Hosts> = match transport {
        Transport::Homa => Box::new(homa::HomaHosts::open(sides, &control::homa_config(experiment), advice, &poller)?),
        Transport::Iwarp => Box::new(iwarp::IwarpHosts::open(sides, workload, &poller)?),
        Transport::Udp => {
            Box::new(Engines::open(UdpHosts::new(experiment), UdpHosts::PORT, sides, experiment, &poller)?)
        }
        _ if transport.is_over_tcp() => Box::new(tcp::TcpHosts::open(sides, workload, transport, &poller)?),
        _ => Box::new(Engines::open(RoceHosts::new(experiment, transport), roce::PORT, sides, experiment, &poller)?),
    };
    let (mut ledger, mut ready) = (Ledger::new(workload, now()), Vec::new());
    let (mut origin, mut next_tick) = (None, now());
    poller.take_stalls();
    while !ledger.is_done() {
        let deadline = [ledger.deadline(), hosts.deadline(), Some(next_tick)].into_iter().flatten().min();
        let time = poller.wait(deadline, &mut ready)?;
        hosts.poll(time, &ready, &mut ledger, &poller)?;
        if let Some(epoch) = ledger.epoch.filter(|_| origin.is_none()) {
            let start = *signals.epoch.get_or_init(|| epoch) + experiment.warmup.0;
            if start <= time {
                origin = Some(start);
                poller.take_overrun();
            }
        }
        while let Some(id) = ledger.next_due(time) {
            hosts.start(id, &mut ledger, &poller)?;
        }
        if next_tick <= time {
            progress(ledger.progress());
            next_tick = time + TICK;
        }
    }
    let origin = origin.unwrap_or_else(now);
    let (length, overrun, drops) = (now() - origin, poller.take_overrun(), hosts.close());
    Ok(Played { log: ledger.log, origin, length, overrun, stalls: poller.take_stalls(), drops, _hosts: hosts })
}
