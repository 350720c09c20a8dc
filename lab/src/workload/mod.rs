//! The messages of an experiment. They follow from its seed alone, so every transport gets the same.

mod jobs;

use std::ops::Range;
use std::time::Duration;

pub(crate) use jobs::Job;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::experiment::{Experiment, HostId, Pace, Traffic};
use crate::model;

/// How much link time each entry's idle probes may take, and how many it gets at most.
const IDLE_BUDGET: Duration = Duration::from_millis(150);
const MAX_IDLE_PROBES: usize = 199;
/// How many bytes they may have in a simulation, which has no noise to average out.
const SIMULATED_IDLE_BYTES: u64 = 4_000_000;

/// A message's index in its workload.
pub(crate) type MessageId = usize;
pub(crate) type GateId = usize;

/// Messages that start once others have ended. A gate that waits for nothing opens with the measurement.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gate {
    pub starts: Range<MessageId>,
    /// How long after the last thing that it waits for.
    pub pause: Duration,
    /// A gate that waits for this one to open.
    pub next: Option<GateId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Sent alone, before the load, to measure the idle floor.
    Idle,
    WarmUp,
    Measured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// The index of its traffic entry.
    pub entry: usize,
    pub client: HostId,
    pub server: HostId,
    /// What the entry's distribution gave: the request's length, or in a gather the response's.
    pub size: u32,
    pub request: u32,
    pub response: Option<u32>,
    pub phase: Phase,
    /// The gate that waits for it to end.
    pub gate: Option<GateId>,
}

/// Every message of an experiment, and when each starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub(crate) experiment: Experiment,
    pub(crate) messages: Vec<Message>,
    /// The messages that start at fixed times, in order, counted from the start of the warm-up.
    pub(crate) timed: Vec<(Duration, MessageId)>,
    /// The messages that go one at a time, before all others.
    pub(crate) probes: Vec<MessageId>,
    pub(crate) gates: Vec<Gate>,
    pub(crate) jobs: Vec<Job>,
    /// The sizes of IP packet that the race's transports use.
    mtus: Vec<u64>,
}

/// Draws one entry's messages.
struct Source<'a> {
    index: usize,
    entry: &'a Traffic,
    hosts: u16,
    rng: ChaCha8Rng,
}

impl Source<'_> {
    fn message(&mut self, other: HostId, target: HostId, phase: Phase) -> Message {
        let size = self.entry.sizes.distribution.sample(self.rng.random());
        self.message_of(size, other, target, phase)
    }

    fn message_of(&self, size: u64, other: HostId, target: HostId, phase: Phase) -> Message {
        let (request, response) = self.entry.lengths(size);
        let (client, server) = if self.entry.pattern.pulls() { (target, other) } else { (other, target) };
        Message { entry: self.index, client, server, size: size as u32, request, response, phase, gate: None }
    }

    /// How far on from the receiver its senders are, counting round the hosts. A fan-in is of those just before it.
    fn senders(&self) -> Range<u16> {
        match (self.entry.from, self.entry.to, self.entry.fan_in) {
            (Some(from), Some(to), _) => {
                let offset = (from.0 + self.hosts - to.0) % self.hosts;
                offset..offset + 1
            }
            (_, Some(_), Some(fan_in)) => self.hosts - fan_in..self.hosts,
            _ => 1..self.hosts,
        }
    }

    /// A random sender, and its receiver.
    fn pair(&mut self) -> (HostId, HostId) {
        let target = self.entry.to.unwrap_or_else(|| HostId(self.rng.random_range(0..self.hosts)));
        (HostId((target.0 + self.rng.random_range(self.senders())) % self.hosts), target)
    }

    fn single(&mut self, phase: Phase) -> Message {
        let (other, target) = self.pair();
        self.message(other, target, phase)
    }

    /// One message from every sender.
    fn round(&mut self, phase: Phase) -> Vec<Message> {
        let (target, hosts, senders) = (self.entry.to.unwrap_or(HostId(0)), self.hosts, self.senders());
        (0..hosts)
            .map(HostId)
            .filter(|other| senders.contains(&((other.0 + hosts - target.0) % hosts)))
            .map(|other| self.message(other, target, phase))
            .collect()
    }
}

impl Workload {
    /// Draws the experiment's messages.
    pub fn new(experiment: Experiment) -> Self {
        let mut workload = Self {
            experiment: experiment.clone(),
            messages: Vec::new(),
            timed: Vec::new(),
            probes: Vec::new(),
            gates: Vec::new(),
            jobs: Vec::new(),
            mtus: crate::lossless::mtus(&experiment),
        };
        for (index, entry) in experiment.traffic.iter().enumerate() {
            // Each entry has its own streams, so that adding one leaves the others' arrivals alone.
            let source = |stream| {
                let mut rng = ChaCha8Rng::seed_from_u64(experiment.seed);
                rng.set_stream(2 * index as u64 + stream);
                Source { index, entry, hosts: experiment.topology.hosts(), rng }
            };
            workload.add_idle_probes(source(0));
            workload.add_load(source(1));
        }
        workload.timed.sort();
        workload
    }

    /// The experiment that it was drawn from.
    pub fn experiment(&self) -> &Experiment {
        &self.experiment
    }

    /// The least time that a message could take, which its slowdown is measured against.
    pub(crate) fn best_time(&self, message: &Message) -> Duration {
        model::best_time(
            &self.experiment.topology,
            &self.mtus,
            [message.client, message.server],
            message.request,
            message.response,
        )
    }

    fn add(&mut self, messages: impl IntoIterator<Item = Message>) -> Range<MessageId> {
        let first = self.messages.len();
        self.messages.extend(messages);
        first..self.messages.len()
    }

    /// The sizes of n probes are the quantiles (i + 1/2) / n. With n odd, their median is the distribution's own.
    fn add_idle_probes(&mut self, mut source: Source<'_>) {
        let (sizes, link) = (&source.entry.sizes.distribution, self.experiment.topology.link);
        let most_bytes = if self.experiment.is_live { u64::MAX } else { SIMULATED_IDLE_BYTES };
        let budget = link.bytes_in(IDLE_BUDGET).min(most_bytes) as f64;
        let each = sizes.mean() + source.entry.reverse_bytes() as f64;
        let count = (((budget / each) as usize).clamp(1, MAX_IDLE_PROBES) - 1) | 1;
        for index in 0..count {
            let (size, (other, target)) = (sizes.sample((index as f64 + 0.5) / count as f64), source.pair());
            let probe = self.add([source.message_of(size, other, target, Phase::Idle)]);
            self.probes.extend(probe);
        }
    }

    fn add_load(&mut self, source: Source<'_>) {
        match (source.entry.pace, source.entry.gpus) {
            (Pace::Rounds(steps), Some(gpus)) => self.add_job(source, gpus, steps),
            (Pace::Rounds(rounds), None) => self.add_rounds(source, rounds),
            _ => self.add_timed(source),
        }
    }

    fn add_rounds(&mut self, mut source: Source<'_>, rounds: u32) {
        for round in 1..=rounds {
            let gate = (round < rounds).then_some(self.gates.len() + 1);
            let starts = self.add(source.round(Phase::Measured).into_iter().map(|message| Message { gate, ..message }));
            self.gates.push(Gate { starts, pause: Duration::ZERO, next: None });
        }
    }

    fn add_timed(&mut self, mut source: Source<'_>) {
        let (warmup, active) =
            (self.experiment.warmup.0, source.entry.active(self.experiment.warmup.0, self.experiment.duration.0));
        let rate = model::message_rate(&self.experiment.topology, source.entry);
        let phase = |offset: f64| if offset < 0.0 { Phase::WarmUp } else { Phase::Measured };
        let start = |this: &mut Self, offset: f64, messages: Vec<Message>| {
            let at = Duration::from_secs_f64((warmup.as_secs_f64() + offset).max(0.0));
            let ids = this.add(messages);
            this.timed.extend(ids.map(|id| (at, id)));
        };
        if source.entry.pattern.is_synchronised() {
            // One round falls on the start of the measurement, or its own, however long the period is.
            let period = (source.senders().len() as f64 / rate).min(f64::MAX);
            let anchor = active.start.max(0.0);
            let offsets = (((active.start - anchor) / period) as i64..).map(|round| anchor + round as f64 * period);
            offsets
                .take_while(|offset| *offset < active.end)
                .for_each(|offset| start(self, offset, source.round(phase(offset))));
        } else {
            let mut offset = active.start;
            loop {
                offset -= (1.0 - source.rng.random::<f64>()).ln() / rate;
                if offset >= active.end {
                    break;
                }
                start(self, offset, vec![source.single(phase(offset))]);
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::path::Path;

    use super::*;

    pub(crate) fn workload(settings: &str, traffic: &str) -> Workload {
        let text = format!("topology: {{ hosts: 5, link: 100Mbit }}\n{settings}\ntraffic: [{traffic}]");
        Workload::new(Experiment::parse(&text, Path::new("test.yaml")).unwrap())
    }

    fn measured(workload: &Workload) -> Vec<(Duration, Message)> {
        let all = workload.timed.iter().map(|(at, id)| (*at, workload.messages[*id]));
        all.filter(|(_, message)| message.phase == Phase::Measured).collect()
    }

    #[test]
    fn an_incast_is_periodic_and_its_load_counts_headers() {
        // 14,240 bytes are ten full packets, or 15,380 bytes of link time. Four of those take 4.92 ms.
        let starts = measured(&workload("duration: 1s", "{ pattern: incast, to: h2, sizes: 14240, load: 0.5 }"));
        assert!(starts[..4].iter().all(|(at, message)| at.as_millis() == 100 && message.server == HostId(1)));
        assert_eq!(((starts[4].0 - starts[0].0).as_micros(), starts.len()), (9_843, 4 * 102));
    }

    #[test]
    fn a_rate_is_the_total_and_the_seed_alone_decides_the_arrivals() {
        let draw = |seed| workload(&format!("seed: {seed}"), "{ pattern: all-to-all, sizes: 50, rate: 2000/s }");
        let messages = measured(&draw(1));
        assert!(messages.len().abs_diff(10_000) < 300 && messages.iter().all(|(_, m)| m.client != m.server));
        assert!(draw(1) == draw(1) && draw(1).timed != draw(2).timed);
    }

    #[test]
    fn a_gather_calls_out_and_gets_the_sizes_back() {
        let workload = workload("", "{ pattern: gather, to: h1, sizes: 9KB, rounds: 2 }");
        let message = workload.messages[workload.gates[1].starts.start];
        assert_eq!((message.client, message.request, message.response), (HostId(0), 50, Some(9_000)));
    }

    #[test]
    fn the_best_time_is_two_serialisations_and_the_delays() {
        let workload = workload("", "{ pattern: fan-in, sizes: 1472, rate: 1/s }");
        assert_eq!(workload.best_time(&workload.messages[0]), Duration::from_nanos(2 * 123_040 + 250 + 1_500));
    }
}
