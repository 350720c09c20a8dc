//! AI jobs. In each step every GPU goes through the same phases, and begins one when the last has ended for it.

use std::time::Duration;

use rand::seq::index::sample;

use super::{Gate, GateId, Message, Phase, Source, Workload};
use crate::experiment::{HostId, Pattern};

/// Messages that start after a share of the step's computing. Each holds up its receiver, or its caller.
type JobPhase = (f64, Vec<Message>);

/// The gates at which each GPU begins each step, and at which it ends the last.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub entry: usize,
    pub gpus: usize,
    /// The first GPU's gate at each boundary. The others' follow it.
    pub boundaries: Vec<GateId>,
}

impl Source<'_> {
    fn step(&mut self, gpus: u16) -> Vec<JobPhase> {
        let (all, first) = ((0..gpus).map(HostId), HostId(0));
        let reversed = |messages: &[Message]| {
            messages.iter().map(|there| Message { client: there.server, server: there.client, ..*there }).collect()
        };
        match self.entry.pattern {
            Pattern::KvCache => {
                let mut lookups = Vec::new();
                for gpu in all {
                    for offset in
                        sample(&mut self.rng, usize::from(self.hosts - 1), self.entry.fan_in.unwrap_or(1).into())
                    {
                        let holder = HostId((gpu.0 + 1 + offset as u16) % self.hosts);
                        lookups.push(self.message(holder, gpu, Phase::Measured));
                    }
                }
                vec![(1.0, lookups)]
            }
            Pattern::Barrier => {
                let arrivals: Vec<_> = all.skip(1).map(|gpu| self.message(gpu, first, Phase::Measured)).collect();
                let releases = reversed(&arrivals);
                vec![(1.0, arrivals), (0.0, releases)]
            }
            Pattern::AllReduce => {
                let chunk = self.message(first, first, Phase::Measured);
                let ring = all.map(|gpu| Message { client: gpu, server: HostId((gpu.0 + 1) % gpus), ..chunk });
                (0..2 * (gpus - 1)).map(|phase| (f64::from(phase == 0), ring.clone().collect())).collect()
            }
            _ => {
                let pairs = all.flat_map(|gpu| (1..gpus).map(move |offset| (gpu, HostId((gpu.0 + offset) % gpus))));
                let dispatch: Vec<_> = pairs.map(|(gpu, expert)| self.message(gpu, expert, Phase::Measured)).collect();
                let combine = reversed(&dispatch);
                vec![(0.5, dispatch), (0.5, combine)]
            }
        }
    }
}

impl Workload {
    pub(super) fn add_job(&mut self, mut source: Source<'_>, gpus: u16, steps: u32) {
        let (count, compute) = (usize::from(gpus), source.entry.compute.unwrap_or_default().0);
        let mut boundaries = Vec::new();
        for _ in 0..steps {
            boundaries.push(self.gates.len());
            for (share, mut messages) in source.step(gpus) {
                messages.sort_by_key(|message| message.client);
                let (following, mut rest) = (self.gates.len() + count, messages.as_slice());
                let waiter =
                    |message: &Message| if source.entry.pattern.pulls() { message.client } else { message.server };
                for gpu in 0..count {
                    let own;
                    (own, rest) = rest.split_at(rest.partition_point(|message| message.client.index() == gpu));
                    let starts =
                        self.add(own.iter().map(|m| Message { gate: Some(following + waiter(m).index()), ..*m }));
                    self.gates.push(Gate { starts, pause: compute.mul_f64(share), next: Some(following + gpu) });
                }
            }
        }
        boundaries.push(self.gates.len());
        self.gates.resize(self.gates.len() + count, Gate { starts: 0..0, pause: Duration::ZERO, next: None });
        self.jobs.push(Job { entry: source.index, gpus: count, boundaries });
    }
}
