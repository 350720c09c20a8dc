//! Spells a program's operations out as a flow graph that does exactly what the interpreter does.
//!
//! It emits every check, and leaves it to range analysis to remove those that cannot fail.

mod code;
mod fields;
mod hashes;
mod headers;
mod stages;
mod tables;

use std::collections::BTreeMap;

use fields::Homes;
use homafab_p4runtime::value::mask;

use super::ir::{Block, BlockId, Exit, Graph, Input, Op, Statement, Value, Var};
use super::range::Range;
use crate::program::{Binary, Program, Slot};

/// Translation gives up past this many blocks and statements.
const MAX_SIZE: usize = 1 << 18;

const ZERO: Value = Value::constant(0);
const ONE: Value = Value::constant(1);

fn number(value: usize) -> Value {
    Value::constant(value as u128)
}

/// What the architecture keeps for a packet, beside the program's slots.
#[derive(Clone, Copy)]
struct Bookkeeping {
    /// How many of the frame's bytes the parser has taken, and how many are in memory.
    parsed: Var,
    present: Var,
    /// The bytes of the headers that were added, less those that were removed.
    grown: Var,
    /// 0 while the valid headers lie in the frame just as the deparser would emit them.
    is_rearranged: Var,
    /// The last extracted header's position in the deparser's order, counting from 1.
    last_rank: Var,
    jumps: Var,
    /// The parser error that has ended a block.
    error: Var,
}

impl Bookkeeping {
    const VARIABLES: usize = 7;

    fn starting_at(first: Var) -> Self {
        let [parsed, present, grown, is_rearranged, last_rank, jumps, error] =
            std::array::from_fn::<_, { Self::VARIABLES }, _>(|index| first + index);
        Self { parsed, present, grown, is_rearranged, last_rank, jumps, error }
    }
}

struct Translator<'a> {
    program: &'a Program,
    homes: Homes,
    own: Bookkeeping,
    /// For each slot of a field list, its value at the end of the latest ingress or egress.
    kept: BTreeMap<Slot, Var>,
    graph: Graph,
    /// Where statements go.
    current: BlockId,
    /// Where the block of the program that is being translated goes on an error.
    failure: BlockId,
    temporaries: Vec<Var>,
    temporaries_in_use: usize,
    size: usize,
}

/// `None` if the graph would be too large.
pub(super) fn translate(program: &Program) -> Option<Graph> {
    let mut translator = Translator {
        program,
        homes: Homes::of(program),
        own: Bookkeeping::starting_at(program.slots.len()),
        kept: BTreeMap::new(),
        graph: Graph { variables: program.slots.len() + Bookkeeping::VARIABLES, ..Graph::default() },
        current: 0,
        failure: 0,
        temporaries: Vec::new(),
        temporaries_in_use: 0,
        size: 0,
    };
    let in_frame = program.headers.iter().zip(&translator.homes.stays_in_frame).filter(|(_, stays)| **stays);
    let shape =
        in_frame.flat_map(|(header, _)| [Some(header.valid), Some(header.start), header.varbit().map(|it| it.slot)]);
    translator.graph.shape = shape.flatten().map(Var::from).collect();
    translator.stages();
    (!translator.is_too_large()).then_some(translator.graph)
}

impl Translator<'_> {
    fn is_too_large(&self) -> bool {
        self.size > MAX_SIZE
    }

    fn variable(&mut self) -> Var {
        self.graph.variables += 1;
        self.graph.variables - 1
    }

    /// A variable that is ours until the program's next operation begins.
    fn temporary(&mut self) -> Var {
        if self.temporaries_in_use == self.temporaries.len() {
            let var = self.variable();
            self.temporaries.push(var);
        }
        self.temporaries_in_use += 1;
        self.temporaries[self.temporaries_in_use - 1]
    }

    fn block(&mut self) -> BlockId {
        self.size += 1;
        self.graph.blocks.push(Block::default());
        self.graph.blocks.len() - 1
    }

    fn mark_cold(&mut self) {
        self.graph.blocks[self.current].is_cold = true;
    }

    fn exit(&mut self, exit: Exit) {
        self.graph.blocks[self.current].exit = exit;
    }

    /// Ends the current block with a jump, and goes on where that leads.
    fn continue_in(&mut self, block: BlockId) {
        self.exit(Exit::Jump(block));
        self.current = block;
    }

    fn push(&mut self, to: Option<Var>, op: Op, args: &[Value], range: Range) {
        self.size += 1;
        self.graph.blocks[self.current].statements.push(Statement { to, op, args: args.into(), range });
    }

    fn effect(&mut self, op: Op, args: &[Value]) {
        self.push(None, op, args, Range::ANY);
    }

    /// `range` must hold every result that the operation can have.
    fn compute(&mut self, op: Op, args: &[Value], range: Range) -> Value {
        let to = self.temporary();
        self.push(Some(to), op, args, range);
        Value::of(to)
    }

    fn assign(&mut self, to: Var, value: Value) {
        self.push(Some(to), Op::Copy, &[value], Range::ANY);
    }

    fn binary(&mut self, op: Binary, left: Value, right: Value) -> Value {
        self.compute(Op::Binary(op), &[left, right], Range::ANY)
    }

    /// `var = var op right`
    fn update(&mut self, var: Var, op: Binary, right: Value) {
        self.push(Some(var), Op::Binary(op), &[Value::of(var), right], Range::ANY);
    }

    fn low_bits(&mut self, value: Value, width: u32) -> Value {
        self.binary(Binary::And, value, Value::constant(mask(width)))
    }

    fn shift_left(&mut self, value: Value, distance: usize) -> Value {
        if distance == 0 { value } else { self.binary(Binary::ShiftLeft, value, number(distance)) }
    }

    fn shift_right(&mut self, value: Value, distance: usize) -> Value {
        if distance == 0 { value } else { self.binary(Binary::ShiftRight, value, number(distance)) }
    }

    fn input(&mut self, input: Input) -> Value {
        // No allocation is longer than `isize::MAX`.
        self.compute(Op::Input(input), &[], Range::unsigned(if matches!(input, Input::Present) { 63 } else { 64 }))
    }

    /// Ends the current block. Returns the new blocks for when the comparison holds, and for when it does not.
    fn branch(&mut self, op: Binary, left: Value, right: Value) -> [BlockId; 2] {
        let to = [self.block(), self.block()];
        self.exit(Exit::Branch { op, args: [left, right], to });
        to
    }

    fn when(&mut self, op: Binary, left: Value, right: Value, body: impl FnOnce(&mut Self)) {
        let [then, end] = self.branch(op, left, right);
        self.current = then;
        body(self);
        self.continue_in(end);
    }

    /// Emits the first body for a flag that is not zero, and the second for one that is.
    fn either(&mut self, flag: Value, if_set: impl FnOnce(&mut Self), if_zero: impl FnOnce(&mut Self)) {
        let ([then, otherwise], end) = (self.branch(Binary::NotEqual, flag, ZERO), self.block());
        self.current = then;
        if_set(self);
        self.exit(Exit::Jump(end));
        self.current = otherwise;
        if_zero(self);
        self.continue_in(end);
    }

    fn fail(&mut self, error: Value) {
        self.mark_cold();
        self.assign(self.own.error, error);
        self.exit(Exit::Jump(self.failure));
    }

    /// Fails with this error unless the comparison holds.
    fn require(&mut self, op: Binary, left: Value, right: Value, error: u32) {
        let [passed, failed] = self.branch(op, left, right);
        self.current = failed;
        self.fail(Value::constant(error.into()));
        self.current = passed;
    }
}
