//! What can be reached over the links that are up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use homafab_base::Port;

use crate::graph::{End, HostId, Link, SwitchId, SwitchPort, Topology};

/// How a breadth-first search came to a switch.
#[derive(Clone, Copy)]
pub(crate) struct Reached {
    pub hops: u32,
    /// The link by which it first did.
    pub by: Option<[SwitchPort; 2]>,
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

    /// The capacity of the hosts' links over that of the thinnest tier above them, and at least 1.
    ///
    /// It is 4 where leaves have 16 hosts and 4 uplinks of the same rate.
    pub fn oversubscription(&self) -> f64 {
        let nics = || self.hosts.iter().flat_map(|host| &host.nics);
        let tiers = self.explore(nics().map(|nic| nic.at.switch));
        let mut capacities = BTreeMap::<u32, f64>::new();
        for (ends, link) in self.trunks() {
            if let [Some(a), Some(b)] = ends.map(|end| tiers[end.switch.index()]) {
                *capacities.entry(a.hops.min(b.hops)).or_default() += link.cable.rate.bps() as f64;
            }
        }
        let of_hosts: f64 = nics().map(|nic| self.link(nic.link).cable.rate.bps() as f64).sum();
        capacities.values().map(|capacity| of_hosts / capacity).fold(1.0, f64::max)
    }

    /// A switch that no working links join to the first, if there is one.
    pub fn isolated_switch(&self) -> Option<SwitchId> {
        let reached = self.explore(self.switch_ids().take(1));
        self.switch_ids().find(|switch| reached[switch.index()].is_none())
    }

    /// The smallest set of hosts that has no path to some others, and those others. `None` if all can reach all.
    pub fn partition(&self) -> Option<[Vec<HostId>; 2]> {
        // An island is a set of switches that reach each other. It is known by its first.
        let mut islands = vec![None; self.switches.len()];
        for first in self.switch_ids() {
            if islands[first.index()].is_none() {
                for (island, reached) in islands.iter_mut().zip(self.explore([first])) {
                    *island = island.or(reached.map(|_| first));
                }
            }
        }
        let mut groups: BTreeMap<BTreeSet<SwitchId>, Vec<HostId>> = BTreeMap::new();
        for (id, host) in self.host_ids().zip(&self.hosts) {
            let working = host.nics.iter().filter(|nic| self.link(nic.link).is_up);
            groups.entry(working.filter_map(|nic| islands[nic.at.switch.index()]).collect()).or_default().push(id);
        }
        let cut_off = groups.iter().filter_map(|(own, hosts)| {
            let apart = groups.iter().filter(|(theirs, _)| *theirs != own && theirs.is_disjoint(own));
            let others: BTreeSet<_> = apart.flat_map(|(_, hosts)| hosts.iter().copied()).collect();
            // Hosts with no working link are one group, and cannot reach each other either.
            let is_everyone = own.is_empty() && others.is_empty();
            let others = if is_everyone { hosts.clone() } else { Vec::from_iter(others) };
            (!others.is_empty()).then(|| [hosts.clone(), others])
        });
        cut_off.min_by_key(|[hosts, _]| (hosts.len(), hosts[0]))
    }
}
