//! Cutoffs on a switch, changed so that no packet meets a half-written table.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use homafab_base::{Cutoffs, Level};
use homafab_p4runtime::{Action, Entry, Match, Target};

use crate::destinations::{DESTINATION_TABLES, destination_entry, read_destination};
use crate::reconcile::difference;
use crate::{Change, Controller, Error};

/// The `length` key saturates here.
const MAX_LENGTH_KEY: u32 = (1 << 20) - 1;
const TABLES: [&str; 2] = ["cutoffs", "destination_cutoffs"];
const SET_PLAN_WITH_LIMIT: &str = "set_plan_with_limit";

/// The cutoffs that a switch applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Policy {
    /// For destinations that have none of their own. Without any, packets keep their senders' levels.
    pub default: Option<Cutoffs>,
    /// For single hosts.
    pub destinations: BTreeMap<IpAddr, Cutoffs>,
    /// For senders that leave a DATA header's `incoming` zero, as Linux Homa does since START_MSG: the longest message
    /// that takes the cutoffs. With `None`, all their DATA keeps its sender's level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsched_bytes: Option<u32>,
}

impl Policy {
    /// The same cutoffs for every destination, with no [`unsched_bytes`](Self::unsched_bytes) yet.
    pub fn uniform(cutoffs: Cutoffs) -> Self {
        Self { default: Some(cutoffs), ..Self::default() }
    }

    /// The cutoffs that apply to a host, or with `None` to those that have no entry.
    pub fn cutoffs_for(&self, destination: Option<IpAddr>) -> Option<Cutoffs> {
        destination.and_then(|address| self.destinations.get(&address)).copied().or(self.default)
    }

    /// The top level in use, which control packets get.
    fn top_level(&self) -> Level {
        let all = self.default.iter().chain(self.destinations.values());
        all.map(|cutoffs| cutoffs.level_for(1)).max().unwrap_or(Level::HIGHEST)
    }

    fn entries(&self, bank: u128, ids: &BTreeMap<IpAddr, u8>) -> Vec<Entry> {
        let shared = self.default.iter().map(|cutoffs| (None, cutoffs));
        let own = self.destinations.iter().map(|(address, cutoffs)| (ids.get(address), cutoffs));
        let rows =
            shared.chain(own).flat_map(|(id, cutoffs)| cutoffs.ranges().into_iter().map(move |range| (id, range)));
        rows.map(|(id, (level, lengths))| {
            let length = Match::Range((*lengths.start()).into(), (*lengths.end()).min(MAX_LENGTH_KEY).into());
            let destination = id.map(|id| ("destination", Match::Exact((*id).into())));
            let fields = [("bank", Match::Exact(bank)), ("length", length)].into_iter().chain(destination);
            let action = Action::new("set_level", [("level", level.get().into())]);
            Entry::new(TABLES[usize::from(id.is_some())], fields, action).with_priority(1)
        })
        .collect()
    }
}

/// The cutoffs that some entries of one bank and one destination stand for.
fn cutoffs_in<'a>(entries: impl Iterator<Item = &'a Entry>) -> Option<Cutoffs> {
    let mut cutoffs = None;
    for entry in entries {
        let level = Level::saturating(entry.param("level")? as usize).index();
        let Cutoffs(limits) = cutoffs.get_or_insert(Cutoffs([0; Level::COUNT]));
        match entry.field("length") {
            Some(Match::Range(_, end)) if end < MAX_LENGTH_KEY.into() => limits[level] = end as u32,
            _ => limits[..=level].fill(Cutoffs::UNBOUNDED),
        }
    }
    cutoffs
}

/// Both banks, as they are on the switch.
struct Banks {
    plan: Entry,
    active_bank: u128,
    active: Vec<Entry>,
    idle: Vec<Entry>,
    /// Each tracked host's number. Zero shares the entries of all other hosts.
    ids: BTreeMap<IpAddr, u8>,
}

fn set_plan(bank: u128, top: Level) -> Action {
    Action::new("set_plan", [("bank", bank), ("top_level", top.get().into())])
}

impl<T: Target> Controller<T> {
    /// Whether the switch's program can apply [`Policy::unsched_bytes`]. A push to an older one leaves that out.
    pub fn has_unscheduled_limit(&self) -> bool {
        self.schema.table("plan").is_ok_and(|plan| plan.actions.iter().any(|action| action.name == SET_PLAN_WITH_LIMIT))
    }

    fn plan_entry(&self, bank: u128, policy: &Policy) -> Entry {
        let top = policy.top_level();
        let action = match policy.unsched_bytes {
            Some(limit) if self.has_unscheduled_limit() => Action::new(
                SET_PLAN_WITH_LIMIT,
                [("bank", bank), ("top_level", top.get().into()), ("scheduled_from", limit.saturating_add(1).into())],
            ),
            _ => set_plan(bank, top),
        };
        Entry::default_of("plan", action)
    }

    /// In place of any cutoffs: tells a new switch only which level is the top one.
    #[doc(hidden)]
    pub fn set_top_level(&mut self, top: Level) -> Result<Vec<Change>, Error> {
        self.converge(|this| Ok(Vec::from_iter(this.default_change("plan", set_plan(0, top))?)))
    }

    /// The number of each host in the destination tables, and whether this is its last hop.
    pub(crate) fn destinations(&mut self) -> Result<BTreeMap<IpAddr, (u8, bool)>, Error> {
        let mut destinations = BTreeMap::new();
        for table in DESTINATION_TABLES {
            destinations.extend(self.entries(table)?.iter().filter_map(read_destination));
        }
        Ok(destinations)
    }

    fn banks(&mut self) -> Result<Banks, Error> {
        let plan = self.default_action("plan")?;
        let active_bank = plan.param("bank").unwrap_or(0);
        let entries = [self.entries(TABLES[0])?, self.entries(TABLES[1])?].concat();
        let (active, idle) =
            entries.into_iter().partition(|entry| entry.field("bank") == Some(Match::Exact(active_bank)));
        let ids = self.destinations()?.into_iter().map(|(address, (id, _))| (address, id)).collect();
        Ok(Banks { plan, active_bank, active, idle, ids })
    }

    /// The cutoffs that are in force.
    pub fn policy(&mut self) -> Result<Policy, Error> {
        let Banks { plan, active, ids, .. } = self.banks()?;
        let of = |id: Option<Match>| cutoffs_in(active.iter().filter(|entry| entry.field("destination") == id));
        let own = ids.iter().filter_map(|(address, id)| Some((*address, of(Some(Match::Exact((*id).into())))?)));
        let unsched_bytes = plan.param("scheduled_from").and_then(|length| (length as u32).checked_sub(1));
        Ok(Policy { default: of(None), destinations: own.collect(), unsched_bytes })
    }

    /// Gives hosts their own number, and so their own size histogram, unless they have one.
    pub fn track(&mut self, hosts: &[IpAddr]) -> Result<Vec<Change>, Error> {
        self.converge(|this| this.banks()?.number(hosts.iter()))
    }

    /// Puts a policy in force with one write, after filling the idle bank and reading it back.
    ///
    /// If this is cut short at any point, either the old or the new policy is in force, whole. The
    /// next push removes what was left over.
    pub fn push(&mut self, policy: &Policy) -> Result<Vec<Change>, Error> {
        let mut banks = self.banks()?;
        let mut changes = banks.number(policy.destinations.keys())?;
        let in_force = difference(&banks.active, &policy.entries(banks.active_bank, &banks.ids)).is_empty();
        let (mut bank, mut leftovers, mut flip) = (banks.active_bank, banks.idle, None);
        if !in_force || banks.plan != self.plan_entry(bank, policy) {
            bank ^= 1;
            changes.extend(difference(&leftovers, &policy.entries(bank, &banks.ids)));
            (leftovers, flip) = (banks.active, Some(Change::modify(self.plan_entry(bank, policy))));
        }
        let cleanup: Vec<_> = leftovers.into_iter().map(Change::delete).collect();
        if !self.dry_run {
            self.write(&changes)?;
            if flip.is_some() {
                self.verify_bank(bank, policy)?;
                self.write(flip.as_slice())?;
            }
            // Reading the flip back also gives packets that saw the old bank time to finish with it.
            let plan = self.plan_entry(bank, policy);
            if self.default_action("plan")? != plan {
                return Err(Error::Unverified(Change::modify(plan).to_string()));
            }
            self.write(&cleanup)?;
        }
        Ok(changes.into_iter().chain(flip).chain(cleanup).collect())
    }

    fn verify_bank(&mut self, bank: u128, policy: &Policy) -> Result<(), Error> {
        let mut banks = self.banks()?;
        let mut missing = banks.number(policy.destinations.keys())?;
        missing.extend(difference(&banks.idle, &policy.entries(bank, &banks.ids)));
        missing.first().map_or(Ok(()), |change| Err(Error::Unverified(change.to_string())))
    }
}

impl Banks {
    /// Picks numbers for the hosts that have none, and returns the writes that assign them.
    fn number<'a>(&mut self, hosts: impl Iterator<Item = &'a IpAddr>) -> Result<Vec<Change>, Error> {
        // A number that the active bank mentions would take on those cutoffs at once.
        let mentioned =
            |id: &u8| self.active.iter().any(|entry| entry.field("destination") == Some(Match::Exact((*id).into())));
        let taken: BTreeSet<u8> = self.ids.values().copied().collect();
        let mut free = (1..=u8::MAX).filter(|id| !taken.contains(id) && !mentioned(id));
        let mut changes = Vec::new();
        for host in hosts {
            let known = self.ids.get(host).copied();
            if known.is_none_or(|id| id == 0) {
                let id = free.next().ok_or_else(|| Error::Limit("a switch tracks at most 255 destinations".into()))?;
                let entry = destination_entry(*host, id, true);
                changes.push(if known.is_some() { Change::modify(entry) } else { Change::insert(entry) });
                self.ids.insert(*host, id);
            }
        }
        Ok(changes)
    }
}
