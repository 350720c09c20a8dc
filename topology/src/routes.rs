//! Shortest paths over the links that are up, counted in hops.

use std::collections::{BTreeMap, VecDeque};

use homafab_base::{MacAddr, Port};

use crate::graph::{End, Link, Nic, SwitchId, SwitchPort, Topology};

/// Where a switch may send a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct NextHop {
    /// The switch's own port.
    pub port: Port,
    /// The MAC address of what is at its far end.
    pub mac: MacAddr,
}

/// How one switch reaches one NIC.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route<'a> {
    /// The NIC.
    pub to: &'a Nic,
    /// The first hop of every shortest path: an ECMP group. There is at least one.
    pub next_hops: Vec<NextHop>,
}

/// How a breadth-first search came to a switch.
#[derive(Clone, Copy)]
pub(crate) struct Reached {
    pub hops: u32,
    /// The link by which it first did.
    by: Option<[SwitchPort; 2]>,
}

impl Topology {
    /// A switch's working links to other switches: its own port, the link, and the far end.
    pub(crate) fn neighbours(&self, switch: SwitchId) -> impl Iterator<Item = (Port, &Link, SwitchPort)> {
        self.ports(switch).filter_map(|(port, link, far)| match far {
            End::Port(far) if link.is_up => Some((port, link, far)),
            _ => None,
        })
    }

    /// Searches breadth first from several switches at once.
    pub(crate) fn explore(&self, roots: impl IntoIterator<Item = SwitchId>) -> Vec<Option<Reached>> {
        let (mut reached, mut frontier) = (vec![None; self.switches.len()], VecDeque::new());
        for root in roots {
            reached[root.index()] = Some(Reached { hops: 0, by: None });
            frontier.push_back((root, 0));
        }
        while let Some((switch, hops)) = frontier.pop_front() {
            for (port, _, far) in self.neighbours(switch) {
                if reached[far.switch.index()].is_none() {
                    reached[far.switch.index()] =
                        Some(Reached { hops: hops + 1, by: Some([SwitchPort { switch, port }, far]) });
                    frontier.push_back((far.switch, hops + 1));
                }
            }
        }
        reached
    }

    /// A switch's route to each NIC that it can reach.
    pub fn routes(&self, switch: SwitchId) -> Vec<Route<'_>> {
        let mut towards = BTreeMap::new();
        let mut routes = Vec::new();
        for to in self.hosts.iter().flat_map(|host| &host.nics).filter(|nic| self.link(nic.link).is_up) {
            let next_hops = if to.at.switch == switch {
                vec![NextHop { port: to.at.port, mac: to.mac }]
            } else {
                towards.entry(to.at.switch).or_insert_with(|| self.next_hops(switch, to.at.switch)).clone()
            };
            if !next_hops.is_empty() {
                routes.push(Route { to, next_hops });
            }
        }
        routes
    }

    fn next_hops(&self, from: SwitchId, to: SwitchId) -> Vec<NextHop> {
        let reached = self.explore([to]);
        let hops = |switch: SwitchId| reached[switch.index()].map(|reached| reached.hops);
        let closer = self.neighbours(from).filter(|(.., far)| hops(far.switch) < hops(from));
        closer.map(|(port, _, far)| NextHop { port, mac: far.switch.mac() }).collect()
    }

    /// The ports on which a switch floods: its links in one spanning tree, so that a flood cannot loop, and its hosts.
    pub fn flood_ports(&self, switch: SwitchId) -> Vec<Port> {
        let tree = self.explore([SwitchId(0)]).into_iter().flatten().filter_map(|reached| reached.by).flatten();
        let hosts = self.hosts.iter().flat_map(|host| &host.nics).map(|nic| nic.at);
        tree.chain(hosts).filter(|end| end.switch == switch).map(|end| end.port).collect()
    }

    /// A switch that no working links join to the first, if there is one.
    pub fn isolated_switch(&self) -> Option<SwitchId> {
        let reached = self.explore(self.switch_ids().take(1));
        self.switch_ids().find(|switch| reached[switch.index()].is_none())
    }
}
