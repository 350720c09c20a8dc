//! A switch's forwarding state in a topology: ECMP over every shortest path for IP, and one spanning tree for floods.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use homafab_base::{MacAddr, Port};
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Target};
use homafab_topology::{NextHop, SwitchId, SwitchPort, Topology};

use crate::controller::FLOOD_GROUP;
use crate::{Change, Controller, Error};

pub(crate) const DESTINATION_TABLES: [&str; 2] = ["ipv4_destinations", "ipv6_destinations"];
const ROUTE_TABLES: [&str; 2] = ["ipv4_routes", "ipv6_routes"];
/// How many values the `entropy` key has.
const ENTROPY: u128 = 1 << 16;
/// Up to this many NICs, each has a route and a MAC entry on every switch. Beyond it, routes are merged into prefixes,
/// and a switch knows only its own NICs' MAC addresses.
const MAX_HOST_ROUTES: usize = 256;

/// An address as a number, its width, and which of a pair of tables it belongs in.
fn key_of(address: IpAddr) -> (u128, u32, usize) {
    match address {
        IpAddr::V4(v4) => (v4.to_bits().into(), 32, 0),
        IpAddr::V6(v6) => (v6.to_bits(), 128, 1),
    }
}

/// The fewest prefixes that cover exactly the addresses from `first` to `last`, each with its length.
///
/// For 10.0.0.1 to 10.0.0.8 they are .1/32, .2/31, .4/30 and .8/32.
fn prefixes(first: u128, last: u128, width: u32) -> impl Iterator<Item = (u128, u32)> {
    let mut next = Some(first);
    std::iter::from_fn(move || {
        let start = next.filter(|start| *start <= last)?;
        let free_bits = start.trailing_zeros().min((last - start).saturating_add(1).ilog2());
        next = start.checked_add(1 << free_bits);
        Some((start, width - free_bits))
    })
}

fn mac_bits(mac: MacAddr) -> u128 {
    mac.octets().iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}

fn set_destination(id: u8, last_hop: bool) -> Action {
    Action::new("set_destination", [("id", id.into()), ("last_hop", last_hop.into())])
}

pub(crate) fn destination_entry(address: IpAddr, id: u8, last_hop: bool) -> Entry {
    let (value, _, table) = key_of(address);
    Entry::new(DESTINATION_TABLES[table], [("dst", Match::Exact(value))], set_destination(id, last_hop))
}

pub(crate) fn read_destination(entry: &Entry) -> Option<(IpAddr, (u8, bool))> {
    let Match::Exact(value) = entry.field("dst")? else { return None };
    let address: IpAddr = if entry.table == DESTINATION_TABLES[0] {
        Ipv4Addr::from_bits(value as u32).into()
    } else {
        Ipv6Addr::from_bits(value).into()
    };
    Some((address, (entry.param("id")? as u8, entry.param("last_hop")? != 0)))
}

/// How a switch reaches one NIC.
pub(crate) struct HostRoute {
    pub address: IpAddr,
    pub mac: MacAddr,
    /// Where the NIC is plugged in.
    pub at: SwitchPort,
    /// There is at least one.
    pub next_hops: Arc<[NextHop]>,
}

/// All that one switch has to know of the topology.
pub(crate) struct Forwarding<'a> {
    pub name: &'a str,
    pub mac: MacAddr,
    pub routes: Vec<HostRoute>,
    pub flood_ports: Vec<Port>,
    /// The NICs that are plugged into this switch, even those whose link is down.
    pub local: Vec<IpAddr>,
}

impl<'a> Forwarding<'a> {
    pub(crate) fn of(topology: &'a Topology, id: SwitchId) -> Result<Self, Error> {
        let Some(switch) = topology.switches().get(id.index()) else {
            return Err(Error::Limit(format!("the topology has no switch with the index {}", id.0)));
        };
        let routes = topology.routes(id).into_iter().map(|route| HostRoute {
            address: route.to.address,
            mac: route.to.mac,
            at: route.to.at,
            next_hops: route.next_hops,
        });
        let nics = topology.hosts().iter().flat_map(|host| &host.nics);
        Ok(Self {
            name: &switch.name,
            mac: id.mac(),
            routes: routes.collect(),
            flood_ports: topology.flood_ports(id),
            local: nics.filter(|nic| nic.at.switch == id).map(|nic| nic.address).collect(),
        })
    }

    /// The entries of the route, next-hop and MAC tables.
    fn entries(&self) -> Result<Vec<Entry>, Error> {
        let send_to = |hop: &NextHop| {
            let params = [("port", hop.port.0.into()), ("src_mac", mac_bits(self.mac)), ("dst_mac", mac_bits(hop.mac))];
            Action::new("route", params)
        };
        let mut ecmp_groups: BTreeMap<&[NextHop], u128> = BTreeMap::new();
        let mut entries = Vec::new();
        let is_large = self.routes.len() > MAX_HOST_ROUTES;
        let mut routes = Vec::from_iter(&self.routes);
        if is_large {
            routes.sort_by_key(|route| route.address);
        }
        let continues = |a: &&HostRoute, b: &&HostRoute| {
            let ((first, width, _), (second, same_width, _)) = (key_of(a.address), key_of(b.address));
            is_large
                && width == same_width
                && second.checked_sub(first) == Some(1)
                && (Arc::ptr_eq(&a.next_hops, &b.next_hops) || a.next_hops == b.next_hops)
        };
        for run in routes.chunk_by(continues) {
            let route = run[0];
            let action = if let [only] = *route.next_hops {
                send_to(&only)
            } else {
                let next_id = ecmp_groups.len() as u128 + 1;
                let id = *ecmp_groups.entry(&route.next_hops).or_insert(next_id);
                Action::new("route_to_group", [("id", id)])
            };
            let (first, width, table) = key_of(route.address);
            for (address, length) in prefixes(first, first + (run.len() as u128 - 1), width) {
                entries.push(Entry::new(
                    ROUTE_TABLES[table],
                    [("dst", Match::Prefix(address, length))],
                    action.clone(),
                ));
            }
            if !is_large || self.local.contains(&route.address) {
                let forward = Action::new("forward", [("port", route.next_hops[0].port.0.into())]);
                entries.push(Entry::new("macs", [("dst", Match::Exact(mac_bits(route.mac)))], forward));
            }
        }
        if ecmp_groups.len() > u8::MAX.into() {
            return Err(Error::Limit(format!("{} needs more than 255 sets of next hops", self.name)));
        }
        for (members, id) in ecmp_groups {
            // Each member takes an equal range of the entropy: with two, 0 to 32,767 and 32,768 to 65,535.
            let start = |index: usize| ENTROPY * index as u128 / members.len() as u128;
            for (index, hop) in members.iter().enumerate() {
                let key = [("group", Match::Exact(id)), ("entropy", Match::Range(start(index), start(index + 1) - 1))];
                entries.push(Entry::new("next_hops", key, send_to(hop)).with_priority(1));
            }
        }
        Ok(entries)
    }
}

impl<T: Target> Controller<T> {
    /// Makes this one switch of a topology: a route to every NIC over the links that are up, flooding, and a size
    /// histogram for each of the first 255 NICs that are plugged into it.
    pub fn program_routes(&mut self, topology: &Topology, switch: SwitchId) -> Result<Vec<Change>, Error> {
        self.program_forwarding(&Forwarding::of(topology, switch)?)
    }

    pub(crate) fn program_forwarding(&mut self, forwarding: &Forwarding<'_>) -> Result<Vec<Change>, Error> {
        let mut wanted = forwarding.entries()?;
        // A destination keeps the number that it has, since its cutoffs and counters are indexed by it.
        let known = self.destinations()?;
        for (address, (id, _)) in &known {
            wanted.push(destination_entry(*address, *id, forwarding.local.contains(address)));
        }
        let mut free = (1..=u8::MAX).filter(|id| known.values().all(|(taken, _)| taken != id));
        for address in forwarding.local.iter().filter(|address| !known.contains_key(address)) {
            wanted.push(destination_entry(*address, free.next().unwrap_or(0), true));
        }
        let replicas = forwarding.flood_ports.iter().map(|port| (port.0.into(), 0)).collect();
        let flood_group = MulticastGroup { id: FLOOD_GROUP, replicas };

        self.converge(|this| {
            let mut changes = Vec::from_iter(this.group_change(flood_group.clone())?);
            for table in ["next_hops", "macs"].into_iter().chain(ROUTE_TABLES).chain(DESTINATION_TABLES) {
                changes.extend(this.table_changes(table, &wanted)?);
            }
            for table in DESTINATION_TABLES {
                changes.extend(this.default_change(table, set_destination(0, false))?);
            }
            Ok(changes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_cover_a_range_and_nothing_else() {
        assert_eq!(Vec::from_iter(prefixes(1, 8, 32)), [(1, 32), (2, 31), (4, 30), (8, 32)]);
        assert_eq!(Vec::from_iter(prefixes(u128::MAX - 1, u128::MAX, 128)), [(u128::MAX - 1, 127)]);
        for (first, last) in (0..40).flat_map(|first| (first..40).map(move |last| (first, last))) {
            let covered = prefixes(first, last, 8).flat_map(|(start, length)| {
                assert_eq!(start % (1 << (8 - length)), 0);
                start..start + (1 << (8 - length))
            });
            assert!(covered.eq(first..=last), "{first} to {last}");
        }
    }
}
