//! Where each field lives, and how it is read and written there.
//!
//! A header whose validity only extraction changes stays in the frame: its fields are loaded where they are used and
//! stored where they are assigned. The fields of all other headers are variables.

use homafab_p4runtime::value::mask;

use super::{Translator, ZERO};
use crate::compiler::ir::{Op, Value, Window};
use crate::compiler::range::Range;
use crate::program::{self, Binary, Field, Header, Program, Slot, Usage};

#[derive(Clone, Copy)]
pub(super) enum Home {
    Constant(u128),
    Variable,
    /// A variable that says whether a header is valid.
    Validity,
    /// While the header is invalid, the slot's variable stands in for the frame.
    Frame {
        header: usize,
        offset: usize,
        width: u32,
    },
}

pub(super) struct Homes {
    pub by_slot: Vec<Home>,
    /// By header.
    pub stays_in_frame: Vec<bool>,
    pub usage: Usage,
}

impl Homes {
    pub(super) fn of(program: &Program) -> Self {
        let usage = Usage::of(program);
        let parameters = program.tables.iter().flat_map(|table| &table.actions).map(|action| action.widths.len());
        let set_by_tables = usize::from(program.hit)..=usize::from(program.hit) + parameters.max().unwrap_or(0);
        let is_variable = |slot| slot < program.packet_slots || usage.written[slot] || set_by_tables.contains(&slot);
        let home =
            |(slot, value): (usize, &u128)| if is_variable(slot) { Home::Variable } else { Home::Constant(*value) };
        let mut by_slot: Vec<_> = program.slots.iter().enumerate().map(home).collect();

        let mut is_removed = vec![false; program.headers.len()];
        for op in &program.code {
            if let program::Op::RemoveHeader { header } = op {
                is_removed[usize::from(*header)] = true;
            }
        }
        // A clone of ingress and a resubmitted packet are the frame as it arrived.
        let asks = super::code::requests(program, program.blocks.ingress);
        let must_keep_frame = asks.clone || asks.again;
        let is_written = |slot: Slot| usage.written[usize::from(slot)];
        let is_left_alone =
            |varbit: Field| varbit.slots().all(|slot| !is_written(slot) && !usage.read[usize::from(slot)]);
        let can_stay = |header: &Header| {
            let is_changed = header.fields.iter().any(|field| is_written(field.slot));
            !(header.is_metadata || is_written(header.valid) || must_keep_frame && is_changed)
                && header.varbit().is_none_or(|varbit| header.fields.last() == Some(&varbit) && is_left_alone(varbit))
        };
        let mut stays_in_frame: Vec<_> = program
            .headers
            .iter()
            .zip(is_removed)
            .map(|(header, is_removed)| !is_removed && can_stay(header))
            .collect();
        // A field list writes its fields before the parser has run.
        for slot in program.field_lists.iter().flatten() {
            stays_in_frame[program.header_of(*slot)] = false;
        }

        for (index, header) in program.headers.iter().enumerate().filter(|(_, header)| !header.is_metadata) {
            by_slot[usize::from(header.valid)] = Home::Validity;
            for (offset, field) in header.placed().filter(|(_, field)| stays_in_frame[index] && !field.is_varbit) {
                by_slot[usize::from(field.slot)] = Home::Frame { header: index, offset, width: field.width };
            }
        }
        Self { by_slot, stays_in_frame, usage }
    }
}

/// Bytes of the frame that are known to be present. No load or store reaches outside them.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: Value,
    pub bytes: usize,
}

impl Region {
    /// The fixed part of a header that has been extracted.
    pub(super) fn of(header: &Header) -> Self {
        Self { start: variable(header.start), bytes: header.fixed_bits / 8 }
    }
}

pub(super) fn variable(slot: Slot) -> Value {
    Value::of(slot.into())
}

/// The bytes that some bits lie in.
fn span(offset: usize, width: u32) -> Window {
    Window { offset: offset / 8, bytes: (offset + width as usize).div_ceil(8) - offset / 8 }
}

/// How many of a field's bits go in a first access, when one cannot take them all.
fn head_width(offset: usize, width: u32) -> u32 {
    let bytes = (span(offset, width).bytes.next_power_of_two() / 2).min(8);
    (bytes * 8 - offset % 8) as u32
}

impl Translator<'_> {
    pub(super) fn read(&mut self, slot: Slot) -> Value {
        match self.homes.by_slot[usize::from(slot)] {
            Home::Constant(value) => Value::constant(value),
            Home::Variable | Home::Validity => variable(slot),
            Home::Frame { header, offset, width } => {
                let (header, to) = (&self.program.headers[header], self.temporary());
                let load = |this: &mut Self| {
                    let value = this.load(Region::of(header), offset, width);
                    this.assign(to, value);
                };
                self.either(variable(header.valid), load, |this| this.assign(to, variable(slot)));
                Value::of(to)
            }
        }
    }

    pub(super) fn write(&mut self, slot: Slot, value: Value) {
        match self.homes.by_slot[usize::from(slot)] {
            Home::Constant(_) | Home::Variable => self.assign(slot.into(), value),
            Home::Validity => {
                let has_changed = self.binary(Binary::NotEqual, variable(slot), value);
                self.update(self.own.is_rearranged, Binary::Or, has_changed);
                self.assign(slot.into(), value);
            }
            Home::Frame { header, offset, width } => {
                let header = &self.program.headers[header];
                let store = |this: &mut Self| this.store(Region::of(header), offset, width, value);
                self.either(variable(header.valid), store, |this| this.assign(slot.into(), value));
            }
        }
    }

    /// Writes as much of a value as the field holds.
    pub(super) fn set(&mut self, field: Field, value: Value) {
        let value = self.low_bits(value, field.width);
        self.write(field.slot, value);
    }

    /// Reads `width` bits that start `offset` bits into a region.
    pub(super) fn load(&mut self, region: Region, offset: usize, width: u32) -> Value {
        if width == 0 {
            return ZERO;
        }
        let bytes = span(offset, width).bytes.next_power_of_two();
        if bytes > region.bytes.min(8) {
            let head = head_width(offset, width);
            let (high, low) =
                (self.load(region, offset, head), self.load(region, offset + head as usize, width - head));
            let high = self.shift_left(high, (width - head) as usize);
            return self.binary(Binary::Or, high, low);
        }
        let window = Window { offset: (offset / 8).min(region.bytes - bytes), bytes };
        let all = self.compute(Op::Load(window), &[region.start], Range::unsigned(8 * bytes as u32));
        let shifted = self.shift_right(all, 8 * (window.offset + bytes) - offset - width as usize);
        self.low_bits(shifted, width)
    }

    /// Replaces `width` bits that start `offset` bits into a region with the low bits of a value.
    pub(super) fn store(&mut self, region: Region, offset: usize, width: u32, mut value: Value) {
        if width == 0 {
            return;
        }
        let window = span(offset, width);
        if !window.bytes.is_power_of_two() || window.bytes > 8 {
            let head = head_width(offset, width);
            let high = self.shift_right(value, (width - head) as usize);
            self.store(region, offset, head, high);
            return self.store(region, offset + head as usize, width - head, value);
        }
        let window_bits = 8 * window.bytes as u32;
        if width < window_bits {
            let after = window_bits - width - (offset % 8) as u32;
            let old = self.compute(Op::Load(window), &[region.start], Range::unsigned(window_bits));
            let others = self.binary(Binary::And, old, Value::constant(mask(window_bits) & !(mask(width) << after)));
            value = self.low_bits(value, width);
            value = self.shift_left(value, after as usize);
            value = self.binary(Binary::Or, others, value);
        }
        self.effect(Op::Store(window), &[region.start, value]);
    }
}
