//! Counts an entry's messages by reading its programs, where no formula gives them: for collectives and traces.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use homafab_topology::HostId;

use crate::distribution::{Distribution, Segment};
use crate::program::{self, Op};
use crate::servers::Servers;
use crate::traffic::Traffic;

/// Sizes that agree in this many leading bits share a segment of the distribution, which is then under 2% wide.
const SIZE_BITS: u32 = 7;

/// What an entry sends over the network. Messages over NVLink are left out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Census {
    /// How many messages.
    pub messages: u64,
    /// Their sizes, counting the longer of each one's request and response.
    pub sizes: Distribution,
    /// How many pairs of a client and a server they join.
    pub pairs: u64,
    /// How many hosts send any.
    pub senders: u64,
    /// The most bytes that one host sends, or receives.
    pub busiest_bytes: u64,
}

#[derive(Default)]
struct Tally {
    messages: u64,
    segments: BTreeMap<u64, Segment>,
    pairs: HashSet<[HostId; 2]>,
    sent: HashMap<HostId, u64>,
    received: HashMap<HostId, u64>,
}

impl Tally {
    fn add(&mut self, client: HostId, server: HostId, bytes: u64) {
        self.messages += 1;
        self.pairs.insert([client, server]);
        *self.sent.entry(client).or_default() += bytes;
        *self.received.entry(server).or_default() += bytes;
        let (size, dropped_bits) = (bytes as f64, (bytes.ilog2() + 1).saturating_sub(SIZE_BITS));
        let segment = self.segments.entry(bytes >> dropped_bits << dropped_bits).or_insert(Segment::at(size, 0.0));
        *segment = Segment { low: segment.low.min(size), high: segment.high.max(size), weight: segment.weight + 1.0 };
    }
}

impl Census {
    /// The most operations that are read, with those of NVLink and computing.
    pub const MAX_OPERATIONS: u64 = 100_000_000;

    /// Gives up, with `None`, past `max_messages` or [`MAX_OPERATIONS`](Self::MAX_OPERATIONS).
    pub fn of(traffic: &Traffic, servers: &Servers, max_messages: u64) -> Option<Self> {
        let (mut tally, mut operations) = (Tally::default(), 0);
        let walked = program::walk(traffic.ranks(0, 0, Duration::ZERO), &mut |client, op| {
            operations += 1;
            if let Op::Send(transfer) = op
                && servers.nvlink(client, transfer.to).is_none()
            {
                tally.add(client, transfer.to, transfer.bytes.max(transfer.response.unwrap_or(1)));
            }
            let is_past_a_limit = tally.messages > max_messages || operations > Self::MAX_OPERATIONS;
            if is_past_a_limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        walked.is_continue().then(|| Self {
            messages: tally.messages,
            pairs: tally.pairs.len() as u64,
            senders: tally.sent.len() as u64,
            busiest_bytes: tally.sent.values().chain(tally.received.values()).copied().max().unwrap_or(0),
            sizes: Distribution::new(tally.segments.into_values()).unwrap_or_else(|| Distribution::fixed(1)),
        })
    }
}
