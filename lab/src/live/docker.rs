//! The `docker` backend: a container for each host and switch, and one for the controller.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use homafab_live::Engine;
use homafab_live::{docker, limits};
use homafab_network::{Error, Switches};
use homafab_results::{Run, Transport};
use homafab_traces::Recording;
use homafab_transport::KernelTcp;
use homafab_workload::Distribution;
use serde::{Deserialize, Serialize};

use crate::builtin;
use crate::catalog::Catalog;
use crate::experiment::Experiment;
use crate::folder::Folder;
use crate::race::{Backend, Heat, Workload};

/// What the controller's container is sent: an experiment that needs no file, and what to do with it.
#[derive(Deserialize, Serialize)]
struct Job {
    experiment: String,
    sizes: Vec<Distribution>,
    #[serde(default)]
    recordings: Vec<Recording>,
    switches: Switches,
    transport: Transport,
    captures: bool,
}

impl Job {
    fn new(experiment: &Experiment, switches: &Switches, transport: Transport, captures: bool) -> Self {
        let sizes = experiment.traffic.iter().map(|entry| (*entry.sizes.distribution).clone()).collect();
        let recordings = experiment.traffic.iter().filter_map(|entry| entry.recording.as_deref().cloned()).collect();
        Self { experiment: experiment.to_file(), sizes, recordings, switches: switches.clone(), transport, captures }
    }

    fn read(catalog: &Arc<Catalog>, text: &str) -> io::Result<(Self, Workload)> {
        let mut job: Self = serde_json::from_str(text)?;
        let recordings = std::mem::take(&mut job.recordings);
        let experiment =
            Experiment::parse_with_sizes(catalog, &job.experiment, &job.sizes, recordings).map_err(io::Error::other)?;
        Ok((job, Workload::new(experiment)))
    }
}

/// Containers from an image of this very binary. Dropping it removes them and the image.
pub struct Docker {
    backend: docker::Docker,
    switches: Switches,
}

impl Docker {
    /// Removes what dead runs have left, and builds the images. `bmv2_image` must have `simple_switch_grpc`.
    pub fn new(engine: Engine, switches: Switches, bmv2_image: Option<&str>) -> io::Result<Self> {
        Ok(Self { backend: docker::Docker::new(engine, bmv2_image)?, switches })
    }
}

impl Backend for Docker {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let job = Job::new(heat.workload.experiment(), &self.switches, heat.transport, heat.capture.is_some());
        heat.run_with(&self.switches, true, |race, observer| self.backend.run(race, &job, observer))
    }
}

/// Writes `compose.yaml` and its build context. Every host runs `homafab serve` on port 4000.
pub fn write_compose_project(
    experiment: &Experiment,
    switches: &Switches,
    bmv2_image: Option<&str>,
    folder: &Folder,
) -> io::Result<()> {
    let job = serde_json::to_vec(&Job::new(experiment, switches, Transport::Homa, false))?;
    docker::write_compose_project(&experiment.network.graph, switches.kind, &job, bmv2_image, folder.path())
}

/// Runs the job on standard input, and reports on standard output. The process ends when its input does.
pub fn conduct_race() -> Result<(), Error> {
    conduct_race_with(&builtin::CATALOG)
}

pub(crate) fn conduct_race_with(catalog: &Arc<Catalog>) -> Result<(), Error> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let (job, workload) = Job::read(catalog, &line)?;
    let race = workload.race(job.transport, &job.switches, true)?;
    limits::check_open_files(&race, job.transport.name())?;
    docker::conduct_race(&race, job.captures)
}

/// Cables and programs a Compose project's containers, and leaves them to themselves.
pub fn conduct_standing(job: &Path) -> Result<(), Error> {
    conduct_standing_with(&builtin::CATALOG, job)
}

pub(crate) fn conduct_standing_with(catalog: &Arc<Catalog>, job: &Path) -> Result<(), Error> {
    let (job, workload) = Job::read(catalog, &std::fs::read_to_string(job)?)?;
    // Users may run TCP between the hosts, so it gets the settings that it would have in a race.
    let tcp = workload.experiment().build(Transport::Tcp, true)?.needs().kernel_tcp;
    let linux_default = KernelTcp::new(Duration::from_millis(200), false);
    docker::conduct_standing(&workload.race(job.transport, &job.switches, true)?, tcp.unwrap_or(linux_default))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_needs_none_of_its_traces_files() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("t.csv"), "start_us,src,dst,bytes\n7,h1,h2,300\n").unwrap();
        std::fs::write(folder.path().join("r.csv"), "TIMESTAMP,ContextTokens,GeneratedTokens\n0,1,2\n").unwrap();
        let text = "topology: { hosts: 4 }\ntraffic:\n\
                    - { pattern: trace, file: t.csv, hosts: 2, placement: random }\n\
                    - { pattern: incast, sizes: 1KB, rounds: 1 }\n\
                    - { pattern: inference, file: r.csv }";
        let here = Workload::new(Experiment::parse(text, &folder.path().join("e.yaml")).unwrap());
        drop(folder);
        let job = Job::new(here.experiment(), &Switches::default(), Transport::Homa, false);
        let (_, there) = Job::read(&builtin::CATALOG, &serde_json::to_string(&job).unwrap()).unwrap();
        assert_eq!(there, here);
        assert_eq!(there.programs.flows(), here.programs.flows());
    }
}
