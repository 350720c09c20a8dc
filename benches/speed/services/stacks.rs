//! A server and a client on each stack. Every request, short or bulk, gets a short response.

#[allow(unreachable_pub)]
#[rustfmt::skip]
#[path = "../../../host-stack/grpc/examples/echo/generated.rs"]
mod generated;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use homafab_host::{Endpoint, Key};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::codegen::{BoxFuture, StdError};
use tonic::transport::Uri;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use self::generated::Note;
use self::generated::echo_client::EchoClient;
use self::generated::echo_server::{Echo, EchoServer};
use super::fabric::{CUTOFFS, RATE};
use crate::quic::{self, Congestion, Tuning};

const RESPONSE: Bytes = Bytes::from_static(&[7; 100]);
/// HTTP/2's windows, large enough that congestion control is the limit.
const WINDOW: u32 = 16 << 20;
/// One BDP plus half of the switch's buffer, as in the lab. The default of 10 BDPs would overflow that buffer.
const MAX_INCOMING: u32 = 25_000 + (128 << 10);
/// Class selector 7, which the switch gives its top level.
const TOS_CS7: u32 = 7 << 5;

/// Makes one call, and checks its response.
pub(super) type Caller = Box<dyn Fn(Bytes) -> Pin<Box<dyn Future<Output = ()> + Send>>>;

/// A rival's server has a port for each, so that they share neither a connection nor a socket's buffer. That isolates
/// them better than priorities among the streams of one connection would.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Short = 4000,
    Bulk = 4001,
}

/// Homa and quinn encrypt, and gRPC on TCP is spared that.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    Homa,
    GrpcOnHoma,
    GrpcOnTcp {
        congestion: Congestion,
        has_high_class: bool,
    },
    /// It sets each packet's whole TOS byte for ECN, and so cannot be put in a high class.
    Quinn(Congestion),
}

impl Stack {
    /// Why it cannot run here.
    pub(super) fn obstacle(self) -> Option<String> {
        let Self::GrpcOnTcp { congestion, .. } = self else { return None };
        let error = tcp_socket(congestion, false).err()?;
        Some(format!("TCP cannot use {}: {error}", kernel_name(congestion)))
    }

    /// Starts the server, in tasks of this runtime.
    pub(super) async fn serve(self, host: IpAddr) {
        let address = |class: Class| SocketAddr::new(host, class as u16);
        match self {
            Self::Homa => {
                let endpoint = homa(address(Class::Short));
                tokio::spawn(async move {
                    while let Ok(request) = endpoint.accept().await {
                        request.respond(RESPONSE).await.unwrap();
                    }
                });
            }
            Self::GrpcOnHoma => {
                tokio::spawn(homafab_grpc::Server::new(EchoServer::new(Sink)).serve(homa(address(Class::Short))));
            }
            Self::GrpcOnTcp { congestion, has_high_class } => {
                for class in [Class::Short, Class::Bulk] {
                    let socket = tcp_socket(congestion, has_high_class && class == Class::Short).unwrap();
                    socket.bind(address(class)).unwrap();
                    let incoming = TcpIncoming::from(socket.listen(16).unwrap()).with_nodelay(Some(true));
                    let server = tonic::transport::Server::builder()
                        .initial_stream_window_size(WINDOW)
                        .initial_connection_window_size(WINDOW);
                    tokio::spawn(server.serve_with_incoming(EchoServer::new(Sink), incoming));
                }
            }
            Self::Quinn(congestion) => {
                for class in [Class::Short, Class::Bulk] {
                    tokio::spawn(serve_quic(tuning(congestion).server(address(class))));
                }
            }
        }
    }

    pub(super) async fn connect(self, host: IpAddr, server: IpAddr, class: Class) -> Caller {
        let local = SocketAddr::new(host, 0);
        let [only_port, own_port] = [Class::Short, class].map(|class| SocketAddr::new(server, class as u16));
        match self {
            Self::Homa => {
                let endpoint = homa(local);
                Box::new(move |request| {
                    let endpoint = endpoint.clone();
                    Box::pin(
                        async move { assert_eq!(endpoint.invoke(only_port, request, None).await.unwrap(), RESPONSE) },
                    )
                })
            }
            Self::GrpcOnHoma => grpc_caller(homafab_grpc::Channel::new(homa(local), only_port)),
            Self::GrpcOnTcp { congestion, has_high_class } => {
                let connector =
                    Connector { server: own_port, congestion, is_high: has_high_class && class == Class::Short };
                let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{own_port}")).unwrap();
                grpc_caller(endpoint.connect_with_connector(connector).await.unwrap())
            }
            Self::Quinn(congestion) => {
                let connection = quic::connect(&tuning(congestion).client(local), own_port).await;
                Box::new(move |request| Box::pin(call_quic(connection.clone(), request)))
            }
        }
    }
}

fn homa(address: SocketAddr) -> Endpoint {
    let builder = Endpoint::udp(address).key(Key::from_secret(&[7; 32]).unwrap()).rate(RATE).workers(1);
    builder.configure(|config| (config.cutoffs, config.max_incoming) = (CUTOFFS, MAX_INCOMING)).bind().unwrap()
}

struct Sink;

#[tonic::async_trait]
impl Echo for Sink {
    type RepeatStream = Streaming<Note>;
    type ChatStream = Streaming<Note>;

    async fn say(&self, _: Request<Note>) -> Result<Response<Note>, Status> {
        Ok(Response::new(Note { data: RESPONSE, ..Note::default() }))
    }

    async fn repeat(&self, _: Request<Note>) -> Result<Response<Self::RepeatStream>, Status> {
        Err(Status::unimplemented("only unary calls are measured"))
    }

    async fn collect(&self, _: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        Err(Status::unimplemented("only unary calls are measured"))
    }

    async fn chat(&self, _: Request<Streaming<Note>>) -> Result<Response<Self::ChatStream>, Status> {
        Err(Status::unimplemented("only unary calls are measured"))
    }
}

fn grpc_caller<T>(channel: T) -> Caller
where
    T: GrpcService<Body, ResponseBody = Body, Error: Into<StdError>, Future: Send> + Clone + Send + 'static,
{
    Box::new(move |data| {
        let mut client = EchoClient::new(channel.clone());
        Box::pin(async move {
            assert_eq!(client.say(Note { data, ..Note::default() }).await.unwrap().into_inner().data, RESPONSE);
        })
    })
}

fn kernel_name(congestion: Congestion) -> &'static str {
    match congestion {
        Congestion::Cubic => "cubic",
        Congestion::Bbr => "bbr",
    }
}

/// A listener passes these options on to its connections.
fn tcp_socket(congestion: Congestion, is_high: bool) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_congestion(kernel_name(congestion).as_bytes())?;
    SockRef::from(&socket).set_tos_v4(if is_high { TOS_CS7 } else { 0 })?;
    Ok(socket)
}

#[derive(Clone, Copy)]
struct Connector {
    server: SocketAddr,
    congestion: Congestion,
    is_high: bool,
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<Self::Response, io::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self { server, congestion, is_high } = *self;
        Box::pin(async move { tcp_socket(congestion, is_high)?.connect(server).await.map(TokioIo::new) })
    }
}

fn tuning(congestion: Congestion) -> Tuning {
    Tuning { congestion, mtu: 1_500 }
}

/// Each call is one stream.
async fn serve_quic(endpoint: quinn::Endpoint) {
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(async move {
            let Ok(connection) = incoming.await else { return };
            while let Ok((mut response, mut request)) = connection.accept_bi().await {
                tokio::spawn(async move {
                    while let Ok(Some(_)) = request.read_chunk(usize::MAX, true).await {}
                    let _ = response.write_chunk(RESPONSE).await;
                });
            }
        });
    }
}

async fn call_quic(connection: quinn::Connection, payload: Bytes) {
    let (mut request, mut response) = connection.open_bi().await.unwrap();
    request.write_chunk(payload).await.unwrap();
    request.finish().unwrap();
    assert_eq!(response.read_to_end(1 << 10).await.unwrap(), RESPONSE);
}
