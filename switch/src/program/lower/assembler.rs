//! Collects operations, and hands out labels and slots.

use std::collections::HashMap;

use homafab_p4runtime::value::{MAX_WIDTH, mask};

use crate::program::layout::Layout;
use crate::program::{Address, Binary, Field, LoadError, Op, Slot, invalid, unsupported};

/// The longest program. Each table gets its own copy of its actions.
const MAX_OPS: usize = 1 << 20;

/// A place in the code that may not be known yet.
#[derive(Clone, Copy)]
pub(super) struct Label(Address);

pub(super) struct Assembler {
    /// Until `finish`, jumps hold label numbers.
    code: Vec<Op>,
    labels: Vec<Option<Address>>,
    slots: Vec<u128>,
    /// The most bits that each slot's value can have. p4c masks every result, mostly for nothing.
    widths: Vec<u32>,
    /// Where the latest label was placed.
    labelled: Address,
    constants: HashMap<u128, Slot>,
    zero: Slot,
    temporaries: Vec<Slot>,
    temporaries_in_use: usize,
}

impl Assembler {
    pub(super) fn new(layout: &Layout) -> Self {
        let field_slots = layout.slots;
        let mut widths = vec![MAX_WIDTH; field_slots + 1];
        for field in layout.headers.iter().flat_map(|header| &header.fields).filter(|field| !field.is_varbit) {
            widths[usize::from(field.slot)] = field.width;
        }
        Self {
            code: Vec::new(),
            labels: Vec::new(),
            slots: vec![0; field_slots + 1],
            widths,
            labelled: 0,
            zero: field_slots as Slot,
            constants: HashMap::new(),
            temporaries: Vec::new(),
            temporaries_in_use: 0,
        }
    }

    /// Takes `count` consecutive slots, and returns the first.
    pub(super) fn reserve(&mut self, count: usize) -> Result<Slot, LoadError> {
        let first = self.slots.len();
        if first + count > Slot::MAX.into() {
            return unsupported(format!("programs with more than {} constants and variables", Slot::MAX));
        }
        self.slots.resize(first + count, 0);
        self.widths.resize(first + count, MAX_WIDTH);
        Ok(first as Slot)
    }

    pub(super) fn constant(&mut self, value: u128) -> Result<Slot, LoadError> {
        if let Some(slot) = self.constants.get(&value) {
            return Ok(*slot);
        }
        let slot = self.reserve(1)?;
        self.slots[usize::from(slot)] = value;
        self.widths[usize::from(slot)] = MAX_WIDTH - value.leading_zeros();
        self.constants.insert(value, slot);
        Ok(slot)
    }

    /// A slot that is ours until the next statement begins.
    pub(super) fn temporary(&mut self) -> Result<Slot, LoadError> {
        if self.temporaries_in_use == self.temporaries.len() {
            let slot = self.reserve(1)?;
            self.temporaries.push(slot);
        }
        let slot = self.temporaries[self.temporaries_in_use];
        self.temporaries_in_use += 1;
        self.widths[usize::from(slot)] = MAX_WIDTH;
        Ok(slot)
    }

    pub(super) fn begin_statement(&mut self) -> Result<(), LoadError> {
        self.temporaries_in_use = 0;
        self.check_length()
    }

    pub(super) fn check_length(&self) -> Result<(), LoadError> {
        if self.code.len() > MAX_OPS {
            unsupported(format!("programs of more than {MAX_OPS} operations"))
        } else {
            Ok(())
        }
    }

    pub(super) fn here(&self) -> Address {
        self.code.len() as Address
    }

    pub(super) fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as Address - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.labels[label.0 as usize] = Some(self.here());
        self.labelled = self.here();
    }

    /// Returns whether the label was placed here.
    pub(super) fn place_if_unplaced(&mut self, label: Label) -> bool {
        let unplaced = self.labels[label.0 as usize].is_none();
        if unplaced {
            self.place(label);
        }
        unplaced
    }

    pub(super) fn emit(&mut self, op: Op) {
        self.code.push(op);
    }

    pub(super) fn jump(&mut self, to: Label) {
        self.emit(Op::Jump { to: to.0 });
    }

    pub(super) fn jump_unless(&mut self, op: Binary, left: Slot, right: Slot, to: Label) {
        self.emit(match op {
            Binary::Equal | Binary::NotEqual => {
                Op::JumpIfEqual { left, right, is_equal: matches!(op, Binary::NotEqual), to: to.0 }
            }
            _ => Op::JumpUnless { op, left, right, to: to.0 },
        });
    }

    pub(super) fn jump_if_zero(&mut self, value: Slot, to: Label) {
        self.jump_unless(Binary::NotEqual, value, self.zero, to);
    }

    fn width(&self, slot: Slot) -> u32 {
        self.widths[usize::from(slot)]
    }

    pub(super) fn as_constant(&self, slot: Slot) -> Option<u128> {
        Some(self.slots[usize::from(slot)]).filter(|value| self.constants.get(value) == Some(&slot))
    }

    /// Whether a slot is a constant that keeps so many low bits, and no others.
    fn as_mask(&self, slot: Slot) -> Option<u32> {
        Some(self.width(slot)).filter(|width| self.as_constant(slot) == Some(mask(*width)))
    }

    /// Returns a slot with the result, which is a new temporary unless the operation would change nothing.
    pub(super) fn binary(&mut self, op: Binary, left: Slot, right: Slot) -> Result<Slot, LoadError> {
        let (a, b) = (self.width(left), self.width(right));
        let width = match (op, self.as_constant(right).map(|value| value.min(MAX_WIDTH.into()) as u32)) {
            (Binary::And, _) if self.as_mask(right) >= Some(a) => return Ok(left),
            (Binary::And, _) => a.min(b),
            (Binary::Or | Binary::Xor, _) => a.max(b),
            (Binary::Add, _) => a.max(b) + 1,
            (Binary::Multiply, _) => a + b,
            (Binary::ShiftLeft, Some(distance)) => a + distance,
            (Binary::ShiftRight, Some(distance)) => a.saturating_sub(distance),
            (Binary::SaturateUnsigned, Some(width)) => width,
            (Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessOrEqual, _) => 1,
            _ => MAX_WIDTH,
        };
        let to = self.temporary()?;
        self.widths[usize::from(to)] = width.min(MAX_WIDTH);
        self.emit(Op::Binary { op, to, left, right });
        Ok(to)
    }

    /// Assigns a value that has no other use. If it has just been computed, that operation does it.
    pub(super) fn assign_result(&mut self, field: Field, from: Slot) {
        let (to, width) = (field.slot, field.width as u8);
        let is_fresh = self.labelled != self.here() && self.temporaries.contains(&from);
        let fused = match self.code.last() {
            Some(&Op::Binary { op, to: result, left, right }) if is_fresh && result == from => {
                match self.as_mask(right) {
                    _ if self.width(from) <= field.width => Some(Op::Binary { op, to, left, right }),
                    Some(_) if op == Binary::And && self.width(right) >= field.width => {
                        Some(Op::Assign { to, from: left, width })
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        self.code.truncate(self.code.len() - usize::from(fused.is_some()));
        self.emit(fused.unwrap_or(Op::Assign { to, from, width }));
    }

    pub(super) fn finish(mut self) -> Result<(Vec<Op>, Vec<u128>), LoadError> {
        for op in &mut self.code {
            if let Op::Jump { to } | Op::JumpIfEqual { to, .. } | Op::JumpUnless { to, .. } = op {
                *to = self.labels[*to as usize].map_or_else(|| invalid("a jump leads nowhere"), Ok)?;
            }
        }
        Ok((self.code, self.slots))
    }
}
