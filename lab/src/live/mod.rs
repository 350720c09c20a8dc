//! The live backends: real packets between network namespaces, whoever made those, or between real machines.

pub mod docker;
mod inventory;
mod job;
pub(crate) mod ssh;

use std::io;

use homafab_live::limits;
use homafab_network::{Error, SwitchKind, Switches};
use homafab_results::{Run, Transport};
use homafab_switch::live::Bmv2;

use crate::catalog::BackendKind;
use crate::experiment::Experiment;
use crate::opening::{BackendFactory, Opening};
use crate::race::{Backend, Heat, Workload};

/// Proof that this process may make network namespaces.
#[derive(Debug)]
pub struct Sandbox(homafab_live::Sandbox);

impl Sandbox {
    /// Moves this thread to an empty network namespace, inside a user namespace if it lacks the privilege.
    ///
    /// Call it before any other thread starts: Linux lets only a lone thread enter a user namespace.
    pub fn enter() -> Result<Self, Error> {
        homafab_live::Sandbox::enter().map(Self)
    }

    /// Whether the privilege comes from a user namespace.
    pub fn is_user_namespace(&self) -> bool {
        self.0.is_user_namespace()
    }

    /// Why this machine cannot run a built-in transport, if it cannot.
    pub fn obstacle(&self, transport: Transport) -> Option<String> {
        const ANY: &str = "topology: { hosts: 2 }\ntraffic: [{ pattern: incast, sizes: 1, rounds: 1 }]";
        let experiment = Experiment::parse(ANY, "".as_ref()).expect("it is a valid experiment");
        experiment.build(transport, true).map_or_else(|error| Some(error.to_string()), |built| built.obstacle())
    }

    /// Sets up the hosts as a run would. Returns why they have no shaper, if they have none.
    pub fn try_wiring(&self, experiment: &Experiment) -> Result<Option<io::Error>, Error> {
        let (workload, switches) = (Workload::new(experiment.clone()), Switches::default());
        homafab_live::netns::try_wiring(&self.0, &workload.race(Transport::Tcp, &switches, true)?)
    }
}

/// Namespaces and veth pairs that only this process holds.
pub struct Netns {
    /// The privilege to make them.
    pub sandbox: Sandbox,
    /// The switches between them.
    pub switches: Switches,
}

impl Backend for Netns {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        heat.run_with(&self.switches, true, |race, observer| homafab_live::netns::run(&self.sandbox.0, race, observer))
    }
}

/// Mininet, inside a network namespace that only this process holds.
pub struct Mininet {
    backend: homafab_live::mininet::Mininet,
    switches: Switches,
}

impl Mininet {
    /// Finds a Python that has Mininet.
    pub fn probe() -> io::Result<&'static str> {
        homafab_live::mininet::Mininet::probe()
    }

    /// `package` has the name and the source of each module of `homafab_mininet`.
    pub fn new(sandbox: Sandbox, switches: Switches, package: &'static [(&str, &str)]) -> io::Result<Self> {
        Ok(Self { backend: homafab_live::mininet::Mininet::new(sandbox.0, package)?, switches })
    }
}

impl Backend for Mininet {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        heat.run_with(&self.switches, true, |race, observer| self.backend.run(race, observer))
    }
}

/// The built-in live backends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LiveFactory {
    Netns,
    Mininet,
    Docker,
}

impl LiveFactory {
    pub(crate) const ALL: [Self; 3] = [Self::Netns, Self::Mininet, Self::Docker];

    pub(crate) fn kind(self) -> BackendKind {
        match self {
            Self::Netns => BackendKind::Netns,
            Self::Mininet => BackendKind::Mininet,
            Self::Docker => BackendKind::Docker,
        }
    }
}

impl BackendFactory for LiveFactory {
    fn is_live(&self) -> bool {
        true
    }

    fn check(&self, experiment: &Experiment, switch: SwitchKind) -> Result<(), Error> {
        let is_in_process = (*self, switch) == (Self::Netns, SwitchKind::Embedded);
        limits::check_network(&experiment.network.graph, experiment.faults, self.kind().name(), is_in_process)?;
        if switch == SwitchKind::Bmv2 {
            limits::check_bmv2(&experiment.network.graph, &experiment.timeline)?;
        }
        if !is_in_process && experiment.network.is_mtu_given {
            let cause = "`topology.mtu` needs the embedded switch on the netns backend, or `--backend sim`";
            return Err(Error::Unsuited(cause.into()));
        }
        // A container has a limit of its own, which is checked inside it.
        if *self == Self::Docker {
            return Ok(());
        }
        let (workload, switches) = (Workload::new(experiment.clone()), Switches::default());
        for transport in experiment.transports() {
            match workload.race(*transport, &switches, true) {
                // It will be skipped.
                Err(Error::Unavailable(_)) => {}
                race => limits::check_open_files(&race?, transport.name())?,
            }
        }
        Ok(())
    }

    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Backend>, Error> {
        let Opening { switches, bmv2_image, mininet_package, on_signal, simulation, .. } = opening;
        if simulation.threads > 1 {
            return Err(Error::Unsuited(
                "--threads splits a simulated run: add `--backend sim`, or leave it out".into(),
            ));
        }
        if *self != Self::Docker && switches.kind == SwitchKind::Bmv2 {
            Bmv2::probe()?;
        }
        Ok(match self {
            Self::Netns => Box::new(Netns { sandbox: Sandbox::enter()?, switches }),
            Self::Mininet => Box::new(Mininet::new(Sandbox::enter()?, switches, mininet_package)?),
            Self::Docker => {
                // Namespaces go when their process does, but containers and images would stay.
                let engine = docker::Engine::connect()?;
                let ours = engine.clone();
                // An image that is still being built could not be removed.
                let _building = on_signal(Box::new(move || ours.remove_everything()))?;
                Box::new(docker::Docker::new(engine, switches, bmv2_image)?)
            }
        })
    }
}
