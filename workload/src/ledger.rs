//! Starts a workload's messages on time, and records what becomes of each. It has no clock.
//!
//! A run has three phases. Idle probes go one at a time, then comes the warm-up, and then the measurement.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::Time;
use homafab_topology::HostId;
use serde::{Deserialize, Serialize};

use crate::executor::{Executor, OpRef, Send};
use crate::message::{Message, MessageId};
use crate::program::{Tag, Transfer};
use crate::traffic::{Probe, Workload};

/// The pause after each idle probe, and before the load, in which the network empties.
const SETTLE: Duration = Duration::from_micros(500);

/// The part of a run in which a message starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Phase {
    /// It is sent alone, before the load, to measure the idle floor.
    Idle,
    /// It only loads the network.
    WarmUp,
    /// It counts.
    Measured,
}

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It is on its way.
    Pending,
    /// It arrived intact and in time, with its response if it has one.
    Completed,
    /// It timed out, or the transport gave up.
    Failed,
    /// It arrived with the wrong bytes.
    Corrupt,
    /// It never started, because a message that it depends on failed.
    Abandoned,
}

/// One message, and what became of it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The index of its traffic entry.
    pub entry: u16,
    /// See [`Transfer::order`].
    pub order: u64,
    /// Who sent the request.
    pub client: HostId,
    /// Who got it.
    pub server: HostId,
    /// The length of the request.
    pub bytes: u32,
    /// The length of the response, if there is one.
    pub response: Option<u32>,
    /// When it was scheduled to start, however late the host was.
    pub start: Time,
    /// When it got its outcome.
    pub end: Time,
    /// The part of the run in which it started.
    pub phase: Phase,
    /// What became of it.
    pub outcome: Outcome,
    /// How often its server's application got the request.
    pub deliveries: u8,
}

impl Record {
    /// How long it took, if it completed.
    pub fn latency(&self) -> Option<Duration> {
        (self.outcome == Outcome::Completed).then(|| self.end - self.start)
    }
}

/// What became of a workload.
#[derive(Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Log {
    /// When the measurement began.
    pub origin: Time,
    /// Every message, by traffic entry and then by its order in that.
    pub records: Vec<Record>,
    /// For each traffic entry, how long each rank's steps took. Only a job has any.
    pub step_times: Vec<Vec<Duration>>,
}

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
        if let Some(due) = self.next_probe.take_if(|due| *due <= now) {
            let Some(Probe { entry, client, transfer }) = self.probes.pop_front() else {
                self.begin_load(due);
                return self.next_due(now);
            };
            let index = self.record(entry, client, transfer, due, Phase::Idle);
            return Some(self.start(index));
        }
        loop {
            let Send { op, entry, client, transfer, due, is_abandoned } = self.executor.next_send(now)?;
            let phase = if due < self.origin() { Phase::WarmUp } else { Phase::Measured };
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
        Time::earliest(Time::earliest(expiry, self.next_probe), self.executor.deadline())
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
        record.deliveries = record.deliveries.saturating_add(1);
        let (response, is_intact) = (record.response, is_intact && record.server == host);
        if response.is_none() || !is_intact {
            self.complete(now, index, is_intact);
        }
        response
    }

    /// The client has the whole response.
    pub fn answered(&mut self, now: Time, id: MessageId, is_intact: bool) {
        if let Some(index) = self.index_of(id) {
            // A response to a request that never arrived is not the server's.
            self.complete(now, index, is_intact && self.records[index as usize].deliveries > 0);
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
        Log { origin: self.origin(), records: self.records, step_times: self.executor.step_times }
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

    fn start(&mut self, index: u32) -> Message {
        let Record { entry, client, server, bytes, response, .. } = self.records[index as usize];
        let started = &mut self.started_by[client.index()];
        let id = MessageId { client, sequence: started.len() as u32 };
        started.push(index);
        self.by_age.push_back(index);
        Message { id, server, entry: entry.into(), bytes, response }
    }

    fn complete(&mut self, now: Time, index: u32, is_intact: bool) {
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
        self.executor = Executor::new(self.workload.ranks(), epoch);
    }
}
