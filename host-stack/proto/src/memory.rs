//! The memory cap. Each of the four kinds of message has its own pool, so none can starve another.

/// What an RPC is charged beyond its messages. That is ample for its entries in every table, with their room to grow,
/// and for a peer of its own.
pub(crate) const RPC_MEMORY: usize = 2560;

/// What an RPC holds in the two pools of its role, or all do together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    pub incoming: usize,
    /// The part of `incoming` that belongs to partial messages, which can be discarded.
    pub partial: usize,
    pub outgoing: usize,
}

#[derive(Debug)]
pub(crate) struct Memory {
    /// The size of each pool.
    limit: usize,
    /// By the server's RPCs, then by the client's.
    used: [Charge; 2],
}

impl Memory {
    pub(crate) fn new(cap: usize) -> Self {
        Self { limit: cap / 4, used: Default::default() }
    }

    pub(crate) fn has_room_to_send(&self, is_client: bool, bytes: usize) -> bool {
        self.used[usize::from(is_client)].outgoing + bytes <= self.limit
    }

    pub(crate) fn has_room_to_receive(&self, is_client: bool, bytes: usize) -> bool {
        self.used[usize::from(is_client)].incoming + bytes <= self.limit
    }

    /// Whether there would be room for a request if every partial one were discarded.
    pub(crate) fn could_make_room(&self, bytes: usize) -> bool {
        self.used[0].incoming - self.used[0].partial + bytes <= self.limit
    }

    /// Changes what one RPC is charged.
    #[inline]
    pub(crate) fn recharge(&mut self, is_client: bool, old: Charge, new: Charge) {
        let used = &mut self.used[usize::from(is_client)];
        used.incoming = used.incoming - old.incoming + new.incoming;
        used.partial = used.partial - old.partial + new.partial;
        used.outgoing = used.outgoing - old.outgoing + new.outgoing;
    }

    pub(crate) fn used(&self) -> usize {
        self.used.iter().map(|used| used.incoming + used.outgoing).sum()
    }
}
