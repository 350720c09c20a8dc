//! A switch's forwarding state in a topology: weighted ECMP over every shortest path, and one spanning tree for floods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use homafab_base::{MacAddr, Port};
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Target};
use homafab_topology::{NextHop, Route, Routing, SwitchId, Topology};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::controller::FLOOD_GROUP;
use crate::destinations::key_of;
use crate::program::ECMP_SALT;
use crate::reconcile::difference;
use crate::{Change, Controller, Error};

const ROUTE_TABLES: [&str; 2] = ["ipv4_routes", "ipv6_routes"];
/// How many values the `entropy` key has.
const ENTROPY: u128 = 1 << 16;
/// Up to this many NICs, each has a route and a MAC entry on every switch. Beyond it, routes are merged into prefixes,
/// and a switch knows only its own NICs' MAC addresses.
const MAX_HOST_ROUTES: usize = 256;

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

/// All that one switch has to know of the topology.
#[derive(PartialEq)]
#[doc(hidden)]
pub struct Forwarding {
    pub(crate) name: String,
    switch: SwitchId,
    pub(crate) routes: Vec<Route>,
    flood_ports: Vec<Port>,
}

/// The members of an ECMP group, each with the first and the last entropy value that it takes.
type Group = BTreeMap<(u128, u128), Action>;

/// The groups that these entries of `next_hops` make up, by id.
fn groups_of(entries: &[Entry]) -> BTreeMap<u128, Group> {
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for entry in entries {
        // P4Runtime leaves out a range that covers every value.
        let range =
            if let Some(Match::Range(low, high)) = entry.field("entropy") { (low, high) } else { (0, ENTROPY - 1) };
        if let Some(Match::Exact(id)) = entry.field("group") {
            groups.entry(id).or_default().insert(range, entry.action.clone());
        }
    }
    groups
}

impl Forwarding {
    pub fn of(topology: &Topology, routing: &Routing, switch: SwitchId) -> Result<Self, Error> {
        let Some(found) = topology.switches().get(switch.index()) else {
            return Err(Error::Limit(format!("the topology has no switch with the index {}", switch.0)));
        };
        let (routes, flood_ports) = (routing.routes(switch).collect(), routing.flood_ports(switch).into());
        Ok(Self { name: found.name.clone(), switch, routes, flood_ports })
    }

    /// The addresses that are plugged into this switch, even those whose link is down.
    pub fn local(&self) -> Vec<std::net::IpAddr> {
        self.routes.iter().filter(|route| route.is_local).map(|route| route.address).collect()
    }

    fn send_to(&self, hop: &NextHop) -> Action {
        let (src_mac, dst_mac) = (mac_bits(self.switch.mac()), mac_bits(hop.mac));
        Action::new("route", [("port", hop.port.0.into()), ("src_mac", src_mac), ("dst_mac", dst_mac)])
    }

    /// Each member takes a range in proportion to its weight: with weights of 3 and 1, up to 49,151 and from 49,152.
    fn group(&self, members: &[NextHop]) -> Group {
        let total: u128 = members.iter().map(|hop| u128::from(hop.weight)).sum();
        let (mut group, mut sum, mut start) = (Group::new(), 0, 0);
        for (index, hop) in members.iter().enumerate() {
            sum += u128::from(hop.weight);
            // However light a member is, it keeps one value.
            let end = (ENTROPY * sum / total).clamp(start + 1, ENTROPY - (members.len() - 1 - index) as u128);
            group.insert((start, end - 1), self.send_to(hop));
            start = end;
        }
        group
    }

    /// Numbers the ECMP groups. One that is installed keeps its id, and a new one takes an id that no route uses.
    fn number_groups(&self, installed: &BTreeMap<u128, Group>) -> Result<BTreeMap<&[NextHop], (u128, Group)>, Error> {
        let (mut numbered, mut new, mut seen) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for run in self.routes.chunk_by(|a, b| Arc::ptr_eq(&a.next_hops, &b.next_hops)) {
            let members = &*run[0].next_hops;
            if members.len() > 1 && seen.insert(members) {
                let group = self.group(members);
                match installed.iter().find(|(_, present)| **present == group) {
                    Some((id, _)) => drop(numbered.insert(members, (*id, group))),
                    None => new.push((members, group)),
                }
            }
        }
        let kept: BTreeSet<_> = numbered.values().map(|(id, _)| *id).collect();
        let unused = (1..=u8::MAX.into()).filter(|id| !installed.contains_key(id));
        let mut ids = unused.chain(installed.keys().copied().filter(|id| *id != 0 && !kept.contains(id)));
        for (members, group) in new {
            let too_many = || Error::Limit(format!("{} needs more than 255 sets of next hops", self.name));
            numbered.insert(members, (ids.next().ok_or_else(too_many)?, group));
        }
        Ok(numbered)
    }

    /// The entries of the route, next-hop and MAC tables, for a switch that has these groups.
    fn entries(&self, installed: &BTreeMap<u128, Group>) -> Result<Vec<Entry>, Error> {
        let (groups, mut entries) = (self.number_groups(installed)?, Vec::new());
        let is_large = self.routes.len() > MAX_HOST_ROUTES;
        let mut routes = Vec::from_iter(&self.routes);
        if is_large {
            routes.sort_by_key(|route| route.address);
        }
        let continues = |a: &&Route, b: &&Route| {
            let ((first, width, _), (second, same_width, _)) = (key_of(a.address), key_of(b.address));
            is_large
                && width == same_width
                && second.checked_sub(first) == Some(1)
                && (Arc::ptr_eq(&a.next_hops, &b.next_hops) || a.next_hops == b.next_hops)
        };
        for run in routes.chunk_by(continues) {
            let route = run[0];
            let action = match &*route.next_hops {
                // With no entry, its packets would be flooded.
                [] => Action::new("drop", []),
                [only] => self.send_to(only),
                members => Action::new("route_to_group", [("id", groups[members].0)]),
            };
            let (first, width, table) = key_of(route.address);
            for (address, length) in prefixes(first, first + (run.len() as u128 - 1), width) {
                entries.push(Entry::new(
                    ROUTE_TABLES[table],
                    [("dst", Match::Prefix(address, length))],
                    action.clone(),
                ));
            }
            if !is_large || route.is_local {
                let forward = |hop: &NextHop| Action::new("forward", [("port", hop.port.0.into())]);
                let action = route.next_hops.first().map_or(action, forward);
                entries.push(Entry::new("macs", [("dst", Match::Exact(mac_bits(route.mac)))], action));
            }
        }
        for (id, group) in groups.into_values() {
            for ((low, high), action) in group {
                let key = [("group", Match::Exact(id)), ("entropy", Match::Range(low, high))];
                entries.push(Entry::new("next_hops", key, action).with_priority(1));
            }
        }
        Ok(entries)
    }
}

impl<T: Target> Controller<T> {
    /// Makes this one switch of a topology: a route to every NIC over the links that are up, flooding, its own ECMP
    /// salt, and a size histogram for each of the first 255 NICs that are plugged into it.
    pub fn program_routes(&mut self, topology: &Topology, switch: SwitchId) -> Result<Vec<Change>, Error> {
        self.program_forwarding(&Forwarding::of(topology, &Routing::of(topology), switch)?)
    }

    pub(crate) fn program_forwarding(&mut self, forwarding: &Forwarding) -> Result<Vec<Change>, Error> {
        let routes = self.set_routes(forwarding)?;
        Ok([routes, self.set_last_hops(&forwarding.local())?, self.set_salt(forwarding.switch, 0)?].concat())
    }

    /// Changes the routes under traffic: a new group is whole before a route leads to it, and old entries go last.
    #[doc(hidden)]
    pub fn set_routes(&mut self, forwarding: &Forwarding) -> Result<Vec<Change>, Error> {
        let replicas = forwarding.flood_ports.iter().map(|port| (port.0.into(), 0)).collect();
        let flood_group = MulticastGroup { id: FLOOD_GROUP, replicas };
        self.converge(|this| {
            let next_hops = this.entries("next_hops")?;
            let wanted = forwarding.entries(&groups_of(&next_hops))?;
            let mut changes = Vec::from_iter(this.group_change(flood_group.clone())?);
            changes.extend(difference(&next_hops, wanted.iter().filter(|entry| entry.table == "next_hops")));
            for table in ["macs"].into_iter().chain(ROUTE_TABLES) {
                changes.extend(this.table_changes(table, &wanted)?);
            }
            let (mut deletions, mut changes): (Vec<_>, Vec<_>) = changes.into_iter().partition(Change::is_deletion);
            // Routes go before the groups that they lead to.
            deletions.reverse();
            changes.extend(deletions);
            Ok(changes)
        })
    }

    /// Gives the switch an ECMP hash of its own, which follows from `seed`. A program with no salt is left as it is.
    #[doc(hidden)]
    pub fn set_salt(&mut self, switch: SwitchId, seed: u64) -> Result<Vec<Change>, Error> {
        if self.schema.table(ECMP_SALT).is_err() {
            return Ok(Vec::new());
        }
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(switch.0.into());
        let action = Action::new("set_salt", [("salt", (rng.random::<u32>() | 1).into())]);
        self.converge(|this| Ok(Vec::from_iter(this.default_change(ECMP_SALT, action.clone())?)))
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
