//! What the switch has to say without being asked.

use homafab_base::Time;
use homafab_p4runtime::proto::v1 as p4;

use super::Installed;
use crate::program::ReportKind;

/// Keeps a notification far below the 4 MB that clients accept by default.
const ENTRIES_PER_NOTIFICATION: usize = 1024;

/// Its timestamps are 0: the sender has the clock.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// For the primary controller.
    Digests(p4::DigestList),
    /// For the primary controller.
    Idle(p4::IdleTimeoutNotification),
    /// A line of `log_msg`.
    Log(String),
    /// A failed `assert` or `assume`. Its packet was dropped.
    Failure(String),
}

impl Installed {
    /// Returns what is due, and when more will be even if no packet comes. Time must not go backwards.
    pub(crate) fn take_notices(&mut self, now: Time) -> (Vec<Notice>, Option<Time>) {
        let (now, mut notices) = (now.as_nanos(), Vec::new());
        for (report, values) in self.pipeline.state().outbox.take() {
            notices.extend(match &self.pipeline.program.reports[report as usize].kind {
                ReportKind::Log(format) => Some(Notice::Log(format.fill(&values))),
                ReportKind::Failure(text) => Some(Notice::Failure(text.clone())),
                ReportKind::Digest(name) => {
                    let channel = self.digests.values_mut().find(|channel| channel.name == *name);
                    channel.and_then(|channel| channel.add(now, values)).map(Notice::Digests)
                }
            });
        }
        notices.extend(self.digests.values_mut().filter_map(|channel| channel.take_if_due(now)).map(Notice::Digests));

        let timed_out = self.timers.scan(now, self.pipeline.read_state());
        let entry = |&(table, row): &(usize, usize)| {
            let info = self.loaded.schema.tables().iter().find(|info| self.loaded.indexes[&info.id] == table)?;
            Some(p4::TableEntry { action: None, ..self.table_entry(info, Some(row), &p4::TableEntry::default()) })
        };
        for idle in timed_out.chunks(ENTRIES_PER_NOTIFICATION) {
            let table_entry = idle.iter().filter_map(entry).collect();
            notices.push(Notice::Idle(p4::IdleTimeoutNotification { table_entry, timestamp: 0 }));
        }
        let deadlines = self.digests.values().filter_map(|channel| channel.deadline()).chain(self.timers.deadline());
        (notices, deadlines.min().map(Time::from_nanos))
    }
}
