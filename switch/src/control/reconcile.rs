//! Carries what a controller has written over to a new program, for `RECONCILE_AND_COMMIT`.

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::packet_replication_engine_entry::Type as Replication;
use homafab_p4runtime::proto::v1::{self as p4, update};

use super::Installed;

/// A read of everything, in an order in which it can be written, each with its kind of write.
fn queries() -> [(Entity, update::Type); 11] {
    use update::Type::{Insert, Modify};
    let replication =
        |kind| Entity::PacketReplicationEngineEntry(p4::PacketReplicationEngineEntry { r#type: Some(kind) });
    let (counter_data, meter_config) = (Some(Default::default()), Some(Default::default()));
    [
        (Entity::ActionProfileMember(Default::default()), Insert),
        (Entity::ActionProfileGroup(Default::default()), Insert),
        (Entity::TableEntry(p4::TableEntry { counter_data, meter_config, ..Default::default() }), Insert),
        (Entity::TableEntry(p4::TableEntry { is_default_action: true, ..Default::default() }), Modify),
        (replication(Replication::MulticastGroupEntry(Default::default())), Insert),
        (replication(Replication::CloneSessionEntry(Default::default())), Insert),
        (Entity::DigestEntry(Default::default()), Insert),
        (Entity::ValueSetEntry(Default::default()), Modify),
        (Entity::CounterEntry(Default::default()), Modify),
        (Entity::MeterEntry(Default::default()), Modify),
        (Entity::RegisterEntry(Default::default()), Modify),
    ]
}

impl Installed {
    /// Whether something is as the program began with it, so that the new program need not have it.
    fn is_untouched(&self, entity: &Entity) -> bool {
        match entity {
            Entity::TableEntry(entry) if entry.is_default_action => {
                let entries = self.pipeline.read_state().table(self.loaded.indexes[&entry.table_id]);
                let has_cookie = self.cookies.contains_key(&(self.loaded.indexes[&entry.table_id], None));
                entries.call(None) == entries.table().initial_default && !has_cookie
            }
            Entity::TableEntry(entry) => entry.is_const,
            Entity::ValueSetEntry(set) => set.members.is_empty(),
            Entity::CounterEntry(cell) => cell.data == Some(Default::default()),
            Entity::MeterEntry(cell) => cell.config.is_none(),
            Entity::RegisterEntry(cell) => {
                cell.data == Some(p4::P4Data { data: Some(p4::p4_data::Data::Bitstring(vec![0])) })
            }
            _ => false,
        }
    }

    /// Fails if any of it does not fit. `old` is not changed.
    pub(crate) fn take_over(&mut self, old: &Self) -> Result<(), Status> {
        for (query, kind) in queries() {
            let found = old.read(&p4::Entity { entity: Some(query) })?;
            for entity in found.into_iter().filter(|it| it.entity.as_ref().is_some_and(|it| !old.is_untouched(it))) {
                self.write(&p4::Update { r#type: kind.into(), entity: Some(entity) }).map_err(|fault| {
                    Status::invalid_argument(format!("the new program cannot keep the old state: {}", fault.message()))
                })?;
            }
        }
        Ok(())
    }
}
