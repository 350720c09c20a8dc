//! P4Runtime's view of a switch, with no network: what both the server and a direct caller use.

mod cells;
mod direct;
mod groups;
mod loaded;
#[cfg(feature = "server")]
mod packets;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{MulticastGroup, Status};
use loaded::Loaded;

use crate::pipeline::Pipeline;

/// A program, with everything that a controller has written for it.
pub(crate) struct Installed {
    pub pipeline: Pipeline,
    pub groups: BTreeMap<u32, MulticastGroup>,
    pub sessions: BTreeMap<u32, MulticastGroup>,
    pub config: Arc<p4::ForwardingPipelineConfig>,
    loaded: Arc<Loaded>,
}

impl Installed {
    /// Loads a program and checks that the P4Info describes it. The switch is not touched.
    pub(crate) fn new(config: p4::ForwardingPipelineConfig, seed: u64) -> Result<Self, Status> {
        let (loaded, (groups, sessions)) = (Loaded::shared(config)?, Default::default());
        let pipeline = Pipeline::new(&loaded.executable, seed);
        Ok(Self { pipeline, groups, sessions, config: loaded.config.clone(), loaded })
    }

    /// The same, but the interpreter runs the program even where there is machine code for it.
    pub(crate) fn interpreted(config: p4::ForwardingPipelineConfig, seed: u64) -> Result<Self, Status> {
        let installed = Self::new(config, seed)?;
        Ok(Self { pipeline: Pipeline::new(&installed.loaded.executable.interpreted(), seed), ..installed })
    }

    pub(crate) fn write(&mut self, update: &p4::Update) -> Result<(), Status> {
        if update.r#type() == update::Type::Unspecified {
            return Err(Status::invalid_argument("the update has no type"));
        }
        match update.entity.as_ref().and_then(|entity| entity.entity.as_ref()) {
            Some(Entity::TableEntry(entry)) => self.write_table(update.r#type(), entry),
            Some(Entity::CounterEntry(entry)) => self.write_counter(update.r#type(), entry),
            Some(Entity::MeterEntry(entry)) => self.write_meter(update.r#type(), entry),
            Some(Entity::DirectCounterEntry(entry)) => self.write_direct_counter(update.r#type(), entry),
            Some(Entity::DirectMeterEntry(entry)) => self.write_direct_meter(update.r#type(), entry),
            Some(Entity::PacketReplicationEngineEntry(entry)) => self.write_group(update.r#type(), entry),
            other => Err(unsupported(other)),
        }
    }

    pub(crate) fn read(&mut self, query: &p4::Entity, found: &mut Vec<p4::Entity>) -> Result<(), Status> {
        match &query.entity {
            Some(Entity::TableEntry(entry)) => {
                self.read_tables(entry).map(|all| found.extend(all.into_iter().map(Into::into)))
            }
            Some(Entity::CounterEntry(entry)) => self.read_counters(entry, found),
            Some(Entity::MeterEntry(entry)) => self.read_meters(entry, found),
            Some(Entity::DirectCounterEntry(entry)) => self.read_direct(entry.table_entry.as_ref(), true, found),
            Some(Entity::DirectMeterEntry(entry)) => self.read_direct(entry.table_entry.as_ref(), false, found),
            Some(register @ Entity::RegisterEntry(_)) => Err(unsupported(Some(register))),
            Some(Entity::PacketReplicationEngineEntry(entry)) => self.read_groups(entry, found),
            // No program that loads has any other kind, and clients read them all to clear a switch.
            Some(_) => Ok(()),
            None => Err(unsupported(None)),
        }
    }
}

fn unsupported(entity: Option<&Entity>) -> Status {
    match entity {
        Some(_) => Status::unimplemented("the embedded switch serves only tables, counters, meters and replication"),
        None => Status::invalid_argument("the entity is empty"),
    }
}

/// Checks that an update's kind suits whether its subject exists.
fn check_existence(kind: update::Type, exists: bool) -> Result<(), Status> {
    match (kind, exists) {
        (update::Type::Insert, true) => Err(Status::already_exists("it exists already")),
        (update::Type::Modify | update::Type::Delete, false) => Err(Status::not_found("it does not exist")),
        _ => Ok(()),
    }
}
