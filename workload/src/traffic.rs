//! An experiment's traffic: patterns, with their sizes and their pace.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use homafab_topology::HostId;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::distribution::Distribution;
use crate::pieces::{self, Cut};
use crate::program::{self, Op, Rank, Transfer};
use crate::servers::Servers;

const MAX_IDLE_PROBES: usize = 199;
/// How often a probe's hosts are drawn, in search of two that the network joins.
const PAIR_DRAWS: usize = 32;

/// Who sends to whom, and when.
pub trait Pattern: Debug + Send + Sync {
    /// Its outline, from which the lab derives rates, limits and timeouts before anything runs.
    fn shape(&self) -> Shape;

    /// Each rank's program. They must follow from `draw` alone.
    fn ranks(&self, draw: Draw) -> Vec<Rank>;

    /// A sender and a receiver, drawn as the pattern's own would be, for an idle probe. The default is any two hosts.
    fn random_pair(&self, hosts: u32, draw: &mut Draw) -> [HostId; 2] {
        let receiver = draw.below(0..hosts);
        [HostId((receiver + draw.below(1..hosts)) % hosts), HostId(receiver)]
    }
}

/// Which keys can say how fast a pattern goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pacing {
    /// Single messages, by `load` or `rate`.
    Poisson,
    /// Rounds of messages: periodic ones by `load` or `rate`, or `rounds` of them back to back.
    Rounds,
    /// A job's steps, by `rounds`.
    Steps,
    /// None: a trace has its own times and sizes.
    Trace,
}

/// A pattern's outline.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shape {
    /// How it is paced.
    pub pacing: Pacing,
    /// Whether the receiver asks for the data, so that `sizes` are those of responses.
    pub pulls: bool,
    /// Into how many messages each of `sizes` is cut.
    pub parts: u32,
    /// How many hosts receive. `load` is the share of each one's link.
    pub receivers: u32,
    /// Whether those hosts also send, so that their links carry the answers to their own messages too.
    pub receivers_send: bool,
    /// How many messages a receiver gets in a round or a step. With Poisson arrivals, how many may well come at once.
    pub burst: u32,
    /// How many round trips a step spends waiting.
    pub waits: u32,
    /// How long each rank of a job computes in a step.
    pub compute: Duration,
    /// Whether the lab should take a [`Census`](crate::Census) of the programs, in place of `receivers` and `burst`.
    pub needs_census: bool,
    /// What nccl-tests multiplies a collective's size by, for its bus bandwidth.
    pub bus_factor: Option<f64>,
    /// The time within which a trace's messages or requests come due. It is zero if all are due at once.
    pub span: Duration,
}

impl Shape {
    /// That of `receivers` hosts which are each sent `burst` messages at a time.
    pub fn new(pacing: Pacing, receivers: u32, burst: u32) -> Self {
        Self {
            pacing,
            pulls: false,
            parts: 1,
            receivers,
            receivers_send: false,
            burst,
            waits: 0,
            compute: Duration::ZERO,
            needs_census: false,
            bus_factor: None,
            span: Duration::ZERO,
        }
    }

    /// That of a pattern whose messages are best counted by reading its programs.
    pub fn by_census(pacing: Pacing) -> Self {
        Self { needs_census: true, ..Self::new(pacing, 1, 1) }
    }

    /// How many messages a round or a step has.
    pub fn messages_per_round(&self) -> f64 {
        f64::from(self.receivers) * f64::from(self.burst)
    }
}

/// How fast messages start.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pace {
    /// Whatever becomes of earlier ones.
    Rate {
        /// Messages per second, over all senders.
        per_second: f64,
        /// The seconds in which they start, from the start of the measurement. The warm-up is negative.
        active: Range<f64>,
    },
    /// This many rounds or steps, each starting when the last has finished.
    Rounds(u32),
}

/// One traffic entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Traffic {
    /// Its name in the results.
    pub name: String,
    /// Who sends to whom.
    pub pattern: Arc<dyn Pattern>,
    /// The sizes of its messages: the requests', or the responses' if the pattern pulls.
    pub sizes: Arc<Distribution>,
    /// The size of the message that goes the other way, if one does.
    pub reverse: Option<u32>,
    /// How fast they start.
    pub pace: Pace,
    /// The hosts that the pattern knows as 0, 1, 2 and so on. The default is all, in their order.
    pub hosts: Option<Arc<[HostId]>>,
    /// Caps each size that is drawn, or read from a trace.
    pub max_size: Option<u64>,
    /// The sizes that reach the network, once `sizes` are capped and cut into chunks. Idle probes have these.
    pub message_sizes: Arc<Distribution>,
}

impl Traffic {
    /// An entry with no responses.
    pub fn new(name: impl Into<String>, pattern: Arc<dyn Pattern>, sizes: Arc<Distribution>, pace: Pace) -> Self {
        let message_sizes = Arc::clone(&sizes);
        Self { name: name.into(), pattern, sizes, reverse: None, pace, hosts: None, max_size: None, message_sizes }
    }

    fn draw(&self, seed: u64, stream: u64, warmup: Duration) -> Draw {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream);
        let (sizes, pulls) = (Arc::clone(&self.sizes), self.pattern.shape().pulls);
        let (reverse, max_size) = (self.reverse.map(u64::from), self.max_size.unwrap_or(u64::MAX));
        Draw { pace: self.pace.clone(), warmup, sizes, reverse, max_size, pulls, rng }
    }

    /// Each entry has its own random streams, so that adding one leaves the others' arrivals alone.
    pub(crate) fn ranks(&self, seed: u64, index: usize, warmup: Duration) -> Vec<Rank> {
        let ranks = self.pattern.ranks(self.draw(seed, 2 * index as u64 + 1, warmup));
        let Some(hosts) = &self.hosts else { return ranks };
        let place = |Rank { host, program }| Rank {
            host: hosts[host.index()],
            program: program::place(program, Arc::clone(hosts)),
        };
        ranks.into_iter().map(place).collect()
    }

    /// A sender and a receiver for an idle probe, out of a network of `hosts`.
    fn random_pair(&self, hosts: u32, draw: &mut Draw) -> [HostId; 2] {
        match &self.hosts {
            Some(own) => self.pattern.random_pair(own.len() as u32, draw).map(|host| own[host.index()]),
            None => self.pattern.random_pair(hosts, draw),
        }
    }
}

/// What a pattern writes its programs from: the entry's pace and sizes, and its own stream of random numbers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draw {
    /// How fast messages start.
    pub pace: Pace,
    /// When the measurement begins, as [`Op::SleepUntil`] counts.
    pub warmup: Duration,
    sizes: Arc<Distribution>,
    reverse: Option<u64>,
    max_size: u64,
    pulls: bool,
    pub(crate) rng: ChaCha8Rng,
}

impl Draw {
    /// The number of rounds or steps, or 0 if the pace is a rate.
    pub fn rounds(&self) -> u64 {
        match self.pace {
            Pace::Rounds(rounds) => rounds.into(),
            Pace::Rate { .. } => 0,
        }
    }

    /// The next random number in a range.
    pub fn below(&mut self, range: Range<u32>) -> u32 {
        self.rng.random_range(range)
    }

    /// The next random size.
    pub fn next_size(&mut self) -> u64 {
        self.sizes.sample(self.rng.random())
    }

    /// The size at that place in the stream. Ranks that each hold a clone agree on it, whatever else they have drawn.
    pub fn nth_size(&mut self, index: u64) -> u64 {
        // One draw takes two of the generator's 32-bit words, and moving costs a new block of them.
        if self.rng.get_word_pos() != 2 * u128::from(index) {
            self.rng.set_word_pos(2 * u128::from(index));
        }
        self.next_size()
    }

    /// The most bytes that the entry allows in one size.
    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    /// A message of the entry with one of its sizes, to the server `to`. See [`Transfer::order`] for `order`.
    pub fn transfer(&self, to: HostId, size: u64, order: u64) -> Transfer {
        let (is_capped, size) = (size > self.max_size, size.min(self.max_size));
        let (bytes, response) = if self.pulls { (self.reverse.unwrap_or(1), Some(size)) } else { (size, self.reverse) };
        Transfer { response, order, is_capped, ..Transfer::new(to, bytes) }
    }

    /// The client and the server of a message whose data goes from `sender` to `receiver`.
    pub(crate) fn roles(&self, [sender, receiver]: [HostId; 2]) -> [HostId; 2] {
        if self.pulls { [receiver, sender] } else { [sender, receiver] }
    }

    /// Sleeps until that many seconds into the measurement.
    pub(crate) fn sleep_until(&self, seconds: f64) -> Op {
        Op::SleepUntil(Duration::from_secs_f64((self.warmup.as_secs_f64() + seconds).max(0.0)))
    }
}

pub(crate) struct Probe {
    pub entry: usize,
    pub client: HostId,
    pub transfer: Transfer,
}

/// What one client will send to one server in one traffic entry, for transports that connect ahead of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flow {
    /// The server.
    pub server: HostId,
    /// The index of the traffic entry.
    pub entry: usize,
    /// How many messages.
    pub messages: u64,
    /// The shortest of them, counting the longer of each one's request and response.
    pub shortest: u32,
    /// The longest, counted the same way.
    pub longest: u32,
}

impl Flow {
    /// The flow of one message.
    pub fn new(server: HostId, entry: usize, bytes: u32) -> Self {
        Self { server, entry, messages: 1, shortest: bytes, longest: bytes }
    }
}

/// All the traffic of an experiment. It holds no message: they are drawn as a run goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// The entries.
    pub traffic: Vec<Traffic>,
    /// How many hosts the network has.
    pub hosts: u32,
    /// Which of them reach each other over NVLink.
    pub servers: Servers,
    /// Decides every size and arrival.
    pub seed: u64,
    /// How long the load runs before the measurement.
    pub warmup: Duration,
    /// When a message counts as failed.
    pub timeout: Duration,
    /// How many bytes each entry's idle probes may have in all. It gets at least one, if that fits in one message.
    pub probe_bytes: u64,
    /// About how many messages there are, for showing progress.
    pub expected_messages: f64,
}

impl Workload {
    /// With seed 1, no warm-up, a timeout of two seconds, and one idle probe for each entry.
    pub fn new(traffic: Vec<Traffic>, hosts: u32) -> Self {
        let (warmup, timeout) = (Duration::ZERO, Duration::from_secs(2));
        let servers = Servers::default();
        Self { traffic, hosts, servers, seed: 1, warmup, timeout, probe_bytes: 0, expected_messages: 0.0 }
    }

    pub(crate) fn ranks(&self) -> Vec<Vec<Rank>> {
        self.traffic.iter().enumerate().map(|(index, entry)| entry.ranks(self.seed, index, self.warmup)).collect()
    }

    /// The sizes of an entry's n probes are the quantiles (i + 1/2) / n. With n odd, their median is the distribution's.
    pub(crate) fn probes(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        for (entry, traffic) in self.traffic.iter().enumerate() {
            let mut draw = traffic.draw(self.seed, 2 * entry as u64, self.warmup);
            let each = traffic.message_sizes.mean() + f64::from(traffic.reverse.unwrap_or(1));
            let count = (((self.probe_bytes as f64 / each) as usize).clamp(1, MAX_IDLE_PROBES) - 1) | 1;
            for index in 0..count {
                let size = traffic.message_sizes.sample((index as f64 + 0.5) / count as f64);
                let mut pairs = (0..PAIR_DRAWS).map(|_| traffic.random_pair(self.hosts, &mut draw));
                let pair = pairs.find(|[a, b]| self.servers.nvlink(*a, *b).is_none());
                let Some(pair) = pair.filter(|_| !pieces::is_long(size, None)) else { continue };
                let [client, server] = draw.roles(pair);
                probes.push(Probe { entry, client, transfer: draw.transfer(server, size, index as u64) });
            }
        }
        probes
    }

    /// For each host, what it will send. This reads every program once, and keeps none of it.
    pub fn flows(&self) -> Vec<Vec<Flow>> {
        let mut flows = vec![BTreeMap::new(); self.hosts as usize];
        let mut note = |entry: usize, client: HostId, transfer: Transfer| {
            for piece in Cut::new(transfer.bytes, transfer.response) {
                let bytes = piece.bytes.max(piece.response.unwrap_or(0));
                let none_yet = Flow { messages: 0, ..Flow::new(transfer.to, entry, bytes) };
                let flow: &mut Flow = flows[client.index()].entry((entry, transfer.to)).or_insert(none_yet);
                flow.messages += 1;
                flow.shortest = flow.shortest.min(bytes);
                flow.longest = flow.longest.max(bytes);
            }
        };
        for Probe { entry, client, transfer } in self.probes() {
            note(entry, client, transfer);
        }
        for (entry, ranks) in self.ranks().into_iter().enumerate() {
            let _ = program::walk(ranks, &mut |client, op| {
                if let Op::Send(transfer) = op
                    && self.servers.nvlink(client, transfer.to).is_none()
                {
                    note(entry, client, transfer);
                }
                ControlFlow::Continue(())
            });
        }
        flows.into_iter().map(|flows| flows.into_values().collect()).collect()
    }
}
