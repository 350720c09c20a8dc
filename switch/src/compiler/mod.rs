//! Turns a [`Program`] into a typed flow graph, from which machine code follows directly.
//!
//! 1. [`translate`] spells out all that the interpreter does: bounds checks, loads from the frame, checksums.
//! 2. [`fold`] finds the range of every value. That is its type, and it settles many checks.
//! 3. [`liveness`] removes what nothing reads, and finds what a packet must carry through a queue.

mod fold;
mod ir;
mod liveness;
mod range;
mod translate;

pub(crate) use ir::{BlockId, Exit, Graph, Input, Op, Output, Service, Stage, Statement, Value, Var, Window};
pub(crate) use range::Range;

use crate::program::{Packer, Place, Program};

/// Longer programs are interpreted. It is below `MAX_JUMPS`, so only a loop can run out of jumps.
const MAX_OPS: usize = 1 << 15;
/// The most blocks times variables, which is what liveness takes in bits.
const MAX_LIVENESS_BITS: usize = 1 << 27;

pub(crate) struct Compiled {
    pub graph: Graph,
    /// By stage: the variables that it takes over from the stage before, and where the packet carries each.
    pub carried: [Vec<(Var, Place)>; Stage::COUNT],
    pub carried_words: usize,
}

/// `None` if the program is too large to be worth the wait.
pub(crate) fn compile(program: &Program) -> Option<Compiled> {
    let mut graph = (program.code.len() <= MAX_OPS).then(|| translate::translate(program))??;
    if graph.blocks.len() * graph.variables > MAX_LIVENESS_BITS {
        return None;
    }
    let live = liveness::prune(&mut graph);
    let ranges = fold::fold(&mut graph, &live)?;
    let live = liveness::prune(&mut graph);

    let inherited = graph.entries.map(|entry| entry.map_or(&[][..], |block| &live[block]));
    let mut variables = inherited.concat();
    variables.sort_unstable();
    variables.dedup();
    let mut packer = Packer::default();
    let places = packer.aligned(&variables.iter().map(|var| ranges[*var].width()).collect::<Vec<_>>());
    let placed = |var: &Var| (*var, places[variables.partition_point(|other| other < var)]);
    let carried: [Vec<_>; Stage::COUNT] = inherited.map(|all| all.iter().map(placed).collect());
    // A packet that has just arrived carries nothing that could be trusted.
    carried[Stage::Ingress as usize].is_empty().then_some(Compiled { graph, carried, carried_words: packer.words() })
}
