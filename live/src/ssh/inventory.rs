//! Which machine each of an experiment's hosts is, and where its switches are.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use homafab_base::{MacAddr, Port};
use homafab_network::Error;
use homafab_p4runtime::ClientOptions;
use homafab_topology::{Builder, End, SwitchPort, Topology};

/// The user's machines and switches. Names in it match a topology's whatever their case.
pub struct Inventory {
    pub machines: Vec<Machine>,
    /// With none, the network is taken as it is.
    pub switches: Vec<Switch>,
    /// In place of `~/.ssh/config`.
    pub ssh_config: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// The host that it plays, such as `h1`.
    pub host: String,
    /// What `ssh` is given, such as `alice@node0`.
    pub destination: String,
    /// Where the experiment's traffic goes.
    pub address: Ipv4Addr,
    /// The default is the one that has the address.
    pub interface: Option<String>,
    /// A `homafab` that is on the machine already. Without it, this program is copied there.
    pub binary: Option<String>,
    pub uses_sudo: bool,
}

pub struct Switch {
    pub name: String,
    pub client: ClientOptions,
    /// For each neighbour, the port of each link to it. Without these, ports are numbered as in the topology.
    pub ports: BTreeMap<String, Vec<Port>>,
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.host, self.destination)
    }
}

impl Inventory {
    /// Each is an `ssh` process and two threads on the conductor, and probes every other.
    pub const MAX_MACHINES: usize = 256;

    /// The machine of each of a topology's hosts. The inventory may have more.
    pub(super) fn machines_of(&self, topology: &Topology) -> Result<Vec<&Machine>, Error> {
        let find = |host: &homafab_topology::Host| {
            let found = self.machines.iter().find(|machine| machine.host.eq_ignore_ascii_case(&host.name));
            let missing = || format!("the experiment has a host {}, and the inventory's `hosts` has none", host.name);
            found.ok_or_else(|| Error::Unsuited(missing()))
        };
        topology.hosts().iter().map(find).collect()
    }

    /// The entry of each of a topology's switches, or none at all.
    pub(super) fn switches_of(&self, topology: &Topology) -> Result<Vec<&Switch>, Error> {
        let find = |switch: &homafab_topology::Switch| {
            let found = self.switches.iter().find(|entry| entry.name.eq_ignore_ascii_case(&switch.name));
            found.ok_or_else(|| {
                Error::Unsuited(format!(
                    "the experiment has a switch {}, and the inventory's `switches` has none: name every switch, or none",
                    switch.name
                ))
            })
        };
        if self.switches.is_empty() { Ok(Vec::new()) } else { topology.switches().iter().map(find).collect() }
    }

    /// The real number of a port.
    pub(super) fn port(&self, topology: &Topology, at: SwitchPort) -> Result<Port, Error> {
        let name = &topology.switches()[at.switch.index()].name;
        let entry = self.switches.iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
        let Some(ports) = entry.map(|entry| &entry.ports).filter(|ports| !ports.is_empty()) else { return Ok(at.port) };
        let neighbours: Vec<_> =
            topology.ports(at.switch).map(|(port, _, far)| (port, topology.name_of(far))).collect();
        let neighbour = neighbours.iter().find(|(port, _)| *port == at.port).map_or("", |(_, far)| far);
        let earlier = neighbours.iter().filter(|(port, far)| *far == neighbour && *port < at.port).count();
        let given = ports.iter().find(|(key, _)| key.eq_ignore_ascii_case(neighbour));
        given.and_then(|(_, ports)| ports.get(earlier).copied()).ok_or_else(|| {
            Error::Unsuited(format!("the inventory's `ports` of {name} must have one for each link to {neighbour}"))
        })
    }
}

/// The same topology, with each host's real IP and MAC address and each switch's real ports.
pub(super) fn readdress(
    topology: &Topology,
    nics: &[(Ipv4Addr, MacAddr)],
    port: impl Fn(SwitchPort) -> Result<Port, Error>,
) -> Result<Topology, Error> {
    let mut builder = Builder::new(topology.hardware());
    for switch in topology.switches() {
        builder.add_switch(&switch.name);
    }
    for host in topology.hosts() {
        builder.add_host(&host.name);
    }
    let real = |at: SwitchPort| port(at).map(|port| SwitchPort { port, ..at });
    for link in topology.links() {
        let id = match link.ends {
            [End::Nic { host, .. }, End::Port(at)] => {
                let (address, mac) = nics[host.index()];
                builder.add_nic_at(host, address.into(), mac, real(at)?, link.cable)
            }
            [End::Port(a), End::Port(b)] => builder.join_at([real(a)?, real(b)?], link.cable),
            [_, End::Nic { .. }] => unreachable!("a link's NIC comes first"),
        };
        if !link.is_up {
            builder.take_down(id);
        }
    }
    builder.build().map_err(|error| Error::Unsuited(error.to_string()))
}
