//! The numbers of the hosts that have cutoffs or a size histogram of their own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use homafab_p4runtime::{Action, Entry, Match, Target};

use crate::{Change, Controller, Error};

pub(crate) const DESTINATION_TABLES: [&str; 2] = ["ipv4_destinations", "ipv6_destinations"];

/// An address as a number, its width, and which of a pair of tables it belongs in.
pub(crate) fn key_of(address: IpAddr) -> (u128, u32, usize) {
    match address {
        IpAddr::V4(v4) => (v4.to_bits().into(), 32, 0),
        IpAddr::V6(v6) => (v6.to_bits(), 128, 1),
    }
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

impl<T: Target> Controller<T> {
    /// Makes the switch the last hop of these addresses and of no others. The first 255 get a size histogram each.
    #[doc(hidden)]
    pub fn set_last_hops(&mut self, local: &[IpAddr]) -> Result<Vec<Change>, Error> {
        // A destination keeps the number that it has, since its cutoffs and counters are indexed by it.
        let (known, mut wanted) = (self.destinations()?, Vec::new());
        for (address, (id, _)) in &known {
            wanted.push(destination_entry(*address, *id, local.contains(address)));
        }
        let mut free = (1..=u8::MAX).filter(|id| known.values().all(|(taken, _)| taken != id));
        for address in local.iter().filter(|address| !known.contains_key(address)) {
            wanted.push(destination_entry(*address, free.next().unwrap_or(0), true));
        }
        self.converge(|this| {
            let mut changes = Vec::new();
            for table in DESTINATION_TABLES {
                changes.extend(this.table_changes(table, &wanted)?);
                changes.extend(this.default_change(table, set_destination(0, false))?);
            }
            Ok(changes)
        })
    }
}
