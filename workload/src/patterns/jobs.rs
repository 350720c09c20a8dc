//! AI jobs. Each host is a GPU that computes and communicates in steps, and waits only for its own messages.

use std::iter::once;
use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_topology::HostId;
use rand::seq::index::sample;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dealer;
use crate::program::{Instruction, Op, Rank, Tag};
use crate::site::Site;
use crate::traffic::{Draw, Pacing, Pattern, Shape};

const COMPUTE: std::ops::RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_secs(3_600));
/// How many hosts a GPU fetches from in one step, unless the file says.
const KV_HOLDERS: u32 = 4;

/// The settings of a job.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// How many hosts take part, from the entry's first on. The default is all.
    gpus: Option<u32>,
    /// How long each computes in a step, as in 1ms.
    compute: Span,
}

/// The same, checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gpus {
    pub count: u32,
    pub compute: Duration,
}

impl Job {
    fn complete(&mut self, hosts: u32) -> Result<Gpus, SettingError> {
        Gpus::new(*self.gpus.get_or_insert(hosts), self.compute, hosts)
    }
}

impl Gpus {
    pub(super) fn new(count: u32, compute: Span, hosts: u32) -> Result<Self, SettingError> {
        Ok(Self { count: within("gpus", count, 2..=hosts)?, compute: within("compute", compute, COMPUTE)?.0 })
    }

    fn shape(self, receivers: u32, burst: u32, waits: u32) -> Shape {
        Shape { waits, compute: self.compute, ..Shape::new(Pacing::Steps, receivers, burst) }
    }

    /// `step` gives one GPU's instructions in one step.
    pub(super) fn ranks<I>(
        self,
        draw: &Draw,
        step: impl Fn(Self, &mut Draw, u32, u64) -> I + Clone + Send + 'static,
    ) -> Vec<Rank>
    where
        I: IntoIterator<Item = Instruction, IntoIter: Send> + 'static,
    {
        let rank = |gpu: u32| {
            let (mut draw, start) = (draw.clone(), Op::SleepUntil(draw.warmup).blocking());
            let (boundary, step) = (|| once(Op::StepBoundary.blocking()), step.clone());
            let steps = (0..draw.rounds()).flat_map(move |number| boundary().chain(step(self, &mut draw, gpu, number)));
            Rank::new(HostId(gpu), once(start).chain(steps).chain(boundary()))
        };
        (0..self.count).map(rank).collect()
    }
}

fn send(draw: &Draw, to: u32, size: u64, tag: Tag, order: u64) -> Instruction {
    Op::Send(draw.transfer(HostId(to), size, order).tagged(tag)).after([])
}

/// In each step, every GPU computes, tells the first, and waits until that has heard from all.
#[derive(Debug)]
pub struct Barrier(Gpus);

impl Barrier {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut Job, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self(settings.complete(site.hosts())?)))
    }

    fn step(gpus: Gpus, draw: &mut Draw, gpu: u32, step: u64) -> Vec<Instruction> {
        let others = u64::from(gpus.count - 1);
        // A GPU's release has the size of its arrival. All the arrivals of a step are listed before its releases.
        let mut message = |of: u32, to: u32, is_release: bool| {
            let size = draw.nth_size(step * others + u64::from(of - 1));
            send(draw, to, size, step, (2 * step + u64::from(is_release)) * others + u64::from(of - 1))
        };
        let mut program = vec![Op::Compute(gpus.compute).blocking()];
        if gpu == 0 {
            program.push(Op::Receive { tag: step, count: gpus.count - 1 }.blocking());
            program.extend((1..gpus.count).map(|other| message(other, other, true)));
        } else {
            program.extend([message(gpu, 0, false), Op::Receive { tag: step, count: 1 }.blocking()]);
        }
        program
    }
}

impl Pattern for Barrier {
    fn shape(&self) -> Shape {
        self.0.shape(2, self.0.count - 1, 1)
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        self.0.ranks(&draw, Self::step)
    }
}

/// Mixture of experts. In each step, every GPU sends tokens to every other, and gets them back once they are computed.
#[derive(Debug)]
pub struct Moe(Gpus);

impl Moe {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut Job, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self(settings.complete(site.hosts())?)))
    }

    fn step(gpus: Gpus, draw: &mut Draw, gpu: u32, step: u64) -> impl Iterator<Item = Instruction> + Send + use<> {
        let (count, draw) = (gpus.count, draw.clone());
        let (others, pairs) = (u64::from(count - 1), u64::from(count) * u64::from(count - 1));
        let all_to_all = move |is_combine: bool| {
            let (tag, mut draw) = (2 * step + u64::from(is_combine), draw.clone());
            let sends = (0..count - 1).map(move |place| {
                // Dispatch starts with the next GPU. Combine returns as many bytes to each, starting with the first.
                let to = if is_combine { place + u32::from(place >= gpu) } else { (gpu + 1 + place) % count };
                let (owner, expert) = if is_combine { (to, gpu) } else { (gpu, to) };
                let pair = u64::from(owner) * others + u64::from((expert + count - owner) % count - 1);
                let size = draw.nth_size(step * pairs + pair);
                send(&draw, to, size, tag, tag * pairs + u64::from(gpu) * others + u64::from(place))
            });
            let (compute, receive) = (Op::Compute(gpus.compute.mul_f64(0.5)), Op::Receive { tag, count: count - 1 });
            once(compute.blocking()).chain(sends).chain([receive.blocking()])
        };
        [false, true].into_iter().flat_map(all_to_all)
    }
}

impl Pattern for Moe {
    fn shape(&self) -> Shape {
        self.0.shape(self.0.count, 2 * (self.0.count - 1), 1)
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        self.0.ranks(&draw, Self::step)
    }
}

/// The settings of [`KvCache`].
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KvCacheJob {
    /// How many random hosts a GPU fetches from in a step. The default is 4.
    fan_in: Option<u32>,
    /// How many hosts fetch, from the entry's first on. The default is all.
    gpus: Option<u32>,
    /// How long each computes in a step, as in 100us.
    compute: Span,
}

/// In each step, every GPU computes and then fetches blocks from a few other hosts.
#[derive(Clone, Copy, Debug)]
pub struct KvCache {
    gpus: Gpus,
    holders: u32,
    hosts: u32,
}

impl KvCache {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut KvCacheJob, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        let hosts = site.hosts();
        let holders = within("fan_in", *settings.fan_in.get_or_insert(KV_HOLDERS.min(hosts - 1)), 1..=hosts - 1)?;
        let count = within("gpus", *settings.gpus.get_or_insert(hosts), 1..=hosts)?;
        Ok(Box::new(Self {
            gpus: Gpus { count, compute: within("compute", settings.compute, COMPUTE)?.0 },
            holders,
            hosts,
        }))
    }
}

impl Pattern for KvCache {
    fn shape(&self) -> Shape {
        Shape { pulls: true, ..self.gpus.shape(self.gpus.count, self.holders, 1) }
    }

    fn ranks(&self, mut draw: Draw) -> Vec<Rank> {
        let Self { gpus, holders, hosts } = *self;
        let (mut steps, mut order) = (0..=draw.rounds(), 0);
        dealer::ranks((0..gpus.count).map(HostId).collect(), move |hands| {
            let Some(step) = steps.next() else { return false };
            for gpu in (0..gpus.count).map(HostId) {
                if step == 0 {
                    hands.give(gpu, Op::SleepUntil(draw.warmup).blocking());
                }
                hands.give(gpu, Op::StepBoundary.blocking());
                if step == draw.rounds() {
                    continue;
                }
                hands.give(gpu, Op::Compute(gpus.compute).blocking());
                let mut fetches = Vec::new();
                for offset in sample(&mut draw.rng, hosts as usize - 1, holders as usize) {
                    let (holder, size) = (HostId((gpu.0 + 1 + offset as u32) % hosts), draw.next_size());
                    fetches.push(hands.give(gpu, Op::Send(draw.transfer(holder, size, order)).after([])));
                    order += 1;
                }
                hands.give(gpu, Op::Join.after(fetches).blocking());
            }
            true
        })
    }
}
