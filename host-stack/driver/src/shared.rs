//! What an endpoint's handles and its thread share.
//!
//! A task sends its first packets itself, under the lock. The thread receives, and keeps the timers.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use homafab_base::Time;
use homafab_base::io::{Poller, Waker, now};
use homafab_base::packet::PacketEngine;
use homafab_proto::{Error, Refused, RpcId};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::driver::Driver;

/// How long the thread polls before it sleeps, as Linux's `poll_usecs`.
const SPIN: Duration = Duration::from_micros(50);

pub(crate) struct State {
    pub driver: Driver<Bytes>,
    pub calls: HashMap<RpcId, oneshot::Sender<Result<Bytes, Error>>>,
    pub is_closed: bool,
    /// When the thread will wake by itself.
    wakes_at: Option<Time>,
}

/// The tasks that wait for memory to send in. They go one at a time, in order.
#[derive(Default)]
pub(crate) struct SendQueue {
    turn: tokio::sync::Mutex<()>,
    room: Notify,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    waker: Waker,
    /// Signalled when a request may be waiting.
    pub arrivals: Notify,
    pub callers: SendQueue,
    pub responders: SendQueue,
}

impl Shared {
    pub(crate) fn start(driver: Driver<Bytes>) -> io::Result<(Arc<Self>, std::thread::JoinHandle<()>)> {
        let mut poller = Poller::new(SPIN)?;
        poller.watch(&driver, 0)?;
        let shared = Arc::new(Self {
            state: Mutex::new(State { driver, calls: HashMap::new(), is_closed: false, wakes_at: None }),
            waker: poller.waker(),
            arrivals: Notify::new(),
            callers: SendQueue::default(),
            responders: SendQueue::default(),
        });
        let own = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("homa".into()).spawn(move || {
            if let Err(error) = own.run(&mut poller) {
                tracing::error!("the Homa endpoint has closed: {error}");
            }
            own.close();
        })?;
        Ok((shared, thread))
    }

    fn run(&self, poller: &mut Poller) -> io::Result<()> {
        let (mut ready, mut deadline) = (Vec::new(), None);
        loop {
            poller.wait(deadline, &mut ready)?;
            let (mut state, now) = (self.state.lock(), now());
            if state.is_closed {
                return Ok(());
            }
            if !ready.is_empty() {
                state.driver.receive(now)?;
            }
            deadline = self.flush(&mut state, now);
            state.wakes_at = deadline;
        }
    }

    /// Sends what is ready, wakes the tasks that can go on, and returns the engine's deadline.
    fn flush(&self, state: &mut State, now: Time) -> Option<Time> {
        state.driver.transmit(now);
        let engine = state.driver.engine();
        while let Some(event) = engine.poll_event() {
            if let Some(caller) = state.calls.remove(&event.rpc) {
                let _ = caller.send(event.result);
            }
        }
        if engine.has_requests() {
            self.arrivals.notify_one();
        }
        self.callers.room.notify_waiters();
        self.responders.room.notify_waiters();
        engine.next_wake()
    }

    /// Uses the state in a way that gives the engine nothing new to send.
    pub(crate) fn inspect<R>(&self, read: impl FnOnce(&mut State) -> R) -> R {
        read(&mut self.state.lock())
    }

    /// Changes the state from a task.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut State, Time) -> R) -> Result<R, Error> {
        let (mut state, now) = (self.state.lock(), now());
        if state.is_closed {
            return Err(Error::Closed);
        }
        let result = change(&mut state, now);
        self.reschedule(&mut state, now);
        Ok(result)
    }

    /// Flushes after a task's change, and wakes the thread if the engine's deadline has come forward.
    fn reschedule(&self, state: &mut State, now: Time) {
        let deadline = Time::earliest(self.flush(state, now), state.wakes_at);
        if deadline != std::mem::replace(&mut state.wakes_at, deadline) {
            self.waker.wake();
        }
    }

    /// Hands a message to the engine, and waits in line while that has no memory for it.
    pub(crate) async fn submit<R>(
        &self,
        queue: &SendQueue,
        mut message: Bytes,
        mut hand_over: impl FnMut(&mut State, Time, Bytes) -> Result<R, Refused<Bytes>>,
    ) -> Result<R, Error> {
        let _turn = queue.turn.lock().await;
        loop {
            // The wait is set up under the lock, so that no room that frees up can be missed.
            let room;
            {
                let (mut state, now) = (self.state.lock(), now());
                if state.is_closed {
                    return Err(Error::Closed);
                }
                match hand_over(&mut state, now, message) {
                    Ok(result) => {
                        self.reschedule(&mut state, now);
                        return Ok(result);
                    }
                    Err(Refused::Invalid(error)) => return Err(error),
                    Err(Refused::Full(returned)) => (message, room) = (returned, queue.room.notified()),
                }
            }
            room.await;
        }
    }

    /// Fails every call, and ends the thread.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.driver.engine().flush_acks();
        state.driver.transmit(now());
        state.is_closed = true;
        state.calls.clear();
        self.waker.wake();
        for waiters in [&self.arrivals, &self.callers.room, &self.responders.room] {
            waiters.notify_waiters();
        }
    }
}
