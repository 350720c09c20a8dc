//! The objects of a P4 program that hold entries, and how each kind is read.

use homafab_p4runtime::proto::config::v1::{self as info, P4Info, Preamble};
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::packet_replication_engine_entry::Type as Replication;
use homafab_p4runtime::proto::v1::{self as p4};

use super::entries::{Call, Item, Key, Outcome, Replica, TableEntry, Weighted};
use super::values::{Value, scalars};

#[derive(Clone, Copy)]
enum Kind<'a> {
    Table(&'a info::Table),
    ActionProfile { has_groups: bool },
    ValueSet(&'a info::ValueSet),
    Digest,
    Meter,
    Counter,
    Register,
    MulticastGroups,
    CloneSessions,
}

pub(super) struct Object<'a> {
    pub name: &'a str,
    /// The shortest end of its name that is unique, as p4c gives it.
    pub alias: &'a str,
    id: u32,
    kind: Kind<'a>,
}

/// In P4Info's order, kind by kind. The two that belong to no program are last.
pub(super) fn all(p4info: &P4Info) -> Vec<Object<'_>> {
    let declared = (p4info.tables.iter().map(|it| (&it.preamble, Kind::Table(it))))
        .chain(
            p4info
                .action_profiles
                .iter()
                .map(|it| (&it.preamble, Kind::ActionProfile { has_groups: it.with_selector })),
        )
        .chain(p4info.value_sets.iter().map(|it| (&it.preamble, Kind::ValueSet(it))))
        .chain(p4info.digests.iter().map(|it| (&it.preamble, Kind::Digest)))
        .chain(p4info.meters.iter().map(|it| (&it.preamble, Kind::Meter)))
        .chain(p4info.counters.iter().map(|it| (&it.preamble, Kind::Counter)))
        .chain(p4info.registers.iter().map(|it| (&it.preamble, Kind::Register)));
    let declared = declared.filter_map(|(preamble, kind)| {
        let Preamble { id, name, alias, .. } = preamble.as_ref()?;
        Some(Object { name, alias, id: *id, kind })
    });
    let built_in = [("multicast_groups", Kind::MulticastGroups), ("clone_sessions", Kind::CloneSessions)];
    declared.chain(built_in.map(|(name, kind)| Object { name, alias: name, id: 0, kind })).collect()
}

impl Object<'_> {
    pub(super) fn kind(&self) -> &'static str {
        match self.kind {
            Kind::Table(_) => "table",
            Kind::ActionProfile { .. } => "action_profile",
            Kind::ValueSet(_) => "value_set",
            Kind::Digest => "digest",
            Kind::Meter => "meter",
            Kind::Counter => "counter",
            Kind::Register => "register",
            Kind::MulticastGroups | Kind::CloneSessions => "replication",
        }
    }

    /// Whether a controller fills it, and not the packets.
    pub(super) fn is_configuration(&self) -> bool {
        !matches!(self.kind, Kind::Counter | Kind::Register)
    }

    /// Wildcard reads (P4Runtime, section 13.2). Each is a request of its own, as a switch may refuse one of them.
    pub(super) fn queries(&self, p4info: &P4Info) -> Vec<Entity> {
        let id = self.id;
        let replication =
            |kind| Entity::PacketReplicationEngineEntry(p4::PacketReplicationEngineEntry { r#type: Some(kind) });
        match self.kind {
            Kind::Table(_) => {
                let table = p4::TableEntry { table_id: id, ..Default::default() };
                // Direct resources come back only if the query has a field for them.
                let has_counter = p4info.direct_counters.iter().any(|counter| counter.direct_table_id == id);
                let has_meter = p4info.direct_meters.iter().any(|meter| meter.direct_table_id == id);
                let (counter_data, meter_config) =
                    (has_counter.then(Default::default), has_meter.then(Default::default));
                let entries = p4::TableEntry { counter_data, meter_config, ..table.clone() };
                vec![
                    Entity::TableEntry(entries),
                    Entity::TableEntry(p4::TableEntry { is_default_action: true, ..table }),
                ]
            }
            Kind::ActionProfile { has_groups } => {
                let members = p4::ActionProfileMember { action_profile_id: id, ..Default::default() };
                let groups = p4::ActionProfileGroup { action_profile_id: id, ..Default::default() };
                let mut queries = vec![Entity::ActionProfileMember(members)];
                if has_groups {
                    queries.push(Entity::ActionProfileGroup(groups));
                }
                queries
            }
            Kind::ValueSet(_) => vec![Entity::ValueSetEntry(p4::ValueSetEntry { value_set_id: id, members: vec![] })],
            Kind::Digest => vec![Entity::DigestEntry(p4::DigestEntry { digest_id: id, config: None })],
            Kind::Meter => vec![Entity::MeterEntry(p4::MeterEntry { meter_id: id, ..Default::default() })],
            Kind::Counter => vec![Entity::CounterEntry(p4::CounterEntry { counter_id: id, ..Default::default() })],
            Kind::Register => vec![Entity::RegisterEntry(p4::RegisterEntry { register_id: id, ..Default::default() })],
            Kind::MulticastGroups => vec![replication(Replication::MulticastGroupEntry(Default::default()))],
            Kind::CloneSessions => vec![replication(Replication::CloneSessionEntry(Default::default()))],
        }
    }

    /// The answers to its queries, in order. Cells that are zero or not configured are left out.
    pub(super) fn items(&self, p4info: &P4Info, found: Vec<Entity>) -> Vec<Item> {
        let mut items = Vec::new();
        for entity in found {
            match (self.kind, entity) {
                (Kind::Table(table), Entity::TableEntry(entry)) => {
                    items.push(Item::Table(TableEntry::new(p4info, table, &entry)));
                }
                (Kind::ValueSet(set), Entity::ValueSetEntry(entry)) => items.extend(
                    entry
                        .members
                        .iter()
                        .map(|member| Item::SetMember { r#match: Key::of(&set.r#match, &member.r#match) }),
                ),
                (_, other) => items.extend(item(p4info, other)),
            }
        }
        items.sort_by(|a, b| match (a, b) {
            (Item::Table(a), Item::Table(b)) => a.order(b),
            _ => place(a).cmp(&place(b)),
        });
        items
    }
}

/// Where anything but a table's entry sorts: by its id, with a profile's members before its groups.
fn place(item: &Item) -> (bool, i64) {
    match *item {
        Item::Member { member: id, .. } | Item::Replicas { id, .. } => (false, id.into()),
        Item::Group { group, .. } => (true, group.into()),
        Item::Counter { index, .. } | Item::Meter { index, .. } | Item::Register { index, .. } => (false, index),
        Item::Table(_) | Item::SetMember { .. } | Item::Digest { .. } => (false, 0),
    }
}

/// The kinds that need nothing of their object's declaration.
fn item(p4info: &P4Info, entity: Entity) -> Option<Item> {
    let index = |index: Option<p4::Index>| index.unwrap_or_default().index;
    Some(match entity {
        Entity::ActionProfileMember(it) => {
            Item::Member { member: it.member_id, action: it.action.map(|call| Call::new(p4info, &call)) }
        }
        Entity::ActionProfileGroup(it) => {
            let members =
                it.members.iter().map(|it| Weighted { outcome: Outcome::Member(it.member_id), weight: it.weight });
            Item::Group { group: it.group_id, one_of: members.collect() }
        }
        Entity::PacketReplicationEngineEntry(it) => {
            let (id, replicas) = match it.r#type? {
                Replication::MulticastGroupEntry(group) => (group.multicast_group_id, group.replicas),
                Replication::CloneSessionEntry(session) => (session.session_id, session.replicas),
            };
            let mut replicas: Vec<_> = replicas.iter().map(Replica::from).collect();
            replicas.sort();
            Item::Replicas { id, replicas }
        }
        Entity::DigestEntry(it) => {
            let p4::digest_entry::Config { max_list_size, max_timeout_ns, ack_timeout_ns } = it.config?;
            Item::Digest { max_list_size, max_timeout_ns, ack_timeout_ns }
        }
        Entity::MeterEntry(it) => Item::Meter { index: index(it.index), meter: it.config?.into() },
        Entity::CounterEntry(it) => {
            let data = it.data.filter(|data| *data != p4::CounterData::default())?;
            Item::Counter { index: index(it.index), counter: data.into() }
        }
        Entity::RegisterEntry(it) => {
            let values = Some(scalars(&it.data?)).filter(|all| all.iter().any(|value| *value != Value::Number(0)))?;
            Item::Register { index: index(it.index), values }
        }
        _ => return None,
    })
}
