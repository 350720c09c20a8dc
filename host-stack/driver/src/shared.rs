//! What an endpoint's handles and its drivers share: one engine, under one lock.
//!
//! The lock covers only work in memory. A task hands its message to the engine and *kicks* a driver. A driver reads
//! packets, takes a turn at the engine, and sends what that gave it once the lock is free again.

use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use homafab_base::Time;
use homafab_base::io::now;
use homafab_base::packet::PacketEngine;
use homafab_proto::{Code, Error, Homa, Metrics, RpcId};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::line::Line;
use crate::message::Message;
use crate::status::Status;

pub(crate) enum Phase {
    Open,
    /// New requests are refused, and the endpoint closes when these RPCs have ended.
    Closing(Vec<RpcId>),
    Closed,
}

pub(crate) struct State {
    pub engine: Homa<Message>,
    pub phase: Phase,
    /// Where each call's result goes, by its id.
    pub calls: HashMap<u64, oneshot::Sender<Result<Message, Error>>>,
    /// The requests whose handlers want to hear of a cancellation.
    pub watched: HashMap<RpcId, Arc<Notify>>,
    /// The calls, and the responses, that wait for memory.
    pub callers: Line,
    pub responders: Line,
    pub max_message: usize,
    pub requests_failed: u64,
    requests_abandoned: u64,
    /// The drivers that have had a turn since they were last kicked. The latest is last.
    idle_drivers: Vec<Waker>,
    /// Whether a driver has been kicked, and has not yet taken its turn.
    is_kicked: bool,
}

impl State {
    pub(crate) fn metrics(&self) -> Metrics {
        let mut metrics = self.engine.metrics();
        metrics.requests_failed = self.requests_failed;
        metrics.requests_abandoned = self.requests_abandoned;
        metrics.messages_waiting = (self.callers.len() + self.responders.len()) as u64;
        metrics
    }

    /// Ends an accepted request at once: with a status if its client understands those and there is memory for one.
    pub(crate) fn refuse(&mut self, now: Time, rpc: RpcId, understands_status: bool, status: Status) {
        if !self.engine.has_rpc(rpc) {
            return;
        }
        self.requests_failed += 1;
        if !understands_status || self.engine.respond(now, rpc, status.into_response(self.max_message)).is_err() {
            self.hear_of_cancellations();
            self.engine.cancel(now, rpc);
            // That was our doing, and not the client's.
            self.engine.poll_abandoned();
        }
    }

    fn hear_of_cancellations(&mut self) {
        while let Some(rpc) = self.engine.poll_abandoned() {
            self.requests_abandoned += 1;
            if let Some(watcher) = self.watched.remove(&rpc) {
                watcher.notify_waiters();
            }
        }
    }

    /// Turns away the requests that have come since closing began. Says whether all the work from before has ended.
    fn drain(&mut self, now: Time) -> bool {
        let Phase::Closing(in_hand) = &mut self.phase else { return false };
        while in_hand.last().is_some_and(|rpc| !self.engine.has_rpc(*rpc)) {
            in_hand.pop();
        }
        let is_drained = in_hand.is_empty() && self.callers.len() == 0;
        while let Some((rpc, request)) = self.engine.accept() {
            let status = Status::new(Code::Unavailable, "the server is closing, and has not run the request");
            self.refuse(now, rpc, request.label.is_some(), status);
        }
        is_drained
    }
}

/// What a driver should do after its turn.
pub(crate) struct Next {
    /// When to come back, if nothing else happens.
    pub wake: Option<Time>,
    /// If so, it sends what it has, and ends.
    pub is_closed: bool,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Signalled when a request may be waiting.
    pub arrivals: Notify,
    /// Each driver holds a receiver, until it has let go of its socket.
    pub drivers: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn new(mut engine: Homa<Message>) -> Arc<Self> {
        // The first call makes the engine keep watch.
        engine.poll_abandoned();
        let state = State {
            max_message: engine.config().max_message as usize,
            engine,
            phase: Phase::Open,
            calls: HashMap::default(),
            watched: HashMap::default(),
            callers: Line::default(),
            responders: Line::default(),
            requests_failed: 0,
            requests_abandoned: 0,
            idle_drivers: Vec::new(),
            is_kicked: false,
        };
        Arc::new(Self { state: Mutex::new(state), arrivals: Notify::new(), drivers: watch::Sender::new(()) })
    }

    /// A driver's turn: `receive` hands packets to the engine, and `send` takes those that are ready.
    ///
    /// `driver` is woken when a task has given the engine more.
    pub(crate) fn turn(
        &self,
        driver: &Waker,
        receive: impl FnOnce(&mut Homa<Message>, Time),
        send: impl FnOnce(&mut Homa<Message>, Time),
    ) -> Next {
        let (state, now) = (&mut *self.state.lock(), now());
        state.is_kicked = false;
        if !state.idle_drivers.iter().any(|idle| idle.will_wake(driver)) {
            state.idle_drivers.push(driver.clone());
        }
        receive(&mut state.engine, now);
        if state.drain(now) {
            self.end(state);
        }
        send(&mut state.engine, now);

        while let Some(event) = state.engine.poll_event() {
            if let Some(caller) = state.calls.remove(&event.rpc.id) {
                let _ = caller.send(event.result);
            }
        }
        state.hear_of_cancellations();
        if state.engine.has_requests() {
            self.arrivals.notify_one();
        }
        state.callers.wake_first(|bytes| state.engine.has_room(true, bytes));
        state.responders.wake_first(|bytes| state.engine.has_room(false, bytes));
        let wake = match state.phase {
            // A timer may have ended the last RPC in hand, which only the next turn would notice.
            Phase::Closing(ref in_hand) if in_hand.last().is_some_and(|rpc| !state.engine.has_rpc(*rpc)) => Some(now),
            _ => state.engine.next_wake(),
        };
        Next { wake, is_closed: matches!(state.phase, Phase::Closed) }
    }

    /// Uses the state in a way that gives the engine nothing new to send.
    pub(crate) fn inspect<R>(&self, read: impl FnOnce(&mut State) -> R) -> R {
        read(&mut self.state.lock())
    }

    /// Changes the state from a task, and has a driver send what follows from that.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut State, Time) -> R) -> Result<R, Error> {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Closed) {
            return Err(Error::Closed);
        }
        let result = change(&mut state, now());
        // The one that ran last is the likeliest to be in this core's cache.
        let driver = if std::mem::replace(&mut state.is_kicked, true) { None } else { state.idle_drivers.pop() };
        drop(state);
        if let Some(driver) = driver {
            driver.wake();
        }
        Ok(result)
    }

    /// Fails every call, and ends the drivers.
    pub(crate) fn close(&self) {
        self.end(&mut self.state.lock());
    }

    fn end(&self, state: &mut State) {
        state.phase = Phase::Closed;
        state.engine.flush_acks();
        state.calls.clear();
        state.idle_drivers.drain(..).for_each(Waker::wake);
        state.callers.wake_all();
        state.responders.wake_all();
        state.watched.drain().for_each(|(_, watcher)| watcher.notify_waiters());
        self.arrivals.notify_waiters();
    }
}
