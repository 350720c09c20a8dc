//! Turns a graph into one program for each rank. A dependency on another rank's node becomes a signal from that rank.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use homafab_topology::HostId;
use homafab_workload::collective::{Call, Group};
use homafab_workload::{Draw, Instruction, Op, OpId, Pacing, Pattern, Rank, Shape, Site, Tag};

use crate::graph::{Action, CPU_STREAM, Members, Node, NodeId};
use crate::shelf::Recording;

// Collectives have the tags below these.
const NODE_TAGS: Tag = 1 << 62;
const TRIGGER_TAGS: Tag = 1 << 63;

#[derive(Debug)]
enum Groups {
    One(Arc<Group>),
    OfEachRank(Vec<Arc<Group>>),
}

#[derive(Debug)]
struct Plan {
    recording: Arc<Recording>,
    /// The nodes of each rank that has any.
    by_rank: BTreeMap<u32, Arc<[NodeId]>>,
    /// Each node that another rank's waits for, with that other node, in order.
    signals: Vec<(NodeId, NodeId)>,
    groups: Vec<Groups>,
    chunk: u64,
    /// Whether it computes or has collectives. Then each rank's whole program is timed as one step.
    is_a_job: bool,
    shape: Shape,
}

#[derive(Debug)]
pub(crate) struct Replay(Arc<Plan>);

/// How long a rank's busiest GPU stream computes, on average over the ranks.
fn mean_compute(nodes: &[Node], ranks: u32) -> Duration {
    let (mut streams, mut busiest) = (BTreeMap::new(), BTreeMap::new());
    for node in nodes {
        if let Action::Compute { stream, duration } = node.action
            && stream != CPU_STREAM
        {
            let (total, most): (&mut Duration, &mut Duration) =
                (streams.entry((node.rank, stream)).or_default(), busiest.entry(node.rank).or_default());
            *total += duration;
            *most = (*most).max(*total);
        }
    }
    busiest.values().sum::<Duration>() / ranks.max(1)
}

impl Replay {
    pub(crate) fn new(recording: Arc<Recording>, site: &Site, chunk: u64) -> Self {
        let (graph, servers) = (&recording.graph, site.server_numbers());
        let (mut own, mut signals) = (BTreeMap::<u32, Vec<NodeId>>::new(), Vec::new());
        for (id, node) in (0..).zip(&graph.nodes) {
            own.entry(node.rank).or_default().push(id);
            signals.extend(
                node.after.iter().filter(|on| graph.nodes[**on as usize].rank != node.rank).map(|on| (*on, id)),
            );
        }
        signals.sort_unstable();

        let mut shape = Shape::by_census(Pacing::Trace);
        shape.compute = mean_compute(&graph.nodes, own.len() as u32);
        let last_start = graph.nodes.last().map(|node| node.start).filter(|start| !start.is_zero());
        shape.span = last_start.map_or(Duration::ZERO, |start| start + Duration::from_nanos(1));

        let mut by_rank: BTreeMap<u32, Arc<[NodeId]>> = own.into_iter().map(|(rank, ids)| (rank, ids.into())).collect();
        if let Some((copies, ids)) = graph.copies.zip(by_rank.get(&0).cloned()) {
            by_rank = (0..copies).map(|rank| (rank, Arc::clone(&ids))).collect();
        }
        let group = |members: &Members| match members {
            Members::Listed(ranks) => Groups::One(Arc::new(Group::new(ranks.iter().copied().map(HostId), &servers))),
            Members::Divided(layout) => Groups::OfEachRank(layout.groups(graph.copies.unwrap_or(1), &servers)),
        };
        let groups = graph.groups.iter().map(group).collect();
        let is_a_job =
            graph.nodes.iter().any(|node| matches!(node.action, Action::Compute { .. } | Action::Collective { .. }));
        Self(Arc::new(Plan { recording, by_rank, signals, groups, chunk, is_a_job, shape }))
    }
}

impl Pattern for Replay {
    fn shape(&self) -> Shape {
        self.0.shape
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let rank = |(rank, ids): (&u32, &Arc<[NodeId]>)| {
            let mut writer = Writer {
                plan: Arc::clone(&self.0),
                draw: draw.clone(),
                host: HostId(*rank),
                ids: Arc::clone(ids),
                ops: Vec::new(),
                written: 0,
                slept_until: None,
            };
            let count = ids.len();
            Rank::new(
                HostId(*rank),
                (0..=count).flat_map(move |place| if place < count { writer.node(place) } else { writer.end() }),
            )
        };
        self.0.by_rank.iter().map(rank).collect()
    }
}

/// Writes one rank's program, a node at a time.
struct Writer {
    plan: Arc<Plan>,
    draw: Draw,
    host: HostId,
    ids: Arc<[NodeId]>,
    /// The operation of each of `ids` that has been written.
    ops: Vec<OpId>,
    written: OpId,
    slept_until: Option<Duration>,
}

impl Writer {
    fn node(&mut self, place: usize) -> Vec<Instruction> {
        let (id, nodes) = (self.ids[place], &self.plan.recording.graph.nodes);
        let (node, mut program) = (&nodes[id as usize], Vec::new());
        if self.slept_until.replace(node.start) != Some(node.start) {
            program.push(Op::SleepUntil(self.draw.warmup + node.start).blocking());
        }
        if place == 0 && self.plan.is_a_job {
            program.push(Op::StepBoundary.blocking());
        }
        let mut after: Vec<_> =
            node.after.iter().filter_map(|on| Some(self.ops[self.ids.binary_search(on).ok()?])).collect();
        if let count @ 1.. = (node.after.len() - after.len()) as u32 {
            after.push(self.written + program.len() as OpId);
            program.push(Op::Await { tag: NODE_TAGS + Tag::from(id), count }.after([]));
        }
        let (op, instruction) = (self.written + program.len() as OpId, self.instruction(id, node.action, after));
        program.push(if node.blocks { instruction.blocking() } else { instruction });
        let signals = &self.plan.signals[self.plan.signals.partition_point(|(on, _)| *on < id)..];
        for (_, other) in signals.iter().take_while(|(on, _)| *on == id) {
            let to = HostId(nodes[*other as usize].rank);
            program.push(Op::Signal { to, tag: NODE_TAGS + Tag::from(*other) }.after([op]));
        }
        self.ops.push(op);
        self.written += program.len() as OpId;
        program
    }

    fn instruction(&self, id: NodeId, action: Action, after: Vec<OpId>) -> Instruction {
        let max_size = self.draw.max_size();
        let op = match action {
            Action::Send { to, bytes, response } => {
                let mut transfer = self.draw.transfer(HostId(to), bytes, id.into());
                transfer.response = response.map(|bytes| bytes.min(max_size));
                transfer.is_capped |= transfer.response != response;
                Op::Send(transfer)
            }
            Action::Compute { stream, duration } => Op::Occupy { stream, duration },
            Action::Fire { trigger, at } => Op::Signal { to: HostId(at), tag: TRIGGER_TAGS + Tag::from(trigger) },
            Action::Wait { trigger, count } => Op::Await { tag: TRIGGER_TAGS + Tag::from(trigger), count },
            Action::Join => Op::Join,
            Action::Collective { kind, bytes, group, number } => {
                let group = match &self.plan.groups[group as usize] {
                    Groups::One(group) => group,
                    Groups::OfEachRank(groups) => &groups[self.host.index()],
                };
                let call = Call { kind, bytes, max_size, chunk: self.plan.chunk, number: number.into() };
                return Instruction::fork(call.program(group, self.host), after);
            }
        };
        op.after(after)
    }

    fn end(&mut self) -> Vec<Instruction> {
        let end = self.plan.is_a_job.then(|| Op::StepBoundary.after(std::mem::take(&mut self.ops)));
        end.into_iter().collect()
    }
}
