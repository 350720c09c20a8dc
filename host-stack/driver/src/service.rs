//! Adapters to `tower::Service`, for both ends.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use homafab_proto::Error;
use tokio::task::JoinSet;
use tower_service::Service;

use crate::endpoint::Endpoint;

/// The most requests that [`Endpoint::serve`] has in hand. Others wait under the memory cap.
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
    /// Homa has no way to send an error, so a request on which the service fails is logged and its
    /// client times out. This returns when the endpoint closes, or the service cannot become ready.
    pub async fn serve<S>(&self, mut service: S) -> Result<(), S::Error>
    where
        S: Service<Bytes, Response = Bytes, Future: Send + 'static, Error: std::fmt::Display + 'static>,
    {
        let mut tasks = JoinSet::new();
        loop {
            while tasks.try_join_next().is_some() {}
            if tasks.len() >= MAX_SERVING {
                tasks.join_next().await;
            }
            poll_fn(|context| service.poll_ready(context)).await?;
            let Ok(request) = self.accept().await else { return Ok(()) };
            let (peer, response) = (request.peer(), service.call(request.payload().clone()));
            tasks.spawn(async move {
                let outcome = match response.await.map_err(|error| error.to_string()) {
                    Ok(response) => request.respond(response).await.map_err(|error| error.to_string()),
                    Err(error) => Err(error),
                };
                if let Err(error) = outcome {
                    tracing::warn!("a request from {peer} goes unanswered: {error}");
                }
            });
        }
    }
}
