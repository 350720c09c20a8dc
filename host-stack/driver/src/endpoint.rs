//! The tokio API: making calls, taking requests, and closing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use homafab_base::Cutoffs;
use homafab_proto::wire::Label;
use homafab_proto::{Error, Metrics, RpcId};
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::message::Message;
use crate::request::Request;
use crate::running::Running;
use crate::shared::{Phase, Shared};
use crate::status::Status;
use crate::submit::submit;

/// One Homa port, as client and server. Clones share it.
///
/// An endpoint schedules only its own messages, so give a process one, or one for each NIC. Dropping the last clone
/// closes it at once, and may lose responses that are on their way: a server should call [`close`](Self::close) first.
#[derive(Clone)]
pub struct Endpoint(Arc<Running>);

/// Cancels a call when it is dropped before its result has come.
struct Calling<'a> {
    shared: &'a Shared,
    rpc: Option<RpcId>,
}

impl Drop for Calling<'_> {
    fn drop(&mut self) {
        if let Some(rpc) = self.rpc {
            let _ = self.shared.update(|state, now| {
                state.calls.remove(&rpc.id);
                state.engine.cancel(now, rpc);
            });
        }
    }
}

impl Endpoint {
    /// `thread` is the driver of a raw endpoint.
    pub(crate) fn new(shared: Arc<Shared>, thread: Option<JoinHandle<()>>) -> Self {
        Self(Arc::new(Running::new(shared, thread)))
    }

    /// The endpoint's address and port.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// The longest request or response, in bytes. The shortest is 1.
    pub fn max_message(&self) -> usize {
        self.0.shared.inspect(|state| state.max_message)
    }

    /// Sends a request and waits for its response. The server runs it at most once.
    ///
    /// While the memory for requests is full, calls wait, and the shortest goes first. Dropping the future cancels the
    /// call, though the server may still run it. A live server may take as long as it likes. If it answers with a
    /// status, the error has its code; [`invoke`](Self::invoke) gives its text too.
    pub async fn call(&self, peer: SocketAddr, request: impl Into<Bytes>) -> Result<Bytes, Error> {
        without_text(self.exchange(peer, request.into(), None).await?)
    }

    /// A [`call`](Self::call) that is cancelled when `limit` has passed. The server is told the limit too.
    ///
    /// It needs tokio's timers.
    pub async fn call_within(
        &self,
        peer: SocketAddr,
        request: impl Into<Bytes>,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        without_text(self.exchange(peer, request.into(), Some(limit)).await?)
    }

    /// A [`call`](Self::call), with or without a timeout, whose every failure is a [`Status`].
    pub async fn invoke(
        &self,
        peer: SocketAddr,
        request: impl Into<Bytes>,
        timeout: Option<Duration>,
    ) -> Result<Bytes, Status> {
        Status::from_response(self.exchange(peer, request.into(), timeout).await?)
    }

    async fn exchange(&self, peer: SocketAddr, request: Bytes, timeout: Option<Duration>) -> Result<Message, Error> {
        let span = tracing::debug_span!("homa.call", %peer, bytes = request.len(), id = tracing::field::Empty);
        let started = timeout.map(|_| homafab_base::io::now());
        let (shared, peer) = (&*self.0.shared, self.as_engine_names(peer));
        let call = async {
            let request = Message::new(request, None);
            let submitted = submit(
                shared,
                |state| &mut state.callers,
                request,
                |state, now, mut request| {
                    // The wait for memory has used some of the time.
                    let left = timeout.zip(started).map(|(timeout, started)| timeout.saturating_sub(now - started));
                    request.label = Some(Label::request(left));
                    let rpc = state.engine.call(now, peer, request)?;
                    let (sender, response) = oneshot::channel();
                    state.calls.insert(rpc.id, sender);
                    if let Phase::Closing(in_hand) = &mut state.phase {
                        in_hand.push(rpc);
                    }
                    Ok((rpc, response))
                },
            );
            let (rpc, response) = submitted.await?;
            span.record("id", rpc.id);
            let mut calling = Calling { shared, rpc: Some(rpc) };
            let result = response.await.unwrap_or(Err(Error::Closed));
            calling.rpc = None;
            result
        };
        let call = call.instrument(span.clone());
        let result = match timeout {
            Some(timeout) => tokio::time::timeout(timeout, call).await.unwrap_or(Err(Error::DeadlineExceeded)),
            None => call.await,
        };
        result.inspect_err(|error| tracing::debug!(parent: &span, %error, "the call failed"))
    }

    /// A peer's address in the form in which its answers will come.
    fn as_engine_names(&self, peer: SocketAddr) -> SocketAddr {
        // The kernel takes "any address" for loopback.
        let host = match peer.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host.to_canonical(),
        };
        match (self.0.local.ip(), host) {
            (IpAddr::V6(Ipv6Addr::UNSPECIFIED), IpAddr::V4(v4)) => (v4.to_ipv6_mapped(), peer.port()).into(),
            _ => (host, peer.port()).into(),
        }
    }

    /// Waits for the next request. Any number of tasks may, and dropping the future loses none.
    ///
    /// It gives [`Error::Closed`] once [`close`](Self::close) has been called.
    pub async fn accept(&self) -> Result<Request, Error> {
        let shared = &self.0.shared;
        loop {
            let arrival = shared.arrivals.notified();
            let next = shared.inspect(|state| match state.phase {
                Phase::Open => Ok(state.engine.accept().map(|request| (request, state.engine.has_requests()))),
                _ => Err(Error::Closed),
            });
            if let Some(((rpc, request), has_more)) = next? {
                if has_more {
                    shared.arrivals.notify_one();
                }
                return Ok(Request::new(Arc::clone(&self.0), rpc, request));
            }
            arrival.await;
        }
    }

    /// Closes gracefully, for all clones. The port is free when this returns.
    ///
    /// Requests that have not been accepted get the status `Unavailable`, which means that they did not run. It waits
    /// until every accepted request has been answered, its client has the response, and every call has ended. What is
    /// left after `grace` is cut off. It needs tokio's timers.
    pub async fn close(&self, grace: Duration) {
        let shared = &self.0.shared;
        let _ = shared.update(|state, _| {
            if matches!(state.phase, Phase::Open) {
                state.phase = Phase::Closing(state.engine.rpcs_in_hand());
            }
        });
        shared.arrivals.notify_waiters();
        if tokio::time::timeout(grace, self.closed()).await.is_err() {
            shared.close();
            self.closed().await;
        }
    }

    /// Waits until the endpoint has let go of its port.
    pub(crate) async fn closed(&self) {
        self.0.shared.drivers.closed().await;
    }

    /// The cutoffs that this host asks its senders to use.
    pub fn cutoffs(&self) -> Cutoffs {
        self.0.shared.inspect(|state| state.engine.cutoffs())
    }

    /// Changes them. Each sender is told in answer to its next packet.
    pub fn set_cutoffs(&self, cutoffs: Cutoffs) {
        self.0.shared.inspect(|state| state.engine.set_cutoffs(cutoffs));
    }

    /// What the endpoint has done and holds.
    pub fn metrics(&self) -> Metrics {
        self.0.shared.inspect(|state| state.metrics())
    }
}

fn without_text(response: Message) -> Result<Bytes, Error> {
    response.label.and_then(Label::code).map_or(Ok(response.bytes), |code| Err(Error::Status(code)))
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.0.local).finish()
    }
}
