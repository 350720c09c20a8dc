//! iWARP: RDMA over any TCP, whose recovery and congestion control are all that it has.
//!
//! It has no atomics. A Send or a Write completes when TCP has been given it, and each segment of a
//! Write is checked by itself, so one that runs out of bounds may have placed those before.

mod wire;

use std::collections::VecDeque;

use wire::{Cause, Frame, Kind, TAGGED_PAYLOAD, UNTAGGED_PAYLOAD};

use crate::verbs::{Access, CompletionQueue, Device, Error, Memory, Operation, QueuePair, Remote, Slice, Verbs, Work};

/// The most Reads that either end has outstanding.
const MAX_READS: usize = 16;

#[derive(Default)]
struct Connection {
    is_initiator: bool,
    has_greeted: bool,
    is_greeted: bool,
    /// RFC 5044, section 7.1.2: the initiator's first frame comes before any of the responder's.
    has_heard: bool,
    /// The start of a frame that is not whole yet.
    input: Vec<u8>,
    /// Work that has not all left, and how much of the first has.
    sending: VecDeque<Work>,
    sent: u32,
    /// Work from the oldest Read that lacks bytes on, and how many that has.
    waiting: VecDeque<Work>,
    fetched: u32,
    reads: usize,
    /// The peer's Reads: where the rest goes, and where it is.
    answers: VecDeque<(Remote, Slice)>,
    /// How many Sends and Reads have left, and how many have come.
    messages_out: [u32; 2],
    messages_in: [u32; 2],
    farewell: Option<Cause>,
}

/// One host's adapter. Each queue pair stands on a TCP connection that the caller has.
pub struct Iwarp<M> {
    verbs: Verbs<M>,
    connections: Vec<Connection>,
}

fn place_of(slice: Slice) -> Remote {
    Remote { key: slice.key, address: slice.address }
}

impl<M: Memory> Default for Iwarp<M> {
    fn default() -> Self {
        Self { verbs: Verbs::new(), connections: Vec::new() }
    }
}

impl<M: Memory> Iwarp<M> {
    /// Makes a queue pair. The end that connected is the initiator, and must be the first to post work.
    pub fn create_pair(&mut self, queue: CompletionQueue, is_initiator: bool) -> QueuePair {
        self.connections.push(Connection { is_initiator, ..Connection::default() });
        self.verbs.create_pair(queue)
    }

    /// Takes the next bytes of a queue pair's connection.
    pub fn receive(&mut self, pair: QueuePair, bytes: &[u8]) {
        let (mut input, mut used) = (std::mem::take(&mut self.connections[pair.0].input), 0);
        input.extend_from_slice(bytes);
        while self.verbs.failure(pair).is_none() {
            match self.consume(pair, &input[used..]) {
                Ok(Some(length)) => used += length,
                Ok(None) => {
                    input.drain(..used);
                    return self.connections[pair.0].input = input;
                }
                Err(cause) => self.end(pair, cause, true),
            }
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

    /// Acts on what `bytes` begin with, if that is whole, and returns its length.
    fn consume(&mut self, pair: QueuePair, bytes: &[u8]) -> Result<Option<usize>, Cause> {
        let (connection, verbs) = (&mut self.connections[pair.0], &mut self.verbs);
        if !connection.is_greeted {
            return wire::greeting(bytes, !connection.is_initiator)
                .inspect(|length| connection.is_greeted = length.is_some());
        }
        let Some(Frame { kind, is_last, payload, length }) = wire::parse(bytes)? else { return Ok(None) };
        connection.has_heard = true;
        let size = payload.len() as u32;
        let mut in_sequence = |queue: usize, number: u32| {
            let is_next = number == connection.messages_in[queue].wrapping_add(1);
            connection.messages_in[queue] = number.wrapping_sub((!is_last).into());
            if is_next { Ok(()) } else { Err(Cause::BAD_SEQUENCE) }
        };
        match kind {
            Kind::Write(to) => verbs
                .regions
                .write(to.slice(size), Some(Access::Write), payload)
                .map_err(|denial| Cause::denied(denial, true))?,
            Kind::Send(number, offset) => {
                in_sequence(0, number)?;
                let cause = |error| if error == Error::LocalLength { Cause::TOO_LONG } else { Cause::NO_BUFFER };
                verbs.place(pair, offset, payload, is_last).map_err(cause)?;
            }
            Kind::ReadRequest(number, to, from) => {
                in_sequence(1, number)?;
                verbs.regions.check(from, Some(Access::Read)).map_err(|denial| Cause::denied(denial, false))?;
                connection.answers.push_back((to, from));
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
        let (connection, before) = (&mut self.connections[pair.0], out.len());
        if !connection.has_greeted && (connection.is_initiator || connection.is_greeted) {
            connection.has_greeted = true;
            wire::greet(connection.is_initiator, out);
        } else if let Some(cause) = connection.farewell.take() {
            wire::emit(Kind::Terminate(cause), true, out, |_| {});
        } else if connection.is_greeted
            && (connection.is_initiator || connection.has_heard)
            && self.next_frame(pair, out).is_err()
        {
            self.end(pair, Cause::LOCAL, true);
            return self.transmit(pair, out);
        }
        out.len() > before
    }

    fn next_frame(&mut self, pair: QueuePair, out: &mut Vec<u8>) -> Result<(), crate::verbs::Denial> {
        let (connection, verbs) = (&mut self.connections[pair.0], &mut self.verbs);
        // Sends the first `most` bytes of `left`. Returns whether that was all.
        let mut emit = |kind, left: Slice, most| {
            let (memory, range) = verbs.regions.check(left.part(0, most), None)?;
            wire::emit(kind, left.length <= most, out, |out| memory.read(range, out));
            Ok(left.length <= most)
        };
        // A message is not interrupted, except by the end of the connection.
        if let Some((to, from)) = connection.answers.front_mut().filter(|_| connection.sent == 0) {
            if emit(Kind::ReadResponse(*to), *from, TAGGED_PAYLOAD)? {
                connection.answers.pop_front();
            } else {
                (to.address, *from) =
                    (to.address.wrapping_add(TAGGED_PAYLOAD.into()), from.part(TAGGED_PAYLOAD, u32::MAX));
            }
            return Ok(());
        }
        let is_allowed = |work: &&Work| !work.operation.fetches() || connection.reads < MAX_READS;
        let Some(&work) = connection.sending.front().filter(is_allowed) else { return Ok(()) };
        let (left, [sends, reads]) =
            (work.local.part(connection.sent, u32::MAX), connection.messages_out.map(|count| count.wrapping_add(1)));
        let (kind, left, most) = match work.operation {
            Operation::Write(to) => (Kind::Write(place_of(to.slice(0).part(connection.sent, 0))), left, TAGGED_PAYLOAD),
            Operation::Read(from) => {
                (Kind::ReadRequest(reads, place_of(left), from.slice(left.length)), left.part(0, 0), 0)
            }
            _ => (Kind::Send(sends, connection.sent), left, UNTAGGED_PAYLOAD),
        };
        if !emit(kind, left, most)? {
            connection.sent += most;
            return Ok(());
        }
        match kind {
            Kind::Send(..) => connection.messages_out[0] = sends,
            Kind::ReadRequest(..) => (connection.messages_out[1], connection.reads) = (reads, connection.reads + 1),
            _ => {}
        }
        connection.sending.pop_front();
        connection.sent = 0;
        if connection.reads == 0 {
            verbs.complete(pair, work, Ok(()))
        } else {
            connection.waiting.push_back(work)
        }
        Ok(())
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
