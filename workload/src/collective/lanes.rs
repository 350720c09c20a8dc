//! The small programs that a rank runs side by side in a collective. Each handles some of the chunks, in order.

use homafab_topology::HostId;

use crate::pieces::part;
use crate::program::{Instruction, Op, Program, Tag, Transfer};

/// How many chunks a relay may have sent that have not arrived. NCCL's buffer has as many slices.
const WINDOW: u64 = 4;

/// A buffer in chunks of equal length.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    pub bytes: u64,
    pub count: u64,
    pub first_tag: Tag,
    pub is_capped: bool,
}

impl Chunks {
    /// `turn` tells the message from the others that its receiver gets in this call.
    pub(super) fn transfer(self, to: HostId, chunk: u64, turn: u64) -> Transfer {
        let (tag, bytes) = (self.first_tag + turn, part(self.bytes, self.count, chunk));
        Transfer { order: tag, is_capped: self.is_capped, ..Transfer::new(to, bytes).tagged(tag) }
    }
}

/// Runs the lanes at once, and ends with the last.
pub(super) fn together(mut lanes: Vec<Program>) -> Program {
    if lanes.len() == 1 {
        return lanes.remove(0);
    }
    let join = Op::Join.after(0..lanes.len() as u64).blocking();
    Box::new(lanes.into_iter().map(|lane| Instruction::fork(lane, [])).chain([join]))
}

/// Sends each transfer, and then waits for one with the same tag.
pub(super) fn exchanges(transfers: impl Iterator<Item = Transfer> + Send + 'static) -> Program {
    Box::new(transfers.flat_map(|it| [Op::Send(it).after([]), Op::Receive { tag: it.order, count: 1 }.blocking()]))
}

/// A place in a chain or a tree. It waits for a chunk from each of its senders, and passes it on to each of `to`.
#[derive(Default)]
pub(super) struct Relay {
    pub senders: u32,
    /// The direction in which its chunks come: 0 or 1.
    pub hears: Tag,
    pub to: Vec<HostId>,
    /// The direction in which they leave.
    pub says: Tag,
}

impl Relay {
    /// Handles the chunks `first`, `first + stride` and so on. It ends when all that it sent have arrived.
    pub(super) fn program(self, chunks: Chunks, first: u64, stride: u64) -> Program {
        let Self { senders, hears, to, says } = self;
        // Each turn has a receive, a wait for room, and its sends.
        let length = 2 + to.len() as u64;
        let sends_of = move |turn: u64| turn * length + 2..(turn + 1) * length;
        let turns = chunks.count.saturating_sub(first).div_ceil(stride);
        let turn = move |turn: u64| {
            let chunk = first + turn * stride;
            let receive = Op::Receive { tag: chunks.first_tag + 2 * chunk + hears, count: senders };
            let room = Op::Join.after(turn.checked_sub(WINDOW).into_iter().flat_map(sends_of));
            let sends = to.iter().map(|to| Op::Send(chunks.transfer(*to, chunk, 2 * chunk + says)).after([]));
            Vec::from_iter([receive.blocking(), room.blocking()].into_iter().chain(sends))
        };
        let last = Op::Join.after((turns.saturating_sub(WINDOW)..turns).flat_map(sends_of));
        Box::new((0..turns).flat_map(turn).chain([last.blocking()]))
    }
}
