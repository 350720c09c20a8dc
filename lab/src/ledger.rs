//! Starts a workload's messages on time, and records what becomes of each. It has no clock.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;

use crate::workload::{MessageId, Phase, Workload};

/// The pause after each idle probe, and before the load, in which the network empties.
const SETTLE: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) enum Outcome {
    #[default]
    Pending,
    Completed(Duration),
    Failed,
    Corrupt,
}

#[derive(Clone, Copy, Debug, Default, serde::Deserialize, serde::Serialize)]
pub(crate) struct Record {
    /// When it was scheduled to start, however late the host was.
    pub start: Time,
    pub outcome: Outcome,
    /// How often its server's application got the request.
    pub deliveries: u8,
}

/// Progress along one chain of rounds.
#[derive(Debug)]
struct Chain {
    next_round: usize,
    /// When that round starts, once that is known.
    due: Option<Time>,
    /// The current round, and how many of its messages have not ended.
    current: Range<MessageId>,
    pending: usize,
}

pub(crate) struct Ledger<'a> {
    pub workload: &'a Workload,
    pub records: Vec<Record>,
    /// When the warm-up starts. It is known once the idle probes have ended.
    pub epoch: Option<Time>,
    chains: Vec<Chain>,
    next_timed: usize,
    /// Messages that have started, oldest first, to find those that time out.
    started: VecDeque<MessageId>,
    released: VecDeque<MessageId>,
    ended: usize,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(workload: &'a Workload, now: Time) -> Self {
        let chain = |index| Chain { next_round: 0, due: (index == 0).then_some(now), current: 0..0, pending: 0 };
        Self {
            workload,
            records: vec![Record::default(); workload.messages.len()],
            epoch: None,
            chains: (0..workload.chains.len()).map(chain).collect(),
            next_timed: 0,
            started: VecDeque::new(),
            released: VecDeque::new(),
            ended: 0,
        }
    }

    /// Fails the messages that have timed out, and takes the next that should start by `now`.
    pub(crate) fn next_due(&mut self, now: Time) -> Option<MessageId> {
        while let Some(id) = self.started.front().copied() {
            if self.records[id].outcome == Outcome::Pending && self.expiry(id) > now {
                break;
            }
            self.started.pop_front();
            self.fail(id, now);
        }
        for index in 0..self.chains.len() {
            if let Some(due) = self.chains[index].due.take_if(|due| *due <= now) {
                let chain = &mut self.chains[index];
                chain.current = self.workload.chains[index][chain.next_round].clone();
                (chain.next_round, chain.pending) = (chain.next_round + 1, chain.current.len());
                chain.current.clone().for_each(|id| self.release(id, due));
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
        let timed = self.next_timed().map(|(due, _)| due);
        let expiry = self.started.front().map(|id| self.expiry(*id));
        self.chains.iter().filter_map(|chain| chain.due).chain(timed).chain(expiry).min()
    }

    /// The server has the whole request. Returns the length of the response that it owes, if any.
    pub(crate) fn delivered(&mut self, id: MessageId, now: Time, intact: bool) -> Option<u32> {
        self.records[id].deliveries = self.records[id].deliveries.saturating_add(1);
        let response = self.workload.messages[id].response;
        if response.is_none() || !intact {
            self.answered(id, now, intact);
        }
        response
    }

    /// The client has the whole response.
    pub(crate) fn answered(&mut self, id: MessageId, now: Time, intact: bool) {
        let outcome = match now - self.records[id].start {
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
        self.ended as f64 / self.records.len() as f64
    }

    pub(crate) fn is_done(&self) -> bool {
        self.ended == self.records.len()
    }

    fn next_timed(&self) -> Option<(Time, MessageId)> {
        let (offset, id) = self.workload.timed.get(self.next_timed)?;
        Some((self.epoch? + *offset, *id))
    }

    fn expiry(&self, id: MessageId) -> Time {
        self.records[id].start + self.workload.experiment.timeout.0
    }

    fn release(&mut self, id: MessageId, start: Time) {
        self.records[id].start = start;
        self.started.push_back(id);
        self.released.push_back(id);
    }

    fn end(&mut self, id: MessageId, now: Time, outcome: Outcome) {
        if self.records[id].outcome != Outcome::Pending {
            return;
        }
        self.records[id].outcome = outcome;
        self.ended += 1;
        let Some(index) = self.chains.iter().position(|chain| chain.current.contains(&id)) else { return };
        let chain = &mut self.chains[index];
        chain.pending -= 1;
        if chain.pending > 0 {
            return;
        }
        let is_idle = self.workload.messages[id].phase == Phase::Idle;
        let rest = &self.workload.chains[index][chain.next_round..];
        if is_idle && (rest.is_empty() || outcome == Outcome::Failed) {
            // If one probe got nowhere on an idle network, waiting for each of the others is pointless.
            for probe in rest {
                self.records[probe.start].outcome = Outcome::Failed;
            }
            self.ended += rest.len();
            self.epoch = Some(now + SETTLE);
            for chain in &mut self.chains[1..] {
                chain.due = Some(now + SETTLE + self.workload.experiment.warmup.0);
            }
        } else if !rest.is_empty() {
            chain.due = Some(if is_idle { now + SETTLE } else { now });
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
    fn a_round_starts_when_the_last_has_finished_or_timed_out() {
        let workload = workload("timeout: 1s", "{ pattern: incast, sizes: 1KB, rounds: 3 }");
        let rounds = &workload.chains[1];
        let ledger = run(&workload, |id| (id != rounds[1].start).then_some(Duration::from_millis(7)));
        let starts =
            rounds.iter().map(|round| (ledger.records[round.end - 1].start - ledger.epoch.unwrap()).as_millis());
        assert_eq!(starts.collect::<Vec<_>>(), [0, 7, 1_007]);
        assert_eq!(ledger.records[rounds[1].start].outcome, Outcome::Failed);
    }

    #[test]
    fn a_dead_network_costs_one_idle_timeout() {
        let workload = workload("timeout: 1s", "{ pattern: fan-in, sizes: 1KB, rate: 10/s }");
        assert_eq!(run(&workload, |_| None).epoch, Some(Time::ZERO + Duration::from_secs(1) + SETTLE));
    }
}
