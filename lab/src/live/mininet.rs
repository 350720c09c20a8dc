//! The `mininet` backend: the `homafab_mininet` package builds the network, and the lab plays in its hosts.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use homafab_base::io::Netlink;
use serde::Serialize;

use super::Sandbox;
use super::external::{self, Helper, SwitchSide};
use super::namespace::Namespace;
use super::wiring::HostSide;
use crate::experiment::Topology;
use crate::{Backend, Error, Heat, Run, Switches};

/// Debian's Mininet is for Debian's Python, which may not be the first on PATH.
const PYTHONS: [&str; 2] = ["python3", "/usr/bin/python3"];

/// Mininet, inside a network namespace that only this process holds.
pub struct Mininet {
    _sandbox: Sandbox,
    switches: Switches,
    python: &'static str,
    /// The name and the source of each module of the package.
    package: &'static [(&'static str, &'static str)],
}

#[derive(Serialize)]
struct Request<'a> {
    homafab: PathBuf,
    topology: &'a Topology,
    arguments: BTreeMap<&'a str, Vec<String>>,
}

impl Mininet {
    /// Finds a Python that has Mininet.
    pub fn probe() -> io::Result<&'static str> {
        let has_mininet = |python: &&str| {
            let status = Command::new(python).args(["-I", "-c", "import mininet.net"]).stderr(Stdio::null()).status();
            status.is_ok_and(|status| status.success())
        };
        let missing = || io::Error::other("no python3 has Mininet: install it with `sudo apt install mininet`");
        PYTHONS.into_iter().find(has_mininet).ok_or_else(missing)
    }

    /// `package` has the name and the source of each module of `homafab_mininet`.
    pub fn new(sandbox: Sandbox, switches: Switches, package: &'static [(&str, &str)]) -> io::Result<Self> {
        Ok(Self { _sandbox: sandbox, switches, python: Self::probe()?, package })
    }

    /// Builds the network. Returns the process of each host, by name.
    fn build(&self, request: &Request<'_>) -> io::Result<(Helper, BTreeMap<String, u32>)> {
        // Python has read the package by the time that it answers.
        let folder = tempfile::tempdir()?;
        let package = folder.path().join("homafab_mininet");
        std::fs::create_dir(&package)?;
        self.package.iter().try_for_each(|(name, source)| std::fs::write(package.join(name), source))?;
        let mut command = Command::new(self.python);
        let mut helper =
            Helper::start("Mininet", command.args(["-B", "-m", "homafab_mininet.lab"]).current_dir(&folder))?;
        helper.send(request)?;
        helper.receive().map(|pids| (helper, pids))
    }
}

impl Backend for Mininet {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        super::require(&heat.workload.experiment, heat.transport, false)?;
        Namespace::new()?.run(|| {
            Netlink::open()?.bring_up("lo")?;
            let experiment = &heat.workload.experiment;
            let fabric = experiment.topology.fabric();
            let arguments = |index: usize| external::arguments(experiment, self.switches.kind, index, index as u16);
            let (mut helper, pids) = self.build(&Request {
                homafab: std::env::current_exe()?,
                topology: &experiment.topology,
                arguments: fabric
                    .switches
                    .iter()
                    .enumerate()
                    .map(|(index, name)| (&**name, arguments(index)))
                    .collect(),
            })?;
            let mut hosts = Vec::new();
            for host in &fabric.hosts {
                let pid =
                    pids.get(&host.name).ok_or_else(|| io::Error::other(format!("Mininet has no {}", host.name)))?;
                hosts.push(HostSide::new(experiment, host, Namespace::of(*pid)?, format!("{}-eth0", host.name))?);
            }
            let side = |number| Namespace::current().map(|namespace| SwitchSide { namespace, number });
            let switches = (0..fabric.switches.len() as u16).map(side).collect::<io::Result<Vec<_>>>()?;
            let controllers =
                external::program(experiment, heat.transport, &self.switches, &switches, || helper.check())?;
            external::race(heat, hosts, &switches, controllers)
        })
    }
}
