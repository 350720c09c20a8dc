//! Serves the hosts' admin service and the metrics page within fixed limits, and calls the former.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::middleware::map_request;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const MAX_BODY: usize = 4 << 10;
const MAX_CONNECTIONS: usize = 64;
/// The longest that one exchange may take.
const DEADLINE: Duration = Duration::from_secs(4);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// An answer in plain text.
pub(crate) type Refusal = (StatusCode, String);

pub(crate) fn refusal(status: StatusCode, reason: impl std::fmt::Display) -> Refusal {
    (status, format!("{reason}\n"))
}

/// Reads an address to listen on. A bare port is on loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write PORT or ADDR:PORT, as in 9560 or 10.0.0.1:9560".into())
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Refuses a long body on any route, whether or not its handler reads it.
async fn limit_body(request: Request) -> Result<Request, Refusal> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY).await.map_err(|error| refusal(StatusCode::PAYLOAD_TOO_LARGE, error))?;
    Ok(Request::from_parts(head, body.into()))
}

/// Answers requests on a thread of its own until the process ends, and returns its address.
pub(crate) fn serve(address: SocketAddr, routes: Router) -> io::Result<SocketAddr> {
    let runtime = runtime()?;
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
    let bound = listener.local_addr()?;
    let service = TowerToHyperService::new(routes.layer(map_request(limit_body)));
    // `axum::serve` limits neither the number of connections nor how long one lasts.
    let accept = async move {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let mut builder = hyper::server::conn::http1::Builder::new();
            let connection = builder.keep_alive(false).serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(async move {
                // A client that fails or stalls is only cut off.
                let _ = timeout(DEADLINE, connection).await;
                drop(permit);
            });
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
        let request = Request::builder().method(method).uri(path).header(header::HOST, host).body(Body::from(body))?;
        let response = sender.send_request(request).await?;
        match response.status() {
            StatusCode::OK => Ok::<_, Error>(to_bytes(Body::new(response.into_body()), MAX_BODY).await?),
            status => Err(format!("it answered {status}").into()),
        }
    };
    runtime()?.block_on(async {
        timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_taken_up_to_the_limit_and_no_further() {
        let echo = Router::new().route("/", axum::routing::put(async |body: Bytes| body));
        let host = serve((Ipv4Addr::LOCALHOST, 0).into(), echo).unwrap().to_string();
        let put = |length| request(&host, Method::PUT, "/", vec![b'x'; length]);
        assert_eq!(put(MAX_BODY).unwrap().len(), MAX_BODY);
        assert_eq!(put(MAX_BODY + 1).unwrap_err().to_string(), "it answered 413 Payload Too Large");
    }
}
