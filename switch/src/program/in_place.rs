//! Finds the headers that the interpreter can leave in the frame.
//!
//! If only the parser makes a header valid, its bytes are in the frame whenever it is. The parser then
//! need read only the fields that the program uses, and checksums and the deparser need write only
//! those that it changes.

use super::layout::{Image, InPlace, Placed};
use super::{Calculation, Header, Program, Usage};

impl Usage {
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
            let from_first = header.placed().skip_while(|(_, field)| *field != first);
            let run: Vec<_> =
                from_first.zip(rest).map_while(|(own, (_, next))| (own.1 == *next).then_some(own)).collect();
            let Some(image) = self.image(header, &run) else { break };
            calculation.images.push(image);
            rest = &rest[run.len()..];
        }
        calculation.in_images = calculation.fields.len() - rest.len();
    }
}

pub(super) fn leave_in_place(program: &mut Program) {
    let mut usage = Usage::of(program);
    for calculation in &mut program.calculations {
        usage.take_from_frame(calculation, &program.headers);
        usage.note([], calculation.fields[calculation.in_images..].iter().map(|(_, field)| field.slot));
    }
    for header in program.headers.iter_mut().filter(|header| usage.can_stay(header)) {
        let mut used: Vec<_> = header.placed().collect();
        let image = usage.image(header, &used);
        used.retain(|(_, field)| usage.read[usize::from(field.slot)] || usage.written[usize::from(field.slot)]);
        header.in_place = image.map(|image| InPlace { used, image });
    }
}
