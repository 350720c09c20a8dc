//! Every switch's routes: all shortest paths over the links that are up, counted in hops and weighted by capacity.
//!
//! A next hop's weight is what it can carry towards the destination's switch:
//!
//! ```text
//! weight = min(the link's rate, the sum of the next switch's own weights)
//! ```
//!
//! So where one of four spines has a 25 Gbit/s link to a leaf and the rest have 100, every leaf weighs that spine 1 to
//! the others' 4 for that leaf's hosts. Each hop leads nearer to the destination, so no route has a loop.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use homafab_base::{MacAddr, Port};

use crate::graph::{SwitchId, SwitchPort, Topology};

/// Where a switch may send a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct NextHop {
    /// The switch's own port.
    pub port: Port,
    /// The MAC address of what is at its far end.
    pub mac: MacAddr,
    /// Its share of the traffic, relative to the other next hops of its group.
    pub weight: u32,
}

/// How one switch reaches one address.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// The address of a NIC, or of a bond.
    pub address: IpAddr,
    /// Its MAC address.
    pub mac: MacAddr,
    /// Whether it is plugged into this switch.
    pub is_local: bool,
    /// An ECMP group, in the order of the links. It is empty if no path is left.
    pub next_hops: Arc<[NextHop]>,
}

impl Route {
    /// The same route to another address behind the same port.
    #[doc(hidden)]
    pub fn for_host(&self, address: IpAddr, mac: MacAddr) -> Self {
        let hop = |hop: &NextHop| if self.is_local { NextHop { mac, ..*hop } } else { *hop };
        Self { address, mac, is_local: self.is_local, next_hops: self.next_hops.iter().map(hop).collect() }
    }
}

/// For each switch, its next hops towards one set of switches.
type Towards = Vec<Arc<[NextHop]>>;

#[derive(Clone, Debug)]
struct Destination {
    address: IpAddr,
    mac: MacAddr,
    /// Where each of its NICs is plugged in, with the link's rate in bit/s, or 0 if that is down.
    ports: Vec<(SwitchPort, u64)>,
    /// An index into [`Routing::towards`]. Addresses on the same switches share one.
    class: usize,
}

/// The routes of a whole topology, as it was when they were computed.
#[derive(Clone, Debug)]
pub struct Routing {
    /// In the order of the hosts and their NICs.
    destinations: Vec<Destination>,
    by_address: BTreeMap<IpAddr, usize>,
    towards: Vec<Towards>,
    flood_ports: Vec<Vec<Port>>,
}

/// A working link from one switch to another.
#[derive(Clone, Copy)]
struct Trunk {
    port: Port,
    to: SwitchId,
    rate: f64,
    /// The sum over all the links between these two switches.
    bundle_rate: f64,
}

/// Each switch's, in the order of their links.
fn trunks(topology: &Topology) -> Vec<Vec<Trunk>> {
    let of = |switch: SwitchId| {
        let mut links: Vec<_> = topology.neighbours(switch).collect();
        links.sort_by_key(|(port, ..)| topology.switches[switch.index()].ports[port]);
        let mut bundles = BTreeMap::new();
        for (_, link, far) in &links {
            *bundles.entry(far.switch).or_insert(0.0) += link.cable.rate.bps() as f64;
        }
        let trunks = links.into_iter().map(|(port, link, far)| Trunk {
            port,
            to: far.switch,
            rate: link.cable.rate.bps() as f64,
            bundle_rate: bundles[&far.switch],
        });
        trunks.collect()
    };
    topology.switch_ids().map(of).collect()
}

/// Makes capacities weights, on a scale on which equal groups are equal whatever their rates.
fn weigh(hops: &[(Port, MacAddr, f64)]) -> impl Iterator<Item = NextHop> + Clone {
    const HEAVIEST: f64 = 65_536.0;
    let most = hops.iter().map(|(.., capacity)| *capacity).fold(0.0, f64::max);
    hops.iter().map(move |&(port, mac, capacity)| NextHop {
        port,
        mac,
        weight: (HEAVIEST * capacity / most).ceil() as u32,
    })
}

/// Searches breadth first from `roots`. A switch's group is often the one that it had `before`, and is then shared.
fn towards(trunks: &[Vec<Trunk>], roots: &BTreeSet<SwitchId>, before: Option<&Towards>) -> Towards {
    let mut groups: Towards = vec![Arc::from([]); trunks.len()];
    let (mut distances, mut capacities) = (vec![u32::MAX; trunks.len()], vec![f64::INFINITY; trunks.len()]);
    let (mut order, mut hops) = (Vec::from_iter(roots.iter().map(|root| root.index())), Vec::new());
    for root in &order {
        distances[*root] = 0;
    }
    let mut turn = 0;
    while let Some(&switch) = order.get(turn) {
        turn += 1;
        hops.clear();
        for trunk in &trunks[switch] {
            let next = trunk.to.index();
            if distances[next] == u32::MAX {
                distances[next] = distances[switch] + 1;
                order.push(next);
            } else if distances[next] < distances[switch] {
                let usable_share = (capacities[next] / trunk.bundle_rate).min(1.0);
                hops.push((trunk.port, trunk.to.mac(), trunk.rate * usable_share));
            }
        }
        if !hops.is_empty() {
            capacities[switch] = hops.iter().map(|(.., capacity)| capacity).sum();
            let same = before.map(|before| &before[switch]).filter(|group| weigh(&hops).eq(group.iter().copied()));
            groups[switch] = same.map_or_else(|| weigh(&hops).collect(), Arc::clone);
        }
    }
    groups
}

/// For each switch, its links in one spanning tree, so that a flood cannot loop, and then its hosts.
fn flood_ports(topology: &Topology) -> Vec<Vec<Port>> {
    let tree = topology.explore(topology.switch_ids().take(1)).into_iter().flatten().filter_map(|reached| reached.by);
    let hosts = topology.hosts.iter().flat_map(|host| &host.nics).map(|nic| nic.at);
    let mut ports = vec![Vec::new(); topology.switches.len()];
    for end in tree.flatten().chain(hosts) {
        ports[end.switch.index()].push(end.port);
    }
    ports
}

impl Routing {
    /// Computes every switch's routes.
    pub fn of(topology: &Topology) -> Self {
        let (mut destinations, mut by_address) = (Vec::new(), BTreeMap::new());
        for nic in topology.hosts.iter().flat_map(|host| &host.nics) {
            let index = *by_address.entry(nic.address).or_insert_with(|| {
                destinations.push(Destination { address: nic.address, mac: nic.mac, ports: Vec::new(), class: 0 });
                destinations.len() - 1
            });
            let link = topology.link(nic.link);
            destinations[index].ports.push((nic.at, if link.is_up { link.cable.rate.bps() } else { 0 }));
        }
        let (trunks, mut classes, mut all) = (trunks(topology), BTreeMap::new(), Vec::new());
        for destination in &mut destinations {
            let roots = destination.ports.iter().filter(|(_, rate)| *rate > 0).map(|(at, _)| at.switch).collect();
            destination.class = *classes.entry(roots).or_insert_with_key(|roots| {
                all.push(towards(&trunks, roots, all.last()));
                all.len() - 1
            });
        }
        Self { destinations, by_address, towards: all, flood_ports: flood_ports(topology) }
    }

    /// A switch's route to each address.
    pub fn routes(&self, switch: SwitchId) -> impl Iterator<Item = Route> {
        self.destinations.iter().map(move |Destination { address, mac, ports, class }| {
            let here = || ports.iter().filter(|(at, _)| at.switch == switch);
            let direct: Vec<_> =
                here().filter(|(_, rate)| *rate > 0).map(|(at, rate)| (at.port, *mac, *rate as f64)).collect();
            let next_hops = match direct.is_empty() {
                true => Arc::clone(&self.towards[*class][switch.index()]),
                false => weigh(&direct).collect(),
            };
            Route { address: *address, mac: *mac, is_local: here().next().is_some(), next_hops }
        })
    }

    /// The ports on which a switch floods: its links in one spanning tree, and its hosts.
    pub fn flood_ports(&self, switch: SwitchId) -> &[Port] {
        &self.flood_ports[switch.index()]
    }

    /// For each NIC with the address `from`, the rate in bit/s at which it can send to `to`. That is 0 without a path.
    #[doc(hidden)]
    pub fn ways_out(&self, from: IpAddr, to: IpAddr) -> Option<impl Iterator<Item = u64> + Clone> {
        let [from, to] = [from, to].map(|address| Some(&self.destinations[*self.by_address.get(&address)?]));
        let (from, to) = (from?, to?);
        let reaches = move |switch: SwitchId| {
            !self.towards[to.class][switch.index()].is_empty()
                || to.ports.iter().any(|(at, rate)| at.switch == switch && *rate > 0)
        };
        Some(from.ports.iter().map(move |(at, rate)| if reaches(at.switch) { *rate } else { 0 }))
    }

    /// Routes to install everywhere before those of `next`, so that no packet loops while switches change one by one.
    ///
    /// A switch keeps only the next hops that both have. While these go in, it uses a part of the old routes, which
    /// have no loop; while `next` goes in, a part of the new. One that had no route takes its new one at once, since no
    /// old route leads to it.
    pub fn on_the_way_to(&self, next: &Self) -> Self {
        let common = |(old, new): (&Arc<[NextHop]>, &Arc<[NextHop]>)| {
            let is_kept = |hop: &&NextHop| old.iter().any(|earlier| earlier.port == hop.port);
            if old.is_empty() || old == new { Arc::clone(new) } else { new.iter().filter(is_kept).copied().collect() }
        };
        let (mut destinations, mut classes, mut all) = (next.destinations.clone(), BTreeMap::new(), Vec::new());
        for (destination, old) in destinations.iter_mut().zip(&self.destinations) {
            let pair = (old.class, destination.class);
            destination.class = *classes.entry(pair).or_insert_with(|| {
                let mut groups: Towards = self.towards[pair.0].iter().zip(&next.towards[pair.1]).map(common).collect();
                // These delivered the packets themselves, so old routes do lead to them.
                for (at, _) in old.ports.iter().filter(|(_, rate)| *rate > 0) {
                    groups[at.switch.index()] = Arc::from([]);
                }
                all.push(groups);
                all.len() - 1
            });
        }
        Self { destinations, by_address: next.by_address.clone(), towards: all, flood_ports: next.flood_ports.clone() }
    }
}
