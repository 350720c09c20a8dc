//! The server: takes each Homa request to a new call or to its stream, and shuts down in good order.

mod call;
mod streams;

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use homafab_host::{Endpoint, Request};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tower_service::Service;

use self::call::{Call, Handler};
use self::streams::Streams;
use crate::status;
use crate::wire::{Frame, Kind};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Once the grace is over, how long the server still tries to tell its clients.
const PARTING: Duration = Duration::from_secs(1);

/// Serves gRPC on an [`Endpoint`], each call in a task of its own.
#[must_use]
pub struct Server {
    /// Makes the handler of one call, from a clone of the service.
    handler: Box<dyn Fn() -> Handler + Send>,
    max_calls: usize,
    grace: Duration,
}

impl Server {
    /// Takes a generated service, tonic's `Routes` of several, or either inside tower's layers.
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let handler = move || -> Handler {
            let service = service.clone();
            Box::new(|request| Box::pin(answer(service, request)))
        };
        Self { handler: Box::new(handler), max_calls: 10_000, grace: Duration::from_secs(30) }
    }

    /// The most calls in progress, over all clients. Others fail with `ResourceExhausted`. The default is 10,000.
    pub fn max_calls(self, max_calls: usize) -> Self {
        Self { max_calls, ..self }
    }

    /// How long a shutdown waits for calls in progress, before it fails them with `Unavailable`. The default is 30 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Serves until the endpoint closes. Nothing else may accept the endpoint's requests.
    pub async fn serve(self, endpoint: Endpoint) {
        self.serve_with_shutdown(endpoint, pending()).await;
    }

    /// Serves until `signal` ends. It then refuses new calls with `Unavailable`, lets those in progress finish, and
    /// closes the endpoint.
    pub async fn serve_with_shutdown(self, endpoint: Endpoint, signal: impl Future<Output = ()>) {
        let (grace, mut signal) = (self.grace, pin!(signal));
        let mut serving = Serving {
            server: self,
            local: endpoint.local_addr(),
            endpoint,
            streams: Arc::default(),
            calls: JoinSet::new(),
            is_draining: false,
            stop: watch::Sender::new(false),
        };
        loop {
            tokio::select! {
                biased;
                () = &mut signal => break,
                request = serving.endpoint.accept() => match request {
                    Ok(request) => serving.dispatch(request),
                    Err(_) => break,
                },
            }
        }

        // The endpoint stays open meanwhile, since a stream in progress needs new RPCs.
        let started = Instant::now();
        if timeout(grace, serving.drain()).await.is_err() {
            serving.stop.send_replace(true);
            let _ = timeout(PARTING, serving.drain()).await;
        }
        serving.calls.abort_all();
        serving.endpoint.close(grace.saturating_sub(started.elapsed()).max(PARTING)).await;
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("max_calls", &self.max_calls).field("grace", &self.grace).finish_non_exhaustive()
    }
}

/// Runs a service on one request. Its error becomes a status, as in tonic's own server.
async fn answer<S, B>(mut service: S, request: http::Request<Body>) -> http::Response<Body>
where
    S: Service<http::Request<Body>, Response = http::Response<B>, Error: Into<BoxError>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let to_status = |error: S::Error| Status::from_error(error.into());
    if let Err(status) = poll_fn(|context| service.poll_ready(context).map_err(to_status)).await {
        return status.into_http();
    }
    service.call(request).await.map_or_else(|error| to_status(error).into_http(), |response| response.map(Body::new))
}

struct Serving {
    server: Server,
    endpoint: Endpoint,
    local: SocketAddr,
    streams: Arc<Streams>,
    calls: JoinSet<()>,
    is_draining: bool,
    /// Tells the calls that the grace is over.
    stop: watch::Sender<bool>,
}

impl Serving {
    fn dispatch(&mut self, request: Request) {
        match Frame::parse(request.payload().clone()) {
            Ok(frame) if frame.kind == Kind::Open => self.open(request, frame),
            Ok(frame) => self.streams.deliver(request, frame),
            Err(error) => streams::refuse(request, &status::from_wire(error)),
        }
    }

    fn open(&mut self, request: Request, frame: Frame) {
        while self.calls.try_join_next().is_some() {}
        if self.is_draining {
            return streams::refuse(request, &call::shutting_down());
        }
        if self.calls.len() >= self.server.max_calls {
            let message = format!("the server has {} calls in progress, which is its limit", self.calls.len());
            return streams::refuse(request, &Status::resource_exhausted(message));
        }
        let call = Call {
            local: self.local,
            max_message: self.endpoint.max_message(),
            streams: self.streams.clone(),
            stop: self.stop.subscribe(),
        };
        self.calls.spawn(call.run((self.server.handler)(), request, frame));
    }

    /// Serves the calls in progress until none is left.
    async fn drain(&mut self) {
        self.is_draining = true;
        while !self.calls.is_empty() {
            tokio::select! {
                _ = self.calls.join_next() => {}
                Ok(request) = self.endpoint.accept() => self.dispatch(request),
            }
        }
    }
}
