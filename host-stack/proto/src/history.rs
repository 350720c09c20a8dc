//! The requests that have run and ended, so that a late copy of one does not run again.
//!
//! Linux forgets an RPC once it is acknowledged, and would run the copy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::Time;

use crate::RpcId;

/// What one block costs in the map and the queue, with their room to grow.
const BLOCK_MEMORY: usize = 256;

/// A client, and 64 consecutive ids of it. Clients count upward, so a block usually fills.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Block {
    client: IpAddr,
    number: u64,
}

struct Ended {
    /// A bit for each id of the block that has run.
    ids: u64,
    /// When the block may be forgotten.
    until: Time,
}

pub(crate) struct History {
    window: Duration,
    blocks: HashMap<Block, Ended>,
    /// Each block once, with when to look at it again.
    reviews: BinaryHeap<Reverse<(Time, Block)>>,
}

/// An RPC's block, and its bit there. A client's ids go up in steps of two.
fn locate(rpc: RpcId) -> (Block, u64) {
    (Block { client: rpc.peer.ip(), number: rpc.id / 128 }, 1 << (rpc.id / 2 % 64))
}

impl History {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, blocks: HashMap::default(), reviews: BinaryHeap::new() }
    }

    pub(crate) fn record(&mut self, now: Time, rpc: RpcId) {
        let ((block, bit), until) = (locate(rpc), now + self.window);
        let entry = self.blocks.entry(block).or_insert_with(|| {
            self.reviews.push(Reverse((until, block)));
            Ended { ids: 0, until }
        });
        *entry = Ended { ids: entry.ids | bit, until };
    }

    /// Whether the RPC has run. Asking renews the record, since its client is evidently still trying.
    pub(crate) fn recall(&mut self, now: Time, rpc: RpcId) -> bool {
        let (block, bit) = locate(rpc);
        let Some(ended) = self.blocks.get_mut(&block).filter(|ended| ended.ids & bit != 0) else { return false };
        ended.until = now + self.window;
        true
    }

    pub(crate) fn expire(&mut self, now: Time) {
        while let Some(&Reverse((_, block))) = self.reviews.peek().filter(|Reverse((due, _))| *due <= now) {
            self.reviews.pop();
            match self.blocks.get(&block) {
                Some(Ended { until, .. }) if *until > now => self.reviews.push(Reverse((*until, block))),
                _ => drop(self.blocks.remove(&block)),
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.reviews.peek().map(|Reverse((due, _))| *due)
    }

    pub(crate) fn held(&self) -> usize {
        self.blocks.len() * BLOCK_MEMORY
    }
}
