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
type Block = (IpAddr, u64);

pub(crate) struct History {
    window: Duration,
    /// A bit for each id, and when the block may go.
    blocks: HashMap<Block, (u64, Time)>,
    /// Each block once, with when to look at it again.
    reviews: BinaryHeap<Reverse<(Time, Block)>>,
}

fn locate(rpc: RpcId) -> (Block, u64) {
    ((rpc.peer.ip(), rpc.id / 128), 1 << (rpc.id / 2 % 64))
}

impl History {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, blocks: HashMap::default(), reviews: BinaryHeap::new() }
    }

    pub(crate) fn record(&mut self, now: Time, rpc: RpcId) {
        let ((block, bit), until) = (locate(rpc), now + self.window);
        let entry = self.blocks.entry(block).or_insert_with(|| {
            self.reviews.push(Reverse((until, block)));
            (0, until)
        });
        *entry = (entry.0 | bit, until);
    }

    /// Whether the RPC has run. Asking renews the record, since its client is evidently still trying.
    pub(crate) fn recall(&mut self, now: Time, rpc: RpcId) -> bool {
        let (block, bit) = locate(rpc);
        let entry = self.blocks.get_mut(&block).filter(|(bits, _)| bits & bit != 0);
        entry.map(|(_, until)| *until = now + self.window).is_some()
    }

    pub(crate) fn expire(&mut self, now: Time) {
        while let Some(&Reverse((_, block))) = self.reviews.peek().filter(|next| next.0.0 <= now) {
            self.reviews.pop();
            match self.blocks.get(&block) {
                Some((_, until)) if *until > now => self.reviews.push(Reverse((*until, block))),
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
