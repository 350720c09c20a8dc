//! The `docker` backend: a container for each host and switch, and one for the controller.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use homafab_live::Engine;
use homafab_live::{docker, limits};
use homafab_network::{Error, Switches};
use homafab_results::{Run, Transport};
use homafab_transport::KernelTcp;

use super::job::Job;
use crate::builtin;
use crate::catalog::Catalog;
use crate::experiment::Experiment;
use crate::folder::Folder;
use crate::race::{Backend, Heat};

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
