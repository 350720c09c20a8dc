//! The server's side of one call.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use homafab_host::Request;
use http::HeaderMap;
use tokio::sync::watch;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::TcpConnectInfo;

use super::streams::{Inbox, Queue, Streams, reply};
use crate::incoming::{self, Feed, Rest};
use crate::outgoing::Outgoing;
use crate::status;
use crate::wire::{Frame, Head, Kind, Start};

type Response = Pin<Box<dyn Future<Output = http::Response<Body>> + Send>>;
pub(super) type Handler = Box<dyn FnOnce(http::Request<Body>) -> Response + Send>;

/// How long a new stream waits for its `Hold`. Until that comes, nothing else would show that the client has gone.
const HOLD_WITHIN: Duration = Duration::from_secs(5);
/// The reply that names a stream is kept this short, so that longer messages do not delay it past [`HOLD_WITHIN`].
const FIRST_REPLY: usize = 8 << 10;

pub(super) fn shutting_down() -> Status {
    Status::unavailable("the server is shutting down")
}

fn cancelled() -> Status {
    Status::cancelled("the client has cancelled the call, or has gone")
}

pub(super) struct Call {
    pub local: SocketAddr,
    pub max_message: usize,
    pub streams: Arc<Streams>,
    pub stop: watch::Receiver<bool>,
}

impl Call {
    /// Runs the call that `open` starts. Whatever ends it early drops the handler, as tonic's own server does.
    pub(super) async fn run(mut self, handler: Handler, open: Request, first: Frame) {
        let (client, max_message) = (open.peer(), self.max_message);
        let (feed, rest) = first.trailers.is_none().then(incoming::feed).unzip();
        let response = outgoing(handler(self.request(client, first, rest)), max_message);

        if feed.is_some() {
            // More of the request is to come, and the client needs the stream's number to send it.
            let inbox = self.streams.add(client);
            reply(open, Frame::bare(Kind::Reply, inbox.stream())).await;
            return self.run_stream(inbox, feed, response).await;
        }

        let mut response = tokio::select! {
            biased;
            () = open.cancelled() => return,
            response = response => response,
            status = self.stopped() => return fail(open, &status).await,
        };
        if response.final_len().is_some_and(|length| length <= max_message) {
            let _ = send(open, &mut response, 0, max_message).await;
            return;
        }
        let inbox = self.streams.add(client);
        if send(open, &mut response, inbox.stream(), FIRST_REPLY.min(max_message)).await.is_ok() {
            self.run_stream(inbox, None, async { response }).await;
        }
    }

    fn request(&self, client: SocketAddr, mut first: Frame, rest: Option<Rest>) -> http::Request<Body> {
        let head = first.head.take();
        let mut request = http::Request::new(incoming::body(first, rest));
        // The parser lets no `Open` through without a path.
        if let Some(Head { start: Start::Path(path), headers }) = head {
            *request.uri_mut() = path.into();
            *request.headers_mut() = headers;
        }
        *request.method_mut() = http::Method::POST;
        *request.version_mut() = http::Version::HTTP_2;
        // tonic's `remote_addr` and `local_addr` look for this type, whatever the transport.
        request.extensions_mut().insert(TcpConnectInfo { local_addr: Some(self.local), remote_addr: Some(client) });
        request
    }

    async fn stopped(&mut self) -> Status {
        let _ = self.stop.wait_for(|is_stopped| *is_stopped).await;
        shutting_down()
    }

    async fn run_stream(mut self, mut inbox: Inbox, request: Option<Feed>, response: impl Future<Output = Outgoing>) {
        let (stream, max_message) = (inbox.stream(), self.max_message);
        // These outlive the futures that wait on them, so that they can be told how the call has ended.
        let (mut pull, mut hold) = (None, None);
        let pulls = async {
            let mut response = response.await;
            while !response.is_sent() {
                pull = response.read_during(inbox.pulls.recv()).await.map(|(pull, _)| pull);
                response.ready().await;
                send(pull.take().ok_or_else(cancelled)?, &mut response, stream, max_message).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = pulls => outcome,
            never = take_pushes(&mut inbox.pushes, request) => match never {},
            status = watch_client(&mut inbox.holds, &mut hold) => Err(status),
            () = inbox.cancel.notified() => Err(cancelled()),
            status = self.stopped() => Err(status),
        };
        // While the handler has not returned, the first `Pull` is still in the queue.
        let pull = pull.or_else(|| inbox.pulls.try_recv().ok().map(|(pull, _)| pull));
        drop(inbox);
        if let (Err(status), Some(pull)) = (outcome, pull) {
            fail(pull, &status).await;
        }
        if let Some(hold) = hold {
            reply(hold, Frame::bare(Kind::Reply, stream)).await;
        }
    }
}

async fn outgoing(response: Response, max_message: usize) -> Outgoing {
    let (parts, body) = response.await.into_parts();
    Outgoing::new(Head { start: Start::Status(parts.status), headers: parts.headers }, body, max_message).await
}

async fn fail(request: Request, status: &Status) {
    let _ = request.fail(status::to_host(status)).await;
}

/// Answers a request with the response's next frame, or with the reason why there is none.
async fn send(request: Request, response: &mut Outgoing, stream: u64, limit: usize) -> Result<(), Status> {
    match response.take(Kind::Reply, stream, limit) {
        Ok(message) => request.respond(message).await.map_err(|error| Status::unavailable(error.to_string())),
        Err(status) => {
            fail(request, &status).await;
            Err(status)
        }
    }
}

/// Passes the request's frames to the service. A `Push` is answered only when there is room for its frame.
async fn take_pushes(pushes: &mut Queue, request: Option<Feed>) -> Infallible {
    while let Some((push, frame)) = pushes.recv().await {
        let mut answer = Frame::bare(Kind::Reply, frame.stream);
        let is_wanted = match &request {
            Some(request) => request.send(Ok(frame)).await.is_ok(),
            None => false,
        };
        if !is_wanted {
            answer.trailers = Some(HeaderMap::new());
        }
        reply(push, answer).await;
    }
    pending().await
}

/// Ends when the client cancels or goes silent, or the call's deadline passes. Homa tells all three of the `Hold`.
async fn watch_client(holds: &mut Queue, hold: &mut Option<Request>) -> Status {
    match tokio::time::timeout(HOLD_WITHIN, holds.recv()).await {
        Ok(Some((request, _))) => {
            hold.insert(request).cancelled().await;
            cancelled()
        }
        _ => Status::unavailable(format!("the client did not take up its stream within {HOLD_WITHIN:?}")),
    }
}
