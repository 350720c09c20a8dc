//! Multicast groups and clone sessions. Each is a set of replicas under an id.

use homafab_p4runtime::MulticastGroup;
use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::packet_replication_engine_entry::Type;
use homafab_p4runtime::proto::v1::{self as p4, update};

use super::{Installed, check_existence};

/// The most copies that one packet may become.
const MAX_REPLICAS: usize = 4096;

/// The replicas, and whether they are a clone session's.
fn decode(entry: &p4::PacketReplicationEngineEntry) -> Result<(MulticastGroup, bool), Status> {
    match &entry.r#type {
        Some(Type::MulticastGroupEntry(group)) => {
            Ok((MulticastGroup::decode(group.multicast_group_id, &group.replicas)?, false))
        }
        Some(Type::CloneSessionEntry(session)) if session.class_of_service != 0 || session.packet_length_bytes != 0 => {
            Err(Status::unimplemented("as in BMv2, a clone session has no class of service and does not truncate"))
        }
        Some(Type::CloneSessionEntry(session)) => {
            Ok((MulticastGroup::decode(session.session_id, &session.replicas)?, true))
        }
        None => Err(Status::invalid_argument("the replication entry is empty")),
    }
}

impl Installed {
    pub(super) fn write_group(
        &mut self,
        kind: update::Type,
        entry: &p4::PacketReplicationEngineEntry,
    ) -> Result<(), Status> {
        let (group, is_session) = decode(entry)?;
        let (all, highest) = if is_session { (&mut self.sessions, 32_767) } else { (&mut self.groups, 65_535) };
        if !(1..=highest).contains(&group.id) {
            return Err(Status::invalid_argument(format!("the id must be from 1 to {highest}")));
        }
        if group.replicas.len() > MAX_REPLICAS {
            return Err(Status::resource_exhausted(format!("a group has at most {MAX_REPLICAS} replicas")));
        }
        check_existence(kind, all.contains_key(&group.id))?;
        if let Some(Type::MulticastGroupEntry(written)) = &entry.r#type {
            self.group_metadata.remove(&group.id);
            if kind != update::Type::Delete && !written.metadata.is_empty() {
                self.group_metadata.insert(group.id, written.metadata.clone());
            }
        }
        if kind == update::Type::Delete {
            all.remove(&group.id);
        } else {
            all.insert(group.id, group);
        }
        Ok(())
    }

    /// Id 0 reads every group, or every session.
    pub(super) fn read_groups(&self, query: &p4::PacketReplicationEngineEntry) -> Result<Vec<Entity>, Status> {
        let (query, is_session) = decode(query)?;
        let all = if is_session { &self.sessions } else { &self.groups };
        let encode = |group: &MulticastGroup| {
            let (id, replicas) = (group.id, group.encode_replicas());
            let entry = if is_session {
                Type::CloneSessionEntry(p4::CloneSessionEntry { session_id: id, replicas, ..Default::default() })
            } else {
                let metadata = self.group_metadata.get(&id).cloned().unwrap_or_default();
                Type::MulticastGroupEntry(p4::MulticastGroupEntry { multicast_group_id: id, replicas, metadata })
            };
            Entity::PacketReplicationEngineEntry(p4::PacketReplicationEngineEntry { r#type: Some(entry) })
        };
        Ok(all.values().filter(|group| query.id == 0 || group.id == query.id).map(encode).collect())
    }
}
