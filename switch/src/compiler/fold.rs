//! Finds the range of every value by abstract interpretation, and folds what the ranges settle.
//!
//! Each side of a branch learns from the comparison. So within `if (hdr.ipv4.isValid())`, a field of that header
//! needs no second test, and its position in the frame is usually a constant.
//!
//! A block also gets a version of its own for each common shape of packet, such as Ethernet, IPv4 and TCP. There the
//! validity and the position of every header are constants, and cost neither a test nor a register. Packets that have
//! met a parser error, a varbit or any cold block share one general version.

use std::collections::BTreeSet;

use homafab_p4runtime::value::mask;
use smallvec::{SmallVec, smallvec};

use super::ir::{Block, BlockId, Exit, Graph, Op, Statement, Value, Var};
use super::range::Range;
use crate::program::Binary;

/// The most ranges that the analysis may merge. It bounds both time and memory, at 32 bytes for each.
const MAX_WORK: usize = 1 << 23;
/// How many empty blocks an edge is led past. They can form a circle.
const MAX_SKIPPED: usize = 16;
/// The most shapes that a block is copied for, and the most blocks that all copies may come to.
const MAX_SHAPES: usize = 12;
const MAX_COPIES: usize = 1 << 13;

/// A version of a block. Its index is its id in the new graph.
struct Version {
    source: BlockId,
    /// The values of the live variables that describe the packet's shape. `None` for the general version.
    shape: Option<Vec<Range>>,
    /// The range of each variable that is live where it starts.
    at_entry: Vec<Range>,
    folded: Block,
}

struct Analysis<'a> {
    graph: &'a Graph,
    live: &'a [Vec<Var>],
    versions: Vec<Version>,
    /// By block of the old graph.
    versions_of: Vec<Vec<BlockId>>,
    max_shapes: usize,
    /// By variable, at the point that is being looked at. It holds only for those that are live there.
    current: Vec<Range>,
    /// Each old block's position in reverse postorder.
    position: Vec<usize>,
    /// The versions that must be looked at again, after their positions.
    pending: BTreeSet<(usize, BlockId)>,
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

    /// The shape of the packets that are going to a block, if they have only one.
    fn shape(&self, block: BlockId) -> Option<Vec<Range>> {
        let ranges = self.live[block].iter().filter(|var| self.graph.shape.contains(var)).map(|var| self.current[*var]);
        ranges.map(|range| (range.is_empty() || range.constant().is_some()).then_some(range)).collect()
    }

    /// Finds or makes a version of a block. A block that has enough shapes gives its general version for any more.
    fn version(&mut self, source: BlockId, shape: Option<Vec<Range>>) -> BlockId {
        let known = &self.versions_of[source];
        if let Some(same) = known.iter().find(|id| self.versions[**id].shape == shape) {
            return *same;
        }
        if shape.is_some() && known.len() >= self.max_shapes {
            return self.version(source, None);
        }
        let (id, at_entry) = (self.versions.len(), vec![Range::EMPTY; self.live[source].len()]);
        self.versions.push(Version { source, shape, at_entry, folded: Block::default() });
        self.versions_of[source].push(id);
        self.pending.insert((self.position[source], id));
        id
    }

    /// Merges the current ranges into those of a successor.
    fn flow(&mut self, from: BlockId, to: BlockId) {
        let (position, source) = (self.position[self.versions[from].source], self.versions[to].source);
        let is_loop = self.position[source] <= position;
        for (known, var) in self.versions[to].at_entry.iter_mut().zip(&self.live[source]) {
            let joined = known.join(self.current[*var]);
            if joined != *known {
                *known = if is_loop && !known.is_empty() { joined.widened() } else { joined };
                self.pending.insert((self.position[source], to));
            }
        }
        self.work += 1 + self.live[source].len();
    }

    /// Follows an edge from a version to a block of the old graph. Returns the version that it leads to.
    fn jump(&mut self, from: BlockId, to: BlockId) -> BlockId {
        let to = self.destination(to);
        let is_common = self.versions[from].shape.is_some() && !self.graph.blocks[to].is_cold;
        let to = self.version(to, is_common.then(|| self.shape(to)).flatten());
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

    /// Passes what is known on to a version's successors, and returns its block with that knowledge applied.
    fn visit(&mut self, id: BlockId) -> Block {
        let source = self.versions[id].source;
        let (graph, block) = (self.graph, &self.graph.blocks[source]);
        for (var, range) in self.live[source].iter().zip(&self.versions[id].at_entry) {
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
                for entry in graph.successors(source) {
                    let to = self.version(entry, None);
                    self.flow(id, to);
                }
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
    let order = graph.order();
    let mut position = vec![0; graph.blocks.len()];
    order.iter().enumerate().for_each(|(at, block)| position[*block] = at);
    let mut analysis = Analysis {
        graph,
        live,
        versions: Vec::new(),
        versions_of: vec![Vec::new(); graph.blocks.len()],
        max_shapes: MAX_SHAPES.min(MAX_COPIES / order.len()),
        current: vec![Range::ANY; graph.variables],
        position,
        pending: BTreeSet::new(),
        work: 0,
    };
    analysis.version(order[0], Some(Vec::new()));

    // A version is looked at again whenever its ranges grow, so its last form holds for every packet.
    while let Some((_, next)) = analysis.pending.pop_first() {
        analysis.versions[next].folded = analysis.visit(next);
        if analysis.work > MAX_WORK {
            return None;
        }
    }
    let Analysis { versions, versions_of, .. } = analysis;
    // Only a suspended packet leads to the start of a stage, so that has one version.
    graph.entries = graph.entries.map(|entry| versions_of[entry?].first().copied());
    let mut inherited = vec![Range::EMPTY; graph.variables];
    for entry in graph.entries.into_iter().flatten().map(|entry| &versions[entry]) {
        for (var, range) in live[entry.source].iter().zip(&entry.at_entry) {
            inherited[*var] = inherited[*var].join(*range);
        }
    }
    graph.blocks = versions.into_iter().map(|version| version.folded).collect();
    Some(inherited)
}
