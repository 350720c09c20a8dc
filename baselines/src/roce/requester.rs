//! The half of a queue pair that sends work. After a NAK or an RTO it resends all from the first packet that was not
//! acknowledged: go-back-N.

use std::collections::VecDeque;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::packet::Payload;

use super::config::{Config, Context, MAX_FETCHES};
use super::wire::{Header, Kind, Outgoing, Position, syndrome, unwrap};
use crate::verbs::{Error, Memory, Operation, Slice, Work};

/// Well within the half of the sequence space that a responder can tell from duplicates.
const WINDOW: u64 = 1 << 22;
const ACK_EVERY: u64 = 16;

struct Request {
    work: Work,
    /// Its packet numbers. A Read's are those of its responses.
    first: u64,
    end: u64,
    /// How many Reads and atomics were posted before it.
    fetches_before: u64,
}

#[derive(Default)]
pub(super) struct Requester {
    pub retransmissions: u64,
    requests: VecDeque<Request>,
    fetches: u64,
    /// The first packet that is not acknowledged.
    oldest: u64,
    /// The next to send, which go-back-N moves back.
    next: u64,
    /// The first that has never been sent.
    fresh: u64,
    /// The first that no posted work uses.
    end: u64,
    /// Packets below this have asked for an answer.
    asked: u64,
    /// When the RTO expires.
    timeout: Option<Time>,
    /// The end of a wait for the peer to post a receive.
    resume: Option<Time>,
    retries: u32,
    /// Whether it has gone back since the last progress, so that one loss is acted on once.
    has_gone_back: bool,
}

/// The wait that a "receiver not ready" code asks for.
fn not_ready_wait(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { code };
    Duration::from_micros(if code > 1 && code % 2 == 1 { 15 } else { 10 } << (code / 2))
}

impl Requester {
    pub(super) fn new(first: u64) -> Self {
        Self { oldest: first, next: first, fresh: first, end: first, ..Self::default() }
    }

    pub(super) fn post(&mut self, work: Work, config: &Config) {
        let first = self.end;
        self.end += config.packets(work.local.length);
        if self.requests.capacity() == 0 {
            // Most queue pairs never hold two.
            self.requests.reserve_exact(1);
        }
        self.requests.push_back(Request { work, first, end: self.end, fetches_before: self.fetches });
        self.fetches += u64::from(work.operation.fetches());
    }

    pub(super) fn unfinished(&mut self) -> impl Iterator<Item = Work> {
        (self.timeout, self.resume) = (None, None);
        self.requests.drain(..).map(|request| request.work)
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.resume.or(self.timeout)
    }

    fn current(&self) -> Option<&Request> {
        let is_sent = |request: &Request| request.end <= self.next;
        let first = self.requests.front()?;
        let request = if is_sent(first) { self.requests.get(self.requests.partition_point(is_sent))? } else { first };
        let is_limited =
            request.work.operation.fetches() && request.fetches_before - first.fetches_before >= MAX_FETCHES as u64;
        (self.resume.is_none() && !is_limited && self.next - self.oldest < WINDOW).then_some(request)
    }

    pub(super) fn can_send(&self) -> bool {
        self.current().is_some()
    }

    pub(super) fn take(&mut self, now: Time, config: &Config) -> Option<Outgoing> {
        let (&Request { work, first, end, .. }, psn) = (self.current()?, self.next);
        let (done, position) = ((psn - first) as u32 * config.mtu, Position::of(psn == first, psn + 1 == end));
        let kind = match work.operation {
            Operation::Send => Kind::Send(position),
            Operation::Write(to) => Kind::Write(position, to.slice(work.local.length)),
            Operation::Read(from) => Kind::Read(from.slice(work.local.length).part(done, u32::MAX)),
            Operation::CompareSwap(at, compare, swap) => Kind::Atomic(at, Some(compare), swap),
            Operation::FetchAdd(at, amount) => Kind::Atomic(at, None, amount),
        };
        let fetches = work.operation.fetches();
        self.next = if fetches { end } else { psn + 1 };
        self.retransmissions += u64::from(psn < self.fresh);
        self.fresh = self.fresh.max(self.next);
        let wants_ack = self.next == end || self.next.is_multiple_of(ACK_EVERY);
        if wants_ack {
            self.asked = self.next;
            self.timeout.get_or_insert_with(|| now + config.timeout);
        }
        Some(Outgoing { kind, psn, wants_ack, payload: (!fetches).then(|| work.local.part(done, config.mtu)) })
    }

    pub(super) fn expire(&mut self, now: Time, config: &Config) -> Result<(), Error> {
        self.resume.take_if(|resume| *resume <= now);
        if self.timeout.take_if(|timeout| *timeout <= now).is_some() {
            self.retries = self.retries.saturating_add(1);
            self.go_back();
        }
        if self.retries > config.retries { Err(Error::RetriesExceeded) } else { Ok(()) }
    }

    fn go_back(&mut self) {
        (self.next, self.asked, self.timeout, self.has_gone_back) = (self.oldest, self.oldest, None, true);
    }

    /// Takes packets below `end` as done, up to a Read or an atomic that still lacks its answer.
    fn advance<M: Memory>(&mut self, now: Time, end: u64, is_answer: bool, context: &mut Context<'_, M>) {
        while let Some(request) =
            self.requests.front().filter(|it| self.oldest < end && (is_answer || !it.work.operation.fetches()))
        {
            self.oldest = end.min(request.end);
            if self.oldest == request.end {
                context.verbs.complete(context.pair, request.work, Ok(()));
                self.requests.pop_front();
            }
            (self.next, self.retries, self.has_gone_back) = (self.next.max(self.oldest), 0, false);
            self.timeout = (self.oldest < self.asked).then_some(now + context.config.timeout);
        }
    }

    /// Where the answer with the oldest packet number goes, if it is of the right kind.
    fn destination(&self, kind: Kind, config: &Config) -> Option<Slice> {
        let Request { work, first, .. } = self.requests.front().filter(|it| it.work.operation.fetches())?;
        let fits = work.operation.is_atomic() == matches!(kind, Kind::AtomicAck(..));
        fits.then(|| work.local.part((self.oldest - first) as u32 * config.mtu, config.mtu))
    }

    pub(super) fn receive<M: Memory>(
        &mut self,
        now: Time,
        header: &Header,
        payload: Payload<'_>,
        context: &mut Context<'_, M>,
    ) -> Result<(), Error> {
        let psn = unwrap(header.psn, self.oldest);
        if !(self.oldest..self.fresh).contains(&psn) {
            return Ok(());
        }
        let done = psn + u64::from(matches!(header.kind, Kind::Ack(..syndrome::NOT_READY, _)));
        self.advance(now, done, false, context);
        if self.oldest < done {
            // The peer has gone past an answer that never came.
            if !self.has_gone_back {
                self.go_back();
            }
            return Ok(());
        }
        match header.kind {
            Kind::Ack(..syndrome::NOT_READY, _) => {}
            Kind::Ack(code @ ..0x40, _) => {
                self.go_back();
                (self.retries, self.resume) = (0, Some(now + not_ready_wait(code & 0x1F)));
            }
            Kind::Ack(syndrome::SEQUENCE, _) => self.go_back(),
            Kind::Ack(syndrome::INVALID, _) => return Err(Error::RemoteInvalidRequest),
            Kind::Ack(syndrome::ACCESS, _) => return Err(Error::RemoteAccess),
            Kind::Ack(..) => return Err(Error::RemoteOperation),
            kind => {
                let found = if let Kind::AtomicAck(_, found) = kind { Some(found.to_le_bytes()) } else { None };
                let bytes = found.as_ref().map_or(payload, |found| Payload::new(found, 0));
                let into = self.destination(kind, context.config).filter(|into| into.length as usize == bytes.len());
                context
                    .verbs
                    .regions
                    .write(into.ok_or(Error::BadResponse)?, None, bytes)
                    .map_err(|_| Error::LocalProtection)?;
                self.advance(now, psn + 1, true, context);
            }
        }
        Ok(())
    }
}
