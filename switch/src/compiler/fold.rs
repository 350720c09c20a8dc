//! Finds the range of every value by abstract interpretation, and folds what the ranges settle.
//!
//! Each side of a branch learns from the comparison. So within `if (hdr.ipv4.isValid())`, a field of that header
//! needs no second test, and its position in the frame is usually a constant.

use std::collections::BTreeSet;

use homafab_p4runtime::value::mask;
use smallvec::{SmallVec, smallvec};

use super::ir::{Block, BlockId, Exit, Graph, Op, Statement, Value, Var};
use super::range::Range;
use crate::program::Binary;

/// The most ranges that the analysis may merge: a second or so of work.
const MAX_WORK: usize = 1 << 26;
/// The most ranges that it may hold, at 32 bytes each.
const MAX_RANGES: usize = 1 << 21;
/// How many empty blocks an edge is led past. They can form a circle.
const MAX_SKIPPED: usize = 16;

struct Analysis<'a> {
    graph: &'a Graph,
    live: &'a [Vec<Var>],
    /// For each block that has been reached, the range of each of its live variables.
    at_entry: Vec<Option<Vec<Range>>>,
    /// By variable, at the point that is being looked at. It holds only for those that are live there.
    current: Vec<Range>,
    /// Each block's position in reverse postorder.
    position: Vec<usize>,
    /// The positions of the blocks that must be looked at again.
    pending: BTreeSet<usize>,
    work: usize,
}

impl Analysis<'_> {
    fn typed(&self, value: Value) -> Value {
        match value.var.map_or(value.range, |var| self.current[var]) {
            range if range.is_empty() => Value::constant(0),
            range => Value { var: value.var.filter(|_| range.constant().is_none()), range },
        }
    }

    fn statement(&mut self, statement: &Statement) -> Statement {
        let (mut op, mut args) =
            (statement.op, statement.args.iter().map(|arg| self.typed(*arg)).collect::<SmallVec<[Value; 2]>>());
        // p4c masks every result, mostly for nothing.
        if let (Op::Binary(Binary::And), [value, bits]) = (op, args.as_slice())
            && bits.range.constant().is_some_and(|bits| !bits & mask(value.range.width()) == 0)
        {
            (op, args) = (Op::Copy, smallvec![*value]);
        }
        let range = match op {
            Op::Copy => args[0].range,
            Op::Binary(op) => Range::of(op, args[0].range, args[1].range),
            _ => statement.range,
        };
        if let Some(constant) = range.constant().filter(|_| !op.has_effect()) {
            (op, args) = (Op::Copy, smallvec![Value::constant(constant)]);
        }
        if let Some(to) = statement.to {
            self.current[to] = range;
        }
        Statement { to: statement.to, op, args, range }
    }

    /// Where an edge ends up, past the empty blocks whose exits are settled for packets that come this way.
    fn destination(&self, mut to: BlockId) -> BlockId {
        for _ in 0..MAX_SKIPPED {
            let block = &self.graph.blocks[to];
            to = match &block.exit {
                _ if !block.statements.is_empty() => break,
                Exit::Jump(next) => *next,
                Exit::Branch { op, args, to } => {
                    let holds = Range::of(*op, self.typed(args[0]).range, self.typed(args[1]).range).constant();
                    let Some(holds) = holds else { break };
                    to[usize::from(holds == 0)]
                }
                Exit::Suspend(_) => break,
            };
        }
        to
    }

    /// Merges the current ranges into those of a successor.
    fn flow(&mut self, from: BlockId, to: BlockId) {
        let is_loop = self.position[to] <= self.position[from];
        let mut has_changed = self.at_entry[to].is_none();
        let known = self.at_entry[to].get_or_insert_with(|| vec![Range::EMPTY; self.live[to].len()]);
        for (known, var) in known.iter_mut().zip(&self.live[to]) {
            let joined = known.join(self.current[*var]);
            if joined != *known {
                *known = if is_loop && !known.is_empty() { joined.widened() } else { joined };
                has_changed = true;
            }
        }
        self.work += 1 + known.len();
        if has_changed {
            self.pending.insert(self.position[to]);
        }
    }

    fn jump(&mut self, from: BlockId, to: BlockId) -> BlockId {
        let to = self.destination(to);
        self.flow(from, to);
        to
    }

    /// Follows one side of a branch, unless no packet can take it.
    fn side(&mut self, from: BlockId, op: Binary, args: [Value; 2], holds: bool, to: BlockId) -> Option<BlockId> {
        let narrowed = Range::given(op, holds, args[0].range, args[1].range)?;
        self.assume(args, narrowed);
        let to = self.jump(from, to);
        self.assume(args, args.map(|arg| arg.range));
        Some(to)
    }

    fn assume(&mut self, args: [Value; 2], ranges: [Range; 2]) {
        for (arg, range) in args.iter().zip(ranges) {
            if let Some(var) = arg.var {
                self.current[var] = range;
            }
        }
    }

    /// Passes what is known on to a block's successors, and returns the block with that knowledge applied.
    fn visit(&mut self, id: BlockId) -> Block {
        let (graph, block) = (self.graph, &self.graph.blocks[id]);
        for (var, range) in self.live[id].iter().zip(self.at_entry[id].iter().flatten()) {
            self.current[*var] = *range;
        }
        self.work += block.statements.len();
        let statements = block.statements.iter().map(|statement| self.statement(statement)).collect();
        let exit = match block.exit {
            Exit::Jump(to) => Exit::Jump(self.jump(id, to)),
            Exit::Branch { op, args, to } => {
                let args = args.map(|arg| self.typed(arg));
                match [self.side(id, op, args, true, to[0]), self.side(id, op, args, false, to[1])] {
                    [Some(then), Some(otherwise)] => Exit::Branch { op, args, to: [then, otherwise] },
                    [then, otherwise] => then.or(otherwise).map_or(Exit::Suspend(Vec::new()), Exit::Jump),
                }
            }
            Exit::Suspend(_) => {
                graph.successors(id).into_iter().for_each(|to| self.flow(id, to));
                block.exit.clone()
            }
        };
        Block { statements, exit, is_cold: block.is_cold }
    }
}

/// Types and simplifies a graph that has no dead code. Returns each variable's range over all the starts of stages.
///
/// `None` if that is too much work.
pub(super) fn fold(graph: &mut Graph, live: &[Vec<Var>]) -> Option<Vec<Range>> {
    if live.iter().map(Vec::len).sum::<usize>() > MAX_RANGES {
        return None;
    }
    let order = graph.order();
    let mut position = vec![0; graph.blocks.len()];
    order.iter().enumerate().for_each(|(at, block)| position[*block] = at);
    let (at_entry, current) = (vec![None; graph.blocks.len()], vec![Range::ANY; graph.variables]);
    let mut analysis = Analysis { graph, live, at_entry, current, position, pending: BTreeSet::new(), work: 0 };
    analysis.flow(order[0], order[0]);

    // A block is looked at again whenever its ranges grow, so its last version holds for every packet.
    let mut blocks = vec![Block::default(); graph.blocks.len()];
    while let Some(next) = analysis.pending.pop_first() {
        blocks[order[next]] = analysis.visit(order[next]);
        if analysis.work > MAX_WORK {
            return None;
        }
    }
    let mut inherited = vec![Range::EMPTY; graph.variables];
    for entry in graph.entries.into_iter().flatten() {
        for (var, range) in live[entry].iter().zip(analysis.at_entry[entry].iter().flatten()) {
            inherited[*var] = inherited[*var].join(*range);
        }
    }
    graph.blocks = blocks;
    Some(inherited)
}
