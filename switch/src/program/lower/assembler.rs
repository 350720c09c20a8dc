//! Collects operations, and hands out labels and slots.

use std::collections::HashMap;

use crate::program::{Address, Binary, LoadError, Op, Slot, invalid, unsupported};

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
    constants: HashMap<u128, Slot>,
    zero: Slot,
    temporaries: Vec<Slot>,
    temporaries_in_use: usize,
}

impl Assembler {
    pub(super) fn new(field_slots: usize) -> Self {
        Self {
            code: Vec::new(),
            labels: Vec::new(),
            slots: vec![0; field_slots + 1],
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
        Ok(first as Slot)
    }

    pub(super) fn constant(&mut self, value: u128) -> Result<Slot, LoadError> {
        if let Some(slot) = self.constants.get(&value) {
            return Ok(*slot);
        }
        let slot = self.reserve(1)?;
        self.slots[usize::from(slot)] = value;
        self.constants.insert(value, slot);
        Ok(slot)
    }

    /// A slot that is ours until the next statement begins.
    pub(super) fn temporary(&mut self) -> Result<Slot, LoadError> {
        if self.temporaries_in_use == self.temporaries.len() {
            let slot = self.reserve(1)?;
            self.temporaries.push(slot);
        }
        self.temporaries_in_use += 1;
        Ok(self.temporaries[self.temporaries_in_use - 1])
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

    /// Computes into a new temporary.
    pub(super) fn binary(&mut self, op: Binary, left: Slot, right: Slot) -> Result<Slot, LoadError> {
        let to = self.temporary()?;
        self.emit(Op::Binary { op, to, left, right });
        Ok(to)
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
