//! Disaggregated inference. A request is prefilled on one instance, and its KV cache goes to another, which decodes it.
//!
//! ```text
//! prefill   | queue | layer 1 | layer 2 | ... | layer n |
//! network                     | KV 1 |  | KV 2 |        | KV n |
//! decode                                                       * first token | compute | exchange | * next token
//! ```
//!
//! A prefill never waits for the network, so its times are worked out beforehand, and are the same for every transport.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use homafab_topology::HostId;
use homafab_workload::{Draw, Instruction, Op, Pacing, Pattern, Rank, Shape, Tag};

use crate::requests::Request;

/// The tokens that one of Mooncake's `hash_ids` stands for.
const BLOCK_TOKENS: u64 = 512;

/// The service. Its hosts are the GPUs of each prefiller, and then those of each decoder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    /// In each instance.
    pub gpus: u32,
    pub prefillers: u32,
    pub decoders: u32,
    pub kv_bytes_per_token: u64,
    pub layers: u32,
    /// Tokens per second, for each instance.
    pub prefill_rate: f64,
    pub token_time: Duration,
    pub token_bytes: u64,
}

impl Model {
    /// One GPU's share of one layer of a prompt's KV cache.
    pub(crate) fn layer_bytes(self, prompt: u32) -> u64 {
        (u64::from(prompt) * self.kv_bytes_per_token).div_ceil(u64::from(self.layers * self.gpus))
    }

    fn host(self, instance: u32, gpu: u32) -> HostId {
        HostId(instance * self.gpus + gpu)
    }
}

/// A request, with its instances and the times of its prefill.
#[derive(Clone, Copy, Debug)]
struct Served {
    number: Tag,
    prompt: u32,
    output: u32,
    prefiller: u32,
    decoder: u32,
    arrival: Duration,
    start: Duration,
    end: Duration,
}

#[derive(Debug)]
pub(crate) struct Serving {
    model: Model,
    span: Duration,
    /// The requests of each instance, in the order in which their prefills start.
    instances: Vec<Arc<[Served]>>,
}

impl Serving {
    /// Each request goes to the prefiller that would finish it first, given its queue and the blocks that it has
    /// computed before. Decoders take turns.
    pub(crate) fn new(requests: &[Request], model: Model, span: Duration) -> Self {
        let mut prefillers = vec![(Duration::ZERO, HashSet::<u64>::default()); model.prefillers as usize];
        let mut instances = vec![Vec::new(); (model.prefillers + model.decoders) as usize];
        for (number, Request { arrival, prompt, output, blocks }) in (0..).zip(requests) {
            let offer = |(prefiller, (free_at, cached)): (u32, &(Duration, HashSet<u64>))| {
                let hits = blocks.iter().take_while(|block| cached.contains(*block)).count() as u64;
                let tokens = u64::from(*prompt).saturating_sub(hits * BLOCK_TOKENS).max(1);
                let start = *arrival.max(free_at);
                // Of those that are equally good, the one that has been idle longest.
                (start + Duration::from_secs_f64(tokens as f64 / model.prefill_rate), *free_at, start, prefiller)
            };
            let Some((end, _, start, prefiller)) = (0..).zip(&prefillers).map(offer).min() else { break };
            let (free_at, cached) = &mut prefillers[prefiller as usize];
            *free_at = end;
            cached.extend(blocks);
            let decoder = model.prefillers + (number % Tag::from(model.decoders)) as u32;
            let served =
                Served { number, prompt: *prompt, output: *output, prefiller, decoder, arrival: *arrival, start, end };
            instances[prefiller as usize].push(served);
            instances[decoder as usize].push(served);
        }
        for requests in &mut instances {
            requests.sort_by_key(|request| request.start);
        }
        Self { model, span, instances: instances.into_iter().map(Arc::from).collect() }
    }
}

/// As each layer is computed, a GPU sends its share to the decoder's GPU of the same number.
fn prefill(model: Model, request: Served, gpu: u32, draw: &Draw) -> impl Iterator<Item = Instruction> + use<> {
    let transfer = draw.transfer(model.host(request.decoder, gpu), model.layer_bytes(request.prompt), request.number);
    let (start, length) = (draw.warmup + request.start, request.end - request.start);
    (1..=model.layers).flat_map(move |layer| {
        [
            Op::SleepUntil(start + length * layer / model.layers).blocking(),
            Op::Send(transfer.tagged(request.number)).after([]),
        ]
    })
}

/// A decoder's other GPUs tell its first when they have their shares.
fn report_share(model: Model, request: Served) -> impl Iterator<Item = Instruction> {
    let (tag, to) = (request.number, model.host(request.decoder, 0));
    [Op::Receive { tag, count: model.layers }.blocking(), Op::Signal { to, tag }.blocking()].into_iter()
}

/// Each token after the first takes some computing, and one exchange: with each other decoder in turn, as if it held
/// the token's experts, or with the prefiller if there is no other.
fn decode(model: Model, request: Served, draw: Draw) -> impl Iterator<Item = Instruction> {
    let (tag, count) = (request.number, model.layers + model.gpus - 1);
    let whole_cache = if model.gpus > 1 { Op::Await { tag, count } } else { Op::Receive { tag, count } };
    let first = Op::FirstToken { arrived: draw.warmup + request.arrival, prefilled: draw.warmup + request.end };
    let tokens = (1..request.output).flat_map(move |token| {
        let peer = match token.checked_rem(model.decoders - 1) {
            Some(offset) => model.prefillers + (request.decoder - model.prefillers + 1 + offset) % model.decoders,
            None => request.prefiller,
        };
        let mut exchange = draw.transfer(model.host(peer, token % model.gpus), model.token_bytes, request.number);
        exchange.response = Some(exchange.bytes);
        [Op::Compute(model.token_time), Op::Send(exchange), Op::StepBoundary]
    });
    [whole_cache, first].into_iter().chain(tokens).map(Op::blocking)
}

impl Pattern for Serving {
    fn shape(&self) -> Shape {
        let mut shape = Shape::by_census(Pacing::Trace);
        shape.span = self.span;
        shape
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let model = self.model;
        let rank = |host: u32| {
            let (instance, gpu, draw) = (host / model.gpus, host % model.gpus, draw.clone());
            let own = Arc::clone(&self.instances[instance as usize]);
            let requests = (0..own.len()).map(move |index| own[index]);
            if instance < model.prefillers {
                return Rank::new(HostId(host), requests.flat_map(move |request| prefill(model, request, gpu, &draw)));
            }
            let program = requests.flat_map(move |request| {
                let fork = match gpu {
                    0 => Instruction::fork(decode(model, request, draw.clone()), []),
                    _ => Instruction::fork(report_share(model, request), []),
                };
                [Op::SleepUntil(draw.warmup + request.start).blocking(), fork]
            });
            Rank::new(HostId(host), program)
        };
        (0..self.instances.len() as u32 * model.gpus).map(rank).collect()
    }
}
