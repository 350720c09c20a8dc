//! The benchmark's client and server on kernel TCP, with a warm connection for each peer and no framing.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use socket2::{Domain, SockRef, Socket, Type};

use crate::hosts::{End, Load, Open, RESPONSE, SERVER, Waiting, peer_address};

pub(crate) const ENDS: [Open; 2] = [server, client];
/// How soon an end that sleeps notices that the run is over.
const PATIENCE: Duration = Duration::from_millis(50);

struct Connection {
    stream: TcpStream,
    /// How much has come of the next message.
    partial: usize,
    starts: VecDeque<Instant>,
}

struct Tcp {
    load: Load,
    /// A server's, until it has all its peers.
    listener: Option<TcpListener>,
    is_client: bool,
    connections: Vec<Connection>,
    epoll: Epoll,
    events: Vec<EpollEvent>,
    buffer: Vec<u8>,
}

fn end(load: Load, listener: Option<TcpListener>) -> Tcp {
    Tcp {
        load,
        is_client: listener.is_none(),
        listener,
        connections: Vec::new(),
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap(),
        events: vec![EpollEvent::empty(); 128],
        buffer: vec![7; 1 << 20],
    }
}

fn server(load: Load) -> Box<dyn End> {
    Box::new(end(load, Some(TcpListener::bind(SERVER).unwrap())))
}

fn client(load: Load) -> Box<dyn End> {
    let mut client = end(load, None);
    for peer in 0..load.peers {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(peer_address(peer), 0).into()).unwrap();
        socket.connect(&SERVER.into()).unwrap();
        client.add(socket.into());
    }
    Box::new(client)
}

impl Tcp {
    fn add(&mut self, stream: TcpStream) {
        stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(self.load.waiting == Waiting::Polling)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // BBR, the default on some systems, paces, and is much slower here. Only root may choose another.
        let _ = SockRef::from(&stream)
            .set_tcp_congestion(b"cubic")
            .or_else(|_| SockRef::from(&stream).set_tcp_congestion(b"reno"));
        if self.load.peers > 1 {
            self.epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, self.connections.len() as u64)).unwrap();
        }
        self.connections.push(Connection { stream, partial: 0, starts: VecDeque::new() });
    }

    fn call(&mut self, index: usize) {
        let Connection { stream, starts, .. } = &mut self.connections[index];
        while self.is_client && starts.len() < self.load.depth {
            starts.push_back(Instant::now());
            stream.write_all(&self.buffer[..self.load.request]).unwrap();
        }
    }

    fn read(&mut self, index: usize, latencies: &mut Vec<Duration>) {
        let Connection { stream, partial, starts } = &mut self.connections[index];
        *partial += match stream.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result.unwrap(),
        };
        let length = if self.is_client { RESPONSE } else { self.load.request };
        while *partial >= length {
            *partial -= length;
            match starts.pop_front() {
                Some(start) => latencies.push(start.elapsed()),
                None => stream.write_all(&self.buffer[..RESPONSE]).unwrap(),
            }
        }
        self.call(index);
    }
}

impl End for Tcp {
    fn step(&mut self, latencies: &mut Vec<Duration>) {
        if let Some(listener) = self.listener.take() {
            listener.incoming().take(self.load.peers.into()).for_each(|stream| self.add(stream.unwrap()));
        } else if self.is_client && self.connections[0].starts.is_empty() {
            (0..self.connections.len()).for_each(|index| self.call(index));
        } else if self.load.peers == 1 {
            // A lone connection is quickest with no epoll.
            self.read(0, latencies);
        } else {
            let count = self.epoll.wait(&mut self.events, PATIENCE.as_millis() as u16).unwrap();
            (0..count).for_each(|event| self.read(self.events[event].data() as usize, latencies));
        }
    }
}
