//! The `mininet` backend: the `homafab_mininet` package builds the network, and the lab plays in its hosts.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use homafab_base::io::Netlink;
use homafab_network::{Error, Observer, Race};
use homafab_results::Findings;
use homafab_topology::{End, SwitchId};
use serde::Serialize;

use crate::external::{self, Helper, SwitchSide};
use crate::namespace::{Namespace, Sandbox};
use crate::wiring::HostSide;
use crate::{limits, monitor};

/// Debian's Mininet is for Debian's Python, which may not be the first on PATH.
const PYTHONS: [&str; 2] = ["python3", "/usr/bin/python3"];

/// Mininet ends processes by name, so it must see only its own. They also all end when it does, however it does.
const APART: [&str; 5] = ["--pid", "--mount", "--mount-proc", "--fork", "--kill-child"];

/// Mininet, inside network, PID and mount namespaces of the run's own.
pub struct Mininet {
    _sandbox: Sandbox,
    python: &'static str,
    /// The name and the source of each module of the package.
    package: &'static [(&'static str, &'static str)],
}

/// What `homafab_mininet.lab` builds.
#[derive(Serialize)]
struct Request<'a> {
    homafab: PathBuf,
    hosts: Vec<&'a str>,
    /// The arguments of each switch, by name.
    switches: BTreeMap<&'a str, Vec<String>>,
    /// Each end is a node's name and its port. A host's is 0.
    links: Vec<[(&'a str, u16); 2]>,
}

impl<'a> Request<'a> {
    fn new(race: &'a Race<'_>) -> io::Result<Self> {
        let topology = &*race.topology;
        let switch = |id: SwitchId| {
            (&*topology.switches()[id.index()].name, external::arguments(topology, race.switches.kind, id, id.0 as u16))
        };
        let end = |end| (topology.name_of(end), if let End::Port(at) = end { at.port.0 } else { 0 });
        Ok(Self {
            homafab: std::env::current_exe()?,
            hosts: topology.hosts().iter().map(|host| &*host.name).collect(),
            switches: topology.switch_ids().map(switch).collect(),
            links: topology.links().iter().map(|link| link.ends.map(end)).collect(),
        })
    }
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
    pub fn new(sandbox: Sandbox, package: &'static [(&str, &str)]) -> io::Result<Self> {
        Ok(Self { _sandbox: sandbox, python: Self::probe()?, package })
    }

    /// Builds the network. Returns the process of each host, by name, as Mininet's PID namespace numbers it.
    fn build(&self, request: &Request<'_>) -> io::Result<(Helper, BTreeMap<String, u32>)> {
        // Python has read the package by the time that it answers.
        let folder = tempfile::tempdir()?;
        let package = folder.path().join("homafab_mininet");
        std::fs::create_dir(&package)?;
        self.package.iter().try_for_each(|(name, source)| std::fs::write(package.join(name), source))?;
        let mut command = Command::new("unshare");
        command.args(APART).args([self.python, "-B", "-m", "homafab_mininet.lab"]).current_dir(&folder);
        let mut helper = Helper::start("Mininet", &mut command)?;
        helper.send(request)?;
        helper.receive().map(|pids| (helper, pids))
    }

    /// Runs one transport on a fresh network.
    pub fn run(&self, race: &Race<'_>, observer: Observer<'_>) -> Result<Findings, Error> {
        limits::require_links(race, false)?;
        Namespace::new()?.run(|| {
            Netlink::open()?.bring_up("lo")?;
            let (topology, mut hosts) = (&race.topology, Vec::new());
            let (mut helper, pids) = self.build(&Request::new(race)?)?;
            for (id, host) in topology.host_ids().zip(topology.hosts()) {
                let pid =
                    pids.get(&host.name).ok_or_else(|| io::Error::other(format!("Mininet has no {}", host.name)))?;
                let interface = format!("{}-eth0", host.name);
                let namespace = Namespace::as_seen_by(helper.id(), *pid)?;
                hosts.push(HostSide::new(topology, id, race.needs.kernel_tcp, namespace, interface)?);
            }
            let side =
                |id: SwitchId| Namespace::current().map(|namespace| SwitchSide { namespace, number: id.0 as u16 });
            let switches = topology.switch_ids().map(side).collect::<io::Result<Vec<_>>>()?;
            let controllers = external::program(race, &switches, || helper.check())?;
            monitor::race(race, observer, hosts, &switches, controllers)
        })
    }
}
