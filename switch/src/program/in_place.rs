//! Finds the headers that can stay in the frame.
//!
//! If only the parser makes a header valid, its bytes are in the frame whenever it is. The parser then
//! need read only the fields that the program uses, and checksums and the deparser need write only
//! those that it changes.

use super::layout::{Image, InPlace, Placed};
use super::{Calculation, Header, Op, Program, Slot};

/// By slot.
struct Usage {
    read: Vec<bool>,
    written: Vec<bool>,
}

impl Usage {
    fn of(program: &Program) -> Self {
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

    fn note(&mut self, written: impl IntoIterator<Item = Slot>, read: impl IntoIterator<Item = Slot>) {
        written.into_iter().for_each(|slot| self.written[usize::from(slot)] = true);
        read.into_iter().for_each(|slot| self.read[usize::from(slot)] = true);
    }

    fn can_stay(&self, header: &Header) -> bool {
        let has_varbit = header.fields.iter().any(|field| field.is_varbit);
        !header.is_metadata && !has_varbit && !self.written[usize::from(header.valid)]
    }

    /// Of fields that lie side by side, from a byte's start to a byte's end.
    fn image(&self, header: &Header, fields: &[Placed]) -> Option<Image> {
        let (&(first, _), &(last, field)) = fields.first().zip(fields.last())?;
        let end = last + field.width as usize;
        let changed = fields.iter().filter(|(_, field)| self.written[usize::from(field.slot)]);
        (first % 8 == 0 && end.is_multiple_of(8)).then(|| Image {
            valid: header.valid,
            start: header.start,
            bytes: first / 8..end / 8,
            changed: changed.map(|(offset, field)| (offset - first, *field)).collect(),
        })
    }

    /// Takes as many of a calculation's first fields from the frame as it can.
    fn take_from_frame(&self, calculation: &mut Calculation, headers: &[Header]) {
        let mut rest = calculation.fields.as_slice();
        while let Some(&(valid, first)) = rest.first()
            && let Some(header) = headers.iter().find(|header| header.valid == valid && self.can_stay(header))
        {
            let from_first = placed(header).skip_while(|(_, field)| *field != first);
            let run: Vec<_> =
                from_first.zip(rest).map_while(|(own, (_, next))| (own.1 == *next).then_some(own)).collect();
            let Some(image) = self.image(header, &run) else { break };
            calculation.images.push(image);
            rest = &rest[run.len()..];
        }
        calculation.fields = rest.into();
    }
}

fn placed(header: &Header) -> impl Iterator<Item = Placed> {
    header
        .fields
        .iter()
        .scan(0, |offset, field| Some((std::mem::replace(offset, *offset + field.width as usize), *field)))
}

pub(super) fn leave_in_place(program: &mut Program) {
    let mut usage = Usage::of(program);
    for calculation in &mut program.calculations {
        usage.take_from_frame(calculation, &program.headers);
        usage.note([], calculation.fields.iter().map(|(_, field)| field.slot));
    }
    for header in program.headers.iter_mut().filter(|header| usage.can_stay(header)) {
        let mut used: Vec<_> = placed(header).collect();
        let image = usage.image(header, &used);
        used.retain(|(_, field)| usage.read[usize::from(field.slot)] || usage.written[usize::from(field.slot)]);
        header.in_place = image.map(|image| InPlace { used, image });
    }
}
