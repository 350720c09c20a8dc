//! Plays a graph on a network that takes no time. That puts its nodes in order, and finds any that could never run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use crate::graph::{Action, Graph, Members, NodeId};

#[derive(Default)]
struct Trigger {
    unused_firings: u64,
    waiting: VecDeque<(NodeId, u32)>,
}

impl Trigger {
    fn release(&mut self, ended: &mut Vec<NodeId>) {
        while let Some(&(node, count)) =
            self.waiting.front().filter(|(_, count)| u64::from(*count) <= self.unused_firings)
        {
            self.waiting.pop_front();
            self.unused_firings -= u64::from(count);
            ended.push(node);
        }
    }
}

/// Every node with the earliest time at which it can end, in the order of those times. The error names a node that is stuck.
pub(crate) fn of(graph: &Graph) -> Result<Vec<(Duration, NodeId)>, (NodeId, &'static str)> {
    let nodes = &graph.nodes;
    let mut edges: Vec<_> =
        (0..).zip(nodes).flat_map(|(id, node)| node.after.iter().map(move |on| (*on, id))).collect();
    edges.sort_unstable();
    let mut unmet: Vec<_> = nodes.iter().map(|node| node.after.len()).collect();
    let free = (0..).zip(nodes).filter(|(_, node)| node.after.is_empty());
    let mut ready: BinaryHeap<_> = free.map(|(id, node)| Reverse((node.start, id))).collect();
    let (mut triggers, mut calls) = (HashMap::<u32, Trigger>::default(), HashMap::<u32, Vec<NodeId>>::default());
    let (mut order, mut ended) = (Vec::with_capacity(nodes.len()), Vec::new());

    while let Some(Reverse((now, id))) = ready.pop() {
        match nodes[id as usize].action {
            Action::Fire { trigger, .. } => {
                ended.push(id);
                let trigger = triggers.entry(trigger).or_default();
                trigger.unused_firings += 1;
                trigger.release(&mut ended);
            }
            Action::Wait { trigger, count } => {
                let trigger = triggers.entry(trigger).or_default();
                trigger.waiting.push_back((id, count));
                trigger.release(&mut ended);
            }
            Action::Collective { group, number, .. } => {
                let arrived = calls.entry(number).or_default();
                arrived.push(id);
                if !matches!(&graph.groups[group as usize], Members::Listed(all) if arrived.len() < all.len()) {
                    ended.append(arrived);
                }
            }
            _ => ended.push(id),
        }
        for id in ended.drain(..) {
            order.push((now, id));
            for (_, next) in edges[edges.partition_point(|(on, _)| *on < id)..].iter().take_while(|(on, _)| *on == id) {
                unmet[*next as usize] -= 1;
                if unmet[*next as usize] == 0 {
                    ready.push(Reverse((now.max(nodes[*next as usize].start), *next)));
                }
            }
        }
    }
    if order.len() == nodes.len() { Ok(order) } else { Err(culprit(graph, &order)) }
}

/// Follows the dependencies of a stuck node back to the cause.
fn culprit(graph: &Graph, order: &[(Duration, NodeId)]) -> (NodeId, &'static str) {
    let (mut has_ended, mut is_seen) = (vec![false; graph.nodes.len()], vec![false; graph.nodes.len()]);
    for (_, id) in order {
        has_ended[*id as usize] = true;
    }
    let mut id = has_ended.iter().position(|has_ended| !has_ended).unwrap_or(0);
    while !std::mem::replace(&mut is_seen[id], true) {
        let node = &graph.nodes[id];
        match node.after.iter().find(|on| !has_ended[**on as usize]) {
            Some(on) => id = *on as usize,
            None if matches!(node.action, Action::Wait { .. }) => {
                return (id as NodeId, "this waits for a trigger that is in a cycle, or is not fired often enough");
            }
            None => {
                return (
                    id as NodeId,
                    "this collective is in a cycle: another rank cannot reach it until it has ended",
                );
            }
        }
    }
    (id as NodeId, "this is in a cycle of dependencies, so it could never start")
}
