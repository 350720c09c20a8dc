//! The `docker` backend: a container for each host and switch, and one for the controller.
//!
//! The containers have no Docker network. They share the controller's process namespace, so it can
//! find theirs and join them with veth pairs, and so they all end when it does.

mod compose;
mod engine;
mod image;
mod inside;
mod services;

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;

pub use compose::write_compose_project;
pub use engine::Engine;
use homafab_network::{Error, Observer, Race};
use homafab_results::Findings;
use inside::Report;
pub use inside::{conduct_race, conduct_standing};
use services::{CONTROLLER, Service};

use crate::external::Helper;
use crate::limits;

/// Containers from an image of this very binary. Dropping it removes them and the image.
pub struct Docker {
    engine: Engine,
    image: String,
    switch_image: String,
}

impl Docker {
    /// Removes what dead runs have left, and builds the images. `bmv2_image` must have `simple_switch_grpc`.
    pub fn new(engine: Engine, bmv2_image: Option<&str>) -> io::Result<Self> {
        engine.remove_abandoned()?;
        let mut this = Self { engine, image: String::new(), switch_image: String::new() };
        this.image = this.engine.build(None)?;
        this.switch_image = bmv2_image.map_or(Ok(this.image.clone()), |base| this.engine.build(Some(base)))?;
        Ok(this)
    }

    fn command(&self, service: &Service, options: &[&str]) -> Command {
        let mut command = self.engine.run(&service.name);
        command.args(options).args(service.capabilities.iter().map(|name| format!("--cap-add={name}")));
        command.args(service.sysctls.iter().map(|setting| format!("--sysctl={setting}")));
        command.arg(if service.is_switch { &self.switch_image } else { &self.image }).args(&service.command);
        command
    }

    fn conduct(&self, race: &Race<'_>, job: &impl serde::Serialize, observer: Observer<'_>) -> Result<Findings, Error> {
        let name = self.engine.container(CONTROLLER);
        let mut controller =
            Helper::start("the controller", &mut self.command(&Service::controller(&["race"]), &["-i"]))?;
        controller.send(job)?;
        loop {
            match controller.receive()? {
                Report::Waiting => {
                    let options = ["--detach", &format!("--pid=container:{name}")];
                    let nodes = Service::nodes(&race.topology, race.switches.kind, false);
                    nodes.iter().try_for_each(|node| engine::output(&mut self.command(node, &options)).map(drop))?;
                }
                Report::Progress(share) => (observer.progress)(share),
                Report::Done(findings) => {
                    observer.capture.map(|path| self.engine.copy_out(&name, inside::CAPTURE, path)).transpose()?;
                    return Ok(*findings);
                }
            }
        }
    }

    /// Runs one transport in fresh containers. The controller's is sent `job`, from which it must make the same race.
    pub fn run(&self, race: &Race<'_>, job: &impl serde::Serialize, observer: Observer<'_>) -> Result<Findings, Error> {
        limits::require_links(race, false)?;
        // The next transport's containers have the same names, so these must go after a panic too.
        let run = panic::catch_unwind(AssertUnwindSafe(|| self.conduct(race, job, observer)));
        self.engine.remove_containers();
        run.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.engine.remove_everything();
    }
}
