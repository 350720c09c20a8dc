//! The tokio API: calls and requests.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use homafab_base::Cutoffs;
use homafab_proto::{Error, Metrics, RpcId};
use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::shared::Shared;

/// One Homa port, as client and server. Clones share it, and it closes when the last is dropped.
///
/// Give a process one endpoint for each interface: an endpoint schedules only its own messages.
#[derive(Clone)]
pub struct Endpoint(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    local: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.close();
        // Waiting means that the port is free as soon as this returns.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
    }
}

/// Cancels an RPC when it is dropped, unless the RPC has moved on.
struct Pending {
    endpoint: Endpoint,
    rpc: RpcId,
    is_settled: bool,
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.is_settled {
            let _ = self.endpoint.0.shared.update(|state, now| {
                state.calls.remove(&self.rpc);
                state.driver.engine().cancel(now, self.rpc);
            });
        }
    }
}

impl Endpoint {
    pub(crate) fn start(mut driver: Driver<Bytes>) -> io::Result<Self> {
        let local = driver.engine().local_addr();
        let (shared, thread) = Shared::start(driver)?;
        Ok(Self(Arc::new(Running { shared, local, thread: Some(thread) })))
    }

    /// The endpoint's address and port.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// Sends a request and waits for its response. The server runs it at most once.
    ///
    /// It waits its turn while the memory for requests is full. Dropping the future cancels the
    /// call, though the server may still run it. A live server may take as long as it likes.
    pub async fn call(&self, peer: SocketAddr, request: impl Into<Bytes>) -> Result<Bytes, Error> {
        let shared = &self.0.shared;
        let started = shared.submit(&shared.callers, request.into(), |state, now, request| {
            let rpc = state.driver.engine().call(now, peer, request)?;
            let (sender, response) = oneshot::channel();
            state.calls.insert(rpc, sender);
            Ok((rpc, response))
        });
        let (rpc, response) = started.await?;
        let mut pending = Pending { endpoint: self.clone(), rpc, is_settled: false };
        let result = response.await.unwrap_or(Err(Error::Closed));
        pending.is_settled = true;
        result
    }

    /// A [`call`](Self::call) that is cancelled when `limit` has passed. It needs tokio's timers.
    pub async fn call_within(
        &self,
        peer: SocketAddr,
        request: impl Into<Bytes>,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        tokio::time::timeout(limit, self.call(peer, request)).await.unwrap_or(Err(Error::DeadlineExceeded))
    }

    /// Waits for the next request. Any number of tasks may, and dropping the future loses none.
    pub async fn accept(&self) -> Result<Request, Error> {
        let shared = &self.0.shared;
        loop {
            let arrival = shared.arrivals.notified();
            if let Some((rpc, payload)) = shared.update(|state, _| state.driver.engine().accept())? {
                return Ok(Request { pending: Pending { endpoint: self.clone(), rpc, is_settled: false }, payload });
            }
            arrival.await;
        }
    }

    /// The cutoffs that this host asks its senders to use.
    pub fn cutoffs(&self) -> Cutoffs {
        self.0.shared.inspect(|state| state.driver.engine().cutoffs())
    }

    /// Changes them. Each sender is told in answer to its next packet.
    pub fn set_cutoffs(&self, cutoffs: Cutoffs) {
        self.0.shared.inspect(|state| state.driver.engine().set_cutoffs(cutoffs));
    }

    /// What the endpoint has done and holds.
    pub fn metrics(&self) -> Metrics {
        self.0.shared.inspect(|state| state.driver.engine().metrics())
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.0.local).finish()
    }
}

/// A request that waits for its response. If it is dropped unanswered, its client times out.
pub struct Request {
    pending: Pending,
    payload: Bytes,
}

impl Request {
    /// The client.
    pub fn peer(&self) -> SocketAddr {
        self.pending.rpc.peer
    }

    /// What the client sent.
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// Hands the response to the endpoint, which must stay open until the client has it.
    ///
    /// It waits while the memory for responses is full. Answering a client that has gone is no error.
    pub async fn respond(mut self, response: impl Into<Bytes>) -> Result<(), Error> {
        let (shared, rpc) = (&self.pending.endpoint.0.shared, self.pending.rpc);
        let handed = shared.submit(&shared.responders, response.into(), |state, now, response| {
            state.driver.engine().respond(now, rpc, response)
        });
        handed.await?;
        self.pending.is_settled = true;
        Ok(())
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("peer", &self.peer()).field("length", &self.payload.len()).finish()
    }
}
