//! The table of open streams, which takes each later RPC of a call to that call's task.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use homafab_host::Request;
use parking_lot::Mutex;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc};
use tonic::Status;

use crate::status;
use crate::wire::{Frame, Kind};

/// A stream belongs to the client that opened it.
type Key = (SocketAddr, u64);

/// A client has one RPC of each kind outstanding, so each of these queues has room for one.
struct Senders {
    pushes: mpsc::Sender<(Request, Frame)>,
    pulls: mpsc::Sender<(Request, Frame)>,
    holds: mpsc::Sender<(Request, Frame)>,
    cancel: Arc<Notify>,
}

pub(super) type Queue = mpsc::Receiver<(Request, Frame)>;

/// Where a stream's RPCs arrive. Dropping it takes the stream out of the table.
pub(super) struct Inbox {
    pub pushes: Queue,
    pub pulls: Queue,
    pub holds: Queue,
    pub cancel: Arc<Notify>,
    key: Key,
    streams: Arc<Streams>,
}

impl Inbox {
    pub(super) fn stream(&self) -> u64 {
        self.key.1
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let senders = self.streams.open.lock().remove(&self.key);
        drop(senders);
    }
}

pub(super) struct Streams {
    open: Mutex<HashMap<Key, Senders>>,
    next: AtomicU64,
}

impl Default for Streams {
    /// Numbers start at random, so that a server which has restarted does not take an old stream for a new one.
    fn default() -> Self {
        Self { open: Mutex::default(), next: AtomicU64::new((RandomState::new().hash_one(()) >> 1) + 1) }
    }
}

impl Streams {
    pub(super) fn add(self: &Arc<Self>, client: SocketAddr) -> Inbox {
        let key = (client, self.next.fetch_add(1, Ordering::Relaxed));
        let [(push, pushes), (pull, pulls), (hold, holds)] = [(); 3].map(|()| mpsc::channel(1));
        let cancel = Arc::new(Notify::new());
        self.open.lock().insert(key, Senders { pushes: push, pulls: pull, holds: hold, cancel: cancel.clone() });
        Inbox { pushes, pulls, holds, cancel, key, streams: self.clone() }
    }

    /// Hands a request to its stream, or refuses it. It never waits.
    pub(super) fn deliver(&self, request: Request, frame: Frame) {
        let (open, kind) = (self.open.lock(), frame.kind);
        let Some(senders) = open.get(&(request.peer(), frame.stream)) else {
            return refuse(request, &unknown_stream());
        };
        let queue = match kind {
            Kind::Push => &senders.pushes,
            Kind::Pull => &senders.pulls,
            Kind::Hold => &senders.holds,
            Kind::Cancel => {
                senders.cancel.notify_one();
                tokio::spawn(reply(request, Frame::bare(Kind::Reply, frame.stream)));
                return;
            }
            Kind::Open | Kind::Reply => {
                return refuse(request, &Status::internal(format!("a stream takes no {kind:?}")));
            }
        };
        match queue.try_send((request, frame)) {
            Ok(()) => {}
            Err(TrySendError::Closed((request, _))) => refuse(request, &unknown_stream()),
            Err(TrySendError::Full((request, _))) => {
                refuse(request, &Status::internal(format!("the stream's last {kind:?} has not been answered")));
            }
        }
    }
}

fn unknown_stream() -> Status {
    Status::unavailable("the server does not have this stream: the call has ended, or the server has restarted")
}

/// Fails a request, from a task of its own since that may wait for memory.
pub(super) fn refuse(request: Request, status: &Status) {
    tokio::spawn(request.fail(status::to_host(status)));
}

/// Answers with a frame that has no data. If that fails the client has gone, which its `Hold` will show.
pub(super) async fn reply(request: Request, frame: Frame) {
    if let Ok(message) = frame.emit(0) {
        let _ = request.respond(message).await;
    }
}
