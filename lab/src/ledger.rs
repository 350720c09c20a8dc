//! Starts a workload's messages on time, and records what becomes of each. It has no clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use homafab_base::Time;

use crate::workload::{GateId, Message, MessageId, Phase, Workload};

/// The pause after each idle probe, and before the load, in which the network empties.
const SETTLE: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) enum Outcome {
    #[default]
    Pending,
    Completed(Duration),
    Failed,
    Corrupt,
    /// It never started, because a message that it depends on failed.
    Abandoned,
}

#[derive(Clone, Copy, Debug, Default, serde::Deserialize, serde::Serialize)]
pub(crate) struct Record {
    /// When it was scheduled to start, however late the host was.
    pub start: Time,
    pub outcome: Outcome,
    /// How often its server's application got the request.
    pub deliveries: u8,
}

/// What became of a workload.
#[derive(Default)]
pub(crate) struct Log {
    pub records: Vec<Record>,
    /// When the last thing that each gate waited for happened.
    pub ready: Vec<Time>,
}

pub(crate) struct Ledger<'a> {
    pub workload: &'a Workload,
    pub log: Log,
    /// When the warm-up starts. It is known once the idle probes have ended.
    pub epoch: Option<Time>,
    /// How many probes have started, and when the next does, once that is known.
    probes: (usize, Option<Time>),
    /// How many things each gate still waits for.
    waits: Vec<u32>,
    /// Whether one of those has failed, so that what lies behind the gate is abandoned.
    is_broken: Vec<bool>,
    opening: BinaryHeap<Reverse<(Time, GateId)>>,
    next_timed: usize,
    /// Messages that have started, oldest first, to find those that time out.
    started: VecDeque<MessageId>,
    released: VecDeque<MessageId>,
    ended: usize,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(workload: &'a Workload, now: Time) -> Self {
        // Each gate also waits for the measurement to begin.
        let mut waits = vec![1; workload.gates.len()];
        let feeds =
            workload.messages.iter().map(|message| message.gate).chain(workload.gates.iter().map(|gate| gate.next));
        feeds.flatten().for_each(|gate| waits[gate] += 1);
        Self {
            workload,
            log: Log { records: vec![Record::default(); workload.messages.len()], ready: vec![now; waits.len()] },
            epoch: None,
            probes: (0, Some(now)),
            is_broken: vec![false; waits.len()],
            waits,
            opening: BinaryHeap::new(),
            next_timed: 0,
            started: VecDeque::new(),
            released: VecDeque::new(),
            ended: 0,
        }
    }

    /// Fails the messages that have timed out, and takes the next that should start by `now`.
    pub(crate) fn next_due(&mut self, now: Time) -> Option<MessageId> {
        while let Some(id) = self.started.front().copied() {
            if self.log.records[id].outcome == Outcome::Pending && self.expiry(id) > now {
                break;
            }
            self.started.pop_front();
            self.fail(id, now);
        }
        if let Some(due) = self.probes.1.take_if(|due| *due <= now) {
            self.release(self.workload.probes[self.probes.0], due);
            self.probes.0 += 1;
        }
        while let Some(&Reverse((due, gate))) = self.opening.peek().filter(|next| next.0.0 <= now) {
            self.opening.pop();
            let (is_broken, gate) = (self.is_broken[gate], &self.workload.gates[gate]);
            for id in gate.starts.clone() {
                self.log.records[id].start = due;
                if is_broken { self.end(id, due, Outcome::Abandoned) } else { self.release(id, due) }
            }
            if let Some(next) = gate.next {
                self.is_broken[next] |= is_broken;
                self.feed(next, due);
            }
        }
        if let Some((due, id)) = self.next_timed().filter(|(due, _)| *due <= now) {
            self.next_timed += 1;
            self.release(id, due);
        }
        self.released.pop_front()
    }

    /// When [`next_due`](Self::next_due) next has work.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let (timed, gate) = (self.next_timed().map(|(due, _)| due), self.opening.peek().map(|next| next.0.0));
        let expiry = self.started.front().map(|id| self.expiry(*id));
        [timed, gate, expiry, self.probes.1].into_iter().flatten().min()
    }

    /// The server has the whole request. Returns the length of the response that it owes, if any.
    pub(crate) fn delivered(&mut self, id: MessageId, now: Time, intact: bool) -> Option<u32> {
        self.log.records[id].deliveries = self.log.records[id].deliveries.saturating_add(1);
        let response = self.workload.messages[id].response;
        if response.is_none() || !intact {
            self.answered(id, now, intact);
        }
        response
    }

    /// The client has the whole response.
    pub(crate) fn answered(&mut self, id: MessageId, now: Time, intact: bool) {
        let outcome = match now - self.log.records[id].start {
            _ if !intact => Outcome::Corrupt,
            latency if latency > self.workload.experiment.timeout.0 => Outcome::Failed,
            latency => Outcome::Completed(latency),
        };
        self.end(id, now, outcome);
    }

    /// The transport has given up on a message.
    pub(crate) fn fail(&mut self, id: MessageId, now: Time) {
        self.end(id, now, Outcome::Failed);
    }

    /// The share of the messages that have ended.
    pub(crate) fn progress(&self) -> f64 {
        self.ended as f64 / self.log.records.len() as f64
    }

    pub(crate) fn is_done(&self) -> bool {
        self.ended == self.log.records.len() && self.opening.is_empty()
    }

    fn next_timed(&self) -> Option<(Time, MessageId)> {
        let (offset, id) = self.workload.timed.get(self.next_timed)?;
        Some((self.epoch? + *offset, *id))
    }

    fn expiry(&self, id: MessageId) -> Time {
        self.log.records[id].start + self.workload.experiment.timeout.0
    }

    fn release(&mut self, id: MessageId, start: Time) {
        self.log.records[id].start = start;
        self.started.push_back(id);
        self.released.push_back(id);
    }

    fn end(&mut self, id: MessageId, now: Time, outcome: Outcome) {
        if self.log.records[id].outcome != Outcome::Pending {
            return;
        }
        self.log.records[id].outcome = outcome;
        self.ended += 1;
        match self.workload.messages[id] {
            Message { phase: Phase::Idle, .. } => self.end_probe(now, outcome),
            Message { gate: Some(gate), .. } => {
                self.is_broken[gate] |= !matches!(outcome, Outcome::Completed(_));
                self.feed(gate, now);
            }
            _ => {}
        }
    }

    fn end_probe(&mut self, now: Time, outcome: Outcome) {
        let rest = &self.workload.probes[self.probes.0..];
        // If one probe got nowhere on an idle network, waiting for each of the others is pointless.
        if !rest.is_empty() && outcome != Outcome::Failed {
            self.probes.1 = Some(now + SETTLE);
            return;
        }
        rest.iter().for_each(|probe| self.log.records[*probe].outcome = Outcome::Failed);
        self.ended += rest.len();
        self.epoch = Some(now + SETTLE);
        (0..self.waits.len()).for_each(|gate| self.feed(gate, now + SETTLE + self.workload.experiment.warmup.0));
    }

    /// One of the things that a gate waits for has happened.
    fn feed(&mut self, gate: GateId, at: Time) {
        self.log.ready[gate] = self.log.ready[gate].max(at);
        self.waits[gate] -= 1;
        if self.waits[gate] == 0 {
            self.opening.push(Reverse((self.log.ready[gate] + self.workload.gates[gate].pause, gate)));
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::workload::tests::workload;

    /// Runs a workload on a transport that takes the time that `latency` gives, or loses the message.
    pub(crate) fn run(workload: &Workload, latency: impl Fn(MessageId) -> Option<Duration>) -> Ledger<'_> {
        let (mut ledger, mut in_flight) = (Ledger::new(workload, Time::ZERO), std::collections::BTreeSet::new());
        while !ledger.is_done() {
            let now = Time::earliest(ledger.deadline(), in_flight.first().map(|(at, _)| *at)).unwrap();
            while let Some((_, id)) = in_flight.first().copied().filter(|(at, _)| *at <= now) {
                in_flight.pop_first();
                ledger.delivered(id, now, true);
            }
            while let Some(id) = ledger.next_due(now) {
                in_flight.extend(latency(id).map(|latency| (now + latency, id)));
            }
        }
        ledger
    }

    #[test]
    fn a_round_starts_when_the_last_has_finished_and_never_after_a_failure() {
        let workload = workload("timeout: 1s", "{ pattern: incast, sizes: 1KB, rounds: 3 }");
        let rounds: Vec<_> = workload.gates.iter().map(|gate| gate.starts.clone()).collect();
        let ledger = run(&workload, |id| (id != rounds[1].start).then_some(Duration::from_millis(7)));
        let last_of = |round: usize| ledger.log.records[rounds[round].end - 1];
        assert_eq!([0, 1].map(|round| (last_of(round).start - ledger.epoch.unwrap()).as_millis()), [0, 7]);
        assert_eq!(ledger.log.records[rounds[1].start].outcome, Outcome::Failed);
        assert_eq!(last_of(2).outcome, Outcome::Abandoned);
    }

    #[test]
    fn a_dead_network_costs_one_idle_timeout() {
        let workload = workload("timeout: 1s", "{ pattern: fan-in, sizes: 1KB, rate: 10/s }");
        assert_eq!(run(&workload, |_| None).epoch, Some(Time::ZERO + Duration::from_secs(1) + SETTLE));
    }
}
