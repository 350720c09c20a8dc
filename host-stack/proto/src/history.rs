//! The requests that have run and ended, so that a late copy of one does not run again.
//!
//! Linux forgets an RPC once it is acknowledged, and would run the copy.

use std::num::NonZeroU64;
use std::time::Duration;

use homafab_base::Time;

use crate::address::{Address, RpcKey};
use crate::collections::{Keyed, Table, Timers};

/// What one block is charged. That is ample for its entry and its timer, with their room to grow.
const BLOCK_MEMORY: usize = 256;

/// A client, and 64 consecutive ids of it. Clients count upward, so a block usually fills.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    client: Address,
    number: u64,
}

struct Ended {
    block: Block,
    /// A bit for each id of the block that has run.
    ids: NonZeroU64,
}

impl Keyed for Ended {
    type Key = Block;

    fn key(&self) -> &Block {
        &self.block
    }
}

pub(crate) struct History {
    window: Duration,
    blocks: Table<Ended>,
    /// When each block may be forgotten.
    expiries: Timers,
}

/// An RPC's block, and its bit there. A client's ids go up in steps of two.
fn locate(rpc: RpcKey) -> (Block, u64) {
    (Block { client: rpc.host, number: rpc.id / 128 }, 1 << (rpc.id / 2 % 64))
}

impl History {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, blocks: Table::default(), expiries: Timers::default() }
    }

    pub(crate) fn record(&mut self, now: Time, rpc: RpcKey) {
        let (block, bit) = locate(rpc);
        let Some(ids) = NonZeroU64::new(bit) else { return };
        let handle = self.blocks.find(&block).unwrap_or_else(|| self.blocks.insert(Ended { block, ids }));
        self.blocks[handle].ids |= ids;
        self.expiries.set(handle, now + self.window);
    }

    /// Whether the RPC has run. Asking renews the record, since its client is evidently still trying.
    pub(crate) fn recall(&mut self, now: Time, rpc: RpcKey) -> bool {
        let (block, bit) = locate(rpc);
        let Some(handle) = self.blocks.find(&block).filter(|found| self.blocks[*found].ids.get() & bit != 0) else {
            return false;
        };
        self.expiries.set(handle, now + self.window);
        true
    }

    pub(crate) fn expire(&mut self, now: Time) {
        while let Some(handle) = self.expiries.first_due(now) {
            self.expiries.cancel(handle);
            self.blocks.remove(handle);
        }
    }

    /// When a block is next forgotten, or never.
    pub(crate) fn deadline(&self) -> Time {
        self.expiries.deadline()
    }

    pub(crate) fn held(&self) -> usize {
        self.blocks.len() * BLOCK_MEMORY
    }
}
