//! A tokio task that drives a UDP endpoint through one of its sockets.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use homafab_base::Time;
use homafab_base::io::now;
use homafab_proto::Error;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;
use socket2::Socket;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use super::envelope::Undelivered;
use super::gate::{Failure, Gate, Output};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::sys;
use crate::shared::Shared;

/// The most that one turn sends, so that receiving and the application get theirs.
const TURN_BYTES: usize = 256 << 10;
/// The shortest sleep. The pacer's packets collect for this long, and then leave as one run.
pub(super) const TICK: Duration = Duration::from_micros(50);

pub(super) struct Worker {
    socket: AsyncFd<OwnedFd>,
    /// tokio's own timers count in milliseconds, which is too coarse to pace a link.
    timer: TimerFd,
    /// Another descriptor of it, for the runtime to watch.
    alarm: AsyncFd<OwnedFd>,
    /// When that will fire.
    armed: Option<Time>,
    /// An error also makes the next send or receive fail, at the latest that of a probe. So it needs no watching.
    may_have_errors: bool,
    shared: Arc<Shared>,
    gate: Arc<Mutex<Gate>>,
    inbox: Inbox,
    outbox: Outbox,
    /// What the gate and the kernel have found out since the last turn.
    output: Output,
    unreachable: Vec<SocketAddr>,
    path_mtus: Vec<(IpAddr, usize)>,
    /// It is dropped last, when the socket has been closed.
    _is_running: watch::Receiver<()>,
}

impl Worker {
    pub(super) fn new(socket: Socket, shared: Arc<Shared>, gate: Arc<Mutex<Gate>>) -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        Ok(Self {
            socket: sys::watch(socket.into())?,
            alarm: sys::watch(timer.as_fd().try_clone_to_owned()?)?,
            timer,
            armed: None,
            may_have_errors: false,
            _is_running: shared.drivers.subscribe(),
            shared,
            gate,
            inbox: Inbox::new(),
            outbox: Outbox::default(),
            output: Output::default(),
            unreachable: Vec::new(),
            path_mtus: Vec::new(),
        })
    }

    pub(super) async fn run(mut self) {
        if let Err(error) = poll_fn(|context| self.poll(context)).await {
            tracing::error!("the Homa endpoint has closed: {error}");
        }
    }

    /// Reads, takes a turn and sends. It is polled again for a packet, a kick or the timer.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Poll::Ready(fired) = self.alarm.poll_read_ready(context) {
            fired?.clear_ready();
        }
        if self.may_have_errors {
            self.may_have_errors = self.read_errors();
        }
        if let Poll::Ready(guard) = self.socket.poll_read_ready(context) {
            match self.inbox.read(self.socket.as_fd(), &self.gate, &mut self.output) {
                Ok(true) => {}
                Ok(false) => guard?.clear_ready(),
                Err(_) => self.may_have_errors = true,
            }
        }
        let Some(wake) = self.turn(context.waker()) else { return Poll::Ready(Ok(())) };
        if self.arm(wake)? || self.may_have_errors || self.socket.poll_read_ready(context).is_ready() {
            // Unlike a plain wake-up, this lets the runtime look at its sockets and timers first.
            let _ = pin!(tokio::task::yield_now()).poll(context);
        }
        Poll::Pending
    }

    /// Takes what ICMP, or the kernel itself, has said about our packets. Says whether there may be more.
    fn read_errors(&mut self) -> bool {
        self.inbox.read_errors(self.socket.as_fd(), |Undelivered { peer, errno, mtu }, id| {
            let error = match errno {
                libc::EMSGSIZE => return self.path_mtus.push((peer.ip(), mtu)),
                libc::ECONNREFUSED => Error::PortUnreachable,
                _ => Error::HostUnreachable,
            };
            if let Some(id) = id {
                self.output.failures.push(self.gate.lock().failure(peer, id, error));
            }
        })
    }

    /// Takes a turn at the engine, and sends. Returns when to come back, or `None` if the endpoint has closed.
    fn turn(&mut self, waker: &Waker) -> Option<Option<Time>> {
        // While the socket is full, packets stay in the engine, where a shorter message can still pass them.
        let (may_send, mut sent_at) = (self.outbox.is_empty(), Time::ZERO);
        let next = self.shared.turn(
            waker,
            |engine, now| {
                self.inbox.deliver(engine, now);
                for (host, mtu) in self.path_mtus.drain(..) {
                    engine.set_path_mtu(now, host, mtu);
                }
                for peer in self.unreachable.drain(..) {
                    engine.fail_peer(now, peer, None, Error::HostUnreachable);
                }
                for Failure { peer, id, error } in self.output.failures.drain(..) {
                    engine.fail_peer(now, peer, id, error);
                }
            },
            |engine, now| {
                sent_at = now;
                if may_send {
                    engine.send_datagrams(now, &mut self.outbox.batch, TURN_BYTES);
                }
            },
        );
        if may_send {
            self.outbox.prepare(sent_at, &self.gate, &mut self.output);
        } else {
            // They would pile up under a flood, and each is sent again if it is missed.
            self.output.steps.clear();
        }
        self.may_have_errors |= self.outbox.flush(self.socket.as_fd(), &mut self.unreachable);
        let wake = match () {
            () if !self.unreachable.is_empty() => Some(Time::ZERO),
            () if !self.outbox.is_empty() || !may_send => Some(now() + TICK),
            () => next.wake,
        };
        (!next.is_closed).then_some(wake)
    }

    /// Makes sure that the timer fires by `wake`. Says whether that time has already come.
    ///
    /// The timer is left alone if it will fire sooner, so most turns need no system call for it.
    fn arm(&mut self, wake: Option<Time>) -> io::Result<bool> {
        let (Some(wake), now) = (wake, now()) else { return Ok(false) };
        if wake <= now {
            return Ok(true);
        }
        let wake = wake.max(now + TICK);
        if self.armed.is_none_or(|armed| armed <= now || wake < armed) {
            self.timer.set(Expiration::OneShot((wake - now).into()), TimerSetTimeFlags::empty())?;
            self.armed = Some(wake);
        }
        Ok(false)
    }
}

/// Its task also ends when the runtime does. The last turn sends the acks and cancellations that peers wait for.
impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.close();
        self.turn(Waker::noop());
    }
}
