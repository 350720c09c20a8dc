//! The `netns` backend: real packets between network namespaces, all inside this one process.
//!
//! One thread plays every host's application and another plays the network, so two cores suffice.

mod fabric;
mod homa;
mod meter;
mod namespace;
mod tcp;
mod verdict;
mod watch;
mod wiring;

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fabric::{LiveFabric, Signals};
use homafab_base::Time;
use homafab_base::capture::CaptureWriter;
use homafab_base::io::{Drops, Netlink, Poller, clock_origin, now};
use homafab_p4runtime::{Client, ClientOptions};
use homafab_switch::{Server, ServerOptions};
use namespace::Namespace;
pub use namespace::Sandbox;
use wiring::HostSide;

use crate::experiment::Mode;
use crate::ledger::{Ledger, Record};
use crate::network::Network;
use crate::workload::MessageId;
use crate::{Experiment, Run, Transport, Workload, control};

/// Both threads poll through any shorter pause, so no transport pays for waking an idle core.
const SPIN: Duration = Duration::from_millis(50);
/// How often progress is reported.
const TICK: Duration = Duration::from_millis(100);
/// One thread plays every host, and each is a namespace.
const MAX_HOSTS: u16 = 128;

/// Why a live run could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system does not let this process make namespaces.
    #[error("this system forbids network namespaces here ({cause}). {fix}.")]
    Forbidden {
        /// What the system said.
        cause: String,
        /// What to do about it.
        fix: String,
    },
    /// The experiment is too large to run live.
    #[error("the netns backend runs at most {MAX_HOSTS} hosts, and this topology has {0}")]
    TooManyHosts(u16),
    /// A host's namespace or interface could not be set up.
    #[error("cannot set up {host}: {cause}. `homafab doctor` shows what this machine lacks.")]
    Wiring {
        /// The host.
        host: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A switch could not be programmed or read.
    #[error(transparent)]
    Controller(#[from] homafab_controller::Error),
    /// A socket or the capture file failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One transport on every host.
trait Hosts {
    /// Hands a message to its client.
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()>;

    /// Serves the descriptors that are ready, and the timers that are due.
    fn poll(&mut self, time: Time, ready: &[usize], ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()>;

    fn deadline(&self) -> Option<Time>;

    /// Stops sending, and returns what the hosts' packet sockets have lost.
    fn close(&mut self) -> Vec<Drops>;
}

/// What the hosts' thread saw.
struct Played {
    records: Vec<Record>,
    /// When the measurement began, and how long it took.
    origin: Time,
    length: Duration,
    overrun: Duration,
    drops: Vec<Drops>,
    /// Kept until the network has drained.
    _hosts: Box<dyn Hosts>,
}

/// Checks that an experiment is within this backend's limits.
pub fn check(experiment: &Experiment) -> Result<(), Error> {
    match experiment.topology.hosts() {
        hosts if hosts > MAX_HOSTS => Err(Error::TooManyHosts(hosts)),
        _ => Ok(()),
    }
}

impl Sandbox {
    /// Why this machine cannot run a transport, if it cannot.
    pub fn obstacle(&self, transport: Transport) -> Option<String> {
        if transport == Transport::Homa { None } else { tcp::obstacle(transport) }
    }

    /// Sets up one host as a run would. Returns why it has no shaper, if it has none.
    pub fn try_wiring(&self, experiment: &Experiment) -> Result<Option<io::Error>, Error> {
        Namespace::new()?.run(|| {
            let mut network = Network::new(experiment);
            network.fabric.hosts.truncate(1);
            let mut sides = wire(experiment, &network)?;
            LiveFabric::open(experiment, network, None)?;
            Ok(sides.pop().and_then(|side| side.shaper_error))
        })
    }

    /// Runs one transport on a fresh network. `progress` gets the share of messages that have ended.
    pub fn run(
        &self,
        workload: &Workload,
        transport: Transport,
        capture: Option<&Path>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Run, Error> {
        let experiment = &workload.experiment;
        check(experiment)?;
        Namespace::new()?.run(|| {
            let network = Network::new(experiment);
            let mut sides = wire(experiment, &network)?;
            let cutoffs = control::plan(experiment).cutoffs;
            let (mut controllers, mut servers) = (Vec::new(), Vec::new());
            for (index, switch) in network.switches().enumerate() {
                let server = Server::start(switch.clone(), ServerOptions::default())?;
                let client = Client::connect(ClientOptions::new(server.address().to_string()))
                    .map_err(homafab_controller::Error::from)?;
                controllers.push(control::program(client, experiment, &network.fabric, index, cutoffs)?);
                servers.push(server);
            }

            let capture = capture.map(|path| CaptureWriter::create(path, clock_origin())).transpose()?;
            let (mut fabric, signals) = (LiveFabric::open(experiment, network, capture)?, Signals::default());
            let watches = transport == Transport::Homa && experiment.controller.mode == Mode::Watch;
            let (played, pushes) = std::thread::scope(|scope| {
                let ((advise, advice), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
                let (controllers, epoch) = (&mut controllers, &signals.epoch);
                let watching =
                    watches.then(|| scope.spawn(move || watch::run(experiment, controllers, epoch, &advise, &stopped)));
                let forwarding = scope.spawn(|| fabric.run(&signals));
                let played = {
                    let _stop = (StopOnDrop(&signals), stop);
                    play(workload, transport, &sides, &signals, advice, progress)
                };
                join(forwarding)?;
                Ok::<_, Error>((played?, watching.map(join).transpose()?.unwrap_or_default()))
            })?;

            let mut ecn_marks = 0;
            for controller in &mut controllers {
                ecn_marks += controller.queues()?.iter().map(|queue| queue.marks).sum::<u64>();
            }
            Ok(verdict::conclude(workload, transport, played, fabric, &mut sides, ecn_marks, pushes)?)
        })
    }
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

fn wire(experiment: &Experiment, network: &Network) -> Result<Vec<HostSide>, Error> {
    let mut netlink = Netlink::open()?;
    wiring::bring_up(&mut netlink, "lo")?;
    let side = |host: &homafab_controller::Host| {
        HostSide::new(&mut netlink, host, experiment).map_err(|cause| Error::Wiring { host: host.name.clone(), cause })
    };
    network.fabric.hosts.iter().map(side).collect()
}

fn play(
    workload: &Workload,
    transport: Transport,
    sides: &[HostSide],
    signals: &Signals,
    advice: Receiver<watch::Advice>,
    progress: &mut dyn FnMut(f64),
) -> io::Result<Played> {
    let (experiment, mut poller) = (&workload.experiment, Poller::new(SPIN)?);
    let mut hosts: Box<dyn Hosts> = if transport == Transport::Homa {
        let config = control::homa_config(experiment, control::plan(experiment).cutoffs);
        Box::new(homa::HomaHosts::open(sides, &config, advice, &poller)?)
    } else {
        Box::new(tcp::TcpHosts::open(sides, workload, transport, &poller)?)
    };
    let (mut ledger, mut ready) = (Ledger::new(workload, now()), Vec::new());
    let (mut origin, mut next_tick) = (None, now());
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
    Ok(Played { records: ledger.records, origin, length, overrun, drops, _hosts: hosts })
}
