//! Training jobs: in each step every GPU computes and runs a collective, or takes its turns in a pipeline.

use std::sync::Arc;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_topology::HostId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::jobs::Gpus;
use crate::collective::{CHUNKS, Call, DEFAULT_CHUNK, Group, Kind, Layout};
use crate::program::{Instruction, Op, Rank};
use crate::site::Site;
use crate::traffic::{Draw, Pacing, Pattern, Shape};

/// How an all-reduce moves its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Algorithm {
    /// Twice round a ring.
    Ring,
    /// Up and down two binary trees.
    Tree,
}

/// The settings of a job that runs one collective in each step.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CollectiveJob {
    /// How many hosts take part, from the entry's first on. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpus: Option<u32>,
    /// How long each computes in a step, as in 1ms. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    compute: Option<Span>,
    /// For `all-reduce`. The default is `ring`.
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithm: Option<Algorithm>,
    /// The longest message that a buffer is cut into. The default is 512KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    chunk: Option<ByteSize>,
    /// Divides the ranks into groups of this many, which each run their own. The default is one group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u32>,
    /// How far apart a group's ranks are. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    stride: Option<u32>,
}

/// A job's ranks, checked.
#[derive(Clone, Debug)]
struct Team {
    gpus: Gpus,
    group_size: u32,
    /// The group of each rank.
    groups: Arc<[Arc<Group>]>,
    chunk: u64,
}

impl CollectiveJob {
    fn complete(&mut self, site: &Site) -> Result<Team, SettingError> {
        let gpus =
            Gpus::new(*self.gpus.get_or_insert(site.hosts()), *self.compute.get_or_insert_default(), site.hosts())?;
        let stride = within("stride", self.stride.unwrap_or(1), 1..=gpus.count / 2)?;
        let layout =
            Layout { size: within("group", self.group.unwrap_or(gpus.count / stride), 2..=gpus.count)?, stride };
        if !layout.fits(gpus.count) {
            let Layout { size, stride } = layout;
            let rule = format!("`group` x `stride` must divide the {} ranks, and is {size} x {stride}", gpus.count);
            return Err(SettingError::new(rule));
        }
        let chunk = within("chunk", self.chunk.unwrap_or(DEFAULT_CHUNK), CHUNKS)?;
        let groups = layout.groups(gpus.count, &site.server_numbers()).into();
        Ok(Team { gpus, group_size: layout.size, groups, chunk: chunk.0 })
    }

    /// A ring or a tree, as `algorithm` says.
    pub fn all_reduce(&mut self, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        let kind = if self.algorithm == Some(Algorithm::Tree) { Kind::TreeAllReduce } else { Kind::RingAllReduce };
        Ok(Box::new(Collective { team: self.complete(site)?, kind }))
    }

    /// Any collective that has only one algorithm.
    #[doc(hidden)]
    pub fn build(&mut self, kind: Kind, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        if self.algorithm.is_some() {
            return Err(SettingError::at("algorithm", "only all-reduce has a choice of algorithms: remove this key"));
        }
        Ok(Box::new(Collective { team: self.complete(site)?, kind }))
    }
}

#[derive(Debug)]
struct Collective {
    team: Team,
    kind: Kind,
}

impl Pattern for Collective {
    fn shape(&self) -> Shape {
        let Team { gpus, group_size, .. } = self.team;
        let waits = if self.kind == Kind::TreeAllReduce { group_size.ilog2() } else { group_size - 1 };
        let bus_factor = Some(self.kind.bus_factor(group_size));
        Shape { parts: group_size, waits, compute: gpus.compute, bus_factor, ..Shape::by_census(Pacing::Steps) }
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let (Team { gpus, group_size, groups, chunk }, kind) = (self.team.clone(), self.kind);
        gpus.ranks(&draw, move |_, draw, gpu, number| {
            // What is drawn is one rank's share.
            let bytes = draw.nth_size(number) * u64::from(group_size);
            let call = Call { kind, bytes, max_size: draw.max_size(), chunk, number };
            let program = call.program(&groups[gpu as usize], HostId(gpu));
            [Op::Compute(gpus.compute).blocking(), Instruction::fork(program, []).blocking()]
        })
    }
}

/// The settings of pipeline parallelism.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PipelineJob {
    /// How long each stage computes in a step, over all its microbatches, as in 1ms.
    compute: Span,
    /// How many microbatches a step has. The default is one for each stage.
    microbatches: Option<u32>,
    /// The longest message that a buffer is cut into. The default is 512KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    chunk: Option<ByteSize>,
    /// Divides the ranks into groups of this many, which each run their own. The default is one group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u32>,
    /// How far apart a group's ranks are. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    stride: Option<u32>,
}

impl PipelineJob {
    /// Fills in the defaults, and checks the settings.
    pub fn build(&mut self, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        let Self { compute, chunk, group, stride, .. } = *self;
        let team =
            CollectiveJob { compute: Some(compute), chunk, group, stride, ..Default::default() }.complete(site)?;
        let microbatches = within("microbatches", *self.microbatches.get_or_insert(team.group_size.min(512)), 1..=512)?;
        Ok(Box::new(Pipeline { team, microbatches }))
    }
}

/// GPipe's schedule: every microbatch goes forward through the stages, and then every one goes back.
#[derive(Debug)]
struct Pipeline {
    team: Team,
    microbatches: u32,
}

impl Pattern for Pipeline {
    fn shape(&self) -> Shape {
        Shape { waits: self.team.group_size - 1, compute: self.team.gpus.compute, ..Shape::by_census(Pacing::Steps) }
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let (Team { gpus, groups, chunk, .. }, microbatches) = (self.team.clone(), self.microbatches);
        gpus.ranks(&draw, move |_, draw, gpu, step| {
            let (group, bytes, max_size) = (&groups[gpu as usize], draw.nth_size(step), draw.max_size());
            let stage = group.place_of(HostId(gpu));
            let earlier = stage.checked_sub(1).map(|stage| group.at(stage));
            let later = (stage + 1 < group.len()).then(|| group.at(stage + 1));
            (0..2 * microbatches).flat_map(move |turn| {
                let (from, to) = if turn < microbatches { (earlier, later) } else { (later, earlier) };
                let number = step * u64::from(2 * microbatches) + u64::from(turn);
                let call = Call { kind: Kind::Broadcast, bytes, max_size, chunk, number };
                let receive = from.map(|_| Instruction::fork(call.point_to_point(None), []).blocking());
                let send = to.map(|to| Instruction::fork(call.point_to_point(Some(to)), []));
                [receive, Some(Op::Compute(gpus.compute / (2 * microbatches)).blocking()), send].into_iter().flatten()
            })
        })
    }
}
