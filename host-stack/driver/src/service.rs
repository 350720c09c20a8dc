//! Adapters to `tower::Service`, for both ends.

use std::any::Any;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use homafab_proto::{Code, Error};
use tokio::task::JoinSet;
use tower_service::Service;
use tracing::{Instrument, Span};

use crate::endpoint::Endpoint;
use crate::request::Request;
use crate::status::Status;

/// The most requests that one `serve` has in hand. Others wait under the memory cap.
const MAX_SERVING: usize = 1024;

/// Calls to one peer, as a `tower::Service`. Get one from [`Endpoint::service`].
///
/// It is always ready: a call that must wait for memory does so in its own future.
#[derive(Clone, Debug)]
pub struct PeerService {
    endpoint: Endpoint,
    peer: SocketAddr,
}

impl Service<Bytes> for PeerService {
    type Response = Bytes;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Bytes, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Bytes) -> Self::Future {
        let Self { endpoint, peer } = self.clone();
        Box::pin(async move { endpoint.call(peer, request).await })
    }
}

impl Endpoint {
    /// A `tower::Service` that calls one peer.
    pub fn service(&self, peer: SocketAddr) -> PeerService {
        PeerService { endpoint: self.clone(), peer }
    }

    /// Answers requests with a `tower::Service`, up to 1,024 at once, each in a task of its own.
    ///
    /// The service's error reaches the client as a [`Status`]: itself if it is one, and otherwise as `Unknown` with its
    /// text. A request runs to its end even if its client has gone. This returns when the endpoint has closed, or the
    /// service cannot become ready.
    pub async fn serve<S>(&self, mut service: S) -> Result<(), S::Error>
    where
        S: Service<Bytes, Response = Bytes, Future: Send + 'static, Error: std::fmt::Display + 'static>,
    {
        let mut tasks = Tasks::default();
        loop {
            tasks.wait_for_room().await;
            poll_fn(|context| service.poll_ready(context)).await?;
            let Ok(request) = self.accept().await else { break };
            let response = service.call(request.payload().clone());
            tasks.spawn(span_of(&request), async move {
                let outcome = response.await.map_err(|error| status_of(&error));
                answer(request, outcome).await;
            });
        }
        tasks.finish(self).await;
        Ok(())
    }

    /// Answers requests with a function that also sees the peer and the deadline, up to 1,024 at once.
    ///
    /// Its future is dropped when the request is [cancelled](Request::cancelled). This returns when the endpoint has
    /// closed.
    pub async fn serve_with<F>(&self, mut handler: impl FnMut(&Request) -> F)
    where
        F: Future<Output = Result<Bytes, Status>> + Send + 'static,
    {
        let mut tasks = Tasks::default();
        loop {
            tasks.wait_for_room().await;
            let Ok(request) = self.accept().await else { break };
            let response = handler(&request);
            tasks.spawn(span_of(&request), async move {
                tokio::select! {
                    biased;
                    outcome = response => answer(request, outcome).await,
                    () = request.cancelled() => tracing::debug!("the request was cancelled"),
                }
            });
        }
        tasks.finish(self).await;
    }
}

/// The requests that are being served.
#[derive(Default)]
struct Tasks(JoinSet<()>);

impl Tasks {
    async fn wait_for_room(&mut self) {
        while self.0.try_join_next().is_some() {}
        if self.0.len() >= MAX_SERVING {
            self.0.join_next().await;
        }
    }

    fn spawn(&mut self, span: Span, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task.instrument(span));
    }

    /// Lets them run until the endpoint has closed.
    async fn finish(self, endpoint: &Endpoint) {
        endpoint.closed().await;
    }
}

fn span_of(request: &Request) -> Span {
    tracing::debug_span!("homa.serve", peer = %request.peer(), bytes = request.payload().len(), id = request.id())
}

fn status_of(error: &(impl std::fmt::Display + 'static)) -> Status {
    let any: &dyn Any = error;
    match (any.downcast_ref::<Status>(), any.downcast_ref::<Error>()) {
        (Some(status), _) => status.clone(),
        (_, Some(error)) => (*error).into(),
        _ => Status::new(Code::Unknown, error.to_string()),
    }
}

async fn answer(request: Request, outcome: Result<Bytes, Status>) {
    let peer = request.peer();
    let handed = match outcome {
        Ok(response) => request.respond(response).await,
        Err(status) => request.fail(status).await,
    };
    if let Err(error) = handed {
        tracing::warn!("the response to {peer} was not sent: {error}");
    }
}
