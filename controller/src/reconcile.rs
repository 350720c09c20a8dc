//! Reads a switch's state, and writes the difference to the state that is wanted.

use std::collections::BTreeMap;
use std::fmt;

use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{self as p4runtime, Action, Entry, MulticastGroup, Target};

use crate::controller::read_group;
use crate::{Controller, Error};

/// One write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    kind: update::Type,
    subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Subject {
    Entry(Entry),
    Group(MulticastGroup),
}

impl Change {
    pub(crate) fn insert(entry: Entry) -> Self {
        Self { kind: update::Type::Insert, subject: Subject::Entry(entry) }
    }

    pub(crate) fn modify(entry: Entry) -> Self {
        Self { kind: update::Type::Modify, subject: Subject::Entry(entry) }
    }

    pub(crate) fn delete(entry: Entry) -> Self {
        Self { kind: update::Type::Delete, subject: Subject::Entry(entry) }
    }

    pub(crate) fn is_deletion(&self) -> bool {
        self.kind == update::Type::Delete
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind.as_str_name().to_lowercase())?;
        match &self.subject {
            Subject::Entry(entry) => entry.fmt(f),
            Subject::Group(group) => write!(f, "multicast group {} of {} ports", group.id, group.replicas.len()),
        }
    }
}

/// The changes that turn `actual` into `wanted`. Deletions come first, to make room.
pub(crate) fn difference<'a>(actual: &'a [Entry], wanted: impl IntoIterator<Item = &'a Entry>) -> Vec<Change> {
    let keyed = |entry: &'a Entry| ((&entry.table, &entry.key), entry);
    let actual: BTreeMap<_, _> = actual.iter().map(keyed).collect();
    let wanted: BTreeMap<_, _> = wanted.into_iter().map(keyed).collect();
    let stale =
        actual.iter().filter(|(key, _)| !wanted.contains_key(key)).map(|(_, entry)| Change::delete((*entry).clone()));
    let fresh = wanted.iter().filter_map(|(key, entry)| match actual.get(key) {
        Some(present) if present == entry => None,
        Some(_) => Some(Change::modify((*entry).clone())),
        None => Some(Change::insert((*entry).clone())),
    });
    stale.chain(fresh).collect()
}

impl<T: Target> Controller<T> {
    fn read_entries(&mut self, table: &str, is_default_action: bool) -> Result<Vec<Entry>, Error> {
        let query = p4::TableEntry { table_id: self.schema.table(table)?.id, is_default_action, ..Default::default() };
        let found = self.target.read(vec![query.into()])?.into_iter().filter_map(|found| match found.entity {
            Some(Entity::TableEntry(entry)) => Some(self.schema.decode(&entry)),
            _ => None,
        });
        Ok(found.collect::<Result<_, _>>()?)
    }

    pub(crate) fn entries(&mut self, table: &str) -> Result<Vec<Entry>, Error> {
        self.read_entries(table, false)
    }

    pub(crate) fn default_action(&mut self, table: &str) -> Result<Entry, Error> {
        let found = self.read_entries(table, true)?.pop();
        found.ok_or_else(|| Error::ForeignProgram(format!("table {table} has no default action")))
    }

    /// The changes that leave exactly `wanted` in a table.
    pub(crate) fn table_changes(&mut self, table: &str, wanted: &[Entry]) -> Result<Vec<Change>, Error> {
        Ok(difference(&self.entries(table)?, wanted.iter().filter(|entry| entry.table == table)))
    }

    pub(crate) fn default_change(&mut self, table: &str, action: Action) -> Result<Option<Change>, Error> {
        let wanted = Entry::default_of(table, action);
        Ok((self.default_action(table)? != wanted).then(|| Change::modify(wanted)))
    }

    pub(crate) fn group_change(&mut self, wanted: MulticastGroup) -> Result<Option<Change>, Error> {
        let kind = match read_group(&mut self.target, wanted.id)? {
            Some(actual) if actual == wanted => return Ok(None),
            Some(_) => update::Type::Modify,
            None => update::Type::Insert,
        };
        Ok(Some(Change { kind, subject: Subject::Group(wanted) }))
    }

    /// Writes changes in order. A server may reorder a batch, so each holds changes of one kind.
    pub(crate) fn write(&mut self, changes: &[Change]) -> Result<(), Error> {
        for batch in changes.chunk_by(|a, b| a.kind == b.kind) {
            let update = |change: &Change| {
                let entity = match &change.subject {
                    Subject::Entry(entry) => self.schema.encode(entry)?.into(),
                    Subject::Group(group) => group.encode(),
                };
                Ok(p4::Update { r#type: change.kind.into(), entity: Some(entity) })
            };
            let updates = batch.iter().map(update).collect::<Result<_, Error>>()?;
            self.target.write(updates).map_err(|error| match &error {
                p4runtime::Error::Updates(failures) => match failures.first() {
                    Some((index, status)) if *index < batch.len() => Error::Write {
                        change: batch[*index].to_string(),
                        cause: format!("{:?}: {}", status.code(), status.message()),
                    },
                    _ => error.into(),
                },
                _ => error.into(),
            })?;
        }
        Ok(())
    }

    /// Writes what `pending` finds, and then checks that it finds nothing more.
    pub(crate) fn converge(
        &mut self,
        pending: impl Fn(&mut Self) -> Result<Vec<Change>, Error>,
    ) -> Result<Vec<Change>, Error> {
        let changes = pending(self)?;
        if !changes.is_empty() && !self.dry_run {
            self.write(&changes)?;
            if let Some(left) = pending(self)?.first() {
                return Err(Error::Unverified(left.to_string()));
            }
        }
        Ok(changes)
    }
}
