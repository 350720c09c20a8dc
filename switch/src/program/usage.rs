//! Which slots a program reads, and which it writes other than by extraction.

use super::{Op, Program, Slot};

/// By slot.
pub(crate) struct Usage {
    pub read: Vec<bool>,
    pub written: Vec<bool>,
}

impl Usage {
    /// The inputs of hashes and checksums are left out.
    pub(crate) fn of(program: &Program) -> Self {
        let mut usage = Self { read: vec![false; program.slots.len()], written: vec![false; program.slots.len()] };
        for op in &program.code {
            let (written, read) = match *op {
                Op::Assign { to, from: a, .. }
                | Op::Meter { to, index: a, .. }
                | Op::ReadRegister { to, index: a, .. } => (vec![to], vec![a]),
                Op::Binary { to, left: a, right: b, .. } | Op::Random { to, low: a, high: b } => (vec![to], vec![a, b]),
                Op::JumpIfEqual { left: a, right: b, .. }
                | Op::JumpUnless { left: a, right: b, .. }
                | Op::WriteRegister { index: a, from: b, .. } => (vec![], vec![a, b]),
                Op::Count { index: a, .. }
                | Op::Clone { session: a, .. }
                | Op::Truncate { bytes: a }
                | Op::Extract { varbits: a, .. }
                | Op::Advance { bits: a }
                | Op::Reject { error: a } => (vec![], vec![a]),
                Op::Report { report } => (vec![], program.reports[report as usize].slots.clone()),
                Op::Hash { to, .. } | Op::Lookahead { to, .. } => (vec![to], vec![]),
                Op::AddHeader { header } => (vec![program.headers[usize::from(header)].valid], vec![]),
                // A copy needs every field of its source, as if that had been made by hand too.
                Op::CopyHeader { to, from } => {
                    ([to, from].map(|it| program.headers[usize::from(it)].valid).into(), vec![])
                }
                Op::Jump { .. } | Op::Apply { .. } | Op::RemoveHeader { .. } | Op::Again { .. } | Op::Halt => continue,
            };
            usage.note(written, read);
        }
        for table in &program.tables {
            usage.note(table.meter.and_then(|(_, to)| Some(to?.slot)), table.key.iter().map(|field| field.slot));
        }
        usage.note(program.field_lists.concat(), []);
        usage
    }

    pub(super) fn note(&mut self, written: impl IntoIterator<Item = Slot>, read: impl IntoIterator<Item = Slot>) {
        written.into_iter().for_each(|slot| self.written[usize::from(slot)] = true);
        read.into_iter().for_each(|slot| self.read[usize::from(slot)] = true);
    }
}
