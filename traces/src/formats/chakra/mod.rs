//! MLCommons Chakra's execution traces: a file for each rank, `PREFIX.RANK.et`, of nodes with their dependencies.
//!
//! Only `data_deps` count. In a PyTorch capture, `ctrl_deps` are the call stack, and name nodes that the file lacks.

mod wire;

use std::collections::BTreeMap;

use foldhash::HashMap;
use homafab_workload::Transfer;
use homafab_workload::collective::{Kind, Layout};
use prost::Message;

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, TraceError};
use crate::files::Files;
use crate::graph::{Action, CPU_STREAM, Graph, MAX_NODES, Members, Node, NodeId};

/// By `comm_type`. The last two are reduce-scatter-block and the barrier, which is an all-reduce of one byte.
const KINDS: [Kind; 10] = [
    Kind::RingAllReduce,
    Kind::Reduce,
    Kind::AllGather,
    Kind::Gather,
    Kind::Scatter,
    Kind::Broadcast,
    Kind::AllToAll,
    Kind::ReduceScatter,
    Kind::ReduceScatter,
    Kind::RingAllReduce,
];
const BARRIER: i128 = 9;

/// One rank's part in a collective.
#[derive(Clone, Copy)]
struct Part {
    node: NodeId,
    kind: Kind,
    bytes: u64,
}

struct Reader {
    draft: Draft,
    bounds: Bounds,
    /// For each `pg_name`, the collectives of each rank that has any, in the order of its file.
    groups: BTreeMap<String, BTreeMap<u32, Vec<Part>>>,
}

/// `trace.3.et` is the prefix `trace` and the rank 3.
fn prefix_and_rank(name: &str) -> Option<(&str, u32)> {
    let (prefix, rank) = name.trim_end_matches(".gz").strip_suffix(".et")?.rsplit_once('.')?;
    Some((prefix, rank.parse().ok()?))
}

/// The file of each rank. `name` is one of them, or their prefix.
fn files_of(files: &Files, name: &str) -> Result<Vec<String>> {
    let (prefix, names) = (prefix_and_rank(name).map_or(name, |(prefix, _)| prefix), files.beside(name)?);
    let is_prefix = |own: &str| std::path::Path::new(own) == std::path::Path::new(prefix);
    let ranked =
        names.iter().filter_map(|name| Some((prefix_and_rank(name).filter(|(own, _)| is_prefix(own))?.1, name)));
    let by_rank: BTreeMap<_, _> = ranked.collect();
    match (0..by_rank.len() as u32).find(|rank| !by_rank.contains_key(rank)) {
        Some(missing) => Err(missing_rank(prefix, missing)),
        None if by_rank.is_empty() => Ok(vec![name.into()]),
        None => Ok(by_rank.into_values().cloned().collect()),
    }
}

fn missing_rank(prefix: &str, rank: u32) -> TraceError {
    TraceError::new(format!("rank {rank} is missing: there is no {prefix}.{rank}.et"))
}

impl Reader {
    fn read_rank(&mut self, files: &Files, rank: u32, name: &str) -> Result<()> {
        let (mut input, mut ids, mut dependencies) = (files.open(name)?, HashMap::default(), Vec::new());
        for index in 1_u64.. {
            let damaged = |error: std::io::Error| TraceError {
                place: Some(format!("record {index}")),
                ..TraceError::new(format!("this is not a Chakra record: {error}"))
            };
            let Some(bytes) = wire::record(&mut input).map_err(damaged)? else { break };
            if index == 1 {
                continue;
            }
            let given = wire::Node::decode(&bytes[..]).map_err(|error| damaged(error.into()))?;
            let node = self
                .add(rank, &given)
                .map_err(|error| TraceError { place: Some(format!("node {}", given.id)), ..error })?;
            if ids.insert(given.id, node).is_some() {
                return Err(self.draft.error(node, "an earlier node has this id too"));
            }
            for id in given.data_deps {
                match ids.get(&id) {
                    Some(earlier) => self.draft.depend(node, *earlier)?,
                    None if dependencies.len() < MAX_NODES => dependencies.push((node, id)),
                    None => {
                        return Err(self
                            .draft
                            .error(node, format!("over {MAX_NODES} dependencies are on later nodes")));
                    }
                }
            }
        }
        for (node, id) in dependencies {
            let lacking = || self.draft.error(node, format!("it depends on node {id}, which the file lacks"));
            self.draft.depend(node, *ids.get(&id).ok_or_else(lacking)?)?;
        }
        Ok(())
    }

    fn add(&mut self, rank: u32, given: &wire::Node) -> Result<NodeId> {
        let number = |name: &str, most: u64| {
            let number = given.number(name).and_then(|number| u64::try_from(number).ok()).filter(|it| *it <= most);
            number.ok_or_else(|| TraceError::new(format!("it needs a `{name}` from 0 to {most}")))
        };
        let peer = |name: &str| match number(name, u32::MAX.into())? as u32 {
            peer if (peer as usize) < self.draft.files.len() => Ok(peer),
            peer => Err(TraceError::new(format!("its `{name}` is rank {peer}, whose file is missing"))),
        };
        let (tag, is_on_cpu) = (given.number("comm_tag").unwrap_or(0) as u64, given.number("is_cpu_op") == Some(1));
        let (has_size, is_barrier) = (given.number("comm_size").is_some(), given.number("comm_type") == Some(BARRIER));
        match given.kind {
            // A capture wraps each communication in CPU nodes of the same type, which have no size.
            wire::SEND if has_size || !is_on_cpu => {
                self.draft.send(given.id, [rank, peer("comm_dst")?], tag, number("comm_size", Transfer::LONGEST)?)
            }
            wire::RECEIVE if has_size || !is_on_cpu => {
                self.draft.receive(given.id, rank, Some(peer("comm_src")?), Some(tag))
            }
            wire::COLLECTIVE if has_size || !is_on_cpu => {
                let kind = KINDS[number("comm_type", KINDS.len() as u64 - 1)? as usize];
                let bytes = if is_barrier { 1 } else { number("comm_size", Transfer::LONGEST)? };
                let node = self.draft.add(given.id, Node::new(rank, Action::Join))?;
                let group = self.groups.entry(given.text("pg_name").unwrap_or_default()).or_default();
                group.entry(rank).or_default().push(Part { node, kind, bytes });
                Ok(node)
            }
            wire::COMPUTE..=wire::COLLECTIVE => {
                let duration = self.bounds.time(given.duration_micros as f64 / 1e6).map_err(TraceError::new)?;
                let stream = if is_on_cpu { CPU_STREAM } else { 0 };
                self.draft.add(given.id, Node::new(rank, Action::Compute { stream, duration }))
            }
            _ => self.draft.add(given.id, Node::new(rank, Action::Join)),
        }
    }

    /// The nth collective of each rank in a process group is one call.
    fn match_collectives(&mut self) -> Result<()> {
        let mut number = 0;
        for (name, mut ranks) in std::mem::take(&mut self.groups) {
            if name.is_empty() {
                for rank in 0..self.draft.files.len() as u32 {
                    ranks.entry(rank).or_default();
                }
            }
            let (size, members) = match self.draft.graph.copies {
                Some(size) => (size, Members::Divided(Layout { size, stride: 1 })),
                None => (ranks.len() as u32, Members::Listed(ranks.keys().copied().collect())),
            };
            let group = self.draft.graph.groups.len() as u32;
            self.draft.graph.groups.push(members);
            let longest = ranks.values().max_by_key(|parts| parts.len()).cloned().unwrap_or_default();
            for (index, Part { node, kind, .. }) in longest.into_iter().enumerate() {
                let part = |(rank, parts): (&u32, &Vec<Part>)| {
                    let unmatched =
                        format!("this is collective {} of its group, and rank {rank} has none like it", index + 1);
                    parts
                        .get(index)
                        .copied()
                        .filter(|part| part.kind == kind)
                        .ok_or_else(|| self.draft.error(node, unmatched))
                };
                let parts = ranks.iter().map(part).collect::<Result<Vec<_>>>()?;
                // The size of a gather is what each rank puts in, as ASTRA-sim has it.
                let factor = if matches!(kind, Kind::AllGather | Kind::Gather) { size.into() } else { 1 };
                let bytes = parts.iter().map(|part| part.bytes).max().unwrap_or(0).saturating_mul(factor);
                for part in parts {
                    self.draft.graph.nodes[part.node as usize].action =
                        Action::Collective { kind, bytes, group, number };
                }
                number += 1;
            }
        }
        Ok(())
    }
}

/// `ranks` is how many the job has, if the experiment says. With one file, each of them runs that.
pub(crate) fn read(files: &Files, name: &str, ranks: Option<u32>, bounds: Bounds) -> Result<Graph> {
    let names = files_of(files, name)?;
    let mut reader = Reader { draft: Draft::default(), bounds, groups: BTreeMap::new() };
    match (names.len() as u32, ranks) {
        (1, copies) => reader.draft.graph.copies = copies,
        (found, Some(ranks)) if found < ranks => {
            return Err(missing_rank(prefix_and_rank(&names[0]).map_or(name, |(prefix, _)| prefix), found));
        }
        (found, Some(ranks)) if found > ranks => {
            return Err(TraceError::new(format!("it has {found} ranks, and `ranks` is {ranks}")));
        }
        (found, _) => drop(bounds.rank((found - 1).into()).map_err(TraceError::new)?),
    }
    reader.draft.files.clone_from(&names);
    for (rank, name) in (0..).zip(&names) {
        reader.read_rank(files, rank, name).map_err(|error| error.in_file(name))?;
    }
    if names.len() == 1 && ranks.is_none() {
        return Err(TraceError::new(
            "rank 1 is missing: add the other ranks' files, or set `ranks` to run that many copies of this one",
        ));
    }
    if reader.draft.graph.nodes.len() * reader.draft.graph.copies.unwrap_or(1) as usize > MAX_NODES {
        return Err(TraceError::new(format!("its copies are past the limit of {MAX_NODES} operations: lower `ranks`")));
    }
    reader.match_collectives()?;
    reader.draft.finish(bounds)
}
