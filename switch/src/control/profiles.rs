//! Action profiles and selectors: members, groups and one-shot sets (P4Runtime specification, section 9.2).
#![allow(deprecated, reason = "controllers still use `watch` in place of `watch_port`")]

use std::collections::{BTreeMap, BTreeSet};

use homafab_p4runtime::proto::config::v1::ActionProfile;
use homafab_p4runtime::proto::config::v1::action_profile::SelectorSizeSemantics;
use homafab_p4runtime::proto::v1::action_profile_action_set::ActionSelectionMode;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, action_profile_action, action_profile_group, table_action, update};
use homafab_p4runtime::{Status, value};

use super::loaded::{Loaded, named, one_with_id, with_id};
use super::selection::{Choice, Handle, Selection, calls};
use super::{Installed, check_existence};

/// The most members of one group, whatever the P4Info allows.
const MAX_GROUP: usize = 4096;
/// The most groups in a program.
const MAX_GROUPS: usize = 1 << 16;

/// A profile's id, and a member's or a group's within it.
type Id = (u32, u32);

struct Held<T> {
    written: T,
    handle: Handle,
}

/// What a table's entry points to.
pub(super) struct Link {
    pub handle: Handle,
    written: table_action::Type,
}

#[derive(Default)]
pub(super) struct Profiles {
    members: BTreeMap<Id, Held<p4::ActionProfileMember>>,
    member_counts: BTreeMap<u32, usize>,
    groups: BTreeMap<Id, Held<p4::ActionProfileGroup>>,
    /// By table and row.
    links: BTreeMap<(usize, usize), Link>,
    /// How many entries point to each handle.
    users: BTreeMap<Handle, usize>,
    pub selection: Selection,
}

impl Profiles {
    pub(super) fn action_of(&self, table: usize, row: usize) -> Option<p4::TableAction> {
        self.links.get(&(table, row)).map(|link| p4::TableAction { r#type: Some(link.written.clone()) })
    }

    fn groups_with(&self, (profile, member): Id) -> impl Iterator<Item = &p4::ActionProfileGroup> {
        let groups = self.groups.range((profile, 0)..=(profile, u32::MAX)).map(|(_, group)| &group.written);
        groups.filter(move |group| group.members.iter().any(|own| own.member_id == member))
    }
}

fn profile(loaded: &Loaded, id: u32) -> Result<&ActionProfile, Status> {
    one_with_id(&loaded.p4info().action_profiles, |it| &it.preamble, id, "action profile")
}

fn selector(loaded: &Loaded, id: u32) -> Result<&ActionProfile, Status> {
    let info = profile(loaded, id)?;
    if !info.with_selector {
        return Err(Status::invalid_argument(format!(
            "{} has no selector, so it has no groups",
            named(&info.preamble).1
        )));
    }
    Ok(info)
}

fn weight(info: &ActionProfile, given: i32) -> Result<u32, Status> {
    match (info.weights_disallowed, given) {
        (true, 0) => Ok(1),
        (false, 1..) => Ok(given as u32),
        (true, _) => Err(Status::invalid_argument("this selector takes no weights")),
        (false, _) => Err(Status::invalid_argument("a weight must be above 0")),
    }
}

fn watched_port(port: &[u8]) -> Result<Option<u32>, Status> {
    if port.is_empty() { Ok(None) } else { value::decode(port, 32, "watch_port").map(|port| Some(port as u32)) }
}

/// Checks a group's size, which is its total weight unless the selector counts members. A limit of 0 is none.
fn check_size(info: &ActionProfile, choices: &[Choice], limit: i32) -> Result<(), Status> {
    let total: u64 = choices.iter().map(|choice| u64::from(choice.weight)).sum();
    let counts_members = matches!(info.selector_size_semantics, Some(SelectorSizeSemantics::SumOfMembers(_)));
    let size = if counts_members { choices.len() as u64 } else { total };
    if limit > 0 && size > limit as u64 {
        return Err(Status::resource_exhausted(format!("the group's size is {size}, and its limit is {limit}")));
    }
    if choices.len() > MAX_GROUP || total > u32::MAX.into() {
        return Err(Status::resource_exhausted(format!(
            "a group has at most {MAX_GROUP} members, and a weight below 2^32"
        )));
    }
    Ok(())
}

fn missing(kind: &str, id: u32) -> Status {
    Status::not_found(format!("the action profile has no {kind} {id}"))
}

impl Installed {
    fn bind(&mut self, id: (u32, Handle), choices: Vec<Choice>, is_group: bool) {
        self.profiles.selection.bind((&mut self.pipeline, &self.loaded), id, choices, is_group);
    }

    pub(super) fn write_member(&mut self, kind: update::Type, member: &p4::ActionProfileMember) -> Result<(), Status> {
        let id = (member.action_profile_id, member.member_id);
        let capacity = profile(&self.loaded, id.0)?.size;
        if member.member_id == 0 {
            return Err(Status::invalid_argument("a member's id cannot be 0"));
        }
        let old_handle = self.profiles.members.get(&id).map(|held| held.handle);
        check_existence(kind, old_handle.is_some())?;
        let count = self.profiles.member_counts.get(&id.0).copied().unwrap_or(0);
        if let (update::Type::Delete, Some(handle)) = (kind, old_handle) {
            if self.profiles.users.contains_key(&handle) || self.profiles.groups_with(id).next().is_some() {
                return Err(Status::failed_precondition("a group or a table's entry still has the member"));
            }
            self.profiles.selection.release(&mut self.pipeline, handle);
            self.profiles.members.remove(&id);
            self.profiles.member_counts.insert(id.0, count - 1);
            return Ok(());
        }
        if old_handle.is_none() && count as i64 >= capacity {
            return Err(Status::resource_exhausted(format!("the action profile is full at {capacity} members")));
        }
        let choice =
            Choice { calls: calls(&self.loaded, id.0, member.action.as_ref())?, weight: 1, watched_port: None };
        let handle = old_handle.unwrap_or_else(|| self.profiles.selection.unused_handle());
        self.bind((id.0, handle), vec![choice], false);
        self.profiles.members.insert(id, Held { written: member.clone(), handle });
        self.profiles.member_counts.insert(id.0, count + usize::from(old_handle.is_none()));
        let groups: Vec<_> = old_handle.iter().flat_map(|_| self.profiles.groups_with(id)).cloned().collect();
        groups.iter().try_for_each(|group| self.write_member_group(update::Type::Modify, group))
    }

    fn group_choices(&self, info: &ActionProfile, group: &p4::ActionProfileGroup) -> Result<Vec<Choice>, Status> {
        use action_profile_group::member::WatchKind;
        let mut by_handle = BTreeMap::new();
        for member in &group.members {
            let held = self.profiles.members.get(&(group.action_profile_id, member.member_id));
            let handle = held.ok_or_else(|| missing("member", member.member_id))?.handle;
            let watched_port = match &member.watch_kind {
                Some(WatchKind::WatchPort(port)) => watched_port(port)?,
                // A controller from before `watch_port` cannot tell port 0 from none.
                Some(WatchKind::Watch(port @ 1..)) => Some(*port as u32),
                _ => None,
            };
            let (weight, calls) =
                (weight(info, member.weight)?, self.profiles.selection.choices(handle)[0].calls.clone());
            if by_handle.insert(handle, Choice { calls, weight, watched_port }).is_some() {
                return Err(Status::invalid_argument(format!("member {} is in the group twice", member.member_id)));
            }
        }
        Ok(by_handle.into_values().collect())
    }

    pub(super) fn write_member_group(
        &mut self,
        kind: update::Type,
        group: &p4::ActionProfileGroup,
    ) -> Result<(), Status> {
        let id = (group.action_profile_id, group.group_id);
        let info = selector(&self.loaded, id.0)?;
        if group.group_id == 0 {
            return Err(Status::invalid_argument("a group's id cannot be 0"));
        }
        let old = self.profiles.groups.get(&id);
        check_existence(kind, old.is_some())?;
        let handle = old.map_or_else(|| self.profiles.selection.unused_handle(), |old| old.handle);
        if kind == update::Type::Delete {
            if self.profiles.users.contains_key(&handle) {
                return Err(Status::failed_precondition("a table's entry still has the group"));
            }
            self.profiles.selection.release(&mut self.pipeline, handle);
            self.profiles.groups.remove(&id);
            return Ok(());
        }
        if old.is_some_and(|old| old.written.max_size != group.max_size) {
            return Err(Status::invalid_argument("a group's max_size cannot change"));
        }
        if group.max_size < 0 || (1..group.max_size).contains(&info.max_group_size) {
            return Err(Status::invalid_argument("max_size must be from 0 to the selector's max_group_size"));
        }
        if old.is_none() && self.profiles.groups.len() >= MAX_GROUPS {
            return Err(Status::resource_exhausted(format!("a program has at most {MAX_GROUPS} groups")));
        }
        let choices = self.group_choices(info, group)?;
        check_size(info, &choices, if group.max_size > 0 { group.max_size } else { info.max_group_size })?;
        self.bind((id.0, handle), choices, true);
        self.profiles.groups.insert(id, Held { written: group.clone(), handle });
        Ok(())
    }

    /// Makes a group that belongs to one entry.
    fn one_shot(&mut self, profile: u32, set: &p4::ActionProfileActionSet) -> Result<Handle, Status> {
        use action_profile_action::WatchKind;
        let info = selector(&self.loaded, profile)?;
        if set.group_action.is_some() || set.action_selection_mode() == ActionSelectionMode::Random {
            return Err(Status::unimplemented("a v1model selector picks by hash, and has no action for the group"));
        }
        let mut choices = Vec::new();
        for member in &set.action_profile_actions {
            let watched_port = match &member.watch_kind {
                Some(WatchKind::WatchPort(port)) => watched_port(port)?,
                Some(WatchKind::Watch(port @ 1..)) => Some(*port as u32),
                _ => None,
            };
            let (calls, weight) = (calls(&self.loaded, profile, member.action.as_ref())?, weight(info, member.weight)?);
            choices.push(Choice { calls, weight, watched_port });
        }
        check_size(info, &choices, info.max_group_size).map_err(|fault| Status::invalid_argument(fault.message()))?;
        let handle = self.profiles.selection.unused_handle();
        self.bind((profile, handle), choices, true);
        Ok(handle)
    }

    /// Finds or makes what an entry's action names. The link must then go to [`link_entry`](Self::link_entry).
    pub(super) fn resolve(&mut self, profile: u32, action: Option<&p4::TableAction>) -> Result<Link, Status> {
        use table_action::Type;
        let wrong_kind =
            || Status::invalid_argument("the table has an action profile: name a member, a group or a set");
        let written = action.and_then(|action| action.r#type.clone()).ok_or_else(wrong_kind)?;
        let handle = match &written {
            Type::Action(_) => return Err(wrong_kind()),
            Type::ActionProfileMemberId(id) => {
                self.profiles.members.get(&(profile, *id)).ok_or_else(|| missing("member", *id))?.handle
            }
            Type::ActionProfileGroupId(id) => {
                selector(&self.loaded, profile)?;
                self.profiles.groups.get(&(profile, *id)).ok_or_else(|| missing("group", *id))?.handle
            }
            Type::ActionProfileActionSet(set) => self.one_shot(profile, set)?,
        };
        Ok(Link { handle, written })
    }

    /// Notes what an entry now points to, if anything, and lets go of what it did before.
    pub(super) fn link_entry(&mut self, table: usize, row: usize, link: Option<Link>) {
        let Profiles { links, users, selection, .. } = &mut self.profiles;
        let old = links.remove(&(table, row));
        if let Some(link) = link {
            *users.entry(link.handle).or_default() += 1;
            links.insert((table, row), link);
        }
        let Some(Link { handle, written }) = old else { return };
        if let Some(others @ 1..) = users.remove(&handle).map(|count| count - 1) {
            users.insert(handle, others);
        }
        if matches!(written, table_action::Type::ActionProfileActionSet(_)) {
            selection.release(&mut self.pipeline, handle);
        }
    }

    pub(crate) fn set_ports_down(&mut self, ports: &BTreeSet<u32>) {
        self.profiles.selection.set_ports_down((&mut self.pipeline, &self.loaded), ports);
    }

    /// An id of 0 reads all.
    fn read_held<T: Clone>(&self, all: &BTreeMap<Id, Held<T>>, (profile, id): Id) -> Result<Vec<T>, Status> {
        let infos = with_id(&self.loaded.p4info().action_profiles, |it| &it.preamble, profile, "action profile")?;
        let last = if id == 0 { u32::MAX } else { id };
        let held = infos.iter().map(|info| named(&info.preamble).0).flat_map(|it| all.range((it, id)..=(it, last)));
        Ok(held.map(|(_, held)| held.written.clone()).collect())
    }

    pub(super) fn read_members(&self, query: &p4::ActionProfileMember) -> Result<Vec<Entity>, Status> {
        let found = self.read_held(&self.profiles.members, (query.action_profile_id, query.member_id))?;
        Ok(found.into_iter().map(Entity::ActionProfileMember).collect())
    }

    pub(super) fn read_member_groups(&self, query: &p4::ActionProfileGroup) -> Result<Vec<Entity>, Status> {
        let found = self.read_held(&self.profiles.groups, (query.action_profile_id, query.group_id))?;
        Ok(found.into_iter().map(Entity::ActionProfileGroup).collect())
    }
}
