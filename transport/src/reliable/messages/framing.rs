//! How bodies travel on a byte stream.

use std::collections::VecDeque;

use homafab_base::packet::Payload;

use super::body::{Arrival, Body, Reader};
use super::outbox::Record;

/// The protocol on top of one host's byte streams. Connections are numbered from 0, in the order of opening.
pub trait Framing: Send + 'static {
    /// Whether each record must begin a TCP segment.
    const ALIGNS_RECORDS: bool;
    /// Whether a connection starts with a handshake, and so should be opened before the run.
    const HAS_HANDSHAKE: bool;

    /// With no connections. `mss` is the payload of a full TCP segment.
    fn new(mss: u32) -> Self;

    /// Adds a connection, whose incoming bodies go to `reader`.
    fn open(&mut self, reader: Reader);

    /// Queues a body.
    fn send(&mut self, connection: usize, body: Body);

    /// Takes the next record of a connection's stream. If `elides`, payload may be only a length.
    fn next_record(&mut self, connection: usize, elides: bool) -> Option<Record>;

    /// Takes the next bytes of the peer's stream, and reports each body that they complete.
    ///
    /// If `elides`, what the peer elided may have become zeros on the way.
    fn receive(&mut self, connection: usize, bytes: Payload<'_>, elides: bool, arrived: impl FnMut(Arrival));
}

struct End {
    reader: Reader,
    queued: VecDeque<Body>,
}

/// Plain TCP: one body after another, with nothing between them.
pub struct BackToBack {
    ends: Vec<End>,
}

impl Framing for BackToBack {
    const ALIGNS_RECORDS: bool = false;
    const HAS_HANDSHAKE: bool = false;

    fn new(_mss: u32) -> Self {
        Self { ends: Vec::new() }
    }

    fn open(&mut self, reader: Reader) {
        self.ends.push(End { reader, queued: VecDeque::new() });
    }

    fn send(&mut self, connection: usize, body: Body) {
        self.ends[connection].queued.push_back(body);
    }

    fn next_record(&mut self, connection: usize, _elides: bool) -> Option<Record> {
        self.ends[connection].queued.pop_front().map(|body| Record::of_body(&body))
    }

    fn receive(&mut self, connection: usize, mut bytes: Payload<'_>, _elides: bool, mut arrived: impl FnMut(Arrival)) {
        let reader = &mut self.ends[connection].reader;
        while !bytes.is_empty() {
            let wanted = reader.missing();
            reader.push(bytes.slice(0..wanted));
            bytes = bytes.slice(wanted..bytes.len());
            if reader.missing() == 0 {
                arrived(reader.finish());
            }
        }
    }
}
