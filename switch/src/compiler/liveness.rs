//! Finds the variables that may still be read, and removes the code that computes any others.

use super::ir::{BlockId, Exit, Graph, Statement, Var};

/// Removing a branch can make more code dead, and that another branch. Few such chains are longer than this.
const MAX_ROUNDS: usize = 8;

#[derive(Clone, PartialEq)]
struct Set(Vec<u64>);

impl Set {
    fn insert(&mut self, var: Var) {
        self.0[var / 64] |= 1 << (var % 64);
    }

    /// Returns whether it was there.
    fn remove(&mut self, var: Var) -> bool {
        let before = self.0[var / 64];
        self.0[var / 64] &= !(1 << (var % 64));
        before != self.0[var / 64]
    }

    fn members(&self) -> Vec<Var> {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        words
            .flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit))
            .collect()
    }

    /// Moves from after a statement to before it. Returns whether the statement is needed.
    fn step_back(&mut self, statement: &Statement) -> bool {
        let is_needed = statement.to.is_some_and(|to| self.remove(to)) || statement.op.has_effect();
        if is_needed {
            statement.args.iter().filter_map(|arg| arg.var).for_each(|var| self.insert(var));
        }
        is_needed
    }
}

/// What is live after a block's last statement.
fn live_at_exit(graph: &Graph, block: BlockId, live: &[Set]) -> Set {
    let mut set = Set(vec![0; graph.variables.div_ceil(64)]);
    for successor in graph.successors(block) {
        set.0.iter_mut().zip(&live[successor].0).for_each(|(word, other)| *word |= other);
    }
    if let Exit::Branch { args, .. } = &graph.blocks[block].exit {
        args.iter().filter_map(|arg| arg.var).for_each(|var| set.insert(var));
    }
    set
}

/// By block, what is live where it starts.
fn solve(graph: &Graph, order: &[BlockId]) -> Vec<Set> {
    let mut live = vec![Set(Vec::new()); graph.blocks.len()];
    loop {
        let mut has_changed = false;
        for block in order.iter().rev() {
            let mut set = live_at_exit(graph, *block, &live);
            for statement in graph.blocks[*block].statements.iter().rev() {
                set.step_back(statement);
            }
            has_changed |= set != live[*block];
            live[*block] = set;
        }
        if !has_changed {
            return live;
        }
    }
}

/// Leads a block's exit past an empty successor. Returns whether a branch has become a jump, freeing its operands.
fn shorten_exit(graph: &mut Graph, block: BlockId) -> bool {
    let skip = |to: BlockId| match &graph.blocks[to].exit {
        Exit::Jump(further) if graph.blocks[to].statements.is_empty() => *further,
        _ => to,
    };
    let (exit, was_branch) = match graph.blocks[block].exit {
        Exit::Jump(to) => (Exit::Jump(skip(to)), false),
        Exit::Branch { to, .. } if skip(to[0]) == skip(to[1]) => (Exit::Jump(skip(to[0])), true),
        Exit::Branch { op, args, to } => (Exit::Branch { op, args, to: to.map(skip) }, false),
        Exit::Suspend(_) => return false,
    };
    graph.blocks[block].exit = exit;
    was_branch
}

/// Removes dead code, and stages that nothing leads to. Returns the variables that are live where each block starts.
pub(super) fn prune(graph: &mut Graph) -> Vec<Vec<Var>> {
    let mut live = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let order = graph.order();
        graph.entries = graph.entries.map(|entry| entry.filter(|block| order.contains(block)));
        live = solve(graph, &order);
        let mut has_changed = false;
        for block in order.into_iter().rev() {
            let mut set = live_at_exit(graph, block, &live);
            let statements = &mut graph.blocks[block].statements;
            statements.reverse();
            statements.retain(|statement| set.step_back(statement));
            statements.reverse();
            has_changed |= shorten_exit(graph, block);
        }
        if !has_changed {
            break;
        }
    }
    live.iter().map(Set::members).collect()
}
