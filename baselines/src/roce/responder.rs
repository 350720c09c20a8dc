//! The half of a queue pair that carries out the peer's work, in order and once.

use std::collections::VecDeque;

use homafab_base::packet::Payload;

use super::config::{Config, Context, MAX_FETCHES};
use super::wire::{Header, Kind, Outgoing, Position, syndrome, unwrap};
use crate::verbs::{Access, Error, Memory, Remote, Slice, Verbs};

/// The code for a wait of 640 microseconds, as rdma-core's examples set it.
const NOT_READY_WAIT: u8 = 12;
/// A peer that keeps to its limit of Reads and atomics never has more answers waiting.
const MAX_ANSWERS: usize = 4 * MAX_FETCHES;

/// A message that has begun to arrive, and how much of it has.
#[derive(Clone, Copy)]
enum Partial {
    Send(u32),
    Write(Slice, u32),
}

struct AtomicResult {
    psn: u64,
    found: u64,
}

#[derive(Default)]
pub(super) struct Responder {
    expected: u64,
    /// How many messages have been carried out.
    msn: u32,
    partial: Option<Partial>,
    /// Whether the peer has been told to go back, and has not yet.
    has_sent_nak: bool,
    /// What ended the queue pair. It is repeated, in case it is lost.
    refusal: Option<u8>,
    /// What the last atomics found, so that a copy gets the same answer.
    atomics: VecDeque<AtomicResult>,
    /// A Read's answer has all that is left to send as its payload.
    answers: VecDeque<Outgoing>,
}

impl Responder {
    pub(super) fn new(first: u64) -> Self {
        Self { expected: first, ..Self::default() }
    }

    /// Whether the next answer carries data, if there is one.
    pub(super) fn next_has_data(&self) -> Option<bool> {
        self.answers.front().map(|answer| answer.payload.is_some())
    }

    pub(super) fn take(&mut self, config: &Config) -> Option<Outgoing> {
        let answer = self.answers.pop_front()?;
        let (Kind::ReadResponse(position, msn), Some(left)) = (answer.kind, answer.payload) else {
            return Some(answer);
        };
        if left.length <= config.mtu {
            return Some(answer);
        }
        let (kind, payload) =
            (Kind::ReadResponse(Position::of(false, true), msn), Some(left.part(config.mtu, u32::MAX)));
        self.answers.push_front(Outgoing { kind, payload, psn: answer.psn + 1, ..answer });
        let kind = Kind::ReadResponse(Position::of(position.is_first, false), msn);
        Some(Outgoing { kind, payload: Some(left.part(0, config.mtu)), ..answer })
    }

    fn answer(&mut self, psn: u64, kind: Kind, payload: Option<Slice>) {
        // Any later answer acknowledges all that a waiting ACK would.
        if self.answers.back().is_some_and(|last| matches!(last.kind, Kind::Ack(syndrome::ACK, _)) && last.psn <= psn) {
            self.answers.pop_back();
        }
        if self.answers.capacity() == 0 {
            // Most queue pairs never hold two.
            self.answers.reserve_exact(1);
        }
        if self.answers.len() < MAX_ANSWERS {
            self.answers.push_back(Outgoing { kind, psn, wants_ack: false, payload });
        }
    }

    fn acknowledge(&mut self, psn: u64, syndrome: u8) {
        self.answer(psn, Kind::Ack(syndrome, self.msn), None);
    }

    pub(super) fn receive<M: Memory>(
        &mut self,
        header: &Header,
        payload: Payload<'_>,
        context: &mut Context<'_, M>,
    ) -> Result<(), Error> {
        let (psn, pair) = (unwrap(header.psn, self.expected), context.pair);
        match self.refusal {
            _ if psn < self.expected => self.repeat(psn, header, context.verbs),
            Some(refusal) => self.acknowledge(self.expected, refusal),
            None if context.verbs.failure(pair).is_some() => {}
            None if psn > self.expected => {
                if !std::mem::replace(&mut self.has_sent_nak, true) {
                    self.acknowledge(self.expected, syndrome::SEQUENCE);
                }
            }
            None if matches!((header.kind, self.partial), (Kind::Send(_), None))
                && !context.verbs.has_receive(pair) =>
            {
                self.has_sent_nak = true;
                self.acknowledge(psn, syndrome::NOT_READY | NOT_READY_WAIT);
            }
            None => {
                self.has_sent_nak = false;
                if let Err(refusal) = self.execute(header, payload, context) {
                    self.refusal = Some(refusal);
                    self.acknowledge(psn, refusal);
                    return Err(if refusal == syndrome::ACCESS {
                        Error::RemoteAccess
                    } else {
                        Error::RemoteInvalidRequest
                    });
                }
            }
        }
        Ok(())
    }

    fn repeat<M: Memory>(&mut self, psn: u64, header: &Header, verbs: &mut Verbs<M>) {
        match header.kind {
            Kind::Read(from) if verbs.regions.check(from, Some(Access::Read)).is_ok() => {
                // The peer has gone back, and will ask again for whatever followed.
                self.answers.retain(|answer| answer.psn < psn);
                self.answer(psn, Kind::ReadResponse(Position::of(true, true), self.msn), Some(from));
            }
            Kind::Atomic(..) => {
                if let Some(&AtomicResult { found, .. }) = self.atomics.iter().find(|result| result.psn == psn) {
                    self.answer(psn, Kind::AtomicAck(self.msn, found), None);
                }
            }
            _ if header.wants_ack => self.acknowledge(psn, syndrome::ACK),
            _ => {}
        }
    }

    /// Fails with a syndrome, having touched no memory that the packet had no right to.
    fn execute<M: Memory>(
        &mut self,
        header: &Header,
        payload: Payload<'_>,
        context: &mut Context<'_, M>,
    ) -> Result<(), u8> {
        let Context { ref mut verbs, pair, config } = *context;
        let (psn, length) = (self.expected, payload.len() as u32);
        let fits = |position: Position| length == config.mtu || (position.is_last && length < config.mtu);
        let (mut packets, mut answer) = (1, header.wants_ack.then_some((Kind::Ack(syndrome::ACK, 0), None)));
        let partial = match (header.kind, self.partial) {
            (Kind::Send(Position { is_first: true, .. }), None) => Some(Partial::Send(0)),
            (Kind::Write(Position { is_first: true, .. }, to), None) => {
                verbs.regions.check(to, Some(Access::Write)).map_err(|_| syndrome::ACCESS)?;
                Some(Partial::Write(to, 0))
            }
            (Kind::Send(position) | Kind::Write(position, _), _) if position.is_first => return Err(syndrome::INVALID),
            (_, partial) => partial,
        };
        self.partial = match (header.kind, partial) {
            (Kind::Send(position), Some(Partial::Send(done))) if fits(position) => {
                let refusal = |error| if error == Error::LocalLength { syndrome::INVALID } else { syndrome::OPERATION };
                verbs.place(pair, done, payload, position.is_last).map_err(refusal)?;
                (!position.is_last).then(|| Partial::Send(done + length))
            }
            (Kind::Write(position, _), Some(Partial::Write(to, done))) if fits(position) => {
                if length > to.length - done || position.is_last != (length == to.length - done) {
                    return Err(syndrome::INVALID);
                }
                verbs
                    .regions
                    .write(to.part(done, length), Some(Access::Write), payload)
                    .map_err(|_| syndrome::ACCESS)?;
                (!position.is_last).then_some(Partial::Write(to, done + length))
            }
            (Kind::Read(from), None) => {
                verbs.regions.check(from, Some(Access::Read)).map_err(|_| syndrome::ACCESS)?;
                (packets, answer) =
                    (config.packets(from.length), Some((Kind::ReadResponse(Position::of(true, true), 0), Some(from))));
                None
            }
            (Kind::Atomic(at, compare, operand), None) => {
                let found = atomic(verbs, at, compare, operand)?;
                self.atomics.truncate(MAX_FETCHES - 1);
                self.atomics.push_front(AtomicResult { psn, found });
                answer = Some((Kind::AtomicAck(0, found), None));
                None
            }
            _ => return Err(syndrome::INVALID),
        };
        self.expected += packets;
        self.msn = self.msn.wrapping_add(self.partial.is_none().into());
        if let Some((mut kind, payload)) = answer {
            if let Kind::Ack(_, msn) | Kind::ReadResponse(_, msn) | Kind::AtomicAck(msn, _) = &mut kind {
                *msn = self.msn;
            }
            self.answer(psn, kind, payload);
        }
        Ok(())
    }
}

fn atomic<M: Memory>(verbs: &mut Verbs<M>, at: Remote, compare: Option<u64>, operand: u64) -> Result<u64, u8> {
    let (memory, range) = verbs.regions.check(at.slice(8), Some(Access::Atomic)).map_err(|_| syndrome::ACCESS)?;
    if !at.address.is_multiple_of(8) {
        return Err(syndrome::INVALID);
    }
    let mut bytes = Vec::new();
    memory.read(range.clone(), &mut bytes);
    let found = u64::from_le_bytes(bytes.try_into().map_err(|_| syndrome::OPERATION)?);
    let new = compare.map_or(found.wrapping_add(operand), |compare| if found == compare { operand } else { found });
    memory.write(range.start, &new.to_le_bytes());
    Ok(found)
}
