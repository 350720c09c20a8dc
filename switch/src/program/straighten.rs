//! Lays the code out again so that it runs straight on wherever it can, and leaves out what nothing reaches.

use std::sync::Arc;

use super::{Address, Op, Program};

/// How far a chain of jumps is followed. One can be a circle.
const LONGEST_CHAIN: usize = 16;

struct Relayout<'a> {
    old: &'a [Op],
    /// Until the end, its jumps hold old addresses.
    new: Vec<Op>,
    /// Where each old operation has gone.
    moved: Vec<Option<Address>>,
    pending: Vec<Address>,
}

impl Relayout<'_> {
    fn follow(&self, mut address: Address) -> Address {
        for _ in 0..LONGEST_CHAIN {
            let Some(Op::Jump { to }) = self.old.get(address as usize) else { break };
            address = *to;
        }
        address
    }

    /// Copies the operations that run from `address` on if no condition jumps.
    fn trace(&mut self, mut address: Address) {
        loop {
            let mut op = self.old.get(address as usize).copied().unwrap_or(Op::Halt);
            if self.moved[address as usize].is_some() {
                return self.new.push(if matches!(op, Op::Halt) { op } else { Op::Jump { to: self.follow(address) } });
            }
            self.moved[address as usize] = Some(self.new.len() as Address);
            address += 1;
            match &mut op {
                Op::Jump { to } => {
                    address = *to;
                    continue;
                }
                Op::JumpIfEqual { to, .. } | Op::JumpUnless { to, .. } => {
                    *to = self.follow(*to);
                    self.pending.push(*to);
                }
                Op::Apply { .. } | Op::Reject { .. } | Op::Halt => return self.new.push(op),
                _ => {}
            }
            self.new.push(op);
        }
    }

    /// Moves all that an entry point reaches, and returns its new address.
    fn place(&mut self, entry: Address) -> Address {
        self.pending.push(entry);
        while let Some(address) = self.pending.pop() {
            if self.moved[address as usize].is_none() {
                self.trace(address);
            }
        }
        self.moved[entry as usize].expect("it has been traced")
    }
}

pub(super) fn straighten(program: &mut Program) {
    let Program { code, blocks, tables, .. } = program;
    let mut layout = Relayout { old: code, new: Vec::new(), moved: vec![None; code.len() + 1], pending: Vec::new() };
    let starts = [
        &mut blocks.parser,
        &mut blocks.verify_checksums,
        &mut blocks.ingress,
        &mut blocks.egress,
        &mut blocks.update_checksums,
    ];
    let actions =
        tables.iter_mut().flat_map(|table| &mut Arc::make_mut(table).actions).map(|action| &mut action.address);
    starts.into_iter().chain(actions).for_each(|entry| *entry = layout.place(*entry));
    let Relayout { mut new, moved, .. } = layout;
    for op in &mut new {
        if let Op::Jump { to } | Op::JumpIfEqual { to, .. } | Op::JumpUnless { to, .. } = op {
            *to = moved[*to as usize].expect("every target has been traced");
        }
    }
    *code = new;
}
