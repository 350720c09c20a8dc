//! Digests: gathered into lists, and not repeated until they are acknowledged (P4Runtime specification, section 9.8).

use std::collections::{BTreeMap, HashSet};

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, digest_entry, update};

use super::data::Shape;
use super::loaded::{mismatch, named, one_with_id, with_id};
use super::{Installed, check_existence};
use crate::program::ReportKind;

/// The most digests in one list.
const MAX_LIST: usize = 1024;
/// The most digests that are remembered as sent. Past this, the oldest list counts as acknowledged.
const MAX_UNACKNOWLEDGED: usize = 1 << 16;

/// The value of each field.
type Digest = Vec<u128>;

/// One kind of digest that a controller has turned on. Times are in nanoseconds.
pub(super) struct Channel {
    id: u32,
    pub name: String,
    shape: Shape,
    config: digest_entry::Config,
    /// The list that is being gathered, and when it was begun.
    gathered: Vec<Digest>,
    begun_at: u64,
    /// By list id: when each list was sent, and what was in it.
    unacknowledged: BTreeMap<u64, (u64, Vec<Digest>)>,
    /// All the digests in those two.
    known: HashSet<Digest>,
    lists_sent: u64,
}

impl Channel {
    /// Returns the list, if this digest completes it.
    pub(super) fn add(&mut self, now: u64, digest: Digest) -> Option<p4::DigestList> {
        while let Some((id, (sent_at, _))) = self.unacknowledged.first_key_value()
            && (now.saturating_sub(*sent_at) >= self.config.ack_timeout_ns as u64
                || self.known.len() > MAX_UNACKNOWLEDGED)
        {
            self.acknowledge(*id);
        }
        if !self.known.insert(digest.clone()) {
            return None;
        }
        if self.gathered.is_empty() {
            self.begun_at = now;
        }
        self.gathered.push(digest);
        self.take_if_due(now)
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        (!self.gathered.is_empty()).then(|| self.begun_at.saturating_add(self.config.max_timeout_ns as u64))
    }

    pub(super) fn take_if_due(&mut self, now: u64) -> Option<p4::DigestList> {
        let longest =
            if self.config.max_list_size == 0 { MAX_LIST } else { MAX_LIST.min(self.config.max_list_size as usize) };
        if now < self.deadline()? && self.gathered.len() < longest {
            return None;
        }
        let data = self.gathered.iter().map(|digest| self.shape.encode(&mut digest.iter().copied())).collect();
        self.lists_sent += 1;
        self.unacknowledged.insert(self.lists_sent, (now, std::mem::take(&mut self.gathered)));
        Some(p4::DigestList { digest_id: self.id, list_id: self.lists_sent, data, timestamp: 0 })
    }

    fn acknowledge(&mut self, list_id: u64) {
        for digest in self.unacknowledged.remove(&list_id).into_iter().flat_map(|(_, digests)| digests) {
            self.known.remove(&digest);
        }
    }
}

impl Installed {
    pub(super) fn write_digest(&mut self, kind: update::Type, entry: &p4::DigestEntry) -> Result<(), Status> {
        let (p4info, id) = (self.loaded.p4info(), entry.digest_id);
        let info = one_with_id(&p4info.digests, |it| &it.preamble, id, "digest")?;
        check_existence(kind, self.digests.contains_key(&id))?;
        if kind == update::Type::Delete {
            self.digests.remove(&id);
            return Ok(());
        }
        let config =
            entry.config.filter(|it| it.max_timeout_ns.min(it.ack_timeout_ns).min(it.max_list_size.into()) >= 0);
        let config =
            config.ok_or_else(|| Status::invalid_argument("a digest needs a config, with no negative number"))?;
        if let Some(channel) = self.digests.get_mut(&id) {
            channel.config = config;
            return Ok(());
        }
        let (name, shape) = (named(&info.preamble).1, Shape::of(info.type_spec.as_ref(), p4info)?);
        let reports = self.pipeline.program.reports.iter();
        let mut own =
            reports.filter(|report| matches!(&report.kind, ReportKind::Digest(own) if own == name)).peekable();
        if own.peek().is_none() || own.any(|report| report.slots.len() != shape.fields()) {
            return Err(mismatch(name));
        }
        let (gathered, unacknowledged, known) = Default::default();
        let channel = Channel {
            id,
            name: name.into(),
            shape,
            config,
            gathered,
            begun_at: 0,
            unacknowledged,
            known,
            lists_sent: 0,
        };
        self.digests.insert(id, channel);
        Ok(())
    }

    pub(super) fn read_digests(&self, query: &p4::DigestEntry) -> Result<Vec<Entity>, Status> {
        let infos = with_id(&self.loaded.p4info().digests, |it| &it.preamble, query.digest_id, "digest")?;
        let channels = infos.iter().filter_map(|info| self.digests.get(&named(&info.preamble).0));
        Ok(channels
            .map(|it| Entity::DigestEntry(p4::DigestEntry { digest_id: it.id, config: Some(it.config) }))
            .collect())
    }

    /// An acknowledgement may come after its timeout, or after the digest was turned off. That is no fault.
    pub(crate) fn acknowledge(&mut self, ack: &p4::DigestListAck) -> Result<(), Status> {
        one_with_id(&self.loaded.p4info().digests, |it| &it.preamble, ack.digest_id, "digest")?;
        if let Some(channel) = self.digests.get_mut(&ack.digest_id) {
            channel.acknowledge(ack.list_id);
        }
        Ok(())
    }
}
