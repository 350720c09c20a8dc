//! P4Runtime's view of a switch, with no network: what both the server and a direct caller use.

mod cells;
mod direct;
mod groups;
#[cfg(feature = "server")]
mod packets;
mod tables;

use std::collections::BTreeMap;

use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{MulticastGroup, Schema, Status};
use prost::Message;

use crate::pipeline::Pipeline;
use crate::program::Program;

/// The deprecated `p4.tmp.P4DeviceConfig`, in which p4lang's tutorials still wrap the JSON.
#[derive(Clone, PartialEq, Message)]
struct WrappedConfig {
    #[prost(bytes = "vec", tag = "3")]
    device_data: Vec<u8>,
}

/// A program, with everything that a controller has written for it.
pub(crate) struct Installed {
    pub pipeline: Pipeline,
    pub groups: BTreeMap<u32, MulticastGroup>,
    pub sessions: BTreeMap<u32, MulticastGroup>,
    pub config: p4::ForwardingPipelineConfig,
    schema: Schema,
    /// The program's index of each table, counter and meter in the P4Info, by id.
    indexes: BTreeMap<u32, usize>,
}

impl Installed {
    /// Loads a program and checks that the P4Info describes it. The switch is not touched.
    pub(crate) fn new(config: p4::ForwardingPipelineConfig, seed: u64) -> Result<Self, Status> {
        let p4info = config.p4info.as_ref().ok_or_else(|| Status::invalid_argument("the pipeline has no P4Info"))?;
        let schema = Schema::new(p4info)?;
        let wrapped = WrappedConfig::decode(config.p4_device_config.as_slice()).unwrap_or_default().device_data;
        let json = if wrapped.is_empty() { &config.p4_device_config } else { &wrapped };
        let program = Program::load(json).map_err(|error| Status::invalid_argument(error.to_string()))?;

        let mut indexes = BTreeMap::new();
        let mut bind = |id, name: &str, index: Option<usize>| {
            let problem = match index.map(|index| indexes.insert(id, index)) {
                Some(None) => return Ok(()),
                Some(Some(_)) => "has the id of another object",
                None => "differs between the P4Info and the BMv2 JSON",
            };
            Err(Status::invalid_argument(format!("{name} {problem}")))
        };
        for info in schema.tables() {
            bind(info.id, &info.name, program.tables.iter().position(|table| tables::describes(info, table)))?;
        }
        for (infos, arrays) in [(schema.counters(), &program.counters), (schema.meters(), &program.meters)] {
            for (id, name) in infos {
                bind(*id, name, arrays.iter().position(|array| array.name == *name))?;
            }
        }
        let (groups, sessions) = Default::default();
        Ok(Self { pipeline: Pipeline::new(program, seed), groups, sessions, config, schema, indexes })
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
