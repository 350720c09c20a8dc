//! A packet inside the switch, and what passes between the pipeline and the traffic manager.

use homafab_base::{Level, Port};

use crate::program::DROP_PORT;

/// How many words of live fields a packet holds without an allocation.
pub(super) const INLINE_WORDS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CloneRequest {
    pub session: u32,
    pub list: u32,
}

/// What the program has asked to be done with a packet once the block ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Requests {
    pub clone: Option<CloneRequest>,
    /// Another pass, with this field list.
    pub again: Option<u32>,
    longest: Option<u32>,
}

impl Requests {
    pub(super) fn truncate(&mut self, bytes: u128) {
        self.longest = self.longest.into_iter().chain(u32::try_from(bytes)).min();
    }
}

/// A frame, and what the program knows of it. Its buffers are used again for later frames.
#[derive(Debug, Default)]
// What machine code does without comes last, so that it stays out of the cache.
#[repr(C)]
pub(crate) struct Packet {
    pub frame: Vec<u8>,
    /// How many zero bytes follow `frame` on the wire. They are made only if the program reads them.
    pub elided: usize,
    pub requests: Requests,
    pub level: Level,
    /// A pause or credit frame, which the program never sees.
    pub is_signal: bool,
    /// The set of stages that may take the packet up, and the machine code that they must belong to.
    pub(super) next_stages: u8,
    pub(super) code_id: u64,
    /// The `egress_rid` of a copy.
    pub(crate) replica: Option<u32>,
    /// How many of the frame's bytes the parser took.
    pub(super) parsed: usize,
    /// What counters and meters are charged.
    pub(super) arrived_length: usize,
    /// The fields that machine code will read in a later stage, if they fit here.
    pub(super) carried: [u64; INLINE_WORDS],
    /// Those fields if they do not, or else all the interpreter's slots.
    pub(super) fields: Vec<u128>,
    /// The interpreter's `packet_length` for egress: with the headers that were added and removed.
    pub(super) length: usize,
}

impl Packet {
    pub(crate) fn signal(frame: Vec<u8>) -> Box<Self> {
        Box::new(Self { frame, level: Level::HIGHEST, is_signal: true, ..Self::default() })
    }

    /// The frame's length, with the bytes that are elided.
    #[inline]
    pub(crate) fn wire_length(&self) -> usize {
        self.frame.len() + self.elided
    }

    /// What it takes in a buffer: a packet that ingress has truncated is charged at its new length.
    #[inline]
    pub(crate) fn stored_length(&self) -> u64 {
        (self.wire_length() as u64).min(self.requests.longest.map_or(u64::MAX, u64::from))
    }

    pub(super) fn payload(&self) -> &[u8] {
        &self.frame[self.parsed..]
    }

    /// Forgets what an earlier pass has asked for, before the frame is parsed.
    #[inline]
    pub(super) fn begin_pass(&mut self) {
        (self.arrived_length, self.requests, self.replica) = (self.wire_length(), Requests::default(), None);
    }

    /// Makes `frame` at least `length` bytes long, from the elided ones. Returns false if there are too few.
    pub(super) fn reveal(&mut self, length: usize) -> bool {
        let missing = length.saturating_sub(self.frame.len());
        let Some(elided) = self.elided.checked_sub(missing) else { return false };
        self.elided = elided;
        self.frame.resize(self.frame.len() + missing, 0);
        true
    }

    /// Cuts the packet to the length that the program has asked for, if any.
    #[inline]
    pub(super) fn truncate(&mut self) {
        if self.requests.longest.is_some() {
            let length = self.stored_length() as usize;
            self.frame.truncate(length);
            self.elided = length - self.frame.len();
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        let (mut frame, mut fields) = (std::mem::take(&mut self.frame), std::mem::take(&mut self.fields));
        frame.clone_from(&other.frame);
        fields.clone_from(&other.fields);
        *self = Self { frame, fields, ..*other };
    }

    /// What becomes of the packet, given the `mcast_grp` and the `egress_spec` that ingress ended with.
    #[inline]
    pub(super) fn verdict(&mut self, group: u32, port: u16) -> Verdict {
        match (self.requests.again.take(), group, port) {
            (Some(list), ..) => Verdict::Resubmit(list),
            (None, 0, DROP_PORT) => Verdict::Drop,
            (None, 0, port) => Verdict::Unicast(Port(port)),
            (None, group, _) => Verdict::Multicast(group),
        }
    }
}

/// How a packet comes to ingress. One that has been there before keeps the fields of a list.
#[derive(Clone, Copy)]
pub(crate) enum Arrival {
    Port(Port),
    Resubmitted(u32),
    Recirculated(u32),
}

/// What ingress decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Drop,
    Unicast(Port),
    Multicast(u32),
    Resubmit(u32),
}

/// What the traffic manager tells egress, in the switch's units of time and depth.
pub(crate) struct Queueing {
    pub port: Port,
    pub enqueued_at: u64,
    pub enqueue_depth: u32,
    pub dequeued_at: u64,
    pub dequeue_depth: u32,
}
