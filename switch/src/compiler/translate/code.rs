//! The operations of one block of the program, and the jumps between them.

use std::collections::{BTreeMap, BTreeSet};

use super::{ONE, Translator, ZERO, number};
use crate::compiler::ir::{self, BlockId, Exit, Input, Service, Value};
use crate::compiler::range::Range;
use crate::program::{Address, Array, Binary, MAX_JUMPS, Op, Program, Slot};

/// Where an operation may jump, and whether it may instead go on to the next.
fn onward(program: &Program, address: Address) -> (Vec<Address>, bool) {
    match program.code[address as usize] {
        Op::Jump { to } => (vec![to], false),
        Op::JumpIfEqual { to, .. } | Op::JumpUnless { to, .. } => (vec![to], true),
        Op::Apply { table } => (program.tables[table as usize].actions.iter().map(|it| it.address).collect(), false),
        Op::Reject { .. } | Op::Halt => (Vec::new(), false),
        _ => (Vec::new(), true),
    }
}

fn successors(program: &Program, address: Address) -> impl Iterator<Item = Address> {
    let (jumps, goes_on) = onward(program, address);
    jumps.into_iter().chain(goes_on.then_some(address + 1))
}

/// The operations that `start` leads to, each with how many of the others lead straight to it.
fn reachable(program: &Program, start: Address) -> BTreeMap<Address, usize> {
    let (mut found, mut pending) = (BTreeMap::from([(start, 0)]), vec![start]);
    while let Some(address) = pending.pop() {
        for next in successors(program, address) {
            *found.entry(next).or_insert_with(|| {
                pending.push(next);
                0
            }) += 1;
        }
    }
    found
}

/// Kahn's topological sort: what it cannot take is in a loop, or after one.
fn has_loop(program: &Program, start: Address, mut waiting: BTreeMap<Address, usize>) -> bool {
    let mut ready = if waiting[&start] == 0 { vec![start] } else { Vec::new() };
    while let Some(address) = ready.pop() {
        for next in successors(program, address) {
            waiting.entry(next).and_modify(|count| *count -= 1);
            if waiting[&next] == 0 {
                ready.push(next);
            }
        }
    }
    waiting.values().any(|count| *count > 0)
}

/// What a block may ask to be done with a packet.
#[derive(Clone, Copy)]
pub(super) struct Asks {
    pub clone: bool,
    pub again: bool,
}

pub(super) fn requests(program: &Program, start: Address) -> Asks {
    let ops: Vec<_> = reachable(program, start).into_keys().map(|address| program.code[address as usize]).collect();
    Asks {
        clone: ops.iter().any(|op| matches!(op, Op::Clone { .. })),
        again: ops.iter().any(|op| matches!(op, Op::Again { .. })),
    }
}

/// Where the jumps of one block of the program lead.
pub(super) struct Labels {
    blocks: BTreeMap<Address, BlockId>,
    counts_jumps: bool,
}

impl Translator<'_> {
    /// Emits the block that begins at `start`, and goes on after its end. An error leads to `failure`.
    pub(super) fn run(&mut self, start: Address, failure: BlockId) {
        let program = self.program;
        let found = reachable(program, start);
        let addresses: Vec<_> = found.keys().copied().collect();
        let targets: BTreeSet<_> = addresses.iter().flat_map(|at| onward(program, *at).0).chain([start]).collect();
        let blocks = targets.into_iter().map(|address| (address, self.block())).collect();
        let (labels, end) = (Labels { blocks, counts_jumps: has_loop(program, start, found) }, self.block());
        self.failure = failure;
        self.assign(self.own.jumps, ZERO);
        self.exit(Exit::Jump(labels.blocks[&start]));
        let mut is_open = false;
        for address in addresses {
            match labels.blocks.get(&address) {
                _ if self.is_too_large() => break,
                Some(block) if is_open => self.continue_in(*block),
                Some(block) => self.current = *block,
                None => {}
            }
            self.temporaries_in_use = 0;
            self.operation(program.code[address as usize], &labels, end);
            is_open = onward(program, address).1;
        }
        self.current = end;
    }

    pub(super) fn jump(&mut self, to: Address, labels: &Labels) {
        if labels.counts_jumps {
            self.update(self.own.jumps, Binary::Add, ONE);
            let most = Value::constant(MAX_JUMPS.into());
            self.require(Binary::Less, Value::of(self.own.jumps), most, self.program.errors.timeout);
        }
        self.exit(Exit::Jump(labels.blocks[&to]));
    }

    fn jump_unless(&mut self, op: Binary, left: Slot, right: Slot, to: Address, labels: &Labels) {
        let (left, right) = (self.read(left), self.read(right));
        let [holds, fails] = if op.is_comparison() {
            self.branch(op, left, right)
        } else {
            let value = self.binary(op, left, right);
            self.branch(Binary::NotEqual, value, ZERO)
        };
        self.current = fails;
        self.jump(to, labels);
        self.current = holds;
    }

    /// Emits code for an index that is within an array. Any other does nothing.
    pub(super) fn within(&mut self, array: &Array, index: Value, body: impl FnOnce(&mut Self)) {
        self.when(Binary::Less, index, number(array.size), body);
    }

    pub(super) fn count(&mut self, counter: usize, index: Value) {
        self.within(&self.program.counters[counter], index, |this| {
            let length = this.input(Input::Length);
            this.effect(ir::Op::Count(counter), &[index, length]);
        });
    }

    pub(super) fn call(&mut self, service: Service, args: &[Value], range: Range) -> Value {
        self.compute(ir::Op::Call(service), args, range)
    }

    fn operation(&mut self, op: Op, labels: &Labels, end: BlockId) {
        let program = self.program;
        match op {
            Op::Assign { to, from, width } => {
                let value = self.read(from);
                let value = self.low_bits(value, width.into());
                self.write(to, value);
            }
            Op::Binary { op, to, left, right } => {
                let (left, right) = (self.read(left), self.read(right));
                let value = self.binary(op, left, right);
                self.write(to, value);
            }
            Op::Jump { to } => self.jump(to, labels),
            Op::JumpIfEqual { left, right, is_equal, to } => {
                self.jump_unless(if is_equal { Binary::NotEqual } else { Binary::Equal }, left, right, to, labels);
            }
            Op::JumpUnless { op, left, right, to } => self.jump_unless(op, left, right, to, labels),
            Op::Apply { table } => self.apply(table as usize, labels),
            Op::AddHeader { header } => self.add_header(header.into()),
            Op::RemoveHeader { header } => self.remove_header(header.into()),
            Op::CopyHeader { to, from } => self.copy_header(to.into(), from.into()),
            Op::Count { counter, index } => {
                let index = self.read(index);
                self.count(counter as usize, index);
            }
            Op::Meter { to, meter, index } => {
                let index = self.read(index);
                self.within(&program.meters[meter as usize], index, |this| {
                    let colour = this.call(Service::Meter(meter as usize), &[index], Range::up_to(2));
                    this.write(to, colour);
                });
            }
            Op::ReadRegister { to, register, index } => {
                let (array, index) = (&program.registers[register as usize], self.read(index));
                self.within(array, index, |this| {
                    let range = Range::unsigned(array.width);
                    let value = this.compute(ir::Op::ReadRegister(register as usize), &[index], range);
                    this.write(to, value);
                });
            }
            Op::WriteRegister { register, index, from } => {
                let (array, index, value) = (&program.registers[register as usize], self.read(index), self.read(from));
                let value = self.low_bits(value, array.width);
                self.within(array, index, |this| {
                    this.effect(ir::Op::WriteRegister(register as usize), &[index, value])
                });
            }
            Op::Clone { session, list } => {
                let session = self.read(session);
                self.effect(ir::Op::Call(Service::Clone { list }), &[session]);
            }
            Op::Again { list } => self.effect(ir::Op::Call(Service::Again { list }), &[]),
            Op::Truncate { bytes } => {
                let bytes = self.read(bytes);
                self.effect(ir::Op::Call(Service::Truncate), &[bytes]);
            }
            Op::Hash { to, calculation } => {
                let hash = self.hash(&program.calculations[calculation as usize]);
                self.write(to, hash);
            }
            Op::Random { to, low, high } => {
                let (low, high) = (self.read(low), self.read(high));
                let most = low.range.constant().zip(high.range.constant()).map(|(low, high)| low.max(high));
                let value = self.call(Service::Random, &[low, high], most.map_or(Range::ANY, Range::up_to));
                self.write(to, value);
            }
            Op::Report { report } => {
                for slot in &program.reports[report as usize].slots {
                    let value = self.read(*slot);
                    self.effect(ir::Op::Call(Service::Collect), &[value]);
                }
                self.effect(ir::Op::Call(Service::Report(report)), &[]);
            }
            Op::Extract { header, varbits } => self.extract(header.into(), varbits),
            Op::Lookahead { to, offset, width } => self.lookahead(to, offset as usize, width.into()),
            Op::Advance { bits } => self.advance(bits),
            Op::Reject { error } => {
                let error = self.read(error);
                let error = self.low_bits(error, u32::BITS);
                self.fail(error);
            }
            Op::Halt => self.exit(Exit::Jump(end)),
        }
    }
}
