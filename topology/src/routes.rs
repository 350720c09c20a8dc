//! Shortest paths over the links that are up, counted in hops.

use std::collections::VecDeque;
use std::sync::Arc;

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
    /// The first hop of every shortest path: an ECMP group, in the order of their links. There is at least one.
    pub next_hops: Arc<[NextHop]>,
}

/// How a breadth-first search came to a switch.
#[derive(Clone, Copy)]
pub(crate) struct Reached {
    pub hops: u32,
    /// The link by which it first did.
    by: Option<[SwitchPort; 2]>,
}

/// Some of a switch's links, as one bit for each.
#[derive(Clone, Copy, Default)]
struct HopSet([u64; (Port::MAX.0 as usize + 1).div_ceil(64)]);

impl HopSet {
    fn of(index: usize) -> Self {
        let mut set = Self::default();
        set.0[index / 64] = 1 << (index % 64);
        set
    }

    fn join(&mut self, other: Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word |= other;
        }
    }

    fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }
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
        let towards = self.next_hops_from(switch);
        let nics = self.hosts.iter().flat_map(|host| &host.nics).filter(|nic| self.link(nic.link).is_up);
        let routes = nics.filter_map(|to| {
            let next_hops = if to.at.switch == switch {
                Arc::from([NextHop { port: to.at.port, mac: to.mac }])
            } else {
                towards[to.at.switch.index()].clone()?
            };
            Some(Route { to, next_hops })
        });
        routes.collect()
    }

    /// For every other switch that `from` can reach, the first hop of each shortest path to it.
    ///
    /// It is one breadth-first search, in which a switch inherits the first hops of its neighbours that are nearer.
    fn next_hops_from(&self, from: SwitchId) -> Vec<Option<Arc<[NextHop]>>> {
        let mut first_hops: Vec<_> = self.neighbours(from).map(|(port, _, far)| (port, far.switch)).collect();
        first_hops.sort_by_key(|(port, _)| self.switches[from.index()].ports[port]);
        let mut found: Vec<Option<(u32, HopSet)>> = vec![None; self.switches.len()];
        found[from.index()] = Some((0, HopSet::default()));
        let mut frontier = VecDeque::new();
        let reach = |found: &mut [Option<(u32, HopSet)>], frontier: &mut VecDeque<_>, to: SwitchId, hops, by| {
            let (distance, set) = found[to.index()].get_or_insert_with(|| {
                frontier.push_back(to);
                (hops, HopSet::default())
            });
            if *distance == hops {
                set.join(by);
            }
        };
        for (index, (_, neighbour)) in first_hops.iter().enumerate() {
            reach(&mut found, &mut frontier, *neighbour, 1, HopSet::of(index));
        }
        while let Some(switch) = frontier.pop_front() {
            let Some((hops, set)) = found[switch.index()] else { continue };
            for (.., far) in self.neighbours(switch) {
                reach(&mut found, &mut frontier, far.switch, hops + 1, set);
            }
        }
        let group = |set: HopSet| {
            let members = first_hops.iter().enumerate().filter(|(index, _)| set.contains(*index));
            members.map(|(_, (port, neighbour))| NextHop { port: *port, mac: neighbour.mac() }).collect()
        };
        found.into_iter().map(|found| found.filter(|(hops, _)| *hops > 0).map(|(_, set)| group(set))).collect()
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
