//! Puts what an action profile's members and groups stand for into the tables that packets go through.
//!
//! Each has a handle, which is what a table's entry holds. `program::expand` describes the tables.

use std::collections::{BTreeMap, BTreeSet};

use homafab_p4runtime::proto::v1 as p4;
use homafab_p4runtime::{Match, Status};

use super::calls::{decode_call, with_action};
use super::loaded::Loaded;
use crate::pipeline::Pipeline;
use crate::program::{Call, Indirection, RowKey};

pub(super) type Handle = u32;

/// One of the actions that a handle may lead to.
#[derive(Clone)]
pub(super) struct Choice {
    /// The action in each of the profile's tables.
    pub calls: Vec<(Indirection, Call)>,
    pub weight: u32,
    /// It is left out while this port is down.
    pub watched_port: Option<u32>,
}

struct Bound {
    profile: u32,
    choices: Vec<Choice>,
    /// Whether packets are hashed to pick one.
    is_group: bool,
    /// What has been written for it, by table.
    rows: Vec<(usize, RowKey)>,
}

#[derive(Default)]
pub(super) struct Selection {
    bound: BTreeMap<Handle, Bound>,
    /// As in BMv2, the lowest is used again first, since a group's members are picked in the order of their handles.
    released: BTreeSet<Handle>,
    ports_down: BTreeSet<u32>,
}

/// Checks an action against each table of a profile.
pub(super) fn calls(
    loaded: &Loaded,
    profile: u32,
    action: Option<&p4::Action>,
) -> Result<Vec<(Indirection, Call)>, Status> {
    let (entry, mut calls) = (with_action(action), Vec::new());
    for info in loaded.schema.tables() {
        let (index, table) = loaded.table(info);
        if let Some((_, indirection)) = loaded.indirect_tables.get(&index).filter(|(own, _)| *own == profile) {
            calls.push((*indirection, decode_call(info, table, &entry)?));
        }
    }
    Ok(calls)
}

impl Selection {
    pub(super) fn unused_handle(&self) -> Handle {
        self.released.first().copied().unwrap_or(self.bound.len() as Handle)
    }

    pub(super) fn choices(&self, handle: Handle) -> &[Choice] {
        &self.bound[&handle].choices
    }

    /// Gives a handle its choices, in place of any that it had. Their weights must add up to less than 2^32.
    pub(super) fn bind(
        &mut self,
        (pipeline, loaded): (&mut Pipeline, &Loaded),
        (profile, handle): (u32, Handle),
        choices: Vec<Choice>,
        is_group: bool,
    ) {
        self.release(pipeline, handle);
        self.released.remove(&handle);
        let (mut rows, mut total) = (Vec::new(), 0);
        let mut write = |table: usize, picks: Option<Option<Match>>, call: &Call| {
            let key =
                RowKey { fields: [Some(Match::Exact(handle.into()))].into_iter().chain(picks).collect(), priority: 0 };
            pipeline.change_table(table, |entries| entries.insert(&key, call));
            rows.push((table, key));
        };
        for choice in choices.iter().filter(|it| it.watched_port.is_none_or(|port| !self.ports_down.contains(&port))) {
            let picks = Match::Range(total, total + u128::from(choice.weight) - 1);
            choice.calls.iter().for_each(|(indirection, call)| write(indirection.members, Some(Some(picks)), call));
            total += u128::from(choice.weight);
        }
        for (_, indirection) in loaded.indirect_tables.values().filter(|(own, _)| *own == profile) {
            if total == 0 {
                // An empty group is still a hit.
                let nothing = loaded.executable.program.tables[indirection.members].initial_default.clone();
                write(indirection.members, Some(None), &nothing);
            } else if let Some(weights) = indirection.weights.filter(|_| is_group) {
                write(weights, None, &Call { action: 0, params: [total].into() });
            }
        }
        self.bound.insert(handle, Bound { profile, choices, is_group, rows });
    }

    pub(super) fn release(&mut self, pipeline: &mut Pipeline, handle: Handle) {
        let Some(bound) = self.bound.remove(&handle) else { return };
        for (table, key) in bound.rows {
            pipeline.change_table(table, |entries| entries.remove(&key));
        }
        self.released.insert(handle);
    }

    /// Leaves out the choices that watch these ports, and takes back all others.
    pub(super) fn set_ports_down(&mut self, (pipeline, loaded): (&mut Pipeline, &Loaded), ports: &BTreeSet<u32>) {
        let changed = &self.ports_down ^ ports;
        self.ports_down.clone_from(ports);
        let is_affected = |choice: &Choice| choice.watched_port.is_some_and(|port| changed.contains(&port));
        let affected = self.bound.iter().filter(|(_, bound)| bound.choices.iter().any(is_affected));
        let affected: Vec<_> =
            affected.map(|(handle, it)| ((it.profile, *handle), it.choices.clone(), it.is_group)).collect();
        for (id, choices, is_group) in affected {
            self.bind((pipeline, loaded), id, choices, is_group);
        }
    }
}
