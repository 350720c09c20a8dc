//! Multicast groups.

use homafab_p4runtime::MulticastGroup;
use homafab_p4runtime::proto::v1::packet_replication_engine_entry::Type;
use homafab_p4runtime::proto::v1::{self as p4, update};
use tonic::Status;

use super::{Installed, check_existence};

/// The most copies that one packet may become.
const MAX_REPLICAS: usize = 4096;

fn group(entry: &p4::PacketReplicationEngineEntry) -> Result<MulticastGroup, Status> {
    match &entry.r#type {
        Some(Type::MulticastGroupEntry(group)) => MulticastGroup::decode(group),
        _ => Err(Status::unimplemented("the embedded switch has no clone sessions")),
    }
}

impl Installed {
    pub(super) fn write_group(
        &mut self,
        kind: update::Type,
        entry: &p4::PacketReplicationEngineEntry,
    ) -> Result<(), Status> {
        let group = group(entry)?;
        if !(1..=u16::MAX.into()).contains(&group.id) {
            return Err(Status::invalid_argument("a multicast group's id is from 1 to 65535"));
        }
        if group.replicas.len() > MAX_REPLICAS {
            return Err(Status::resource_exhausted(format!("a group has at most {MAX_REPLICAS} replicas")));
        }
        check_existence(kind, self.groups.contains_key(&group.id))?;
        if kind == update::Type::Delete {
            self.groups.remove(&group.id);
        } else {
            self.groups.insert(group.id, group);
        }
        Ok(())
    }

    /// Group 0 reads every group.
    pub(super) fn read_groups(
        &self,
        query: &p4::PacketReplicationEngineEntry,
        found: &mut Vec<p4::Entity>,
    ) -> Result<(), Status> {
        if matches!(query.r#type, Some(Type::CloneSessionEntry(_))) {
            return Ok(());
        }
        let id = group(query)?.id;
        found.extend(self.groups.values().filter(|group| id == 0 || group.id == id).map(MulticastGroup::encode));
        Ok(())
    }
}
