//! Makes a topology, and gives its NICs their addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::settings::SettingError;
use homafab_base::{MacAddr, Port};

use crate::graph::{
    Cable, End, Hardware, Host, HostId, Link, LinkId, Nic, Server, Switch, SwitchId, SwitchPort, Topology,
};

/// A topology in the making. Mistakes are reported by [`build`](Self::build).
#[derive(Debug)]
pub struct Builder {
    topology: Topology,
    servers: u32,
    mistake: Option<String>,
}

impl Builder {
    /// An empty network.
    pub fn new(hardware: Hardware) -> Self {
        let topology = Topology {
            hardware,
            hosts: Vec::new(),
            switches: Vec::new(),
            links: Vec::new(),
            by_address: BTreeMap::new(),
        };
        Self { topology, servers: 0, mistake: None }
    }

    /// The usual link: an experiment's `topology.link` and `topology.link_delay`.
    pub fn cable(&self) -> Cable {
        self.topology.hardware.cable
    }

    /// Adds a switch. Live backends name interfaces after it, so keep the name short.
    pub fn add_switch(&mut self, name: impl Into<String>) -> SwitchId {
        self.topology.switches.push(Switch { name: name.into(), ports: BTreeMap::new() });
        SwitchId(self.topology.switches.len() as u32 - 1)
    }

    /// Adds the next host, with one NIC and the usual link to a switch.
    pub fn add_host_on(&mut self, switch: SwitchId) -> HostId {
        self.add_host_with(switch, self.cable())
    }

    pub(crate) fn add_host_with(&mut self, switch: SwitchId, cable: Cable) -> HostId {
        let host = self.add_host(HostId(self.topology.hosts.len() as u32).to_string());
        self.add_nic(host, switch, cable);
        host
    }

    /// Adds a host that has no NIC yet.
    pub fn add_host(&mut self, name: impl Into<String>) -> HostId {
        self.topology.hosts.push(Host { name: name.into(), nics: Vec::new(), server: None });
        HostId(self.topology.hosts.len() as u32 - 1)
    }

    /// Makes these hosts the GPUs of one server.
    pub fn add_server(&mut self, gpus: impl IntoIterator<Item = HostId>, nvlink: Cable) {
        for gpu in gpus {
            self.topology.hosts[gpu.index()].server = Some(Server { number: self.servers, nvlink });
        }
        self.servers += 1;
    }

    /// Gives a host another NIC, on a switch's next port.
    ///
    /// NIC k, from 0, of host `hN` has the address 10.k.0.0 + N, and a MAC address of 02:00 followed by that.
    pub fn add_nic(&mut self, host: HostId, switch: SwitchId, cable: Cable) -> LinkId {
        let nic = self.topology.hosts[host.index()].nics.len() as u32;
        let address = Ipv4Addr::from_bits(0x0A00_0001 + (nic << 16) + host.0);
        let [a, b, c, d] = address.octets();
        self.add_nic_at(host, address.into(), MacAddr(2, 0, a, b, c, d), self.next_port(switch), cable)
    }

    /// The same for a NIC that has the addresses of the host's first, and so forms a bond with it.
    pub fn add_bonded_nic(&mut self, host: HostId, switch: SwitchId, cable: Cable) -> LinkId {
        match self.topology.hosts[host.index()].nics.first().copied() {
            Some(first) => self.add_nic_at(host, first.address, first.mac, self.next_port(switch), cable),
            None => self.add_nic(host, switch, cable),
        }
    }

    /// The same with addresses and a port of one's own.
    pub fn add_nic_at(&mut self, host: HostId, address: IpAddr, mac: MacAddr, at: SwitchPort, cable: Cable) -> LinkId {
        let nic = self.topology.hosts[host.index()].nics.len();
        let link = self.add_link([End::Nic { host, nic }, End::Port(at)], cable);
        self.topology.hosts[host.index()].nics.push(Nic { address, mac, link, at });
        let is_bonded = nic > 0 && self.topology.nic(host).address == address;
        if self.topology.by_address.insert(address, host).is_some() && !is_bonded {
            self.mistake.get_or_insert(format!("two NICs have the address {address}"));
        }
        link
    }

    /// Joins two switches, on the next port of each.
    pub fn join(&mut self, switches: [SwitchId; 2], cable: Cable) -> LinkId {
        self.join_at(switches.map(|switch| self.next_port(switch)), cable)
    }

    /// The same on ports of one's own.
    pub fn join_at(&mut self, ends: [SwitchPort; 2], cable: Cable) -> LinkId {
        self.add_link(ends.map(End::Port), cable)
    }

    /// Has a link start out down.
    pub fn take_down(&mut self, link: LinkId) {
        self.topology.set_up(link, false);
    }

    fn next_port(&self, switch: SwitchId) -> SwitchPort {
        let last = self.topology.switches[switch.index()].ports.keys().next_back();
        SwitchPort { switch, port: Port(last.map_or(1, |last| last.0.saturating_add(1))) }
    }

    fn add_link(&mut self, ends: [End; 2], cable: Cable) -> LinkId {
        let link = LinkId(self.topology.links.len() as u32);
        self.topology.links.push(Link { ends, cable, is_up: true });
        for end in ends {
            let End::Port(SwitchPort { switch, port }) = end else { continue };
            let switch = &mut self.topology.switches[switch.index()];
            if port > Port::MAX {
                self.mistake.get_or_insert(format!("{} would need more than its {} ports", switch.name, Port::MAX));
            } else if switch.ports.insert(port, link).is_some() {
                self.mistake.get_or_insert(format!("port {port} of {} is in two links", switch.name));
            }
        }
        link
    }

    /// The topology, or the first mistake that was made.
    pub fn build(self) -> Result<Topology, SettingError> {
        let Self { topology, mistake, .. } = self;
        if let Some(mistake) = mistake {
            return Err(SettingError::new(mistake));
        }
        if let Some(host) = topology.hosts.iter().find(|host| host.nics.is_empty()) {
            return Err(SettingError::new(format!("{} has no NIC", host.name)));
        }
        let mut seen = BTreeSet::new();
        let mut names = topology.hosts.iter().map(|host| &host.name).chain(topology.switches.iter().map(|it| &it.name));
        if let Some(name) = names.find(|name| !seen.insert(*name)) {
            return Err(SettingError::new(format!("two nodes are named {name:?}")));
        }
        Ok(topology)
    }
}
