//! A graph while its file is being read. It knows where each node came from, for errors.

use std::collections::{BTreeMap, VecDeque};

use crate::bounds::Bounds;
use crate::error::{Result, TraceError};
use crate::graph::{Action, Graph, MAX_NODES, Members, Node, NodeId};
use crate::order;

/// The most dependencies in a trace.
const MAX_EDGES: usize = 50_000_000;

/// A receive that has yet to be matched. `None` stands for any.
pub(crate) struct Receive {
    pub node: NodeId,
    pub from: Option<u32>,
    pub tag: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Draft {
    pub graph: Graph,
    /// The file of each rank, if each has its own. Those have ids of nodes in place of lines.
    pub files: Vec<String>,
    /// The line of each node.
    lines: Vec<u64>,
    edges: usize,
    /// The sends that no receive has, by receiver, sender and tag.
    sends: BTreeMap<(u32, u32, u64), VecDeque<NodeId>>,
    receives: Vec<Receive>,
}

impl Draft {
    pub(crate) fn add(&mut self, line: u64, node: Node) -> Result<NodeId> {
        let id = self.lines.len() as NodeId;
        let is_to_itself = matches!(node.action, Action::Send { to, .. } if to == node.rank);
        self.lines.push(line);
        self.graph.nodes.push(node);
        if is_to_itself {
            return Err(self.error(id, "a host cannot send to itself"));
        }
        if self.lines.len() > MAX_NODES {
            return Err(self.error(id, format!("the trace is past the limit of {MAX_NODES} operations: replay a part")));
        }
        Ok(id)
    }

    pub(crate) fn error(&self, node: NodeId, message: impl std::fmt::Display) -> TraceError {
        let line = self.lines[node as usize];
        match self.files.get(self.graph.nodes[node as usize].rank as usize) {
            Some(file) => TraceError { place: Some(format!("node {line}")), ..TraceError::new(message).in_file(file) },
            None => TraceError::at(line, message),
        }
    }

    pub(crate) fn depend(&mut self, node: NodeId, on: NodeId) -> Result<()> {
        self.count_edges(node, 1)?;
        self.graph.nodes[node as usize].after.push(on);
        Ok(())
    }

    /// Counts dependencies towards the limit.
    fn count_edges(&mut self, node: NodeId, count: usize) -> Result<()> {
        self.edges += count;
        if self.edges > MAX_EDGES {
            return Err(self.error(node, format!("the trace is past the limit of {MAX_EDGES} dependencies")));
        }
        Ok(())
    }

    /// The index of a group, which is added if it is new.
    pub(crate) fn group(&mut self, members: Members) -> u32 {
        let groups = &mut self.graph.groups;
        groups.iter().position(|known| *known == members).unwrap_or_else(|| {
            groups.push(members);
            groups.len() - 1
        }) as u32
    }

    /// Adds a send that a receive may wait for.
    pub(crate) fn send(&mut self, line: u64, [from, to]: [u32; 2], tag: u64, bytes: u64) -> Result<NodeId> {
        let node = self.add(line, Node::new(from, Action::Send { to, bytes, response: None }))?;
        self.sends.entry((to, from, tag)).or_default().push_back(node);
        Ok(node)
    }

    pub(crate) fn receive(&mut self, line: u64, rank: u32, from: Option<u32>, tag: Option<u64>) -> Result<NodeId> {
        let node = self.add(line, Node::new(rank, Action::Join))?;
        self.receives.push(Receive { node, from, tag });
        Ok(node)
    }

    /// Gives each receive the first send that fits it. Those that name their sender and their tag choose first.
    fn match_receives(&mut self) -> Result<()> {
        let mut receives = std::mem::take(&mut self.receives);
        receives.sort_by_key(|receive| (receive.from.is_none(), receive.tag.is_none()));
        for Receive { node, from, tag } in receives {
            let rank = self.graph.nodes[node as usize].rank;
            let first = (rank, from.unwrap_or(0), from.and(tag).unwrap_or(0));
            let last = (rank, from.unwrap_or(u32::MAX), from.and(tag).unwrap_or(u64::MAX));
            let Some(passed) = self.sends.range(first..=last).position(|(key, _)| tag.is_none_or(|tag| tag == key.2))
            else {
                let from = from.map_or("any rank".into(), |from| format!("rank {from}"));
                let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
                return Err(
                    self.error(node, format!("no send matches this receive of rank {rank}, from {from} with {tag}"))
                );
            };
            // The search counts towards the limit, so that no file can make it take hours.
            self.count_edges(node, passed)?;
            let Some((&key, queue)) = self.sends.range_mut(first..=last).nth(passed) else { continue };
            let send = queue.pop_front();
            if queue.is_empty() {
                self.sends.remove(&key);
            }
            send.map_or(Ok(()), |send| self.depend(node, send))?;
        }
        Ok(())
    }

    /// Checks that every node can run, and puts them in order.
    pub(crate) fn finish(mut self, bounds: Bounds) -> Result<Graph> {
        self.match_receives()?;
        let order = order::of(&self.graph).map_err(|(node, message)| self.error(node, message))?;
        let mut new_ids = vec![0; order.len()];
        let mut old = std::mem::take(&mut self.graph.nodes);
        for (start, id) in order.into_iter().take_while(|(start, _)| bounds.horizon.is_none_or(|end| *start < end)) {
            let node = &mut old[id as usize];
            let after = std::mem::take(&mut node.after).into_iter().map(|id| new_ids[id as usize]).collect();
            new_ids[id as usize] = self.graph.nodes.len() as NodeId;
            self.graph.nodes.push(Node { start, after, ..*node });
        }
        if !self.graph.nodes.iter().any(|node| matches!(node.action, Action::Send { .. } | Action::Collective { .. })) {
            let when = if bounds.horizon.is_some() { " within `duration`" } else { "" };
            return Err(TraceError::new(format!("the trace has no message{when}")));
        }
        Ok(self.graph)
    }
}
