//! iWARP: RDMA over any TCP, whose recovery and congestion control are all that it has.
//!
//! It has no atomics. A Send or a Write completes when TCP has been given it, and each segment of a
//! Write is checked by itself, so one that runs out of bounds may have placed those before.

mod wire;

use std::collections::VecDeque;

use homafab_base::packet::Payload;
use wire::{Cause, Frame, Kind, TAGGED_OVERHEAD, UNTAGGED_OVERHEAD};

use crate::verbs::{
    Access, CompletionQueue, Denial, Device, Error, Memory, Operation, QueuePair, Remote, Slice, Verbs, Work, read_from,
};

/// The most Reads that either end has outstanding.
const MAX_READS: usize = 16;

/// What is left to send for one of the peer's Reads.
struct Answer {
    to: Remote,
    from: Slice,
}

/// The message sequence number of the last whole message in each of DDP's queues.
#[derive(Default)]
struct Msn {
    send: u32,
    read: u32,
}

/// Checks that a segment is of the message after `last`, and counts that if the segment ends it.
fn follow(last: &mut u32, msn: u32, is_last: bool) -> Result<(), Cause> {
    if msn != last.wrapping_add(1) {
        return Err(Cause::BAD_SEQUENCE);
    }
    if is_last {
        *last = msn;
    }
    Ok(())
}

#[derive(Default)]
struct Connection {
    is_initiator: bool,
    has_greeted: bool,
    is_greeted: bool,
    /// [RFC 5044, 7.1.2](https://www.rfc-editor.org/rfc/rfc5044#section-7.1.2):
    /// the initiator's first frame comes before any of the responder's.
    has_heard: bool,
    /// The start of a frame that is not whole yet.
    input: Vec<u8>,
    /// How many bytes of that frame follow as only a length.
    input_elided: usize,
    /// Work that has not all left, and how much of the first has.
    sending: VecDeque<Work>,
    sent: u32,
    /// Work from the oldest Read that lacks bytes on, and how many that has.
    waiting: VecDeque<Work>,
    fetched: u32,
    reads: usize,
    answers: VecDeque<Answer>,
    messages_out: Msn,
    messages_in: Msn,
    /// The cause for a Terminate message that has yet to leave.
    farewell: Option<Cause>,
}

/// One host's adapter. Each queue pair stands on a TCP connection that the caller has.
pub struct Iwarp<M> {
    verbs: Verbs<M>,
    connections: Vec<Connection>,
    /// The length of a full frame, which fills one TCP segment.
    frame_size: u32,
}

fn place_of(slice: Slice) -> Remote {
    Remote { key: slice.key, address: slice.address }
}

impl<M: Memory> Default for Iwarp<M> {
    fn default() -> Self {
        // The MSS of an MTU of 1,500 with IPv4 and timestamps.
        Self::for_mss(1_448)
    }
}

impl<M: Memory> Iwarp<M> {
    /// An adapter for TCP segments with this much payload.
    pub(crate) fn for_mss(mss: u32) -> Self {
        // Frames are padded to a multiple of four, and their length field has 16 bits.
        Self { verbs: Verbs::new(), connections: Vec::new(), frame_size: mss.clamp(128, u16::MAX.into()) & !3 }
    }

    /// Makes a queue pair. The end that connected is the initiator, and must be the first to post work.
    pub fn create_pair(&mut self, queue: CompletionQueue, is_initiator: bool) -> QueuePair {
        self.connections.push(Connection { is_initiator, ..Connection::default() });
        self.verbs.create_pair(queue)
    }

    /// Takes the next bytes of a queue pair's connection.
    pub fn receive(&mut self, pair: QueuePair, bytes: &[u8]) {
        self.receive_with(pair, Payload::new(bytes, 0), false, |_| {});
    }

    /// The same for bytes of which some may be elided. `after_frame` can post a receive for the next Send in them.
    pub(crate) fn receive_with(
        &mut self,
        pair: QueuePair,
        new: Payload<'_>,
        elides: bool,
        mut after_frame: impl FnMut(&mut Verbs<M>),
    ) {
        let connection = &mut self.connections[pair.0];
        let mut held = std::mem::take(&mut connection.input);
        let mut input = if held.is_empty() {
            new
        } else {
            held.extend_from_slice(new.bytes);
            Payload::new(&held, connection.input_elided + new.elided)
        };
        while self.verbs.failure(pair).is_none() {
            match self.consume(pair, input, elides) {
                Ok(Some(length)) => input = input.slice(length..input.len()),
                Ok(None) => {
                    let connection = &mut self.connections[pair.0];
                    (connection.input, connection.input_elided) = (input.bytes.into(), input.elided);
                    return;
                }
                Err(cause) => self.end(pair, cause, true),
            }
            after_frame(&mut self.verbs);
        }
    }

    fn end(&mut self, pair: QueuePair, cause: Cause, is_ours: bool) {
        let connection = &mut self.connections[pair.0];
        connection.farewell = (is_ours && connection.is_greeted).then_some(cause);
        connection.answers.clear();
        let error = match cause {
            Cause::LOCAL if is_ours => Error::LocalProtection,
            Cause::LOCAL => Error::RemoteOperation,
            _ if cause.is_about_access() => Error::RemoteAccess,
            _ => Error::RemoteInvalidRequest,
        };
        let blame = if is_ours && cause != Cause::LOCAL { Error::Flushed } else { error };
        self.verbs.fail(pair, error, blame, connection.waiting.drain(..).chain(connection.sending.drain(..)));
    }

    /// Acts on what `input` begins with, if that is whole, and returns its length.
    fn consume(&mut self, pair: QueuePair, input: Payload<'_>, elides: bool) -> Result<Option<usize>, Cause> {
        let (connection, verbs) = (&mut self.connections[pair.0], &mut self.verbs);
        if !connection.is_greeted {
            return wire::greeting(input.bytes, !connection.is_initiator)
                .inspect(|length| connection.is_greeted = length.is_some());
        }
        let Some(Frame { kind, is_last, payload, length }) = wire::parse(input, elides)? else { return Ok(None) };
        connection.has_heard = true;
        let size = payload.len() as u32;
        match kind {
            Kind::Write(to) => verbs
                .regions
                .write(to.slice(size), Some(Access::Write), payload)
                .map_err(|denial| Cause::denied(denial, true))?,
            Kind::Send(number, offset) => {
                follow(&mut connection.messages_in.send, number, is_last)?;
                let cause = |error| if error == Error::LocalLength { Cause::TOO_LONG } else { Cause::NO_BUFFER };
                verbs.place(pair, offset, payload, is_last).map_err(cause)?;
            }
            Kind::ReadRequest(number, to, from) => {
                follow(&mut connection.messages_in.read, number, is_last)?;
                verbs.regions.check(from, Some(Access::Read)).map_err(|denial| Cause::denied(denial, false))?;
                connection.answers.push_back(Answer { to, from });
                if connection.answers.len() > MAX_READS {
                    return Err(Cause::NO_BUFFER);
                }
            }
            Kind::ReadResponse(to) => {
                let left = connection.waiting.front().map(|read| read.local.part(connection.fetched, u32::MAX));
                let is_expected =
                    |left: &Slice| place_of(*left) == to && size <= left.length && is_last == (size == left.length);
                let into = left.filter(is_expected).ok_or(Cause::UNEXPECTED)?.part(0, size);
                verbs.regions.write(into, None, payload).map_err(|_| Cause::LOCAL)?;
                connection.fetched = if is_last { 0 } else { connection.fetched + size };
                if is_last {
                    connection.reads -= 1;
                    let done =
                        1 + connection.waiting.iter().skip(1).take_while(|work| !work.operation.fetches()).count();
                    connection.waiting.drain(..done).for_each(|work| verbs.complete(pair, work, Ok(())));
                }
            }
            Kind::Terminate(cause) => self.end(pair, cause, false),
        }
        Ok(Some(length))
    }

    /// Appends the next frame for a queue pair's connection. Returns whether there was one.
    pub fn transmit(&mut self, pair: QueuePair, out: &mut Vec<u8>) -> bool {
        let before = out.len();
        self.transmit_with(pair, false, out);
        out.len() > before
    }

    /// The same, but if `elides`, the frame's end may be only a length. Returns that length.
    pub(crate) fn transmit_with(&mut self, pair: QueuePair, elides: bool, out: &mut Vec<u8>) -> usize {
        let connection = &mut self.connections[pair.0];
        if !connection.has_greeted && (connection.is_initiator || connection.is_greeted) {
            connection.has_greeted = true;
            wire::greet(connection.is_initiator, out);
            return 0;
        }
        if let Some(cause) = connection.farewell.take() {
            return wire::emit(Kind::Terminate(cause), true, elides, out, |_| 0);
        }
        if !connection.is_greeted || !(connection.is_initiator || connection.has_heard) {
            return 0;
        }
        self.next_frame(pair, elides, out).unwrap_or_else(|_| {
            self.end(pair, Cause::LOCAL, true);
            self.transmit_with(pair, elides, out)
        })
    }

    /// Returns how many bytes it elided.
    fn next_frame(&mut self, pair: QueuePair, elides: bool, out: &mut Vec<u8>) -> Result<usize, Denial> {
        let (connection, verbs) = (&mut self.connections[pair.0], &mut self.verbs);
        let (tagged, untagged) = (self.frame_size - TAGGED_OVERHEAD, self.frame_size - UNTAGGED_OVERHEAD);
        // Sends the first `most` bytes of `left`.
        let mut emit = |kind, left: Slice, most| -> Result<usize, Denial> {
            let (memory, range) = verbs.regions.check(left.part(0, most), None)?;
            Ok(wire::emit(kind, left.length <= most, elides, out, |out| read_from(memory, range, elides, out)))
        };
        // A message is not interrupted, except by the end of the connection.
        if let Some(Answer { to, from }) = connection.answers.front_mut().filter(|_| connection.sent == 0) {
            let elided = emit(Kind::ReadResponse(*to), *from, tagged)?;
            if from.length <= tagged {
                connection.answers.pop_front();
            } else {
                to.address = to.address.wrapping_add(tagged.into());
                *from = from.part(tagged, u32::MAX);
            }
            return Ok(elided);
        }
        let is_allowed = |work: &&Work| !work.operation.fetches() || connection.reads < MAX_READS;
        let Some(&work) = connection.sending.front().filter(is_allowed) else { return Ok(0) };
        let left = work.local.part(connection.sent, u32::MAX);
        let (sends, reads) =
            (connection.messages_out.send.wrapping_add(1), connection.messages_out.read.wrapping_add(1));
        let (kind, left, most) = match work.operation {
            Operation::Write(to) => (Kind::Write(place_of(to.slice(0).part(connection.sent, 0))), left, tagged),
            Operation::Read(from) => {
                (Kind::ReadRequest(reads, place_of(left), from.slice(left.length)), left.part(0, 0), 0)
            }
            _ => (Kind::Send(sends, connection.sent), left, untagged),
        };
        let elided = emit(kind, left, most)?;
        if left.length > most {
            connection.sent += most;
            return Ok(elided);
        }
        match kind {
            Kind::Send(..) => connection.messages_out.send = sends,
            Kind::ReadRequest(..) => (connection.messages_out.read, connection.reads) = (reads, connection.reads + 1),
            _ => {}
        }
        connection.sending.pop_front();
        connection.sent = 0;
        if connection.reads == 0 {
            verbs.complete(pair, work, Ok(()))
        } else {
            connection.waiting.push_back(work)
        }
        Ok(elided)
    }
}

impl<M: Memory> Device for Iwarp<M> {
    type Memory = M;

    fn verbs(&mut self) -> &mut Verbs<M> {
        &mut self.verbs
    }

    fn post(&mut self, pair: QueuePair, work: Work) -> Result<(), Error> {
        if work.operation.is_atomic() {
            return Err(Error::Unsupported);
        }
        self.verbs.admit(pair, &work)?;
        self.connections[pair.0].sending.push_back(work);
        Ok(())
    }
}
