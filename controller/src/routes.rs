//! A switch's forwarding state in a fabric: every shortest path for IP, and one tree for floods.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use homafab_base::{MacAddr, Port};
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Target};

use crate::controller::FLOOD_GROUP;
use crate::fabric::explore;
use crate::{Change, Controller, Error, Fabric};

pub(crate) const DESTINATION_TABLES: [&str; 2] = ["ipv4_destinations", "ipv6_destinations"];
const ROUTE_TABLES: [&str; 2] = ["ipv4_routes", "ipv6_routes"];
/// How many values the `entropy` key has.
const ENTROPY: u128 = 1 << 16;

/// An address as a number, its width, and which of a pair of tables it belongs in.
fn key_of(address: IpAddr) -> (u128, u32, usize) {
    match address {
        IpAddr::V4(v4) => (v4.to_bits().into(), 32, 0),
        IpAddr::V6(v6) => (v6.to_bits(), 128, 1),
    }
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

/// The entries of the route, next-hop and MAC tables.
fn forwarding_entries(fabric: &Fabric, switch: usize) -> Result<Vec<Entry>, Error> {
    let neighbours = fabric.neighbours();
    let route = |(port, mac): (Port, MacAddr)| {
        let src_mac = mac_bits(Fabric::switch_mac(switch));
        Action::new("route", [("port", port.0.into()), ("src_mac", src_mac), ("dst_mac", mac_bits(mac))])
    };
    let mut ways_to = BTreeMap::new();
    let mut groups: BTreeMap<Vec<(Port, MacAddr)>, u128> = BTreeMap::new();
    let mut entries = Vec::new();
    for host in &fabric.hosts {
        let ways: &Vec<_> = ways_to.entry(host.at.switch).or_insert_with(|| {
            let reached = explore(&neighbours, host.at.switch);
            let distance = |switch: usize| reached[switch].map(|(distance, _)| distance);
            let closer = neighbours[switch].iter().filter(|(_, far)| distance(far.switch) < distance(switch));
            closer.map(|(port, far)| (*port, Fabric::switch_mac(far.switch))).collect()
        });
        let (action, port) = match ways.as_slice() {
            _ if host.at.switch == switch => (route((host.at.port, host.mac)), host.at.port),
            [] => continue,
            [only] => (route(*only), only.0),
            [first, ..] => {
                let next_id = groups.len() as u128 + 1;
                (Action::new("route_to_group", [("id", *groups.entry(ways.clone()).or_insert(next_id))]), first.0)
            }
        };
        let (address, width, table) = key_of(host.address);
        entries.push(Entry::new(ROUTE_TABLES[table], [("dst", Match::Prefix(address, width))], action));
        let forward = Action::new("forward", [("port", port.0.into())]);
        entries.push(Entry::new("macs", [("dst", Match::Exact(mac_bits(host.mac)))], forward));
    }
    if groups.len() > u8::MAX.into() {
        return Err(Error::Limit(format!("{} needs more than 255 sets of next hops", fabric.switches[switch])));
    }
    for (ways, id) in groups {
        let start = |index: usize| ENTROPY * index as u128 / ways.len() as u128;
        entries.extend(ways.iter().enumerate().map(|(index, way)| {
            let key = [("group", Match::Exact(id)), ("entropy", Match::Range(start(index), start(index + 1) - 1))];
            Entry::new("next_hops", key, route(*way)).with_priority(1)
        }));
    }
    Ok(entries)
}

/// The switch's hosts, and its cables in one spanning tree, so that a flood cannot loop.
fn flood_group(fabric: &Fabric, switch: usize) -> MulticastGroup {
    let tree = explore(&fabric.neighbours(), 0).into_iter().flatten().filter_map(|(_, cable)| cable).flatten();
    let ends = tree.chain(fabric.hosts.iter().map(|host| host.at)).filter(|end| end.switch == switch);
    MulticastGroup { id: FLOOD_GROUP, replicas: ends.map(|end| (end.port.0.into(), 0)).collect() }
}

impl<T: Target> Controller<T> {
    /// Makes this the switch with that index in a fabric: routes, flooding, and a size histogram for
    /// each of its own first 255 hosts.
    pub fn route(&mut self, fabric: &Fabric, switch: usize) -> Result<Vec<Change>, Error> {
        let mut wanted = forwarding_entries(fabric, switch)?;
        // A host keeps the number that it has, since cutoffs and counts hang on it.
        let known = self.destinations()?;
        let mut free = (1..=u8::MAX).filter(|id| known.values().all(|(taken, _)| taken != id));
        let is_local =
            |address: &IpAddr| fabric.hosts.iter().any(|host| host.address == *address && host.at.switch == switch);
        wanted.extend(known.iter().map(|(address, (id, _))| destination_entry(*address, *id, is_local(address))));
        let unnumbered =
            fabric.hosts.iter().filter(|host| host.at.switch == switch && !known.contains_key(&host.address));
        wanted.extend(unnumbered.map(|host| destination_entry(host.address, free.next().unwrap_or(0), true)));

        self.converge(|this| {
            let mut changes = Vec::from_iter(this.group_change(flood_group(fabric, switch))?);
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
