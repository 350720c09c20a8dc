//! Turns a collective into one rank's sends and receives, as NCCL does: in chunks, pipelined, with a channel for each NIC.
//!
//! The buffer is cut into chunks, and a rank passes each on as soon as it has it. Inside a server, chunks go over NVLink.
//! Each channel leaves the server by a different GPU, so all of its NICs work at once. Reducing takes no time.

mod group;
mod lanes;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use group::{Group, Layout};
use homafab_base::ByteSize;
use homafab_topology::HostId;
use lanes::{Chunks, Relay, exchanges, together};
use serde::{Deserialize, Serialize};

use crate::program::{Program, Tag, Transfer};

/// The longest message, unless a file says: the size of a slot in NCCL's default buffer of 4 MiB.
pub const DEFAULT_CHUNK: ByteSize = ByteSize(512 << 10);
/// What a file may say.
pub const CHUNKS: RangeInclusive<ByteSize> = ByteSize(1_000)..=ByteSize(64 << 20);
/// A channel is used only if it gets this many bytes of each rank's share. NCCL, too, has fewer for small buffers.
const LEAST_FOR_A_CHANNEL: u64 = 4 << 10;
/// How many chunks go round each ring at once, so that one is on the wire while another is handed over.
const RING_LANES: u64 = 4;
/// How many exchanges a rank of an all-to-all has under way.
const ALL_TO_ALL_LANES: u64 = 8;

/// Which collective, and by which algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Kind {
    RingAllReduce,
    TreeAllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    /// This and those below have the group's first rank as their root.
    Broadcast,
    Reduce,
    Gather,
    Scatter,
}

impl Kind {
    /// What nccl-tests multiplies `size / time` by, to get a bus bandwidth that compares with a link's rate.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::RingAllReduce | Self::TreeAllReduce => 2.0 * others,
            Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter => others,
            Self::Broadcast | Self::Reduce => 1.0,
        }
    }
}

/// One call of a collective.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: Kind,
    /// The whole buffer, as nccl-tests counts it. Each of n ranks has a share of 1/n.
    pub bytes: u64,
    /// Caps `bytes`.
    pub max_size: u64,
    /// The longest message.
    pub chunk: u64,
    /// Tells it from the other calls of its ranks. It must be under 2^30.
    pub number: u64,
}

impl Call {
    /// Cuts `bytes` into a whole number of chunks for each of that many channels.
    fn chunks(self, bytes: u64, channels: u64) -> Chunks {
        let count = (bytes.div_ceil(channels * self.chunk) * channels).min(bytes);
        Chunks { bytes, count, first_tag: self.number << 32, is_capped: self.bytes > self.max_size }
    }

    fn capped_bytes(self) -> u64 {
        self.bytes.min(self.max_size).clamp(1, Transfer::LONGEST)
    }

    /// What `rank` does. It ends when that rank has its result.
    pub fn program(self, group: &Arc<Group>, rank: HostId) -> Program {
        let (ranks, bytes) = (group.len() as u64, self.capped_bytes());
        let share = bytes.div_ceil(ranks);
        let channels = |bytes: u64| group.channels().min(bytes.div_ceil(LEAST_FOR_A_CHANNEL));
        let ring = |steps| ring(group, rank, self.chunks(share, channels(share)), channels(share), steps);
        together(match self.kind {
            _ if ranks == 1 => Vec::new(),
            Kind::RingAllReduce => ring(2 * (ranks - 1)),
            Kind::AllGather | Kind::ReduceScatter => ring(ranks - 1),
            Kind::TreeAllReduce => trees(group, rank, self.chunks(bytes, 2 * channels(bytes)), channels(bytes)),
            Kind::AllToAll => all_to_all(group, rank, self.chunks(share, 1)),
            Kind::Broadcast | Kind::Reduce => {
                chains(group, rank, self.chunks(bytes, channels(bytes)), channels(bytes), self.kind == Kind::Reduce)
            }
            Kind::Gather | Kind::Scatter => vec![star(group, rank, self.chunks(share, 1), self.kind == Kind::Gather)],
        })
    }

    /// One side of a point-to-point transfer of `bytes`: the sender's if `to` is given, or else the receiver's.
    pub(crate) fn point_to_point(self, to: Option<HostId>) -> Program {
        let relay = Relay { senders: to.is_none().into(), to: Vec::from_iter(to), ..Relay::default() };
        relay.program(self.chunks(self.capped_bytes(), 1), 0, 1)
    }
}

/// In each step, a rank sends a chunk to the next rank, and waits for one from the rank before.
fn ring(group: &Group, rank: HostId, chunks: Chunks, channels: u64, steps: u64) -> Vec<Program> {
    let lanes = chunks.count.min(channels * RING_LANES);
    let lane = |lane: u64| {
        let [_, next] = group.ring_neighbours(rank, lane % channels);
        let own = (lane..chunks.count).step_by(lanes as usize);
        exchanges(
            own.flat_map(move |chunk| (0..steps).map(move |step| chunks.transfer(next, chunk, chunk * steps + step))),
        )
    };
    (0..lanes).map(lane).collect()
}

/// Rank r sends to r + 1, r + 2 and so on, and hears from r - 1, r - 2 and so on.
fn all_to_all(group: &Arc<Group>, rank: HostId, chunks: Chunks) -> Vec<Program> {
    let (others, place) = (group.len() as u64 - 1, group.place_of(rank));
    let lanes = (others * chunks.count).min(ALL_TO_ALL_LANES);
    let lane = |lane: u64| {
        let group = Arc::clone(group);
        exchanges((lane..others * chunks.count).step_by(lanes as usize).map(move |turn| {
            let to = group.at((place + 1 + (turn % others) as usize) % group.len());
            chunks.transfer(to, turn / others, turn)
        }))
    };
    (0..lanes).map(lane).collect()
}

/// Each channel has two trees with half of its chunks each. Chunks go up to the root, and then down again.
fn trees(group: &Group, rank: HostId, chunks: Chunks, channels: u64) -> Vec<Program> {
    const UP: Tag = 0;
    const DOWN: Tag = 1;
    let mut lanes = Vec::new();
    for tree in 0..2 * channels {
        let (parent, children) = group.tree_neighbours(rank, tree / 2, tree % 2 == 1);
        let (senders, mut add) =
            (children.len() as u32, |it: Relay| lanes.push(it.program(chunks, tree, 2 * channels)));
        match parent {
            None => add(Relay { senders, hears: UP, to: children, says: DOWN }),
            Some(parent) => {
                add(Relay { senders, hears: UP, to: vec![parent], says: UP });
                add(Relay { senders: 1, hears: DOWN, to: children, says: DOWN });
            }
        }
    }
    lanes
}

/// Chunks go once along each channel's ring, from the root, or to it if `is_inward`.
fn chains(group: &Group, rank: HostId, chunks: Chunks, channels: u64, is_inward: bool) -> Vec<Program> {
    let chain = |channel: u64| {
        let (root, [before, next]) = (group.at(0), group.ring_neighbours(rank, channel));
        let (is_first, is_last) = if is_inward { (before == root, rank == root) } else { (rank == root, next == root) };
        let to = if is_last { Vec::new() } else { vec![next] };
        Relay { senders: (!is_first).into(), to, ..Relay::default() }.program(chunks, channel, channels)
    };
    (0..channels).map(chain).collect()
}

/// Each rank's share goes straight from the root, or to it if `is_inward`.
fn star(group: &Group, rank: HostId, chunks: Chunks, is_inward: bool) -> Program {
    let (senders, to) = match (rank == group.at(0), is_inward) {
        (true, true) => (group.len() as u32 - 1, Vec::new()),
        (true, false) => (0, (1..group.len()).map(|place| group.at(place)).collect()),
        (false, true) => (0, vec![group.at(0)]),
        (false, false) => (1, Vec::new()),
    };
    Relay { senders, to, ..Relay::default() }.program(chunks, 0, 1)
}
