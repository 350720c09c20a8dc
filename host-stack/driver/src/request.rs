//! A request at its server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use homafab_base::io::now;
use homafab_proto::{Code, Error, RpcId};

use crate::message::Message;
use crate::running::Running;
use crate::shared::Phase;
use crate::status::Status;
use crate::submit::submit;

/// A request that waits for its response. If it is dropped unanswered, its client gets the status `Internal`.
///
/// Linux Homa has no statuses, so a client of that kind times out in place of getting one.
pub struct Request {
    endpoint: Arc<Running>,
    rpc: RpcId,
    payload: Bytes,
    deadline: Option<Instant>,
    understands_status: bool,
    is_answered: bool,
}

impl Request {
    pub(crate) fn new(endpoint: Arc<Running>, rpc: RpcId, request: Message) -> Self {
        let deadline = request.deadline.map(|deadline| Instant::now() + (deadline - now()));
        let understands_status = request.label.is_some();
        Self { endpoint, rpc, payload: request.bytes, deadline, understands_status, is_answered: false }
    }

    /// The client.
    pub fn peer(&self) -> SocketAddr {
        SocketAddr::new(self.rpc.peer.ip().to_canonical(), self.rpc.peer.port())
    }

    /// What the client sent.
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// When the client will give up, if it has set a limit.
    ///
    /// The two clocks need not agree: it is the time that the client had left, counted from the request's first packet.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Ends when nobody waits for the response any more.
    ///
    /// That is when the client cancels, its deadline passes, it has been silent for `at_most_once_window`, or this
    /// endpoint has closed. It needs tokio's timers.
    pub async fn cancelled(&self) {
        let shared = &self.endpoint.shared;
        let watch = async {
            let watcher = shared.inspect(|state| {
                let is_wanted = state.engine.has_rpc(self.rpc) && !matches!(state.phase, Phase::Closed);
                is_wanted.then(|| Arc::clone(state.watched.entry(self.rpc).or_default()).notified_owned())
            });
            if let Some(cancellation) = watcher {
                cancellation.await;
            }
        };
        match self.deadline {
            Some(deadline) => _ = tokio::time::timeout_at(deadline.into(), watch).await,
            None => watch.await,
        }
    }

    /// Hands the response to the endpoint, which delivers it. [`close`](crate::Endpoint::close) waits for that.
    ///
    /// It waits while the memory for responses is full. Answering a client that has gone is no error.
    pub async fn respond(self, response: impl Into<Bytes>) -> Result<(), Error> {
        self.answer(Message::new(response.into(), None)).await
    }

    /// Answers with an error.
    pub async fn fail(self, status: Status) -> Result<(), Error> {
        tracing::debug!(peer = %self.peer(), id = self.id(), %status, "the request failed");
        if !self.understands_status {
            return Ok(());
        }
        let limit = self.endpoint.shared.inspect(|state| state.max_message);
        self.answer(status.into_response(limit)).await
    }

    /// The RPC's id as its client knows it, and as `homafab decode` shows it.
    pub(crate) fn id(&self) -> u64 {
        self.rpc.id ^ 1
    }

    async fn answer(mut self, response: Message) -> Result<(), Error> {
        let (shared, rpc, is_failure) = (&self.endpoint.shared, self.rpc, response.label.is_some());
        let handed = submit(
            shared,
            |state| &mut state.responders,
            response,
            |state, now, response| {
                state.engine.respond(now, rpc, response)?;
                state.requests_failed += u64::from(is_failure);
                state.watched.remove(&rpc);
                Ok(())
            },
        );
        let result = handed.await;
        match result {
            Ok(()) => self.is_answered = true,
            Err(error) => {
                self.refuse(Status::new(Code::Internal, format!("the server's response was refused: {error}")))
            }
        }
        result
    }

    fn refuse(&mut self, status: Status) {
        self.is_answered = true;
        let _ = self.endpoint.shared.update(|state, now| {
            state.watched.remove(&self.rpc);
            state.refuse(now, self.rpc, self.understands_status, status);
        });
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        self.refuse(match self.deadline {
            Some(deadline) if deadline <= Instant::now() => Error::DeadlineExceeded.into(),
            _ => Status::new(Code::Internal, "the server dropped the request without an answer"),
        });
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("peer", &self.peer()).field("length", &self.payload.len()).finish()
    }
}
