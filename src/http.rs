//! As much HTTP as the hosts' admin service and the metrics page need.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::commands::runtime;

const MAX_BODY: usize = 4 << 10;
const MAX_CONNECTIONS: usize = 64;
/// The longest that one exchange may take.
const DEADLINE: Duration = Duration::from_secs(4);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// A status, a content type and a body.
pub(crate) type Reply = (StatusCode, &'static str, String);

pub(crate) fn refusal(status: StatusCode, reason: impl std::fmt::Display) -> Reply {
    (status, "text/plain; charset=utf-8", format!("{reason}\n"))
}

/// Reads an address to listen on. A bare port is on loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write PORT or ADDR:PORT, as in 9560 or 10.0.0.1:9560".into())
}

async fn read_body(body: Incoming) -> Result<Bytes, Error> {
    Ok(Limited::new(body, MAX_BODY).collect().await?.to_bytes())
}

/// Answers requests on a thread of its own until the process ends, and returns its address.
pub(crate) fn serve(
    address: SocketAddr,
    handle: impl Fn(&Method, &str, &[u8]) -> Reply + Send + Sync + 'static,
) -> io::Result<SocketAddr> {
    let (runtime, handle) = (runtime()?, Arc::new(handle));
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
    let bound = listener.local_addr()?;
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let (handle, (head, body)) = (Arc::clone(&handle), request.into_parts());
        async move {
            let (status, content_type, text) = match read_body(body).await {
                Ok(body) => handle(&head.method, head.uri.path(), &body),
                Err(error) => refusal(StatusCode::PAYLOAD_TOO_LARGE, error),
            };
            Response::builder()
                .status(status)
                .header(header::CONTENT_TYPE, content_type)
                .body(Full::new(Bytes::from(text)))
        }
    });
    let accept = async move {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let mut builder = hyper::server::conn::http1::Builder::new();
            let connection = builder.keep_alive(false).serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(async move { drop((timeout(DEADLINE, connection).await, place)) });
        }
    };
    std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accept))?;
    Ok(bound)
}

/// Makes one request, and returns the body of a successful answer.
pub(crate) fn request(host: &str, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes, Error> {
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(host).await?)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, host)
            .body(Full::new(Bytes::from(body)))?;
        let response = sender.send_request(request).await?;
        match response.status() {
            StatusCode::OK => read_body(response.into_body()).await,
            status => Err(format!("it answered {status}").into()),
        }
    };
    runtime()?.block_on(async {
        timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
    })
}
