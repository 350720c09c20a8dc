//! What one end of a byte stream has yet to send, or to have acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use homafab_workload::MessageId;
use smallvec::SmallVec;

use super::body::{Body, read_with_head};

/// An idle connection keeps room for this many records.
const IDLE_CAPACITY: usize = 4;

/// A stretch of a stream. Only its head is stored: the rest is generated as it is read, or elided.
#[derive(Debug)]
pub struct Record {
    head: SmallVec<[u8; 32]>,
    key: u64,
    size: usize,
    /// The one-way request that it completes.
    completes: Option<MessageId>,
}

impl Record {
    /// A whole body.
    pub(super) fn of_body(body: &Body) -> Self {
        Self {
            head: SmallVec::from_slice(&body.label()),
            key: body.key(),
            size: body.size(),
            completes: body.one_way(),
        }
    }

    /// Some bytes, and a number more that are only a length. `completes` is the one-way request that they end, if any.
    pub fn new(bytes: &[u8], elided: usize, completes: Option<MessageId>) -> Self {
        Self { head: SmallVec::from_slice(bytes), key: 0, size: bytes.len() + elided, completes }
    }
}

#[derive(Debug)]
struct Placed {
    start: u64,
    record: Record,
}

impl Placed {
    fn end(&self) -> u64 {
        self.start + self.record.size as u64
    }
}

#[derive(Debug)]
struct Unacknowledged {
    id: MessageId,
    end: u64,
}

/// The records of one direction of a stream, by their offsets.
#[derive(Debug, Default)]
pub struct Outbox {
    records: VecDeque<Placed>,
    one_way: VecDeque<Unacknowledged>,
    end: u64,
}

impl Outbox {
    /// Appends a record, and returns its length.
    pub fn push(&mut self, record: Record) -> u64 {
        let (start, size) = (self.end, record.size as u64);
        self.end += size;
        if let Some(id) = record.completes {
            self.one_way.push_back(Unacknowledged { id, end: self.end });
        }
        if self.records.capacity() == 0 {
            // Most connections never hold two.
            self.records.reserve_exact(1);
        }
        self.records.push_back(Placed { start, record });
        size
    }

    /// The length of the stream so far.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Where the oldest record that has not been released ends.
    pub fn first_record_end(&self) -> Option<u64> {
        self.records.front().map(Placed::end)
    }

    /// Appends some of the stream. If `elides`, it leaves out what follows the last head, and returns its length.
    ///
    /// Only the end of a packet can be left out, so payload between two heads then becomes zeros.
    pub fn read(&self, range: Range<u64>, elides: bool, out: &mut Vec<u8>) -> usize {
        // New data lies in the last few records, so a search is needed only for a retransmission.
        let is_before = |placed: &Placed| placed.end() <= range.start;
        let first = match self.records.iter().rev().take(8).position(is_before) {
            Some(later) => self.records.len() - later,
            None => self.records.partition_point(is_before),
        };
        let mut elided = 0;
        for placed in self.records.range(first..).take_while(|placed| placed.start < range.end) {
            let (from, to) = (range.start.max(placed.start), range.end.min(placed.end()));
            let within = (from - placed.start) as usize..(to - placed.start) as usize;
            out.resize(out.len() + elided, 0);
            elided = read_with_head(&placed.record.head, placed.record.key, within, elides, out);
        }
        elided
    }

    /// Forgets the records that end by this offset.
    #[inline]
    pub fn release(&mut self, offset: u64) {
        while self.first_record_end().is_some_and(|end| end <= offset) {
            self.records.pop_front();
        }
        if self.records.is_empty() && self.records.capacity() > IDLE_CAPACITY {
            self.records.shrink_to(IDLE_CAPACITY);
        }
    }

    /// Whether a one-way request awaits its acknowledgement.
    pub fn awaits_acknowledgement(&self) -> bool {
        !self.one_way.is_empty()
    }

    /// Takes a one-way request that ends by this offset, up to which the peer has acknowledged the stream.
    #[inline]
    pub fn pop_acknowledged(&mut self, offset: u64) -> Option<MessageId> {
        if self.one_way.front()?.end > offset {
            return None;
        }
        self.one_way.pop_front().map(|request| request.id)
    }
}
