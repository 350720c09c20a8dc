//! A tokio task that drives a UDP endpoint through one of its sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::io::now;
use homafab_proto::Error;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;
use socket2::Socket;
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};
use tokio::sync::{Notify, watch};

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
    kicks: Arc<Notify>,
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
    pub(super) fn new(
        socket: Socket,
        kicks: Arc<Notify>,
        shared: Arc<Shared>,
        gate: Arc<Mutex<Gate>>,
    ) -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        Ok(Self {
            // Watching for room to write would wake the runtime for every packet that leaves.
            socket: sys::watch(socket.into(), Interest::READABLE | Interest::ERROR)?,
            alarm: sys::watch(timer.as_fd().try_clone_to_owned()?, Interest::READABLE)?,
            timer,
            armed: None,
            kicks,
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
        if let Err(error) = self.drive().await {
            tracing::error!("the Homa endpoint has closed: {error}");
        }
    }

    async fn drive(&mut self) -> io::Result<()> {
        let mut has_more_to_send = false;
        loop {
            let has_more_to_read = self.wait_and_read(has_more_to_send).await?;
            let Some(wake) = self.turn() else { return Ok(()) };
            has_more_to_send = self.arm(wake)?;
            if has_more_to_read || has_more_to_send {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Waits for a packet, a kick or the timer, unless it `is_busy`. Says whether the socket may have more.
    async fn wait_and_read(&mut self, is_busy: bool) -> io::Result<bool> {
        let mut guard = tokio::select! {
            biased;
            guard = self.socket.ready(Interest::READABLE | Interest::ERROR) => guard?,
            () = std::future::ready(()), if is_busy => return Ok(false),
            () = self.kicks.notified() => return Ok(false),
            fired = self.alarm.readable() => {
                fired?.clear_ready();
                return Ok(false);
            }
        };
        let (socket, ready) = (self.socket.as_fd(), guard.ready());
        let has_errors = ready.is_error()
            && self.inbox.read_errors(socket, |Undelivered { peer, errno, mtu }, id| {
                let error = match errno {
                    libc::EMSGSIZE => return self.path_mtus.push((peer.ip(), mtu)),
                    libc::ECONNREFUSED => Error::PortUnreachable,
                    _ => Error::HostUnreachable,
                };
                if let Some(id) = id {
                    self.output.failures.push(self.gate.lock().failure(peer, id, error));
                }
            });
        let has_packets = ready.is_readable() && self.inbox.read(socket, &self.gate, &mut self.output);
        // A batch that is not full has emptied the queue, which spares the system call that would only say so.
        let drained = |has_more, kind| if has_more { Ready::EMPTY } else { kind };
        guard.clear_ready_matching(drained(has_errors, Ready::ERROR) | drained(has_packets, Ready::READABLE));
        Ok(has_errors || has_packets)
    }

    /// Takes a turn at the engine, and sends. Returns when to come back, or `None` if the endpoint has closed.
    fn turn(&mut self) -> Option<Option<Time>> {
        // While the socket is full, packets stay in the engine, where a shorter message can still pass them.
        let (may_send, mut sent_at) = (self.outbox.is_empty(), Time::ZERO);
        let next = self.shared.turn(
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
        self.outbox.flush(self.socket.as_fd(), &mut self.unreachable);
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
        // This also kicks the next worker, which then ends too.
        self.shared.close();
        self.turn();
    }
}
