//! The `ssh` backend: each host is a real machine, on which an agent plays that host's side of the transport.
//!
//! This process is the conductor. It keeps the one ledger, cues the agents over their SSH connections, and programs the
//! switches if the inventory names any. Each run has fresh agents, which change no setting and end with their input.

pub mod agent;
mod checks;
mod clocks;
mod conductor;
mod crew;
mod inventory;
mod line;
mod login;
mod protocol;
mod schedule;
mod verdict;

use std::io;
use std::sync::{Arc, mpsc};

use checks::Diagnosis;
use crew::Crew;
use homafab_base::{Faults, MacAddr};
use homafab_controller::Controller;
use homafab_network::{Error, Race, control};
use homafab_p4runtime::Client;
use homafab_results::{Findings, QueueTotals};
use homafab_topology::{HostId, Routing};
pub use inventory::{Inventory, Machine, Switch};
use login::Binary;
use protocol::{Order, Paths, Report, Survey};

use crate::namespace::Sandbox;
use crate::steering;
use crate::threads::Signals;

/// An inventory's machines.
pub struct Rack {
    inventory: Inventory,
    binary: Binary,
}

/// Agents that have started, on a network that has been programmed and probed.
struct Stage<'a> {
    crew: Crew<'a>,
    surveys: Vec<Survey>,
    controllers: Vec<Controller<Client>>,
    paths: Vec<Paths>,
    diagnosis: Diagnosis,
}

impl Rack {
    pub fn new(inventory: Inventory) -> io::Result<Self> {
        Sandbox::raise_file_limit();
        Ok(Self { inventory, binary: Binary::read()? })
    }

    /// Whether the inventory names switches to program.
    pub fn has_switches(&self) -> bool {
        !self.inventory.switches.is_empty()
    }

    /// Refuses a run that real machines cannot make, or that the inventory does not cover. It contacts nothing.
    pub fn check(&self, race: &Race<'_>) -> Result<(), Error> {
        let topology = &*race.topology;
        let problem = if race.faults != Faults::default() || !race.timeline.events.is_empty() {
            "the ssh backend cannot damage a real network: remove `faults` and `events`"
        } else if topology.hosts().iter().any(|host| host.nics.len() > 1) {
            "the ssh backend gives each host one interface, and this topology has hosts with several"
        } else if race.watch_interval.is_some() && !self.has_switches() {
            "the controller's closed loop needs `switches` in the inventory"
        } else {
            let machines = self.inventory.machines_of(topology)?;
            let nics: Vec<_> = machines.iter().map(|machine| (machine.address, MacAddr::zero())).collect();
            self.inventory.switches_of(topology)?;
            return inventory::readdress(topology, &nics, |at| self.inventory.port(topology, at)).map(drop);
        };
        Err(Error::Unsuited(problem.into()))
    }

    /// Does all that comes before a run. Returns the faults of the network that do not stop one.
    pub fn rehearse(&self, mut race: Race<'_>) -> Result<Vec<String>, Error> {
        let Diagnosis { dscp, ecn, .. } = self.prepare(&mut race)?.diagnosis;
        Ok(dscp.into_iter().chain(ecn).collect())
    }

    /// Also gives the race its real addresses and ports.
    fn prepare(&self, race: &mut Race<'_>) -> Result<Stage<'_>, Error> {
        let machines = self.inventory.machines_of(&race.topology)?;
        let mut crew = Crew::start(machines.clone(), &self.binary, self.inventory.ssh_config.as_deref())?;
        let survey = |index: usize| Order::Survey {
            host: HostId(index as u32),
            addresses: machines.iter().map(|machine| machine.address).collect(),
            interface: machines[index].interface.clone(),
        };
        let surveys = crew.ask(survey, |report| if let Report::Survey(it) = report { Some(it) } else { None })?;
        let mtu = race.path.mtu.max(race.needs.mtu);
        if let Some((index, survey)) = surveys.iter().enumerate().find(|(_, survey)| survey.mtu < mtu) {
            let cause = format!("{} has an MTU of {}, and the experiment's is {mtu}", survey.interface, survey.mtu);
            return Err(crew.blame(index, format!("{cause}: raise it, or set `topology.mtu`")).into());
        }

        let nics: Vec<_> = machines.iter().zip(&surveys).map(|(it, survey)| (it.address, survey.mac.into())).collect();
        let real = inventory::readdress(&race.topology, &nics, |at| self.inventory.port(&race.topology, at))?;
        race.routing = Arc::new(Routing::of(&real));
        race.topology = Arc::new(real);
        let connect = |switch: &Switch| {
            let named = |error| io::Error::other(format!("on the switch {}, {error}", switch.name));
            Client::connect(switch.client.clone()).map_err(named)
        };
        let clients = self.inventory.switches_of(&race.topology)?.into_iter().map(connect);
        let controllers = control::program(clients.collect::<io::Result<Vec<_>>>()?, race)?;

        let probe = |_| Order::Probe { mtu, priorities: race.path.priorities };
        let paths = crew.ask(probe, |report| if let Report::Paths(it) = report { Some(it) } else { None })?;
        let diagnosis = checks::diagnose(&machines, &paths, mtu);
        match diagnosis.obstacle {
            Some(obstacle) => Err(io::Error::other(obstacle).into()),
            None => Ok(Stage { crew, surveys, controllers, paths, diagnosis }),
        }
    }

    /// Runs one transport. `job` is what [`agent::serve`] makes the same race from.
    pub fn run(&self, mut race: Race<'_>, job: &str, progress: &mut dyn FnMut(f64)) -> Result<Findings, Error> {
        agent::require_carriage(&race.needs)?;
        let Stage { mut crew, surveys, mut controllers, paths, diagnosis } = self.prepare(&mut race)?;
        open(&mut crew, &surveys, job)?;

        let (race, signals) = (&race, &Signals::default());
        let earlier = control::count_queues(&mut controllers, &race.topology)?;
        let (played, steered) = std::thread::scope(|scope| {
            let ((advise, advice), (stop, stopped), controllers) = (mpsc::channel(), mpsc::channel(), &mut controllers);
            let steering = scope.spawn(move || steering::run(race, controllers, signals, &advise, &stopped));
            let played = conductor::play(race, &mut crew, signals, &advice, progress);
            drop(stop);
            Ok::<_, Error>((played?, crate::race::join(steering)?))
        })?;
        let queues = added(&earlier, &control::count_queues(&mut controllers, &race.topology)?);
        let pushes = steered.pushes.into_iter().map(|(at, decision)| (at - played.lead, decision)).collect();
        let mut findings =
            Findings { queues, pushes, ..verdict::conclude(&crew.machines, played, self.has_switches()) };
        findings.invalid_reasons.extend(diagnosis.handicaps(&race.needs));
        findings.fabric.incidents.extend(checks::tcp_differences(&crew.machines, &paths, &race.needs));
        Ok(findings)
    }
}

/// Has each agent make its side of the transport, and waits until their connections are up.
fn open(crew: &mut Crew<'_>, surveys: &[Survey], job: &str) -> Result<(), Error> {
    let own_boot_id = agent::boot_id()?;
    // An agent that polls takes a whole core, and SSH needs some of another.
    let has_own_core = |Survey { boot_id, cores, .. }: &Survey| {
        let agents = surveys.iter().filter(|other| other.boot_id == *boot_id).count();
        agents + usize::from(*boot_id == own_boot_id) < *cores
    };
    let order = |index: usize| Order::Open { job: job.into(), has_own_core: has_own_core(&surveys[index]) };
    let obstacles = crew.ask(order, |report| match report {
        Report::Done => Some(None),
        Report::Unavailable(obstacle) => Some(Some(obstacle)),
        _ => None,
    })?;
    if let Some((index, obstacle)) = obstacles.into_iter().enumerate().find_map(|(index, it)| Some((index, it?))) {
        return Err(Error::Unavailable(crew.blame(index, obstacle).to_string()));
    }
    crew.ask(|_| Order::Connect, |report| matches!(report, Report::Done).then_some(()))?;
    Ok(())
}

/// A real switch's counters go on from run to run.
fn added(earlier: &QueueTotals, later: &QueueTotals) -> QueueTotals {
    QueueTotals {
        marks: later.marks.saturating_sub(earlier.marks),
        trims: later.trims.saturating_sub(earlier.trims),
        level_bytes: std::array::from_fn(|level| later.level_bytes[level].saturating_sub(earlier.level_bytes[level])),
    }
}
