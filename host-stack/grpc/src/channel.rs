//! The client's side of a call.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use homafab_host::Endpoint;
use http::uri::PathAndQuery;
use tonic::Status;
use tonic::body::Body;

use crate::incoming::{self, Feed};
use crate::outgoing::Outgoing;
use crate::wire::{Frame, Head, Kind, Start};
use crate::{status, timeout};

/// gRPC calls to one server. Give it to a generated client's `new`.
///
/// There is no connection, so a channel costs nothing to make or to clone, and outlives a server's restart. Let all of
/// a process's channels share one [`Endpoint`], which then sends the shortest of their messages first.
#[derive(Clone, Debug)]
pub struct Channel {
    endpoint: Endpoint,
    server: SocketAddr,
    timeout: Option<Duration>,
}

impl Channel {
    /// A channel from this endpoint to a [`Server`](crate::Server).
    pub fn new(endpoint: Endpoint, server: SocketAddr) -> Self {
        Self { endpoint, server, timeout: None }
    }

    /// Limits how long each call may take, to the end of its streams. A request's own timeout holds if it is shorter.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    async fn send(self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let (parts, body) = request.into_parts();
        let timeout = timeout::from_headers(&parts.headers)?.into_iter().chain(self.timeout).min();
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let call = Call { endpoint: self.endpoint, server: self.server, deadline, stream: 0 };

        let path = parts.uri.into_parts().path_and_query.unwrap_or_else(|| PathAndQuery::from_static("/"));
        let (head, max_message) = (Head { start: Start::Path(path), headers: parts.headers }, call.max_message());
        let mut request = Outgoing::new(head, body, max_message).await;
        let mut first = call.exchange(request.take(Kind::Open, 0, max_message)?).await?;

        let mut rest = None;
        if first.trailers.is_none() {
            let (feed, mut frames) = incoming::feed();
            tokio::spawn(Call { stream: first.stream, ..call }.run_stream(request, feed));
            if first.head.is_none() {
                first = frames.recv().await.ok_or_else(|| Status::cancelled("the runtime is shutting down"))??;
            }
            rest = Some(frames);
        }
        let Some(Head { start: Start::Status(status), headers }) = first.head.take() else {
            return Err(Status::internal("the server's response has no head"));
        };
        let mut response = http::Response::new(incoming::body(first, rest));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        *response.version_mut() = http::Version::HTTP_2;
        Ok(response)
    }
}

impl tower_service::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Status>> + Send>>;

    /// Always ready: a call that must wait for the endpoint's memory does so in its own future.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}

struct Call {
    endpoint: Endpoint,
    server: SocketAddr,
    deadline: Option<Instant>,
    stream: u64,
}

impl Call {
    fn max_message(&self) -> usize {
        self.endpoint.max_message()
    }

    fn time_left(&self) -> Result<Option<Duration>, Status> {
        match self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(Status::deadline_exceeded("the call's deadline has passed")),
            left => Ok(left),
        }
    }

    /// One Homa RPC.
    async fn exchange(&self, message: Bytes) -> Result<Frame, Status> {
        let reply = self.endpoint.invoke(self.server, message, self.time_left()?).await;
        // At the deadline the server forgets the stream, and its word of that may come ahead of our own timer.
        let reply = reply.map_err(|status| self.time_left().err().unwrap_or_else(|| status::from_host(status)))?;
        match Frame::parse(reply).map_err(status::from_wire)? {
            frame @ Frame { kind: Kind::Reply, .. } => Ok(frame),
            Frame { kind, .. } => Err(Status::internal(format!("the server answered with {kind:?}, and not a Reply"))),
        }
    }

    fn bare(&self, kind: Kind) -> Result<Bytes, Status> {
        Ok(Frame::bare(kind, self.stream).emit(0).map_err(status::from_wire)?.into())
    }

    /// Moves the rest of both directions, until the response ends or its reader drops it.
    ///
    /// Only a `Pull` decides how the call ends. A server that has sent its last frame fails any `Push` or `Hold` that
    /// comes later, and that failure may overtake the frame.
    async fn run_stream(self, request: Outgoing, response: Feed) {
        let mut push_failure = None;
        let upstream = async {
            push_failure = Some(tokio::select! {
                never = self.hold() => match never {},
                Err(status) = self.push(request) => status,
            });
            self.cancel().await;
            pending::<Infallible>().await
        };
        let outcome = tokio::select! {
            outcome = self.pull(&response) => outcome,
            () = response.closed() => Err(Status::cancelled("the response was dropped")),
            never = upstream => match never {},
        };
        if let Err(status) = outcome {
            let _ = tokio::join!(response.send(Err(push_failure.unwrap_or(status))), self.cancel());
        }
    }

    async fn hold(&self) -> Infallible {
        if let Ok(message) = self.bare(Kind::Hold) {
            let _ = self.exchange(message).await;
        }
        pending().await
    }

    async fn push(&self, mut request: Outgoing) -> Result<(), Status> {
        while !request.is_sent() {
            request.ready().await;
            let message = request.take(Kind::Push, self.stream, self.max_message())?;
            let is_unwanted = request.read_during(self.exchange(message)).await?.trailers.is_some();
            if is_unwanted {
                break;
            }
        }
        Ok(())
    }

    async fn pull(&self, response: &Feed) -> Result<(), Status> {
        loop {
            let room = response.reserve().await.map_err(|_| Status::cancelled("the response was dropped"))?;
            let frame = self.exchange(self.bare(Kind::Pull)?).await?;
            let is_last = frame.trailers.is_some();
            room.send(Ok(frame));
            if is_last {
                return Ok(());
            }
        }
    }

    /// Dropping the `Hold` ends the stream too, but only if the server has had it by then.
    async fn cancel(&self) {
        if let Ok(message) = self.bare(Kind::Cancel) {
            let _ = self.endpoint.invoke(self.server, message, None).await;
        }
    }
}
