//! A small verbs interface: registered memory, queue pairs and completion queues.

mod memory;

use std::collections::VecDeque;

use homafab_base::packet::Payload;
pub use memory::{Access, Key, Memory, Regions, Slice};
pub(crate) use memory::{Denial, read_from};

/// Numbers below this are InfiniBand's own, or look like it.
const FIRST_QUEUE_PAIR: u32 = 0x11;

/// One end of a reliable connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePair(pub(crate) usize);

impl QueuePair {
    /// What packets call it.
    pub fn number(self) -> u32 {
        self.0 as u32 + FIRST_QUEUE_PAIR
    }
}

/// Where finished work is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionQueue(usize);

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The region.
    pub key: Key,
    /// The first byte.
    pub address: u64,
}

impl Remote {
    pub(crate) fn slice(self, length: u32) -> Slice {
        Slice { key: self.key, address: self.address, length }
    }
}

/// What to do with some local memory. An atomic fills eight bytes of it with the value that it found.
///
/// Atomics take memory to be little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Send it into the peer's next receive.
    Send,
    /// Copy it to the peer's memory.
    Write(Remote),
    /// Fill it from the peer's memory.
    Read(Remote),
    /// If the peer's value is the first, make it the second.
    CompareSwap(Remote, u64, u64),
    /// Add to the peer's value.
    FetchAdd(Remote, u64),
}

impl Operation {
    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap(..) | Self::FetchAdd(..))
    }

    /// Whether the peer answers with data.
    pub(crate) fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write(_))
    }
}

/// A request to a queue pair's send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    /// The application's own name for it.
    pub id: u64,
    /// The local memory.
    pub local: Slice,
    /// What to do.
    pub operation: Operation,
}

/// Why work failed, as `ibv_wc_status` has it. Any failure after posting ends the queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `IBV_WC_LOC_PROT_ERR`
    #[error("the local memory is not registered")]
    LocalProtection,
    /// `IBV_WC_LOC_LEN_ERR`
    #[error("the local memory is not of the length that the message needs")]
    LocalLength,
    /// `IBV_WC_REM_ACCESS_ERR`
    #[error("the peer refused the key, the bounds or the kind of access")]
    RemoteAccess,
    /// `IBV_WC_REM_INV_REQ_ERR`
    #[error("the peer found the request invalid")]
    RemoteInvalidRequest,
    /// `IBV_WC_REM_OP_ERR`
    #[error("the peer could not carry the request out")]
    RemoteOperation,
    /// `IBV_WC_RETRY_EXC_ERR`
    #[error("the peer did not answer")]
    RetriesExceeded,
    /// `IBV_WC_BAD_RESP_ERR`
    #[error("the peer broke the protocol")]
    BadResponse,
    /// `IBV_WC_WR_FLUSH_ERR`
    #[error("the queue pair has failed")]
    Flushed,
    /// The transport has no such operation.
    #[error("the transport has no such operation")]
    Unsupported,
}

/// Work that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The id that it was posted with.
    pub id: u64,
    /// Its memory. For a receive that succeeded, the part that was filled.
    pub local: Slice,
    /// Whether it was a receive.
    pub is_receive: bool,
    /// How it ended.
    pub result: Result<(), Error>,
}

/// Memory that waits for a Send.
#[derive(Clone, Copy)]
struct Receive {
    id: u64,
    local: Slice,
}

struct Pair {
    queue: CompletionQueue,
    receives: VecDeque<Receive>,
    failure: Option<Error>,
}

/// What every RDMA transport has. A queue or a queue pair of another device's causes a panic.
pub struct Verbs<M> {
    /// The registered memory.
    pub regions: Regions<M>,
    queues: Vec<VecDeque<Completion>>,
    pairs: Vec<Pair>,
}

/// An RDMA transport.
pub trait Device {
    /// What it registers.
    type Memory: Memory;

    /// Its memory, receive queues and completion queues.
    fn verbs(&mut self) -> &mut Verbs<Self::Memory>;

    /// Queues work. Work that is accepted completes exactly once, in the order of posting.
    fn post(&mut self, pair: QueuePair, work: Work) -> Result<(), Error>;
}

impl<M: Memory> Verbs<M> {
    pub(crate) fn new() -> Self {
        Self { regions: Regions::new(), queues: Vec::new(), pairs: Vec::new() }
    }

    /// Makes a completion queue.
    pub fn create_queue(&mut self) -> CompletionQueue {
        self.queues.push(VecDeque::new());
        CompletionQueue(self.queues.len() - 1)
    }

    /// Takes the oldest completion.
    pub fn poll(&mut self, queue: CompletionQueue) -> Option<Completion> {
        self.queues[queue.0].pop_front()
    }

    /// Offers memory for the peer's next Send.
    pub fn post_receive(&mut self, pair: QueuePair, id: u64, local: Slice) -> Result<(), Error> {
        self.admit(pair, &Work { id, local, operation: Operation::Send })?;
        self.pairs[pair.0].receives.push_back(Receive { id, local });
        Ok(())
    }

    /// Why a queue pair has ended, if it has.
    pub fn failure(&self, pair: QueuePair) -> Option<Error> {
        self.pairs[pair.0].failure
    }

    pub(crate) fn create_pair(&mut self, queue: CompletionQueue) -> QueuePair {
        self.pairs.push(Pair { queue, receives: VecDeque::with_capacity(1), failure: None });
        QueuePair(self.pairs.len() - 1)
    }

    pub(crate) fn admit(&mut self, pair: QueuePair, work: &Work) -> Result<(), Error> {
        if self.failure(pair).is_some() {
            Err(Error::Flushed)
        } else if work.operation.is_atomic() && work.local.length != 8 {
            Err(Error::LocalLength)
        } else {
            self.regions.check(work.local, None).map(drop).map_err(|_| Error::LocalProtection)
        }
    }

    pub(crate) fn complete(&mut self, pair: QueuePair, work: Work, result: Result<(), Error>) {
        let completion = Completion { id: work.id, local: work.local, is_receive: false, result };
        self.queues[self.pairs[pair.0].queue.0].push_back(completion);
    }

    pub(crate) fn has_receive(&self, pair: QueuePair) -> bool {
        !self.pairs[pair.0].receives.is_empty()
    }

    /// Puts part of a Send into the oldest receive. That completes with the last part, or with an error.
    pub(crate) fn place(
        &mut self,
        pair: QueuePair,
        offset: u32,
        bytes: Payload<'_>,
        is_last: bool,
    ) -> Result<(), Error> {
        let Pair { queue, receives, .. } = &mut self.pairs[pair.0];
        let Receive { id, local } = *receives.front().ok_or(Error::Flushed)?;
        let (part, end) = (local.part(offset, bytes.len() as u32), u64::from(offset) + bytes.len() as u64);
        let result = if end > local.length.into() {
            Err(Error::LocalLength)
        } else {
            self.regions.write(part, None, bytes).map_err(|_| Error::LocalProtection)
        };
        if is_last || result.is_err() {
            receives.pop_front();
            self.queues[queue.0].push_back(Completion {
                id,
                local: local.part(0, end as u32),
                is_receive: true,
                result,
            });
        }
        result
    }

    /// Ends a queue pair. The first of its unfinished work gets `blame`, and all else is flushed.
    pub(crate) fn fail(
        &mut self,
        pair: QueuePair,
        cause: Error,
        blame: Error,
        unfinished: impl IntoIterator<Item = Work>,
    ) {
        let results = std::iter::once(blame).chain(std::iter::repeat(Error::Flushed));
        for (work, error) in unfinished.into_iter().zip(results) {
            self.complete(pair, work, Err(error));
        }
        let Pair { queue, receives, failure } = &mut self.pairs[pair.0];
        failure.get_or_insert(cause);
        let flush = |Receive { id, local }| Completion { id, local, is_receive: true, result: Err(Error::Flushed) };
        self.queues[queue.0].extend(receives.drain(..).map(flush));
    }
}
