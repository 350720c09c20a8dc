use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tonic::Status;

use crate::proto::v1::{self as p4, replica::PortKind};
use crate::value;

/// How one field of a key is matched. A wildcard is a field that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Match {
    /// This value. It serves `exact` and `optional` fields.
    Exact(u128),
    /// A value and how many of its leading bits count.
    Prefix(u128, u32),
    /// A value and the mask of its bits that count.
    Ternary(u128, u128),
    /// From the first value to the second, inclusive.
    Range(u128, u128),
}

/// What identifies an entry in its table.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The fields that are not wildcards, by name.
    pub fields: BTreeMap<String, Match>,
    /// The largest wins. It is zero in tables whose entries cannot overlap.
    pub priority: i32,
}

/// An action and its arguments, by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action {
    /// The action's name.
    pub name: String,
    /// Its arguments.
    pub params: BTreeMap<String, u128>,
}

impl Action {
    /// A call of the named action.
    pub fn new<const N: usize>(name: &str, params: [(&str, u128); N]) -> Self {
        Self { name: name.into(), params: params.map(|(name, value)| (name.into(), value)).into() }
    }
}

/// A table entry in the P4 program's own names. Two that mean the same are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The table's name.
    pub table: String,
    /// `None` for the table's default action.
    pub key: Option<Key>,
    /// What a matching packet gets.
    pub action: Action,
}

impl Entry {
    /// An entry that matches these fields.
    pub fn new<'a>(table: &str, fields: impl IntoIterator<Item = (&'a str, Match)>, action: Action) -> Self {
        let fields = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { table: table.into(), key: Some(Key { fields, priority: 0 }), action }
    }

    /// A table's default action.
    pub fn default_of(table: &str, action: Action) -> Self {
        Self { table: table.into(), key: None, action }
    }

    /// The same entry with a priority, as tables with ternary, range or optional fields need.
    pub fn with_priority(mut self, priority: i32) -> Self {
        if let Some(key) = &mut self.key {
            key.priority = priority;
        }
        self
    }

    /// How the entry matches one field, unless that is a wildcard.
    pub fn field(&self, name: &str) -> Option<Match> {
        self.key.as_ref()?.fields.get(name).copied()
    }

    /// One argument of the action.
    pub fn param(&self, name: &str) -> Option<u128> {
        self.action.params.get(name).copied()
    }
}

/// Lengths and ports read best in decimal, addresses in hexadecimal.
struct Number(u128);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1 << 24 { write!(f, "{}", self.0) } else { write!(f, "{:#x}", self.0) }
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exact(value) => write!(f, "{}", Number(value)),
            Self::Prefix(value, length) => write!(f, "{}/{length}", Number(value)),
            Self::Ternary(value, mask) => write!(f, "{}&{mask:#x}", Number(value)),
            Self::Range(low, high) => write!(f, "{}..{}", Number(low), Number(high)),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.as_ref().map_or("default".into(), |key| {
            key.fields.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
        });
        let params: Vec<_> =
            self.action.params.iter().map(|(name, value)| format!("{name}={}", Number(*value))).collect();
        write!(f, "{} [{key}] -> {}({})", self.table, self.action.name, params.join(", "))
    }
}

/// A group of the packet replication engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MulticastGroup {
    /// The number that the P4 program selects it by.
    pub id: u32,
    /// The port and the instance number of each copy.
    pub replicas: BTreeSet<(u32, u32)>,
}

#[allow(deprecated, reason = "servers and clients from before P4Runtime 1.4 know only `EgressPort`")]
impl MulticastGroup {
    /// Reads a group, whichever of the two ways its ports are written in.
    pub fn decode(id: u32, encoded: &[p4::Replica]) -> Result<Self, Status> {
        let mut replicas = BTreeSet::new();
        for replica in encoded {
            let port = match &replica.port_kind {
                Some(PortKind::EgressPort(port)) => *port,
                Some(PortKind::Port(port)) => value::decode(port, 32, "a replica's port")? as u32,
                // Before P4Runtime 1.4 the port was a plain field, which is not sent when it is zero.
                None => 0,
            };
            if !replicas.insert((port, replica.instance)) {
                return Err(Status::invalid_argument(format!("port {port} is twice in the group as one instance")));
            }
        }
        Ok(Self { id, replicas })
    }

    /// The replicas, with their ports in the older form, which every server knows.
    pub fn encode_replicas(&self) -> Vec<p4::Replica> {
        let replica = |&(port, instance)| p4::Replica {
            instance,
            port_kind: Some(PortKind::EgressPort(port)),
            ..Default::default()
        };
        self.replicas.iter().map(replica).collect()
    }

    /// The entity to write or read.
    pub fn encode(&self) -> p4::Entity {
        let group = p4::MulticastGroupEntry {
            multicast_group_id: self.id,
            replicas: self.encode_replicas(),
            ..Default::default()
        };
        let entry = p4::PacketReplicationEngineEntry {
            r#type: Some(p4::packet_replication_engine_entry::Type::MulticastGroupEntry(group)),
        };
        p4::Entity { entity: Some(p4::entity::Entity::PacketReplicationEngineEntry(entry)) }
    }
}

impl From<p4::TableEntry> for p4::Entity {
    fn from(entry: p4::TableEntry) -> Self {
        Self { entity: Some(p4::entity::Entity::TableEntry(entry)) }
    }
}

impl From<p4::CounterEntry> for p4::Entity {
    fn from(entry: p4::CounterEntry) -> Self {
        Self { entity: Some(p4::entity::Entity::CounterEntry(entry)) }
    }
}
