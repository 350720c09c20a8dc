//! P4Runtime's view of a switch, with no network: what both the server and a direct caller use.

mod calls;
mod cells;
mod data;
mod digests;
mod direct;
mod groups;
mod loaded;
mod notices;
#[cfg(feature = "server")]
mod packets;
mod profiles;
#[cfg(feature = "server")]
mod reconcile;
mod registers;
mod selection;
mod tables;
mod timers;
mod value_sets;

use std::collections::BTreeMap;
use std::sync::Arc;

use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{MulticastGroup, Status};
use loaded::Loaded;
pub use notices::Notice;

use crate::pipeline::Pipeline;

/// A program, with everything that a controller has written for it.
pub(crate) struct Installed {
    pub pipeline: Pipeline,
    pub groups: BTreeMap<u32, MulticastGroup>,
    pub sessions: BTreeMap<u32, MulticastGroup>,
    /// `None` for a program that came without a P4Info, which a controller can only replace.
    pub config: Option<Arc<p4::ForwardingPipelineConfig>>,
    loaded: Arc<Loaded>,
    cookies: BTreeMap<tables::EntryId, tables::Cookie>,
    group_metadata: BTreeMap<u32, Vec<u8>>,
    profiles: profiles::Profiles,
    timers: timers::Timers,
    /// These two are by id in the P4Info.
    digests: BTreeMap<u32, digests::Channel>,
    value_sets: BTreeMap<u32, Vec<p4::ValueSetMember>>,
}

impl Installed {
    /// Loads a program and checks that the P4Info describes it. The switch is not touched.
    pub(crate) fn new(config: p4::ForwardingPipelineConfig, seed: u64) -> Result<Self, Status> {
        let loaded = Loaded::shared(config)?;
        Ok(Self {
            pipeline: Pipeline::new(&loaded.executable, seed),
            groups: BTreeMap::new(),
            sessions: BTreeMap::new(),
            config: Some(loaded.config.clone()),
            loaded,
            cookies: BTreeMap::new(),
            group_metadata: BTreeMap::new(),
            profiles: Default::default(),
            timers: Default::default(),
            digests: BTreeMap::new(),
            value_sets: BTreeMap::new(),
        })
    }

    /// Loads BMv2 JSON alone.
    pub(crate) fn without_p4info(json: &[u8], seed: u64) -> Result<Self, Status> {
        let config = p4::ForwardingPipelineConfig {
            p4info: Some(Default::default()),
            p4_device_config: json.into(),
            cookie: None,
        };
        Ok(Self { config: None, ..Self::new(config, seed)? })
    }

    /// Has the interpreter run the program even where there is machine code for it. Nothing may have been written yet.
    pub(crate) fn interpreted(self, seed: u64) -> Self {
        Self { pipeline: Pipeline::new(&self.loaded.executable.interpreted(), seed), ..self }
    }

    pub(crate) fn write(&mut self, update: &p4::Update) -> Result<(), Status> {
        let kind = update.r#type();
        if kind == update::Type::Unspecified {
            return Err(Status::invalid_argument("the update has no type"));
        }
        match update.entity.as_ref().and_then(|entity| entity.entity.as_ref()).ok_or_else(empty_entity)? {
            Entity::TableEntry(entry) => self.write_table(kind, entry),
            Entity::ActionProfileMember(member) => self.write_member(kind, member),
            Entity::ActionProfileGroup(group) => self.write_member_group(kind, group),
            Entity::CounterEntry(entry) => self.write_counter(kind, entry),
            Entity::MeterEntry(entry) => self.write_meter(kind, entry),
            Entity::DirectCounterEntry(entry) => self.write_direct_counter(kind, entry),
            Entity::DirectMeterEntry(entry) => self.write_direct_meter(kind, entry),
            Entity::PacketReplicationEngineEntry(entry) => self.write_group(kind, entry),
            Entity::ValueSetEntry(entry) => self.write_value_set(kind, entry),
            Entity::RegisterEntry(entry) => self.write_register(kind, entry),
            Entity::DigestEntry(entry) => self.write_digest(kind, entry),
            Entity::ExternEntry(_) => Err(Status::unimplemented("the embedded switch has no custom externs")),
        }
    }

    pub(crate) fn read(&self, query: &p4::Entity) -> Result<Vec<p4::Entity>, Status> {
        let found = match query.entity.as_ref().ok_or_else(empty_entity)? {
            Entity::TableEntry(entry) => self.read_tables(entry)?.into_iter().map(Entity::TableEntry).collect(),
            Entity::ActionProfileMember(member) => self.read_members(member)?,
            Entity::ActionProfileGroup(group) => self.read_member_groups(group)?,
            Entity::CounterEntry(entry) => self.read_counters(entry)?,
            Entity::MeterEntry(entry) => self.read_meters(entry)?,
            Entity::DirectCounterEntry(entry) => self.read_direct(entry.table_entry.as_ref(), true)?,
            Entity::DirectMeterEntry(entry) => self.read_direct(entry.table_entry.as_ref(), false)?,
            Entity::PacketReplicationEngineEntry(entry) => self.read_groups(entry)?,
            Entity::ValueSetEntry(entry) => self.read_value_sets(entry)?,
            Entity::RegisterEntry(entry) => self.read_registers(entry)?,
            Entity::DigestEntry(entry) => self.read_digests(entry)?,
            // No program that loads has any, and clients read every kind to clear a switch.
            Entity::ExternEntry(_) => Vec::new(),
        };
        Ok(found.into_iter().map(|entity| p4::Entity { entity: Some(entity) }).collect())
    }
}

fn empty_entity() -> Status {
    Status::invalid_argument("the entity is empty")
}

/// Checks that an update's kind suits whether its subject exists.
fn check_existence(kind: update::Type, exists: bool) -> Result<(), Status> {
    match (kind, exists) {
        (update::Type::Insert, true) => Err(Status::already_exists("it exists already")),
        (update::Type::Modify | update::Type::Delete, false) => Err(Status::not_found("it does not exist")),
        _ => Ok(()),
    }
}
