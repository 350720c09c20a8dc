//! Starts a workload's messages on time, and records what becomes of each. It has no clock.
//!
//! A run has three phases. Idle probes go one at a time, then comes the warm-up, and then the measurement.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::Time;
use homafab_topology::HostId;

use crate::executor::{Executor, OpRef, Send};
use crate::log::{Log, Outcome, Phase, Record};
use crate::message::{Message, MessageId};
use crate::nvlink::Nvlinks;
use crate::pieces::{self, Cut, Piece};
use crate::program::{Tag, Transfer};
use crate::traffic::{Probe, Workload};

/// The pause after each idle probe, and before the load, in which the network empties.
const SETTLE: Duration = Duration::from_micros(500);

/// Plays the applications of every host.
pub struct Ledger<'a> {
    workload: &'a Workload,
    records: Vec<Record>,
    /// For each client, the record of each message that it has started.
    started_by: Vec<Vec<u32>>,
    /// For each record that is pending and is no probe, its operation and the tag that its server may wait for.
    in_flight: HashMap<u32, (OpRef, Option<Tag>)>,
    /// Records that may be pending, oldest first, to find those that time out.
    by_age: VecDeque<u32>,
    /// The records that are pending, and go in pieces.
    cuts: HashMap<u32, Cut>,
    /// Every piece that has started.
    pieces: HashMap<MessageId, Piece>,
    /// Those that the transport has yet to be given.
    due_pieces: VecDeque<(Time, Message)>,
    nvlinks: Nvlinks,
    probes: VecDeque<Probe>,
    next_probe: Option<Time>,
    epoch: Option<Time>,
    executor: Executor,
    ended: usize,
}

impl<'a> Ledger<'a> {
    /// A run whose first probe starts at `now`.
    pub fn new(workload: &'a Workload, now: Time) -> Self {
        Self {
            workload,
            records: Vec::new(),
            started_by: vec![Vec::new(); workload.hosts as usize],
            in_flight: HashMap::default(),
            by_age: VecDeque::new(),
            cuts: HashMap::default(),
            pieces: HashMap::default(),
            due_pieces: VecDeque::new(),
            nvlinks: Nvlinks::new(workload.hosts),
            probes: workload.probes().into(),
            next_probe: Some(now),
            epoch: None,
            executor: Executor::default(),
            ended: 0,
        }
    }

    /// When the warm-up starts. It is known once the idle probes have ended.
    pub fn epoch(&self) -> Option<Time> {
        self.epoch
    }

    /// Fails the messages that have timed out, and takes the next that should start by `now`.
    pub fn next_due(&mut self, now: Time) -> Option<Message> {
        while let Some(index) = self.by_age.front().copied() {
            if self.records[index as usize].outcome == Outcome::Pending && self.expiry(index) > now {
                break;
            }
            self.by_age.pop_front();
            self.end(index, now, Outcome::Failed);
        }
        if let Some((_, piece)) = self.due_pieces.pop_front() {
            return Some(piece);
        }
        if let Some(due) = self.next_probe.take_if(|due| *due <= now) {
            let Some(Probe { entry, client, transfer }) = self.probes.pop_front() else {
                self.begin_load(due + SETTLE);
                return self.next_due(now);
            };
            let index = self.record(entry, client, transfer, due, Phase::Idle);
            return Some(self.start(index));
        }
        loop {
            while let Some((at, send)) = self.nvlinks.next_arrival(now) {
                self.arrive_over_nvlink(at, send);
            }
            let send = self.executor.next_send(now)?;
            let Send { op, entry, client, transfer, due, is_abandoned } = send;
            let phase = if due < self.origin() { Phase::WarmUp } else { Phase::Measured };
            self.executor.logs[entry].capped += u64::from(transfer.is_capped && phase == Phase::Measured);
            if let Some(nvlink) = self.workload.servers.nvlink(client, transfer.to) {
                if is_abandoned {
                    self.executor.end_send(due, op, transfer.to, transfer.tag, true);
                } else {
                    self.nvlinks.send(send, nvlink);
                }
                continue;
            }
            let index = self.record(entry, client, transfer, due, phase);
            self.in_flight.insert(index, (op, transfer.tag));
            if !is_abandoned {
                return Some(self.start(index));
            }
            self.end(index, due, Outcome::Abandoned);
        }
    }

    /// When [`next_due`](Self::next_due) next has work.
    pub fn deadline(&self) -> Option<Time> {
        let expiry = self.by_age.front().map(|index| self.expiry(*index));
        let piece = self.due_pieces.front().map(|(due, _)| *due);
        [expiry, piece, self.next_probe, self.nvlinks.deadline(), self.executor.deadline()].into_iter().flatten().min()
    }

    /// Names each host that may be given a message before `end` without an event of its own, with the earliest time.
    ///
    /// Any other host can be simulated up to `end`, or up to its first event, with no look at the ledger. That holds if
    /// `end` is so near that no message which starts now can arrive by then.
    #[doc(hidden)]
    pub fn disturbances(&mut self, end: Time, mut note: impl FnMut(HostId, Time)) {
        if let Some((due, probe)) = self.next_probe.filter(|due| *due < end).zip(self.probes.front()) {
            note(probe.client, due);
        }
        self.executor.disturbances(end, note);
    }

    /// `host` has the whole of a request. Returns the length of the response that it owes, if any.
    pub fn delivered(&mut self, now: Time, host: HostId, id: MessageId, is_intact: bool) -> Option<u32> {
        let index = self.index_of(id)?;
        let record = &mut self.records[index as usize];
        let response = match self.pieces.get_mut(&id) {
            Some(piece) => {
                piece.deliveries = piece.deliveries.saturating_add(1);
                record.deliveries = record.deliveries.max(piece.deliveries);
                piece.response
            }
            None => {
                record.deliveries = record.deliveries.saturating_add(1);
                record.response.map(|bytes| bytes as u32)
            }
        };
        let is_intact = is_intact && record.server == host;
        if response.is_none() || !is_intact {
            self.complete(now, id, index, is_intact);
        }
        response
    }

    /// The client has the whole response.
    pub fn answered(&mut self, now: Time, id: MessageId, is_intact: bool) {
        if let Some(index) = self.index_of(id) {
            // A response to a request that never arrived is not the server's.
            let deliveries = self.pieces.get(&id).map_or(self.records[index as usize].deliveries, |it| it.deliveries);
            self.complete(now, id, index, is_intact && deliveries > 0);
        }
    }

    /// The transport has given up on a message.
    pub fn fail(&mut self, now: Time, id: MessageId) {
        if let Some(index) = self.index_of(id) {
            self.end(index, now, Outcome::Failed);
        }
    }

    /// About what share of the messages has ended.
    pub fn progress(&self) -> f64 {
        self.ended as f64 / self.workload.expected_messages.max(self.records.len() as f64).max(1.0)
    }

    /// Whether every program has ended.
    pub fn is_done(&self) -> bool {
        self.epoch.is_some() && self.executor.is_done()
    }

    /// Says who waits for ever, if the programs are unfinished and no message or timer is left to wake them.
    pub fn deadlock(&self) -> Option<String> {
        let (entry, host) = self.deadline().is_none().then(|| self.executor.unfinished_rank())??;
        Some(format!(
            "in {}, {host} waits for a message or a barrier that never comes",
            self.workload.traffic[entry].name
        ))
    }

    /// Closes the books.
    pub fn into_log(mut self) -> Log {
        self.records.sort_unstable_by_key(|record| (record.entry, record.order, record.client, record.start));
        Log { origin: self.origin(), records: self.records, entries: self.executor.logs }
    }

    fn origin(&self) -> Time {
        self.epoch.unwrap_or_default() + self.workload.warmup
    }

    fn index_of(&self, id: MessageId) -> Option<u32> {
        self.started_by.get(id.client.index())?.get(id.sequence as usize).copied()
    }

    fn expiry(&self, index: u32) -> Time {
        self.records[index as usize].start + self.workload.timeout
    }

    fn record(&mut self, entry: usize, client: HostId, transfer: Transfer, start: Time, phase: Phase) -> u32 {
        let Transfer { to: server, bytes, response, order, .. } = transfer;
        let (entry, end, outcome) = (entry as u16, start, Outcome::Pending);
        self.records.push(Record {
            entry,
            order,
            client,
            server,
            bytes,
            response,
            start,
            end,
            phase,
            outcome,
            deliveries: 0,
        });
        self.records.len() as u32 - 1
    }

    /// The message for a record, or the first of its pieces.
    fn start(&mut self, index: u32) -> Message {
        let Record { client, bytes, response, start, .. } = self.records[index as usize];
        self.by_age.push_back(index);
        let mut cut = Cut::new(bytes, response);
        let first = cut.next().unwrap_or_default();
        let message = self.message(index, first);
        if pieces::is_long(bytes, response) {
            // The next piece starts when the server has an earlier one, which is no event of the client's.
            self.executor.couple(client);
            self.pieces.insert(message.id, first);
            self.cuts.insert(index, cut);
            for _ in 1..pieces::WINDOW {
                self.start_piece(start, index);
            }
        }
        message
    }

    fn start_piece(&mut self, now: Time, index: u32) {
        if let Some(piece) = self.cuts.get_mut(&index).and_then(Cut::next) {
            let message = self.message(index, piece);
            self.pieces.insert(message.id, piece);
            self.due_pieces.push_back((now, message));
        }
    }

    fn message(&mut self, index: u32, Piece { bytes, response, .. }: Piece) -> Message {
        let Record { entry, client, server, .. } = self.records[index as usize];
        let started = &mut self.started_by[client.index()];
        let id = MessageId { client, sequence: started.len() as u32 };
        started.push(index);
        Message { id, server, entry: entry.into(), bytes, response }
    }

    fn arrive_over_nvlink(&mut self, at: Time, Send { op, entry, transfer, due, .. }: Send) {
        if due >= self.origin() {
            let log = &mut self.executor.logs[entry];
            log.nvlink_messages += 1;
            log.nvlink_bytes = log.nvlink_bytes.saturating_add(transfer.bytes + transfer.response.unwrap_or(0));
            let span = log.nvlink_span.get_or_insert(due..at);
            *span = span.start.min(due)..span.end.max(at);
        }
        self.executor.end_send(at, op, transfer.to, transfer.tag, false);
    }

    /// One message has ended well, or has arrived with the wrong bytes.
    fn complete(&mut self, now: Time, id: MessageId, index: u32, is_intact: bool) {
        if let Some((piece, cut)) = self.pieces.get_mut(&id).zip(self.cuts.get_mut(&index)).filter(|_| is_intact) {
            if std::mem::replace(&mut piece.has_ended, true) {
                return;
            }
            cut.unfinished -= 1;
            if cut.unfinished > 0 {
                return self.start_piece(now, index);
            }
        }
        let outcome = if !is_intact {
            Outcome::Corrupt
        } else if now > self.expiry(index) {
            Outcome::Failed
        } else {
            Outcome::Completed
        };
        self.end(index, now, outcome);
    }

    fn end(&mut self, index: u32, now: Time, outcome: Outcome) {
        let record = &mut self.records[index as usize];
        if record.outcome != Outcome::Pending {
            return;
        }
        (record.end, record.outcome) = (now, outcome);
        self.ended += 1;
        self.cuts.remove(&index);
        match self.in_flight.remove(&index) {
            Some((op, tag)) => self.executor.end_send(now, op, record.server, tag, outcome != Outcome::Completed),
            None => self.end_probe(now, outcome),
        }
    }

    fn end_probe(&mut self, now: Time, outcome: Outcome) {
        // If one probe got nowhere on an idle network, waiting for each of the others is pointless.
        if outcome == Outcome::Failed {
            for Probe { entry, client, transfer } in std::mem::take(&mut self.probes) {
                let index = self.record(entry, client, transfer, now, Phase::Idle);
                self.records[index as usize].outcome = Outcome::Abandoned;
            }
        }
        if self.probes.is_empty() {
            self.begin_load(now + SETTLE);
        } else {
            self.next_probe = Some(now + SETTLE);
        }
    }

    fn begin_load(&mut self, epoch: Time) {
        self.epoch = Some(epoch);
        self.executor = Executor::new(self.workload.ranks(), self.workload.servers.clone(), epoch);
    }
}
