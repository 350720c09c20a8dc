//! Both ends of `perf` on the kernel's TCP, at its best: no framing, no allocation, and one call on a connection at a time.
//!
//! A connection begins with the lengths of its requests and its responses.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::MAX_BUFFERS;
use crate::failure::{Failure, Outcome};

const BACKLOG: u32 = 10_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

fn socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_nodelay(true)?;
    // BBR, the default on some systems, paces, and is much slower on a short path. CUBIC may be only for root.
    let options = SockRef::from(&socket);
    options.set_tcp_congestion(b"cubic").or_else(|_| options.set_tcp_congestion(b"reno"))?;
    Ok(socket)
}

pub(super) struct Caller {
    stream: TcpStream,
    request: Arc<[u8]>,
    response: Vec<u8>,
}

impl super::Caller for Caller {
    async fn call(&mut self) -> Result<(), String> {
        self.stream.write_all(&self.request).await.map_err(|error| error.to_string())?;
        self.stream.read_exact(&mut self.response).await.map(drop).map_err(|error| error.to_string())
    }
}

pub(super) async fn callers(server: SocketAddr, sizes: [u32; 2], concurrency: u32) -> Outcome<Vec<Caller>> {
    let connect = async || {
        let mut stream = tokio::time::timeout(CONNECT_TIMEOUT, socket(server)?.connect(server)).await??;
        stream.write_all(sizes.map(u32::to_be_bytes).as_flattened()).await?;
        Ok::<_, io::Error>(stream)
    };
    let (request, mut callers) = (Arc::<[u8]>::from(vec![7; sizes[0] as usize]), Vec::new());
    for _ in 0..concurrency {
        let stream =
            connect().await.map_err(|error| Failure::failed(format!("cannot connect to {server}: {error}")))?;
        callers.push(Caller { stream, request: Arc::clone(&request), response: vec![0; sizes[1] as usize] });
    }
    Ok(callers)
}

/// Connections take their options from it.
pub(super) fn listen(address: SocketAddr) -> Outcome<TcpListener> {
    let listen = || {
        let socket = socket(address)?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| Failure::failed(format!("cannot listen for TCP on {address}: {error}")))
}

pub(super) async fn serve(listener: TcpListener, max_message: usize) {
    let (longest, memory) = (Arc::<[u8]>::from(vec![7; max_message]), Arc::new(Semaphore::new(MAX_BUFFERS as usize)));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, Arc::clone(&longest), Arc::clone(&memory)))),
            // Most often there are too many open files, until a connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// It ends, and closes the connection, at the first error.
async fn answer(mut stream: TcpStream, longest: Arc<[u8]>, memory: Arc<Semaphore>) -> Option<()> {
    let mut length =
        async || stream.read_u32().await.ok().filter(|length| (1..=longest.len()).contains(&(*length as usize)));
    let (request, response) = (length().await?, length().await?);
    let (_permit, mut request) = (memory.try_acquire_many(request).ok()?, vec![0; request as usize]);
    loop {
        stream.read_exact(&mut request).await.ok()?;
        stream.write_all(&longest[..response as usize]).await.ok()?;
    }
}
