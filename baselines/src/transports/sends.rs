//! Messages as RDMA Sends. Each queue pair keeps one receive posted, which takes a Send of any length.

use std::ops::Range;

use homafab_base::packet::Payload;
use homafab_transport::MessageId;
use homafab_transport::reliable::messages::{Arrival, Body, Reader};

use crate::verbs::{CompletionQueue, Device, Error, Memory, Operation, QueuePair, Slice, Verbs, Work};

/// Registered memory that holds no bytes: it makes or checks them as they pass.
pub(super) enum Buffer {
    Outgoing(Body),
    /// Both transports place a Send's bytes in order, and the reader checks that they do.
    Incoming(Reader),
}

impl Memory for Buffer {
    fn size(&self) -> usize {
        match self {
            Self::Outgoing(body) => body.size(),
            Self::Incoming(_) => u32::MAX as usize,
        }
    }

    fn read(&self, range: Range<usize>, out: &mut Vec<u8>) {
        if let Self::Outgoing(body) = self {
            body.read(range, false, out);
        }
    }

    fn read_eliding(&self, range: Range<usize>, out: &mut Vec<u8>) -> usize {
        match self {
            Self::Outgoing(body) => body.read(range, true, out),
            Self::Incoming(_) => range.len(),
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if let Self::Incoming(reader) = self {
            reader.push_at(offset, Payload::new(bytes, 0));
        }
    }

    fn write_elided(&mut self, offset: usize, length: usize) {
        if let Self::Incoming(reader) = self {
            reader.push_at(offset, Payload::new(&[], length));
        }
    }
}

/// Work that has ended.
pub(super) enum Done {
    Arrived(QueuePair, Arrival),
    /// The Send of a request that gets no response has completed.
    SentOneWay(MessageId),
    /// The Send of a request has failed.
    Failed(MessageId),
}

/// Posts a new queue pair's receive.
pub(super) fn listen(verbs: &mut Verbs<Buffer>, pair: QueuePair, reader: Reader) {
    let local = verbs.regions.register(Buffer::Incoming(reader), &[]);
    post_receive(verbs, pair, local);
}

fn post_receive(verbs: &mut Verbs<Buffer>, pair: QueuePair, local: Slice) {
    // Only a queue pair that has failed refuses, and nothing more arrives on that.
    let _ = verbs.post_receive(pair, pair.0 as u64, Slice { length: u32::MAX, ..local });
}

/// Posts a Send. That fails only on a queue pair that has failed.
pub(super) fn post(device: &mut impl Device<Memory = Buffer>, pair: QueuePair, body: Body) -> Result<(), Error> {
    let local = device.verbs().regions.register(Buffer::Outgoing(body), &[]);
    let posted = device.post(pair, Work { id: pair.0 as u64, local, operation: Operation::Send });
    if posted.is_err() {
        device.verbs().regions.deregister(local.key);
    }
    posted
}

/// Takes the next completion that matters to the application, and posts each used receive again.
pub(super) fn poll(verbs: &mut Verbs<Buffer>, queue: CompletionQueue) -> Option<Done> {
    loop {
        let completion = verbs.poll(queue)?;
        let (pair, key, is_ok) = (QueuePair(completion.id as usize), completion.local.key, completion.result.is_ok());
        if is_ok && let Some(Buffer::Incoming(reader)) = verbs.regions.get(key) {
            let arrival = reader.finish();
            post_receive(verbs, pair, completion.local);
            return Some(Done::Arrived(pair, arrival));
        }
        if let Some(Buffer::Outgoing(body)) = verbs.regions.deregister(key) {
            if !is_ok {
                return Some(Done::Failed(body.id()));
            }
            if let Some(id) = body.one_way() {
                return Some(Done::SentOneWay(id));
            }
        }
    }
}
