//! The flat description of a network that version 0.1 offered. New code uses [`Topology`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::settings::SettingError;
use homafab_base::{BitRate, MacAddr, Port};
use homafab_p4runtime::Target;
use homafab_topology::{Builder, Hardware, Routing, SwitchId, SwitchPort, Topology};

use crate::routes::Forwarding;
use crate::{Change, Controller, Error};

/// One end of a cable, at a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment {
    /// The switch's index in [`Fabric::switches`].
    pub switch: usize,
    /// Its port.
    pub port: Port,
}

/// A host with one interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its name.
    pub name: String,
    /// Its address.
    pub address: IpAddr,
    /// Its MAC address.
    pub mac: MacAddr,
    /// Where it is plugged in.
    pub at: Attachment,
}

/// A network that the controller can route.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fabric {
    /// The switches' names.
    pub switches: Vec<String>,
    /// The hosts.
    pub hosts: Vec<Host>,
    /// The cables between switches.
    pub trunks: Vec<[Attachment; 2]>,
}

impl Fabric {
    /// Hosts `h1` to `hN` on ports 1 to N of switch `s1`.
    pub fn star(hosts: u16) -> Self {
        Self { switches: vec!["s1".into()], ..Self::leaf_spine(1, 0, hosts) }
    }

    /// Leaves `leaf1`... with hosts on their first ports, each joined once to every spine.
    ///
    /// Host n has the address 10.0.0.0 + n, and a MAC address of 02:00 followed by that.
    pub fn leaf_spine(leaves: u16, spines: u16, hosts_per_leaf: u16) -> Self {
        let at = |switch: u16, port: u16| Attachment { switch: switch.into(), port: Port(port) };
        let places = (0..leaves).flat_map(|leaf| (1..=hosts_per_leaf).map(move |port| at(leaf, port)));
        let host = |(number, at): (u32, _)| {
            let address = Ipv4Addr::from_bits(0x0A00_0000 + number);
            let [a, b, c, d] = address.octets();
            Host { name: format!("h{number}"), address: address.into(), mac: MacAddr(2, 0, a, b, c, d), at }
        };
        let uplinks =
            |leaf| (0..spines).map(move |spine| [at(leaf, hosts_per_leaf + 1 + spine), at(leaves + spine, leaf + 1)]);
        let names = |kind, count| (1..=count).map(move |number| format!("{kind}{number}"));
        Self {
            switches: names("leaf", leaves).chain(names("spine", spines)).collect(),
            hosts: (1..).zip(places).map(host).collect(),
            trunks: (0..leaves).flat_map(uplinks).collect(),
        }
    }

    /// The MAC address that a switch routes from, and that hosts may use as their gateway's.
    pub fn switch_mac(switch: usize) -> MacAddr {
        SwitchId(switch as u32).mac()
    }

    /// Reads the format of p4lang/tutorials. The error names what is wrong.
    pub fn from_tutorials(json: &str) -> Result<Self, String> {
        Topology::from_tutorials(json).map(|topology| Self::from(&topology)).map_err(|error| error.message)
    }

    /// The cabling alone, with one nameless NIC for each port that has hosts.
    ///
    /// A `Fabric` may repeat names and put several hosts on one port, which a `Topology` refuses.
    fn cabling(&self) -> Result<Topology, SettingError> {
        // Any rate will do, since all links have the same.
        let mut builder = Builder::new(Hardware::new(BitRate::from_mbps(1_000)));
        for index in 0..self.switches.len() {
            builder.add_switch(format!("switch {index}"));
        }
        let host_ports: BTreeSet<_> = self.hosts.iter().map(|host| host.at).collect();
        if let Some(at) =
            host_ports.iter().chain(self.trunks.as_flattened()).find(|at| at.switch >= self.switches.len())
        {
            return Err(SettingError::new(format!("a cable leads to switch {}, which the fabric lacks", at.switch)));
        }
        for (number, at) in (0..).zip(host_ports) {
            let host = builder.add_host(format!("host {number}"));
            builder.add_nic_at(host, Ipv4Addr::from_bits(number).into(), MacAddr::zero(), at.port(), builder.cable());
        }
        for trunk in &self.trunks {
            builder.join_at(trunk.map(Attachment::port), builder.cable());
        }
        builder.build()
    }
}

impl Attachment {
    fn of(at: SwitchPort) -> Self {
        Self { switch: at.switch.index(), port: at.port }
    }

    fn port(self) -> SwitchPort {
        SwitchPort { switch: SwitchId(self.switch as u32), port: self.port }
    }
}

impl From<&Topology> for Fabric {
    /// Keeps each host's first NIC, and every link between switches, whether it is up or down.
    fn from(topology: &Topology) -> Self {
        let hosts = topology.host_ids().zip(topology.hosts()).map(|(id, host)| {
            let nic = topology.nic(id);
            Host { name: host.name.clone(), address: nic.address, mac: nic.mac, at: Attachment::of(nic.at) }
        });
        Self {
            switches: topology.switches().iter().map(|switch| switch.name.clone()).collect(),
            hosts: hosts.collect(),
            trunks: topology.trunks().map(|(ends, _)| ends.map(Attachment::of)).collect(),
        }
    }
}

impl<T: Target> Controller<T> {
    /// As [`program_routes`](Self::program_routes), for the switch with that index in a fabric.
    pub fn route(&mut self, fabric: &Fabric, switch: usize) -> Result<Vec<Change>, Error> {
        let cabling = fabric.cabling().map_err(|error| Error::Limit(error.message))?;
        let mut forwarding = Forwarding::of(&cabling, &Routing::of(&cabling), SwitchId(switch as u32))?;
        let ports = cabling.host_ids().map(|host| cabling.nic(host).at);
        let by_port: BTreeMap<_, _> = ports.zip(forwarding.routes.drain(..)).collect();
        let routes = fabric.hosts.iter().map(|host| by_port[&host.at.port()].for_host(host.address, host.mac));
        forwarding.routes.extend(routes.filter(|route| !route.next_hops.is_empty()));
        forwarding.name.clone_from(&fabric.switches[switch]);
        self.program_forwarding(&forwarding)
    }
}
