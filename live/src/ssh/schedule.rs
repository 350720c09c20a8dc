//! Runs the one ledger ahead of the hosts, so that the delay of SSH is in no message's latency. It has no I/O and no clock.
//!
//! A message that is due at T in the ledger starts at T + `lead` on its host, which has had its cue by then. The host
//! reports when the message ended, and the ledger is given that time, less the lead, plus one `handover`:
//!
//! ```text
//! ledger    due ─────── latency ───────┬─ handover ─► the next message is due
//!             ╲ lead                    ╲ lead          ╲ lead
//! hosts        start ───── latency ───── end             start
//! ```
//!
//! The handover is the time that a report takes to reach the ledger, and the next cue to reach its host. It is taken out
//! of every record in the end, so it shows only as a pause before a message that waits for another.

use std::collections::HashMap;
use std::time::Duration;

use homafab_base::Time;
use homafab_topology::HostId;
use homafab_workload::{Ledger, Log, Message, MessageId, Outcome, Phase, Workload};

use super::protocol::{Seen, Sighting};

/// Where no message waits for another, a long lead costs nothing, and rides out a retransmission in SSH's connection.
const OPEN_LOOP_LEAD: Duration = Duration::from_millis(500);
/// How long a report may take before its message is given up on.
const LATEST_REPORT: Duration = Duration::from_secs(1);
/// The ledger cuts a longer transfer into pieces, each of which waits for an earlier one.
const LONGEST_MESSAGE: u64 = 64 << 20;

/// Whether no message waits for another. If every message is lost, one that does is abandoned.
fn is_open_loop(workload: &Workload) -> bool {
    let mut ledger = Ledger::new(workload, Time::ZERO);
    while let Some(due) = ledger.deadline() {
        while ledger.next_due(due).is_some() {}
    }
    let log = ledger.into_log();
    let mut load = log.records.iter().filter(|record| record.phase != Phase::Idle);
    load.all(|it| it.outcome != Outcome::Abandoned && it.bytes.max(it.response.unwrap_or(0)) <= LONGEST_MESSAGE)
}

/// A workload, and how far ahead of its hosts it runs.
pub(super) struct Plan {
    /// Its timeout leaves room for the lead and the reports.
    workload: Workload,
    timeout: Duration,
    pub is_open_loop: bool,
    pub handover: Duration,
    /// That of the load. The idle probes go one after another, so theirs is always half a handover.
    pub lead: Duration,
}

impl Plan {
    pub(super) fn new(workload: &Workload, handover: Duration) -> Self {
        let (mut workload, timeout, is_open_loop) = (workload.clone(), workload.timeout, is_open_loop(workload));
        let lead = handover / 2 + if is_open_loop { OPEN_LOOP_LEAD } else { Duration::ZERO };
        workload.timeout += lead + handover + LATEST_REPORT;
        Self { workload, timeout, is_open_loop, handover, lead }
    }
}

/// A message that has had its cue, and has not ended.
struct Pending {
    message: Message,
    has_arrived: bool,
    /// The client's report of the response, if that has overtaken the server's report of the request.
    response: Option<(Time, bool)>,
}

pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    pub ledger: Ledger<'a>,
    pending: HashMap<MessageId, Pending>,
    /// The latest idle probe, until it has arrived.
    missing_probe: Option<Message>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(plan: &'a Plan, now: Time) -> Self {
        Self { plan, ledger: Ledger::new(&plan.workload, now), pending: HashMap::new(), missing_probe: None }
    }

    pub(super) fn is_load(&self) -> bool {
        self.ledger.epoch().is_some()
    }

    fn lead(&self) -> Duration {
        if self.is_load() { self.plan.lead } else { self.plan.handover / 2 }
    }

    /// An idle probe whose request never arrived, although nothing else was on the network.
    pub(super) fn lost_probe(&self) -> Option<Message> {
        self.missing_probe.filter(|_| self.is_load())
    }

    /// Hands `cue` each message that is due by `now`, with the time at which its host must start it.
    pub(super) fn advance(&mut self, now: Time, mut cue: impl FnMut(Time, Message)) {
        // The ledger does not say when a message was due, so it is stepped from one deadline to the next.
        while let Some(due) = self.ledger.deadline().filter(|due| *due <= now) {
            while let Some(message) = self.ledger.next_due(due) {
                if !self.is_load() {
                    self.missing_probe = Some(message);
                }
                self.pending.insert(message.id, Pending { message, has_arrived: false, response: None });
                cue(due + self.lead(), message);
            }
        }
    }

    /// Takes what a host has seen, with its time on our clock.
    pub(super) fn note(&mut self, host: HostId, sighting: Sighting) {
        let id = MessageId { client: HostId(sighting.client), sequence: sighting.sequence };
        let at = sighting.at + self.plan.handover - self.lead();
        let pending = self.pending.get_mut(&id);
        match sighting.what {
            Seen::Request { is_intact } => {
                self.missing_probe.take_if(|probe| probe.id == id);
                self.ledger.delivered(at, host, id, is_intact);
                let Some(pending) = pending else { return };
                pending.has_arrived = true;
                match pending.response {
                    Some((at, is_intact)) => self.ledger.answered(at, id, is_intact),
                    None if pending.message.response.is_some() => return,
                    None => {}
                }
            }
            Seen::Response { is_intact } => match pending.filter(|pending| !pending.has_arrived) {
                Some(pending) => return pending.response = Some((at, is_intact)),
                None => self.ledger.answered(at, id, is_intact),
            },
            Seen::Failure => self.ledger.fail(at, id),
        }
        self.pending.remove(&id);
    }

    /// Closes the books. `correct` may move the end of each one-way message, which is on another clock than its start.
    pub(super) fn into_log(self, correct: impl Fn([HostId; 2], Time) -> Time) -> Log {
        let mut log = self.ledger.into_log();
        for record in log.records.iter_mut().filter(|record| record.outcome != Outcome::Abandoned) {
            let mut end = record.end - self.plan.handover;
            if record.response.is_none() {
                end = correct([record.client, record.server], end);
            }
            let expiry = record.start + self.plan.timeout;
            if end > expiry && record.outcome == Outcome::Completed {
                record.outcome = Outcome::Failed;
            }
            // An error in the clocks must not make a latency zero or less.
            record.end = end.max(record.start + Duration::from_nanos(1)).min(expiry);
        }
        log
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use homafab_workload::{Distribution, Draw, Op, Pace, Pacing, Pattern, Rank, Shape, Traffic};

    use super::*;

    const HANDOVER: Duration = Duration::from_millis(2);
    const LATENCY: Duration = Duration::from_micros(70);

    /// Three calls from h1 to h2. Either each waits for the last, or all start at once.
    #[derive(Debug)]
    struct Calls {
        is_chain: bool,
    }

    impl Pattern for Calls {
        fn shape(&self) -> Shape {
            Shape::new(Pacing::Rounds, 1, 3)
        }

        fn ranks(&self, draw: Draw) -> Vec<Rank> {
            let calls = [0, 1, 2].map(|order| Op::Send(draw.transfer(HostId(1), 9, order)));
            let program = calls.map(|call| if self.is_chain { call.blocking() } else { call.after([]) });
            vec![Rank::new(HostId(0), program.into_iter())]
        }
    }

    fn plan(is_chain: bool) -> Plan {
        let mut traffic =
            Traffic::new("calls", Arc::new(Calls { is_chain }), Distribution::fixed(9).into(), Pace::Rounds(1));
        traffic.reverse = Some(9);
        Plan::new(&Workload::new(vec![traffic], 2), HANDOVER)
    }

    /// Plays on hosts whose calls take `latency`, and whose clients report before their servers. Returns the load's starts.
    fn play(plan: &Plan, latency: Duration) -> (Vec<Time>, Log) {
        let (mut schedule, mut starts) = (Schedule::new(plan, Time::ZERO), Vec::new());
        while !schedule.ledger.is_done() {
            let mut cues = Vec::new();
            schedule.advance(schedule.ledger.deadline().unwrap(), |at, message| cues.push((at, message)));
            for (start, Message { id, server, .. }) in cues {
                if schedule.is_load() {
                    starts.push(start);
                }
                let sighting = |at, what| Sighting { at, client: id.client.0, sequence: id.sequence, what };
                schedule.note(id.client, sighting(start + latency, Seen::Response { is_intact: true }));
                schedule.note(server, sighting(start + latency / 2, Seen::Request { is_intact: true }));
            }
        }
        assert_eq!(schedule.lost_probe(), None);
        (starts, schedule.into_log(|_, end| end))
    }

    #[test]
    fn the_handover_is_between_dependent_messages_and_in_no_latency() {
        for (is_chain, gap) in [(true, LATENCY + HANDOVER), (false, Duration::ZERO)] {
            let plan = plan(is_chain);
            assert_eq!(plan.is_open_loop, !is_chain);
            let (starts, log) = play(&plan, LATENCY);
            assert_eq!([starts[1] - starts[0], starts[2] - starts[1]], [gap; 2]);
            assert_eq!(Vec::from_iter(log.records.iter().map(|record| record.latency())), [Some(LATENCY); 4]);
        }
    }

    #[test]
    fn the_experiments_own_timeout_holds() {
        let plan = plan(false);
        let (_, log) = play(&plan, plan.timeout + LATENCY);
        assert!(log.records.iter().all(|record| record.outcome == Outcome::Failed));
    }

    #[test]
    fn a_probe_that_never_arrives_is_named() {
        let plan = plan(false);
        let mut schedule = Schedule::new(&plan, Time::ZERO);
        schedule.advance(Time::ZERO + plan.workload.timeout, |_, _| {});
        assert!(schedule.lost_probe().is_some());
    }
}
