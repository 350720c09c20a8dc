//! Switches, hosts and the cables between them.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::{MacAddr, Port};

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
        let [high, low] = (switch as u16).to_be_bytes();
        MacAddr(2, 1, 0, 0, high, low)
    }

    /// For each switch, its ports that lead to other switches, with their far ends.
    pub(crate) fn neighbours(&self) -> Vec<Vec<(Port, Attachment)>> {
        let mut neighbours = vec![Vec::new(); self.switches.len()];
        for [a, b] in &self.trunks {
            neighbours[a.switch].push((a.port, *b));
            neighbours[b.switch].push((b.port, *a));
        }
        neighbours
    }
}

/// Breadth first from `root`: each switch's distance, and the cable by which it was first reached.
pub(crate) fn explore(
    neighbours: &[Vec<(Port, Attachment)>],
    root: usize,
) -> Vec<Option<(u32, Option<[Attachment; 2]>)>> {
    let mut reached = vec![None; neighbours.len()];
    reached[root] = Some((0, None));
    let mut frontier = VecDeque::from([(root, 0)]);
    while let Some((switch, distance)) = frontier.pop_front() {
        for (port, far) in &neighbours[switch] {
            if reached[far.switch].is_none() {
                reached[far.switch] = Some((distance + 1, Some([Attachment { switch, port: *port }, *far])));
                frontier.push_back((far.switch, distance + 1));
            }
        }
    }
    reached
}
