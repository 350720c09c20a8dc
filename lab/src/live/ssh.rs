//! The `ssh` backend: an agent on each of the user's own machines.

use std::io;
use std::sync::Arc;

use homafab_live::ssh::{Rack, agent};
use homafab_network::{Error, SwitchKind, Switches};
use homafab_results::Run;

use super::inventory;
use super::job::Job;
use crate::catalog::Catalog;
use crate::experiment::Experiment;
use crate::opening::{BackendFactory, Opening};
use crate::race::{Backend, Heat, Workload, fabric_help};

pub(crate) struct SshFactory;

struct Ssh {
    rack: Rack,
    switches: Switches,
}

impl BackendFactory for SshFactory {
    fn is_live(&self) -> bool {
        true
    }

    /// What it can run depends on the inventory, so `open` checks.
    fn check(&self, _: &Experiment, _: SwitchKind) -> Result<(), Error> {
        Ok(())
    }

    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Backend>, Error> {
        let unsuited = |problem: &str| Err(Error::Unsuited(problem.into()));
        let Opening { switches, simulation, real_hosts, .. } = opening;
        let Some(path) = real_hosts.inventory else {
            return unsuited("the ssh backend needs --inventory FILE, which says which machine each host is");
        };
        if simulation.threads > 1 {
            return unsuited("--threads splits a simulated run: add `--backend sim`, or leave it out");
        }
        if real_hosts.captures {
            return unsuited("the ssh backend has no --pcap: run tcpdump on the machines");
        }
        let rack = Rack::new(inventory::read(path).map_err(|error| Error::Unsuited(error.to_string()))?)?;
        let mut first = None;
        for experiment in real_hosts.experiments {
            let (workload, transport) = (Workload::new(experiment.clone()), experiment.transports()[0]);
            rack.check(&workload.race_elsewhere(transport, &switches, true)?)?;
            first.get_or_insert((workload, transport));
        }
        if let Some((workload, transport)) = first {
            for fault in rack.rehearse(workload.race_elsewhere(transport, &switches, true)?)? {
                (real_hosts.warn)(&fault);
            }
        }
        Ok(Box::new(Ssh { rack, switches }))
    }
}

impl Backend for Ssh {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let Heat { workload, transport, progress, .. } = heat;
        let job = Job::new(&workload.experiment, &self.switches, transport, false);
        let race = workload.race_elsewhere(transport, &self.switches, true)?;
        let help = match self.rack.has_switches() {
            true => fabric_help(&race, workload.experiment.network.best_times.is_multipath()),
            false => vec!["not known: the network was taken as it is".into()],
        };
        let ecn_threshold_bytes = race.needs.marking.map(|marking| marking.threshold.0);
        let findings = self.rack.run(race, &serde_json::to_string(&job).map_err(io::Error::from)?, progress)?;
        let mut run = workload.with_rules(|rules| Run::new(transport, help, rules, findings));
        run.ecn_threshold_bytes = ecn_threshold_bytes;
        Ok(run)
    }
}

/// Plays one host for the conductor at the other end of standard input and output.
pub(crate) fn serve_as_agent(catalog: &Arc<Catalog>) -> io::Result<()> {
    agent::serve(&|job, seat| {
        let (job, workload) = Job::read(catalog, job)?;
        seat.take(workload.race(job.transport, &job.switches, true)?)
    })
}
