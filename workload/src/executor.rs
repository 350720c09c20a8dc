//! Runs the ranks' programs. It holds only the operations that have been read and have not ended.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use foldhash::{HashMap, HashSet};
use homafab_base::Time;
use homafab_topology::HostId;

use crate::log::{EntryLog, FirstToken};
use crate::program::{Instruction, Op, OpId, Program, Rank, Tag, Transfer};
use crate::servers::Servers;

/// One operation of one rank. Ranks are numbered in the order of their traffic entries, and forks follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OpRef {
    rank: u32,
    op: OpId,
}

/// A send that has come due.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Send {
    pub op: OpRef,
    pub entry: usize,
    pub client: HostId,
    pub transfer: Transfer,
    /// When it should have started, however late the caller is.
    pub due: Time,
    /// Whether something that it depends on has failed, so that it must not go.
    pub is_abandoned: bool,
}

/// An operation that has been read, and has not ended.
#[derive(Default)]
struct Open {
    /// Until it starts.
    op: Option<Op>,
    child: Option<Program>,
    /// How many of its dependencies have not ended.
    unmet: u32,
    has_failed_dependency: bool,
    dependants: Vec<OpId>,
    /// Whether it is a one-way send, which ends when another host has the message.
    ends_elsewhere: bool,
}

struct RankState {
    entry: usize,
    host: HostId,
    program: Program,
    next_op: OpId,
    blocked_on: Option<OpId>,
    /// Whether a blocking operation has failed, and with it all the rest.
    is_broken: bool,
    open: HashMap<OpId, Open>,
    failed: HashSet<OpId>,
    step_began: Option<Time>,
    /// The fork that started it, until that has ended.
    parent: Option<OpRef>,
}

impl RankState {
    fn new(entry: usize, host: HostId, program: Program) -> Self {
        Self {
            entry,
            host,
            program,
            next_op: 0,
            blocked_on: None,
            is_broken: false,
            open: HashMap::default(),
            failed: HashSet::default(),
            step_began: None,
            parent: None,
        }
    }
}

/// Where sends meet their receive, or ranks meet at a barrier.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    entry: usize,
    /// `None` for a barrier.
    host: Option<HostId>,
    tag: Tag,
}

#[derive(Default)]
struct Meeting {
    arrived: u32,
    has_failure: bool,
    /// Each with the number of arrivals that it waits for.
    waiting: VecDeque<(OpRef, u32)>,
}

/// An operation's end. Those at one instant are taken in the order of their ranks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ending {
    at: Time,
    op: OpRef,
    has_failed: bool,
}

#[derive(Default)]
pub(crate) struct Executor {
    /// The start of the warm-up.
    epoch: Time,
    servers: Servers,
    ranks: Vec<RankState>,
    /// The places in `ranks` whose programs have ended, for forks to use again.
    vacant: Vec<u32>,
    /// When each stream of each entry and host will have done all that it has been asked to.
    streams: HashMap<(usize, HostId, u32), Time>,
    endings: BinaryHeap<Reverse<Ending>>,
    meetings: HashMap<Place, Meeting>,
    sends: VecDeque<Send>,
    open_ops: usize,
    /// Hosts whose programs have waited for something that happens at another host. See [`Executor::disturbances`].
    coupled: BTreeSet<HostId>,
    /// One for each traffic entry.
    pub logs: Vec<EntryLog>,
}

impl Executor {
    /// Starts each traffic entry's ranks.
    pub(crate) fn new(entries: Vec<Vec<Rank>>, servers: Servers, epoch: Time) -> Self {
        let mut this = Self { epoch, servers, logs: vec![EntryLog::default(); entries.len()], ..Self::default() };
        for (entry, ranks) in entries.into_iter().enumerate() {
            for Rank { host, program } in ranks {
                // Nothing is read before the epoch.
                let program = Box::new(std::iter::once(Op::Join.blocking()).chain(program));
                this.ranks.push(RankState { next_op: OpId::MAX, ..RankState::new(entry, host, program) });
                this.read_program(this.ranks.len() as u32 - 1, epoch);
            }
        }
        this
    }

    /// Takes the next send that is due by `now`. The caller must [`end_send`](Self::end_send) it, abandoned or not.
    pub(crate) fn next_send(&mut self, now: Time) -> Option<Send> {
        while self.sends.is_empty() && self.deadline().is_some_and(|due| due <= now) {
            let Reverse(ending) = self.endings.pop()?;
            self.finish(ending);
        }
        self.sends.pop_front()
    }

    /// A message has arrived or failed. `server` and `tag` are those of its transfer.
    pub(crate) fn end_send(&mut self, now: Time, op: OpRef, server: HostId, tag: Option<Tag>, has_failed: bool) {
        self.endings.push(Reverse(Ending { at: now, op, has_failed }));
        if let Some(tag) = tag {
            let place = Place { entry: self.ranks[op.rank as usize].entry, host: Some(server), tag };
            self.meet(now, place, |meeting| {
                meeting.arrived += 1;
                meeting.has_failure |= has_failed;
            });
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.endings.peek().map(|Reverse(ending)| ending.at)
    }

    /// The hosts that may start a message before `end` although nothing has reached them, each with the earliest time.
    ///
    /// Those are hosts whose timers run out, and those that are coupled to others: at a barrier, or waiting for a
    /// signal, for NVLink or for the delivery of a one-way message. Failures couple nobody, since no message starts
    /// because of one.
    pub(crate) fn disturbances(&mut self, end: Time, mut note: impl FnMut(HostId, Time)) {
        for host in &self.coupled {
            note(*host, Time::ZERO);
        }
        let mut soon = Vec::new();
        while self.deadline().is_some_and(|due| due < end) {
            soon.extend(self.endings.pop());
        }
        for Reverse(ending) in &soon {
            note(self.ranks[ending.op.rank as usize].host, ending.at);
        }
        self.endings.extend(soon);
    }

    /// Notes that a host may be given a message because of what happens at another.
    pub(crate) fn couple(&mut self, host: HostId) {
        self.coupled.insert(host);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.open_ops == 0
    }

    /// The entry and the host of a rank that has not finished.
    pub(crate) fn unfinished_rank(&self) -> Option<(usize, HostId)> {
        self.ranks.iter().find(|rank| !rank.open.is_empty()).map(|rank| (rank.entry, rank.host))
    }

    /// Reads up to the next blocking operation, and starts those that wait for nothing.
    fn read_program(&mut self, rank: u32, now: Time) {
        loop {
            let state = &mut self.ranks[rank as usize];
            if state.blocked_on.is_some() {
                return;
            }
            let Some(Instruction { op, after, blocks, child }) = state.program.next() else {
                if let Some(fork) = state.parent.take() {
                    self.endings.push(Reverse(Ending { at: now, op: fork, has_failed: state.is_broken }));
                }
                if state.open.is_empty() {
                    self.vacant.push(rank);
                }
                return;
            };
            let id = state.next_op;
            state.next_op = id.wrapping_add(1);
            state.blocked_on = blocks.then_some(id);
            let ends_elsewhere = matches!(op, Op::Send(Transfer { response: None, .. }));
            let mut open =
                Open { op: Some(op), child, has_failed_dependency: state.is_broken, ends_elsewhere, ..Open::default() };
            let mut is_coupled = (ends_elsewhere && blocks) || matches!(op, Op::Barrier { .. } | Op::Await { .. });
            let waits_for_a_message =
                matches!(op, Op::Receive { .. }) || !after.is_empty() || (blocks && matches!(op, Op::Send(_)));
            is_coupled |= waits_for_a_message && self.servers.server(state.host).is_some();
            for dependency in after {
                match state.open.get_mut(&dependency) {
                    Some(earlier) => {
                        earlier.dependants.push(id);
                        open.unmet += 1;
                        is_coupled |= earlier.ends_elsewhere;
                    }
                    None => open.has_failed_dependency |= state.failed.contains(&dependency),
                }
            }
            if is_coupled {
                self.coupled.insert(state.host);
            }
            // A message with a response counts for its server's receive only when its client has that response.
            if let Op::Send(Transfer { to, response: Some(_), tag: Some(_), .. }) = op {
                self.coupled.insert(to);
            }
            state.open.insert(id, open);
            self.open_ops += 1;
            self.start_if_ready(OpRef { rank, op: id }, now);
        }
    }

    fn start_if_ready(&mut self, op: OpRef, now: Time) {
        let state = &mut self.ranks[op.rank as usize];
        let Some(open) = state.open.get_mut(&op.op).filter(|open| open.unmet == 0) else { return };
        let (entry, host, is_abandoned) = (state.entry, state.host, open.has_failed_dependency);
        if let Some(program) = open.child.take() {
            open.op = None;
            let child = RankState { is_broken: is_abandoned, parent: Some(op), ..RankState::new(entry, host, program) };
            return self.fork(child, now);
        }
        let ends_at = match open.op.take() {
            None => return,
            Some(Op::Send(transfer)) => {
                return self.sends.push_back(Send { op, entry, client: host, transfer, due: now, is_abandoned });
            }
            // A rank that has failed still meets the others, so that they learn of it and nothing is left waiting.
            Some(Op::Receive { tag, count } | Op::Await { tag, count }) => {
                let place = Place { entry, host: Some(host), tag };
                return self.meet(now, place, |meeting| meeting.waiting.push_back((op, count)));
            }
            Some(Op::Barrier { tag, ranks }) => {
                return self.meet(now, Place { entry, host: None, tag }, |meeting| {
                    meeting.arrived += 1;
                    meeting.has_failure |= is_abandoned;
                    meeting.waiting.push_back((op, ranks));
                });
            }
            Some(Op::Signal { to, tag }) => return self.end_send(now, op, to, Some(tag), is_abandoned),
            Some(Op::FirstToken { arrived, prefilled }) => {
                let [total, on_network] = [arrived, prefilled].map(|offset| now - (self.epoch + offset));
                self.logs[entry].first_tokens.push((!is_abandoned).then_some(FirstToken { total, on_network }));
                state.step_began = Some(now);
                now
            }
            _ if is_abandoned => now,
            Some(Op::Occupy { stream, duration }) => {
                let done_by = self.streams.entry((entry, host, stream)).or_default();
                *done_by = self.logs[entry].compute(host, now.max(*done_by), duration);
                *done_by
            }
            Some(Op::SleepUntil(offset)) => now.max(self.epoch + offset),
            Some(Op::Compute(duration)) => self.logs[entry].compute(host, now, duration),
            Some(Op::Join) => now,
            Some(Op::StepBoundary) => {
                if let Some(began) = state.step_began.replace(now) {
                    self.logs[entry].step_times.push(now - began);
                }
                now
            }
        };
        self.endings.push(Reverse(Ending { at: ends_at, op, has_failed: false }));
    }

    fn fork(&mut self, child: RankState, now: Time) {
        let rank = self.vacant.pop().unwrap_or(self.ranks.len() as u32);
        match self.ranks.get_mut(rank as usize) {
            Some(vacant) => *vacant = child,
            None => self.ranks.push(child),
        }
        self.read_program(rank, now);
    }

    /// Changes a meeting, and ends the operations that it then lets go.
    fn meet(&mut self, now: Time, place: Place, change: impl FnOnce(&mut Meeting)) {
        let meeting = self.meetings.entry(place).or_default();
        change(meeting);
        while let Some(&(op, needed)) = meeting.waiting.front().filter(|(_, needed)| *needed <= meeting.arrived) {
            meeting.waiting.pop_front();
            self.endings.push(Reverse(Ending { at: now, op, has_failed: meeting.has_failure }));
            // A receive uses its messages up. A barrier lets everybody go.
            if place.host.is_some() {
                meeting.arrived -= needed;
            } else if meeting.waiting.is_empty() {
                meeting.arrived = 0;
            }
        }
        if meeting.arrived == 0 && meeting.waiting.is_empty() {
            self.meetings.remove(&place);
        }
    }

    fn finish(&mut self, Ending { at, op, has_failed }: Ending) {
        let state = &mut self.ranks[op.rank as usize];
        let Some(open) = state.open.remove(&op.op) else { return };
        self.open_ops -= 1;
        let has_failed = has_failed || open.has_failed_dependency;
        if state.blocked_on.take_if(|blocking| *blocking == op.op).is_some() {
            state.is_broken |= has_failed;
        }
        if has_failed && !state.is_broken {
            state.failed.insert(op.op);
        }
        for dependant in open.dependants {
            if let Some(waiting) = self.ranks[op.rank as usize].open.get_mut(&dependant) {
                waiting.unmet -= 1;
                waiting.has_failed_dependency |= has_failed;
            }
            self.start_if_ready(OpRef { op: dependant, ..op }, at);
        }
        self.read_program(op.rank, at);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::patterns::CollectiveJob;
    use crate::{Distribution, Pace, Site, Traffic};

    /// Runs to the end on a network that takes 10 ns for each byte, and loses messages of 13 bytes.
    fn run(mut executor: Executor, mut on_send: impl FnMut(Send)) {
        let mut in_flight = std::collections::BTreeMap::new();
        while !executor.is_done() {
            let now = Time::earliest(executor.deadline(), in_flight.keys().next().map(|(at, _)| *at)).unwrap();
            while let Some(first) = in_flight.first_entry().filter(|first| first.key().0 <= now) {
                let Send { op, transfer, is_abandoned, .. } = first.remove();
                executor.end_send(now, op, transfer.to, transfer.tag, is_abandoned || transfer.bytes == 13);
            }
            while let Some(send) = executor.next_send(now) {
                on_send(send);
                in_flight.insert((now + Duration::from_nanos(10 * send.transfer.bytes), send.op), send);
            }
        }
    }

    /// The length and the start of each message of one rank that is sent.
    fn starts(program: Vec<Instruction>) -> Vec<(u64, u64)> {
        let mut starts = Vec::new();
        run(
            Executor::new(vec![vec![Rank::new(HostId(0), program.into_iter())]], Servers::default(), Time::ZERO),
            |send| {
                if !send.is_abandoned {
                    starts.push((send.transfer.bytes, send.due.as_nanos()));
                }
            },
        );
        starts
    }

    fn send(bytes: u64) -> Op {
        Op::Send(Transfer::new(HostId(1), bytes))
    }

    #[test]
    fn an_operation_may_wait_for_several_and_several_for_it() {
        let diamond = vec![send(1).after([]), send(2).after([0]), send(5).after([0]), send(7).after([1, 2])];
        assert_eq!(starts(diamond), [(1, 0), (2, 10), (5, 10), (7, 60)]);
    }

    #[test]
    fn a_failure_stops_what_depends_on_it_and_nothing_else() {
        let pause = Op::Compute(Duration::from_nanos(500)).blocking();
        let program = vec![
            send(13).after([]),
            send(1).after([0]),
            send(2).after([1]),
            pause,
            send(3).after([0]),
            send(4).after([]),
        ];
        assert_eq!(starts(program), [(13, 0), (4, 500)]);
        assert_eq!(starts(vec![send(13).blocking(), send(1).after([])]), [(13, 0)]);
    }

    #[test]
    fn a_fork_runs_beside_its_parent_and_passes_on_a_failure() {
        let fork = |sizes: [u64; 2]| Instruction::fork(sizes.into_iter().map(|size| send(size).blocking()), []);
        let program = vec![fork([1, 2]), fork([13, 4]), send(5).after([0]), send(6).after([1])];
        assert_eq!(starts(program), [(1, 0), (13, 0), (2, 10), (5, 30)]);
    }

    #[test]
    fn memory_does_not_grow_with_the_messages_of_a_job() {
        let peak_bytes = |gpus: u32| {
            let mut job: CollectiveJob = serde_json::from_str(r#"{ "compute": "1us" }"#).unwrap();
            let pattern = job.all_reduce(&Site::flat(gpus)).unwrap();
            let traffic = Traffic::new("ring", pattern.into(), Distribution::fixed(100).into(), Pace::Rounds(2));
            let mut messages = 0;
            let measured = allocation_counter::measure(|| {
                run(Executor::new(vec![traffic.ranks(1, 0, Duration::ZERO)], Servers::default(), Time::ZERO), |_| {
                    messages += 1
                });
            });
            assert_eq!(messages, 4 * gpus * (gpus - 1));
            measured.bytes_max
        };
        // Eight times the ranks send 68 times the messages.
        assert!(peak_bytes(128) < 10 * peak_bytes(16));
    }
}
