//! The memory cap. Each of the four kinds of message has its own pool, so none can starve another.

use std::collections::BTreeSet;

use homafab_base::Time;

use crate::Handle;

/// What an RPC costs beyond its messages: its entries in every table, with their room to grow,
/// and a peer of its own.
pub(crate) const RPC_MEMORY: usize = 2560;

/// What an RPC holds in one pool, or all do together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    pub bytes: usize,
    /// The part that belongs to partial messages, which can be discarded.
    pub partial: usize,
}

#[derive(Debug)]
pub(crate) struct Pool {
    limit: usize,
    used: Charge,
    /// The partial messages, by when each was last known to have grown.
    pub partials: BTreeSet<(Time, Handle)>,
}

impl Pool {
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.used.bytes + bytes <= self.limit
    }

    /// Whether there would be room if every partial message were discarded.
    pub(crate) fn could_make_room(&self, bytes: usize) -> bool {
        self.used.bytes - self.used.partial + bytes <= self.limit
    }

    /// Changes what one holder is charged.
    pub(crate) fn charge(&mut self, charged: &mut Charge, new: Charge) {
        let old = std::mem::replace(charged, new);
        self.used.bytes = self.used.bytes - old.bytes + new.bytes;
        self.used.partial = self.used.partial - old.partial + new.partial;
    }
}

#[derive(Debug)]
pub(crate) struct Memory {
    /// For the server's RPCs, then for the client's.
    incoming: [Pool; 2],
    outgoing: [Pool; 2],
}

impl Memory {
    pub(crate) fn new(cap: usize) -> Self {
        let pools = || [(); 2].map(|()| Pool { limit: cap / 4, used: Charge::default(), partials: BTreeSet::new() });
        Self { incoming: pools(), outgoing: pools() }
    }

    pub(crate) fn incoming(&mut self, is_client: bool) -> &mut Pool {
        &mut self.incoming[usize::from(is_client)]
    }

    pub(crate) fn outgoing(&mut self, is_client: bool) -> &mut Pool {
        &mut self.outgoing[usize::from(is_client)]
    }

    pub(crate) fn used(&self) -> usize {
        self.incoming.iter().chain(&self.outgoing).map(|pool| pool.used.bytes).sum()
    }
}
