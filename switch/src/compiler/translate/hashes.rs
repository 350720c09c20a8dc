//! Hashes and checksums. The Internet checksum is summed in line, and other algorithms get their input as bytes.

use homafab_p4runtime::value::MAX_WIDTH;

use super::fields::{Home, Region, variable};
use super::{Translator, ZERO, number};
use crate::compiler::ir::{Op, Service, Value, Var};
use crate::compiler::range::Range;
use crate::program::{Algorithm, Binary, Calculation, Field, Slot};

/// Fields that follow each other in a calculation, and count while this slot is not zero.
struct Group {
    valid: Slot,
    fields: Vec<Field>,
}

impl Group {
    /// `None` if it has a varbit.
    fn width(&self) -> Option<usize> {
        self.fields.iter().map(|field| (!field.is_varbit).then_some(field.width as usize)).sum()
    }
}

/// Fixed-width fields, of which those that lie side by side in the frame are taken as one.
enum Run {
    Frame { header: usize, offset: usize, width: usize },
    Other(Field),
}

impl Translator<'_> {
    pub(super) fn hash(&mut self, calculation: &Calculation) -> Value {
        let &Calculation { algorithm, with_payload, .. } = calculation;
        let group = |same: &[(Slot, Field)]| Group { valid: same[0].0, fields: same.iter().map(|it| it.1).collect() };
        let groups: Vec<_> = calculation.fields.chunk_by(|a, b| a.0 == b.0).map(group).collect();
        if !matches!(algorithm, Algorithm::Csum16) {
            return self.hash_bytes(&groups, algorithm, with_payload);
        }

        // Whether or not a group of whole 16-bit words counts, those after it begin on a word.
        let whole = groups.iter().take_while(|group| group.width().is_some_and(|bits| bits % 16 == 0)).count();
        let (sum, mut most) = (self.temporary(), 0xFFFF);
        self.assign(sum, ZERO);
        for group in &groups[..whole] {
            let valid = self.read(group.valid);
            self.when(Binary::NotEqual, valid, ZERO, |this| most += this.add_words(sum, &group.fields));
        }
        let rest = &groups[whole..];
        let is_any_left = match rest {
            [] if !with_payload => ZERO,
            [only] if !with_payload => self.read(only.valid),
            _ => number(1),
        };
        self.when(Binary::NotEqual, is_any_left, ZERO, |this| {
            if whole > 0 && !with_payload {
                // In practice this is IPv4's options.
                this.mark_cold();
            }
            let checksum = this.hash_bytes(rest, algorithm, with_payload);
            let folded = this.binary(Binary::Xor, checksum, number(0xFFFF));
            this.update(sum, Binary::Add, folded);
        });

        // RFC 1071: carries go back in at the bottom, until no more can arise.
        while most > 0xFFFF {
            let carries = self.shift_right(Value::of(sum), 16);
            self.update(sum, Binary::And, number(0xFFFF));
            self.update(sum, Binary::Add, carries);
            most = (most >> 16) + (most & 0xFFFF).max(0xFFFE);
        }
        let complement = self.binary(Binary::Xor, Value::of(sum), number(0xFFFF));
        self.low_bits(complement, 16)
    }

    fn runs(&self, fields: &[Field]) -> Vec<Run> {
        let mut runs = Vec::new();
        for field in fields {
            match (self.homes.by_slot[usize::from(field.slot)], runs.last_mut()) {
                (Home::Frame { header, offset, .. }, Some(Run::Frame { header: last, offset: start, width }))
                    if (*last, *start + *width) == (header, offset) =>
                {
                    *width += field.width as usize;
                }
                (Home::Frame { header, offset, width }, _) => {
                    runs.push(Run::Frame { header, offset, width: width as usize })
                }
                _ => runs.push(Run::Other(*field)),
            }
        }
        runs
    }

    /// Cuts fixed-width fields of a valid header into values of up to `limit` bits, each with its width.
    fn pieces(&mut self, fields: &[Field], limit: usize) -> Vec<(Value, usize)> {
        let mut pieces = Vec::new();
        let cut = |total: usize| (0..total).step_by(limit).map(move |before| (before, limit.min(total - before)));
        for run in self.runs(fields) {
            match run {
                _ if self.is_too_large() => break,
                Run::Frame { header, offset, width } => {
                    let region = Region::of(&self.program.headers[header]);
                    pieces.extend(
                        cut(width).map(|(before, bits)| (self.load(region, offset + before, bits as u32), bits)),
                    );
                }
                Run::Other(field) => {
                    let value = self.read(field.slot);
                    for (before, bits) in cut(field.width as usize) {
                        let shifted = self.shift_right(value, field.width as usize - before - bits);
                        pieces.push((self.low_bits(shifted, bits as u32), bits));
                    }
                }
            }
        }
        pieces
    }

    /// Adds fields that begin on a 16-bit word to a one's complement sum. Returns the most that they can add.
    fn add_words(&mut self, sum: Var, fields: &[Field]) -> u128 {
        let (mut end, mut most) = (0usize, 0);
        // 2^16 is 1 in this arithmetic, so a piece may span words as long as its end lines up.
        for (piece, width) in self.pieces(fields, 32) {
            end += width;
            let padding = end.next_multiple_of(16) - end;
            let aligned = self.shift_left(piece, padding);
            self.update(sum, Binary::Add, aligned);
            most += 1 << (width + padding);
        }
        most
    }

    fn hash_bytes(&mut self, groups: &[Group], algorithm: Algorithm, with_payload: bool) -> Value {
        for group in groups {
            let valid = self.read(group.valid);
            self.when(Binary::NotEqual, valid, ZERO, |this| this.append(&group.fields));
        }
        let payload = if with_payload { Value::of(self.own.parsed) } else { ZERO };
        self.call(Service::Hash { algorithm, with_payload }, &[payload], Range::unsigned(algorithm.width()))
    }

    /// Adds fields of a valid header, or of metadata, to the bytes that are being put together.
    pub(super) fn append(&mut self, fields: &[Field]) {
        for same in fields.chunk_by(|a, b| !a.is_varbit && !b.is_varbit) {
            match same {
                _ if self.is_too_large() => return,
                [varbit] if varbit.is_varbit => self.append_varbit(*varbit),
                fixed => self.append_fixed(fixed),
            }
        }
    }

    fn append_fixed(&mut self, fields: &[Field]) {
        let (mut joined, mut width) = (ZERO, 0);
        for (piece, bits) in self.pieces(fields, 64) {
            if width + bits > MAX_WIDTH as usize {
                self.effect(Op::Call(Service::AppendBits), &[joined, number(width)]);
                (joined, width) = (ZERO, 0);
            }
            joined = self.shift_left(joined, bits);
            joined = self.binary(Binary::Or, joined, piece);
            width += bits;
        }
        self.effect(Op::Call(Service::AppendBits), &[joined, number(width)]);
    }

    fn append_varbit(&mut self, varbit: Field) {
        let index = self.program.header_of(varbit.slot);
        if self.homes.stays_in_frame[index] {
            let region = Region::of(&self.program.headers[index]);
            let start = self.binary(Binary::Add, region.start, number(region.bytes));
            let bytes = self.shift_right(variable(varbit.slot), 3);
            return self.effect(Op::Call(Service::AppendFrame), &[start, bytes]);
        }
        for (slot, _, width) in self.varbit_pieces(varbit) {
            self.effect(Op::Call(Service::AppendBits), &[variable(slot), width]);
        }
    }
}
