//! A rank's program: a stream of operations that is read only as far as it has run.
//!
//! Operations start in order and do not wait for each other, like MPI's `Isend` and `Irecv`, unless they say so. One
//! step of a ring all-reduce is:
//!
//! ```
//! use homafab_topology::HostId;
//! use homafab_workload::{Op, Transfer};
//!
//! let step = [
//!     Op::Compute(std::time::Duration::from_millis(1)).blocking(),
//!     Op::Send(Transfer::new(HostId(1), 4_096).tagged(7)).after([]),
//!     Op::Receive { tag: 7, count: 1 }.blocking(),
//! ];
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use homafab_topology::HostId;

/// An operation's place in its rank's program, from 0.
pub type OpId = u64;
/// Matches sends with receives, and the ranks of a barrier with each other, within one traffic entry.
pub type Tag = u64;

/// A message that a rank sends. It may have any length: a long one goes in pieces, and is measured as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Its server.
    pub to: HostId,
    /// The length of the request.
    pub bytes: u64,
    /// The length of the response, if there is one.
    pub response: Option<u64>,
    /// The [`Op::Receive`] at the server that waits for it, if any does.
    pub tag: Option<Tag>,
    /// Sorts an entry's messages in `messages.csv`, so that a row number means the same message in every run.
    pub order: u64,
    /// Whether the entry's `max_size` has shortened it.
    pub is_capped: bool,
}

impl Transfer {
    /// The most bytes in a request or a response: 1 TiB.
    pub const LONGEST: u64 = 1 << 40;

    /// A one-way message that nothing waits for.
    pub fn new(to: HostId, bytes: u64) -> Self {
        Self { to, bytes: bytes.max(1), response: None, tag: None, order: 0, is_capped: false }
    }

    /// The same message, for a receive with this tag.
    pub fn tagged(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }
}

/// Something that a rank does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Ends at this time from the start of the warm-up, or at once if that has passed.
    SleepUntil(Duration),
    /// Ends after this long.
    Compute(Duration),
    /// Computes on a stream of the rank's host, which does one thing at a time, in the order of asking.
    Occupy {
        /// Which stream.
        stream: u32,
        /// For how long.
        duration: Duration,
    },
    /// Ends when the server has the message, or the client has its response.
    Send(Transfer),
    /// Ends when that many messages with this tag have reached the rank's host.
    Receive {
        /// Their tag.
        tag: Tag,
        /// How many.
        count: u32,
    },
    /// Ends when that many ranks have reached it. It sends nothing, so it stands for the experimenter and not the job.
    Barrier {
        /// Which barrier.
        tag: Tag,
        /// How many ranks meet there.
        ranks: u32,
    },
    /// Tells another rank's [`Op::Await`] at once. It sends nothing: it stands for a dependency in a trace.
    Signal {
        /// The host that waits for it.
        to: HostId,
        /// Its tag.
        tag: Tag,
    },
    /// As [`Op::Receive`], but it counts signals as well as messages.
    Await {
        /// Their tag.
        tag: Tag,
        /// How many.
        count: u32,
    },
    /// Ends at once. With dependencies it is MPI's `Waitall`.
    Join,
    /// Marks the start of a job's step and the end of the one before, for the step times in the results.
    StepBoundary,
    /// Marks a request's first token, and the start of the step to its second. Times are from the start of the warm-up.
    FirstToken {
        /// When the request came.
        arrived: Duration,
        /// When its prefill ended.
        prefilled: Duration,
    },
}

impl Op {
    /// The operation, to start once these earlier ones have ended. If one of them fails, it fails too, and sends nothing.
    pub fn after(self, dependencies: impl IntoIterator<Item = OpId>) -> Instruction {
        Instruction { op: self, after: dependencies.into_iter().collect(), blocks: false, child: None }
    }

    /// The operation, as one that all the rest of the program depends on.
    pub fn blocking(self) -> Instruction {
        self.after([]).blocking()
    }
}

/// An operation, with what it waits for and what waits for it.
pub struct Instruction {
    pub(crate) op: Op,
    pub(crate) after: Box<[OpId]>,
    pub(crate) blocks: bool,
    /// What runs in place of `op`.
    pub(crate) child: Option<Program>,
}

impl Instruction {
    /// Runs a program beside this one, like a thread, once these earlier operations have ended.
    ///
    /// The child numbers its own operations from 0. The fork ends, or fails, with the child's last blocking operation.
    pub fn fork(
        child: impl Iterator<Item = Self> + Send + 'static,
        dependencies: impl IntoIterator<Item = OpId>,
    ) -> Self {
        Self { child: Some(Box::new(child.fuse())), ..Op::Join.after(dependencies) }
    }

    /// Has the rest of the program wait for this. The program is read no further until then, which bounds its memory.
    pub fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }
}

/// A rank's instructions. It cannot depend on how fast the network is, so it is the same for every transport.
pub type Program = Box<dyn Iterator<Item = Instruction> + Send>;

/// A program, and the host that runs it.
pub struct Rank {
    pub(crate) host: HostId,
    pub(crate) program: Program,
}

impl Rank {
    /// Places a program on a host.
    pub fn new(host: HostId, program: impl Iterator<Item = Instruction> + Send + 'static) -> Self {
        Self { host, program: Box::new(program.fuse()) }
    }
}

/// Moves a program from the hosts that its pattern numbers 0, 1, 2 and so on, to these.
pub(crate) fn place(program: Program, hosts: Arc<[HostId]>) -> Program {
    Box::new(program.map(move |mut instruction| {
        if let Op::Send(Transfer { to, .. }) | Op::Signal { to, .. } = &mut instruction.op {
            *to = hosts[to.index()];
        }
        instruction.child = instruction.child.map(|child| place(child, Arc::clone(&hosts)));
        instruction
    }))
}

/// Shows `visit` every operation of the programs, with its host, and keeps none.
pub(crate) fn walk(mut ranks: Vec<Rank>, visit: &mut impl FnMut(HostId, Op) -> ControlFlow<()>) -> ControlFlow<()> {
    // In turn, since ranks that share a random stream buffer what the others have not read.
    while !ranks.is_empty() {
        let mut index = 0;
        while let Some(Rank { host, program }) = ranks.get_mut(index) {
            match program.next() {
                Some(instruction) => instruction.walk(*host, visit)?,
                None => drop(ranks.swap_remove(index)),
            }
            index += 1;
        }
    }
    ControlFlow::Continue(())
}

impl Instruction {
    fn walk(self, host: HostId, visit: &mut impl FnMut(HostId, Op) -> ControlFlow<()>) -> ControlFlow<()> {
        visit(host, self.op)?;
        self.child.into_iter().flatten().try_for_each(|instruction| instruction.walk(host, visit))
    }
}
