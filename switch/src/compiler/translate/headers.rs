//! Whole headers: extracting, adding, removing and copying them, and the deparser.

use homafab_p4runtime::value::MAX_WIDTH;

use super::fields::{Region, variable};
use super::{ONE, Translator, ZERO, number};
use crate::compiler::ir::{Op, Service, Value};
use crate::compiler::range::Range;
use crate::program::{Binary, Field, Header, Slot};

impl Translator<'_> {
    /// Fails unless so many bytes follow the parser's cursor, and makes them present. Returns where they end.
    fn reach(&mut self, bytes: Value) -> Value {
        let (end, present) = (self.binary(Binary::Add, Value::of(self.own.parsed), bytes), self.own.present);
        self.when(Binary::Less, Value::of(present), end, |this| {
            this.mark_cold();
            this.push(Some(present), Op::Call(Service::Reveal), &[end], Range::unsigned(63));
            this.require(Binary::LessOrEqual, end, Value::of(present), this.program.errors.packet_too_short);
        });
        end
    }

    /// Fails unless `bits` and `more_bits`, which are whole bytes, add up to whole bytes. Returns the bytes of `bits`.
    fn whole_bytes(&mut self, bits: Value, more_bits: usize) -> Value {
        let (odd, error) = (self.low_bits(bits, 3), self.program.errors.invalid_argument);
        self.require(Binary::Equal, odd, ZERO, error);
        let does_not_overflow = self.binary(Binary::LessOrEqual, bits, Value::constant(u128::MAX - more_bits as u128));
        let high = self.shift_right(bits, 127);
        // Only a number with its top bit set can overflow. Range analysis sees that much, and drops the test.
        self.when(Binary::NotEqual, high, ZERO, |this| this.require(Binary::NotEqual, does_not_overflow, ZERO, error));
        self.shift_right(bits, 3)
    }

    pub(super) fn advance(&mut self, bits: Slot) {
        let bits = self.read(bits);
        let bytes = self.whole_bytes(bits, 0);
        let end = self.reach(bytes);
        self.assign(self.own.parsed, end);
        self.assign(self.own.is_rearranged, ONE);
    }

    pub(super) fn lookahead(&mut self, to: Slot, offset: usize, width: u32) {
        let region = Region { start: Value::of(self.own.parsed), bytes: (offset + width as usize).div_ceil(8) };
        self.reach(number(region.bytes));
        let value = self.load(region, offset, width);
        self.write(to, value);
    }

    pub(super) fn extract(&mut self, index: usize, varbits: Slot) {
        let (program, own) = (self.program, self.own);
        let header = &program.headers[index];
        // A copy, since the length may be a field of this very header.
        let varbits = self.read(varbits);
        let varbits = self.compute(Op::Copy, &[varbits], Range::ANY);
        let variable_bytes = self.whole_bytes(varbits, header.fixed_bits);
        let bytes = self.binary(Binary::Add, variable_bytes, number(header.fixed_bits / 8));
        let end = self.reach(bytes);
        self.require(Binary::LessOrEqual, varbits, number(header.max_varbits), program.errors.header_too_short);

        self.assign(header.start.into(), Value::of(own.parsed));
        self.assign(header.valid.into(), ONE);
        self.assign(own.parsed, end);
        if let Some(varbit) = header.varbit() {
            self.assign(varbit.slot.into(), varbits);
        }
        let stays = self.homes.stays_in_frame[index];
        if !stays {
            self.load_fields(header, variable_bytes);
        }

        let mut ranks = (1..).zip(&program.deparse_order).filter(|(_, emitted)| usize::from(**emitted) == index);
        match (ranks.next(), ranks.next()) {
            (Some((rank, _)), None) if stays || header.varbit().is_none() => {
                let is_out_of_order = self.binary(Binary::LessOrEqual, number(rank), Value::of(own.last_rank));
                self.update(own.is_rearranged, Binary::Or, is_out_of_order);
                self.assign(own.last_rank, number(rank));
            }
            _ => self.assign(own.is_rearranged, ONE),
        }
    }

    fn load_fields(&mut self, header: &Header, variable_bytes: Value) {
        let mut region = Region::of(header);
        for (offset, field) in header.placed() {
            if !field.is_varbit {
                let value = self.load(region, offset, field.width);
                self.assign(field.slot.into(), value);
                continue;
            }
            let first = self.shift_left(region.start, 3);
            for (slot, before, width) in self.varbit_pieces(field) {
                let at = self.binary(Binary::Add, first, number(offset + before));
                self.push(Some(slot.into()), Op::Call(Service::ReadBits), &[at, width], Range::ANY);
            }
            region.start = self.binary(Binary::Add, region.start, variable_bytes);
        }
    }

    /// The slot of each piece of a varbit, how many bits come before it, and how many the varbit has from there on.
    pub(super) fn varbit_pieces(&mut self, field: Field) -> Vec<(Slot, usize, Value)> {
        let pieces = field.slots().skip(1).zip((0..).step_by(MAX_WIDTH as usize));
        let piece = |(slot, before)| {
            let left = self.binary(Binary::Subtract, variable(field.slot), number(before));
            (slot, before, self.binary(Binary::SaturateUnsigned, left, number(32)))
        };
        pieces.map(piece).collect()
    }

    /// The length of a valid header.
    fn bytes_of(&mut self, header: &Header) -> Value {
        let varbits = header.varbit().map_or(ZERO, |varbit| variable(varbit.slot));
        let variable_bytes = self.shift_right(varbits, 3);
        self.binary(Binary::Add, variable_bytes, number(header.fixed_bits / 8))
    }

    pub(super) fn add_header(&mut self, index: usize) {
        let header = &self.program.headers[index];
        self.when(Binary::Equal, variable(header.valid), ZERO, |this| {
            header.contents.clone().for_each(|slot| this.assign(slot, ZERO));
            this.write(header.valid, ONE);
            this.update(this.own.grown, Binary::Add, number(header.fixed_bits / 8));
        });
    }

    pub(super) fn remove_header(&mut self, index: usize) {
        let header = &self.program.headers[index];
        self.when(Binary::NotEqual, variable(header.valid), ZERO, |this| {
            let bytes = this.bytes_of(header);
            this.write(header.valid, ZERO);
            this.update(this.own.grown, Binary::Subtract, bytes);
        });
    }

    pub(super) fn copy_header(&mut self, to: usize, from: usize) {
        let (to, from) = (&self.program.headers[to], &self.program.headers[from]);
        self.write(to.valid, variable(from.valid));
        for (to, from) in to.contents.clone().zip(from.contents.clone()) {
            self.assign(to, Value::of(from));
        }
    }

    pub(super) fn deparse(&mut self) {
        self.either(Value::of(self.own.is_rearranged), Self::rebuild, Self::patch);
    }

    /// Emits code for each valid header that the deparser emits.
    fn for_emitted(&mut self, body: impl Fn(&mut Self, &Header, bool)) {
        for index in self.program.deparse_order.iter().map(|index| usize::from(*index)) {
            if self.is_too_large() {
                return;
            }
            let (header, stays) = (&self.program.headers[index], self.homes.stays_in_frame[index]);
            self.temporaries_in_use = 0;
            self.when(Binary::NotEqual, variable(header.valid), ZERO, |this| body(this, header, stays));
        }
    }

    /// Every header is where the parser found it, so only fields that are variables can differ from the frame.
    fn patch(&mut self) {
        self.for_emitted(|this, header, stays| {
            let written = &this.homes.usage.written;
            // A copy of a whole header is noted as a write to its validity.
            let may_differ = |field: &Field| written[usize::from(field.slot)] || written[usize::from(header.valid)];
            let changed: Vec<_> = header.placed().filter(|(_, field)| may_differ(field)).collect();
            if !stays && header.varbit().is_none() {
                for (offset, field) in changed {
                    this.store(Region::of(header), offset, field.width, variable(field.slot));
                }
            }
        });
    }

    fn rebuild(&mut self) {
        self.for_emitted(|this, header, stays| {
            if stays {
                let bytes = this.bytes_of(header);
                this.effect(Op::Call(Service::AppendFrame), &[variable(header.start), bytes]);
            } else {
                this.append(&header.fields);
            }
        });
        self.effect(Op::Call(Service::Rebuild), &[Value::of(self.own.parsed)]);
    }
}
