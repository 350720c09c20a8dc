//! Deals the hosts and the switches out among the threads, and finds how far each kind of node can run on its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use homafab_network::Wire;
use homafab_topology::{End, HostId, Link, SwitchId, Topology};

/// Which partition has a node, and where in that partition's list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub partition: u16,
    pub index: u32,
}

/// A [`Wire`], as the event loop follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub to: Place,
    pub is_to_host: bool,
    /// The port of the switch that it leads to.
    pub port: u16,
    /// Of the frames that reach a node in one nanosecond, those by the wire with the lowest rank are taken first.
    pub rank: u16,
    /// Nanoseconds until the node acts on the frame.
    pub delay: u64,
}

/// The least delay, in nanoseconds, of each kind of wire: what a node does now is felt no sooner at the far end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookahead {
    pub host_to_switch: u64,
    pub switch_to_switch: u64,
    pub switch_to_host: u64,
}

pub(crate) struct Layout<'a> {
    topology: &'a Topology,
    pub partitions: usize,
    pub hosts: Vec<Place>,
    pub switches: Vec<Place>,
    /// For each switch and port number, the rank of the wire that comes in there.
    ranks: Vec<Vec<u16>>,
}

fn places(partitions: usize, partition_of: impl Iterator<Item = usize>) -> Vec<Place> {
    let mut counts = vec![0; partitions];
    let place = |partition: usize| {
        counts[partition] += 1;
        Place { partition: partition as u16, index: counts[partition] - 1 }
    };
    partition_of.map(place).collect()
}

/// Ranks a switch's incoming wires: the longest first, since its frame left earliest, and then by the sender.
fn ranks(topology: &Topology, switch: SwitchId) -> Vec<u16> {
    let sender = |far: End| match far {
        End::Port(at) => (false, at.switch.index(), usize::from(at.port.0)),
        End::Nic { host, nic } => (true, host.index(), nic),
    };
    let mut ports: Vec<_> =
        topology.ports(switch).map(|(port, link, far)| (Reverse(link.cable.delay), sender(far), port.0)).collect();
    ports.sort();
    let mut ranks = vec![0; ports.iter().map(|(.., port)| usize::from(*port) + 1).max().unwrap_or(0)];
    for (rank, (.., port)) in (0..).zip(ports) {
        ranks[usize::from(port)] = rank;
    }
    ranks
}

impl<'a> Layout<'a> {
    /// Switches are dealt out in turn. A host goes with its switch, unless that would leave a thread without hosts.
    pub(crate) fn new(topology: &'a Topology, threads: usize) -> Self {
        let partitions = threads.clamp(1, topology.hosts().len().clamp(1, u16::MAX.into()));
        let beside_switch = |host: HostId| topology.nic(host).at.switch.index() % partitions;
        let is_even = topology.host_ids().map(beside_switch).collect::<BTreeSet<_>>().len() == partitions;
        let of_host = |host: HostId| if is_even { beside_switch(host) } else { host.index() % partitions };
        Self {
            topology,
            partitions,
            hosts: places(partitions, topology.host_ids().map(of_host)),
            switches: places(partitions, topology.switch_ids().map(|switch| switch.index() % partitions)),
            ranks: topology.switch_ids().map(|switch| ranks(topology, switch)).collect(),
        }
    }

    pub(crate) fn has_one_wire_per_host(&self) -> bool {
        self.topology.hosts().iter().all(|host| host.nics.len() == 1)
    }

    pub(crate) fn route(&self, wire: Wire) -> Route {
        match wire.to {
            End::Port(at) => Route {
                to: self.switches[at.switch.index()],
                is_to_host: false,
                port: at.port.0,
                rank: self.ranks[at.switch.index()][usize::from(at.port.0)],
                delay: wire.delay.as_nanos() as u64,
            },
            End::Nic { host, nic } => Route {
                to: self.hosts[host.index()],
                is_to_host: true,
                port: 0,
                rank: nic as u16,
                delay: (wire.delay + self.topology.hardware().host_delay).as_nanos() as u64,
            },
        }
    }

    pub(crate) fn lookahead(&self) -> Lookahead {
        let mut least = Lookahead { host_to_switch: u64::MAX, switch_to_switch: u64::MAX, switch_to_host: u64::MAX };
        let both_ways = |link: &'a Link| [(link, link.ends[0], link.ends[1]), (link, link.ends[1], link.ends[0])];
        for (link, from, to) in self.topology.links().iter().flat_map(both_ways) {
            let wire = Wire::of(self.topology, link, to);
            let kind = match (from, to) {
                (End::Nic { .. }, _) => &mut least.host_to_switch,
                (_, End::Nic { .. }) => &mut least.switch_to_host,
                (End::Port(_), End::Port(_)) => &mut least.switch_to_switch,
            };
            *kind = self.route(wire).delay.min(*kind);
        }
        least
    }
}
