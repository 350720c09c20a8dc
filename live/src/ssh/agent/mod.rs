//! The agent: what runs on each machine. It takes orders from standard input alone, and its process ends when that does.

mod player;
mod probes;
mod raw;
mod survey;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::io::{Poller, now};
use homafab_network::Error;
use nix::sys::eventfd::{EfdFlags, EventFd};
pub use player::{Player, Seat};
use probes::Prober;
pub(super) use raw::require_carriage;
pub(super) use survey::boot_id;

use super::line::{self, LONGEST_SILENCE, Watched};
use super::protocol::{Order, Report, VERSION};
use crate::namespace::Sandbox;
use crate::threads::SPIN;

/// An agent that has no core to itself polls only this long before it sleeps, which is about what waking costs.
const SHARED_SPIN: Duration = Duration::from_micros(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The poller's tokens.
const ORDERS: usize = 0;
const PROBES: usize = 1;
const TRAFFIC: usize = 2;

/// Makes the race that a job describes, and has the seat [take](Seat::take) it.
pub type Load<'a> = &'a dyn Fn(&str, Seat<'_>) -> Result<Player, Error>;

enum Phase {
    /// The transport is not running.
    Idle,
    /// Its connections must be up by this time.
    Connecting(Time),
    Playing,
}

struct Agent<'a> {
    load: Load<'a>,
    orders: Receiver<Order>,
    /// Readable when there may be orders.
    bell: Arc<EventFd>,
    reports: Sender<Report>,
    poller: Poller,
    prober: Option<Prober>,
    player: Option<Player>,
    phase: Phase,
}

/// Obeys the conductor. It returns only if it cannot start.
pub fn serve(load: Load<'_>) -> io::Result<()> {
    Sandbox::raise_file_limit();
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let ((order, orders), (reports, to_write), ring) = (mpsc::channel(), mpsc::channel(), Arc::clone(&bell));
    let poller = Poller::new(Duration::ZERO)?;
    poller.watch(&*bell, ORDERS)?;
    thread::spawn(move || line::write_all(&to_write, File::from(output)));
    thread::spawn(move || {
        let mut input = BufReader::new(Watched { pipe: File::from(input), longest_silence: LONGEST_SILENCE });
        while let Ok(next) = line::read(&mut input) {
            let _ = order.send(next);
            let _ = ring.write(1);
        }
        // Whatever the other threads are doing. All that we hold are sockets, which the kernel closes.
        std::process::exit(0);
    });

    let mut agent = Agent { load, orders, bell, reports, poller, prober: None, player: None, phase: Phase::Idle };
    agent.report(Report::Hello { version: VERSION.into() });
    let mut ready = Vec::new();
    let error = loop {
        if let Err(error) = agent.step(&mut ready) {
            break error;
        }
    };
    agent.report(Report::Failed(error.to_string()));
    // The sockets stay open until the conductor hangs up, so that no peer fails as well and takes the blame.
    loop {
        thread::park();
    }
}

fn too_early() -> io::Error {
    io::Error::other("an order came out of turn")
}

impl Agent<'_> {
    fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    fn step(&mut self, ready: &mut Vec<usize>) -> Result<(), Error> {
        let own = self.player.as_ref().and_then(Player::deadline);
        let deadline = match self.phase {
            Phase::Idle => None,
            Phase::Connecting(give_up) => Time::earliest(own, Some(give_up)),
            Phase::Playing => own,
        };
        self.poller.wait(deadline, ready)?;
        if let Some(prober) = self.prober.as_mut().filter(|_| ready.contains(&PROBES)) {
            prober.answer()?;
        }
        if ready.contains(&ORDERS) {
            let _ = self.bell.read();
            while let Ok(order) = self.orders.try_recv() {
                if let Some(answer) = self.obey(order)? {
                    self.report(answer);
                }
            }
        }
        let Some(player) = self.player.as_mut().filter(|_| !matches!(self.phase, Phase::Idle)) else { return Ok(()) };
        player.serve()?;
        let (sightings, is_ready) = (player.take_sightings(), player.is_ready());
        if let Some(sightings) = sightings {
            self.report(Report::Seen(sightings));
        }
        match self.phase {
            Phase::Connecting(_) if is_ready => {
                self.phase = Phase::Playing;
                self.report(Report::Done);
            }
            Phase::Connecting(give_up) if give_up <= now() => {
                return Err(io::Error::other("the connections did not come up: does a firewall drop them?").into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Replaces the poller with one that watches the orders and the probes, and not the traffic.
    fn poll_for(&mut self, spin: Duration) -> io::Result<()> {
        self.poller = Poller::new(spin)?;
        self.poller.watch(&*self.bell, ORDERS)?;
        self.poller.watch(self.prober.as_ref().ok_or_else(too_early)?, PROBES)
    }

    fn obey(&mut self, order: Order) -> Result<Option<Report>, Error> {
        let (prober, player) = (self.prober.as_mut().ok_or_else(too_early), self.player.as_mut().ok_or_else(too_early));
        Ok(match order {
            Order::Survey { host, addresses, interface } => {
                let prober = self.prober.insert(Prober::open(host, addresses, interface.as_deref())?);
                self.poller.watch(&*prober, PROBES)?;
                Some(Report::Survey(survey::survey(&prober.interface)?))
            }
            Order::Probe { mtu, priorities } => Some(Report::Paths(prober?.probe(mtu, priorities)?)),
            Order::Open { job, has_own_core } => match (self.load)(&job, Seat(prober?)) {
                Err(Error::Unavailable(obstacle)) => Some(Report::Unavailable(obstacle)),
                opened => {
                    self.player = Some(opened?);
                    self.poll_for(if has_own_core { SPIN } else { SHARED_SPIN })?;
                    Some(Report::Done)
                }
            },
            Order::Connect => {
                player?.watch(&self.poller, TRAFFIC)?;
                self.poller.take_stalls();
                self.phase = Phase::Connecting(now() + CONNECT_TIMEOUT);
                None
            }
            Order::TellTime => Some(Report::Time(now())),
            Order::CompareClocks => Some(Report::Offset(prober?.compare_clocks()?)),
            Order::Play(cues) => {
                player?.take_cues(cues, &mut self.poller);
                None
            }
            Order::Cutoffs(cutoffs) => {
                player?.set_cutoffs(cutoffs);
                None
            }
            Order::Finish => {
                let summary = player?.summary(&mut self.poller)?;
                self.phase = Phase::Idle;
                self.poll_for(SHARED_SPIN)?;
                Some(Report::Summary(summary))
            }
        })
    }
}
