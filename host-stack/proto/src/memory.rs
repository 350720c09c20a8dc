//! The memory cap. Each of the four kinds of message has its own pool, so none can starve another.

/// What an RPC is charged beyond its messages. That is ample for its entries in every table, with their room to grow,
/// and for a peer of its own.
pub(crate) const RPC_MEMORY: usize = 2560;

/// The last 1/32 of a pool is kept for messages up to this long, so that they never wait for longer ones to end.
const SHORT: usize = 16 << 10;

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

    /// How full a pool may be with a new message that is charged this much.
    fn limit_for(&self, bytes: usize) -> usize {
        if bytes <= SHORT + RPC_MEMORY { self.limit } else { self.limit - self.limit / 32 }
    }

    pub(crate) fn has_room_to_send(&self, is_client: bool, bytes: usize) -> bool {
        self.used[usize::from(is_client)].outgoing + bytes <= self.limit_for(bytes)
    }

    pub(crate) fn has_room_to_receive(&self, is_client: bool, bytes: usize) -> bool {
        self.used[usize::from(is_client)].incoming + bytes <= self.limit
    }

    /// Whether there would be room for a request if every partial one were discarded. `history` shares its pool.
    pub(crate) fn could_make_room(&self, bytes: usize, history: usize) -> bool {
        self.used[0].incoming - self.used[0].partial + history + bytes <= self.limit_for(bytes)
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
