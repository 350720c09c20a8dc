//! The intermediate representation: one flow graph for a packet's whole life in the switch.
//!
//! A variable is a 128-bit integer that may be assigned many times. Wherever the packet leaves the program, as for a
//! queue, the graph has an edge to the [`Stage`] that takes it up again, so every analysis sees across the gap.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::range::Range;
use crate::program::{Algorithm, Binary, Place};

/// The first variables are the program's slots.
pub(crate) type Var = usize;
pub(crate) type BlockId = usize;

/// A variable, or a constant, with what is known of it where it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub var: Option<Var>,
    pub range: Range,
}

impl Value {
    pub(crate) const fn constant(value: u128) -> Self {
        Self { var: None, range: Range::only(value) }
    }

    pub(crate) const fn of(var: Var) -> Self {
        Self { var: Some(var), range: Range::ANY }
    }
}

/// Where the switch calls the program. Each becomes one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Ingress,
    /// Ingress for a packet that was resubmitted or recirculated.
    Again,
    CloneOfIngress,
    /// It goes on to deparse, unless the program may clone the packet in between.
    Egress,
    CloneOfEgress,
    Deparse,
}

impl Stage {
    pub(crate) const COUNT: usize = 6;

    /// Its bit in a set of stages.
    pub(crate) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// What the switch tells a stage.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    /// The packet's length when it arrived.
    Length,
    /// How many bytes of the frame are in memory.
    Present,
    Port,
    /// When the packet arrived, or in egress when it left the queue.
    Timestamp,
    /// For a further pass, `instance_type`. For egress, one more than a replica's number, or else 0.
    Instance,
    FieldList,
    EnqueuedAt,
    EnqueueDepth,
    DequeueDepth,
}

impl Input {
    pub(crate) const COUNT: usize = 9;
}

/// What a stage tells the switch: the low 64 bits of each value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Output {
    /// 1 unless the block failed, or egress dropped the packet.
    IsKept,
    Port,
    Group,
    Priority,
    /// How many bytes the parser took. No later stage touches the frame past these.
    Parsed,
}

impl Output {
    pub(crate) const COUNT: usize = 5;
}

/// A big-endian integer of 1, 2, 4 or 8 bytes, at an offset from some position in the frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub offset: usize,
    pub bytes: usize,
}

/// What is too rare or too long to spell out, and is left to Rust. Each takes up to two arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Service {
    /// `(length)`: makes that much of the frame present if it can. Returns how much is.
    Reveal,
    /// `(bit offset, width)`: up to 128 bits of the frame.
    ReadBits,
    /// `(low, high)`
    Random,
    /// `(index)`: the colour.
    Meter(usize),
    /// `(session)`
    Clone {
        list: u32,
    },
    Again {
        list: u32,
    },
    /// `(bytes)`
    Truncate,
    /// `(value, width)`: adds up to 128 bits to the bytes that the next `Hash` or `Rebuild` takes.
    AppendBits,
    /// `(start, length)`: the same for bytes of the frame.
    AppendFrame,
    /// `(where the payload starts)`
    Hash {
        algorithm: Algorithm,
        with_payload: bool,
    },
    /// `(where the payload starts)`: replaces all before that.
    Rebuild,
    /// `(value)`: adds to the values that the next `Report` takes.
    Collect,
    Report(u32),
    /// `(left, right)`
    Evaluate(Binary),
    /// The address of a record of this table, for the key that machine code has left in the view.
    Lookup(usize),
    /// `(index)`: the address of the page that holds a cell of this array.
    CounterPage(usize),
    RegisterPage(usize),
}

/// Nothing here checks a bound: the graph has a branch for each.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    /// `(value)`
    Copy,
    /// A value that is never read: where a header starts, while it is invalid.
    Undefined,
    /// `(left, right)`
    Binary(Binary),
    Input(Input),
    /// `(value)`
    Output(Output),
    /// `(position)`
    Load(Window),
    /// `(position, value)`
    Store(Window),
    /// `(each word of the key)`: the address of the record that this table has for it.
    Lookup(usize),
    /// `(address)`: a part of a record.
    Record(Place),
    /// `(index, bytes)`
    Count(usize),
    /// `(index)`
    ReadRegister(usize),
    /// `(index, value)`
    WriteRegister(usize),
    Call(Service),
}

impl Op {
    /// Whether it matters even if nothing reads its result.
    pub(super) fn has_effect(self) -> bool {
        matches!(self, Self::Output(_) | Self::Store(_) | Self::Count(_) | Self::WriteRegister(_) | Self::Call(_))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub to: Option<Var>,
    pub op: Op,
    pub args: SmallVec<[Value; 2]>,
    /// Of the result.
    pub range: Range,
}

#[derive(Clone, Debug)]
pub(crate) enum Exit {
    Jump(BlockId),
    /// To the first block if the comparison holds, and else to the second.
    Branch {
        op: Binary,
        args: [Value; 2],
        to: [BlockId; 2],
    },
    /// Returns to the switch, which may go on with any of these stages.
    Suspend(Vec<Stage>),
}

impl Exit {
    /// Where it leads within its function.
    pub(crate) fn targets(&self) -> &[BlockId] {
        match self {
            Self::Jump(to) => std::slice::from_ref(to),
            Self::Branch { to, .. } => to,
            Self::Suspend(_) => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub statements: Vec<Statement>,
    pub exit: Exit,
    /// Few packets come here.
    pub is_cold: bool,
}

impl Default for Block {
    fn default() -> Self {
        Self { statements: Vec::new(), exit: Exit::Suspend(Vec::new()), is_cold: false }
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    pub blocks: Vec<Block>,
    /// By stage, for those that the program can reach.
    pub entries: [Option<BlockId>; Stage::COUNT],
    pub variables: usize,
    /// The variables that say which headers are in the frame, and where.
    pub shape: BTreeSet<Var>,
}

impl Graph {
    pub(super) fn successors(&self, block: BlockId) -> SmallVec<[BlockId; 4]> {
        match &self.blocks[block].exit {
            Exit::Suspend(stages) => stages.iter().filter_map(|stage| self.entries[*stage as usize]).collect(),
            exit => exit.targets().into(),
        }
    }

    /// Every block that a packet can reach. Each comes before its successors, except in loops.
    pub(super) fn order(&self) -> Vec<BlockId> {
        self.reverse_postorder(self.entries[Stage::Ingress as usize], |block| self.successors(block))
    }

    /// The same for the blocks of one function.
    pub(crate) fn function(&self, entry: BlockId) -> Vec<BlockId> {
        self.reverse_postorder(Some(entry), |block| self.blocks[block].exit.targets().into())
    }

    fn reverse_postorder(
        &self,
        entry: Option<BlockId>,
        next: impl Fn(BlockId) -> SmallVec<[BlockId; 4]>,
    ) -> Vec<BlockId> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.blocks.len()]);
        let mut path: Vec<_> = entry.into_iter().map(|entry| (entry, next(entry))).collect();
        while let Some((block, unvisited)) = path.last_mut() {
            is_seen[*block] = true;
            match unvisited.pop() {
                Some(successor) if is_seen[successor] => {}
                Some(successor) => path.push((successor, next(successor))),
                None => order.extend(path.pop().map(|(block, _)| block)),
            }
        }
        order.reverse();
        order
    }
}
