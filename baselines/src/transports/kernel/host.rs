//! One host's TCP sockets. Nothing blocks, since one thread drives every host.
//!
//! A socket belongs to the network namespace in which it is made, and only `new` runs in the host's. So `new` makes
//! every client socket, and listens. They connect from the first `transmit` on, by when every other host listens too.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use homafab_base::Time;
use homafab_base::packet::{Batch, Packet, Payload};
use homafab_topology::Topology;
use homafab_transport::reliable::messages::{Body, Dispatcher, Framing, Outbox, Pooling, Reader};
use homafab_transport::{Event, Host, HostContext, Message, MessageId};
use nix::errno::Errno;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::Socket;

use super::options::{Options, prepare_accepted};
use super::send_queue;

/// What one connection may read or write before the others get their turn: 32 full segments.
const CHUNK: usize = 32 * 1448;
/// The most handshakes that a host has under way. A burst of SYNs could overflow a queue, and a lost one costs a second.
const MAX_HANDSHAKES: usize = 8;
/// In an epoll token: the rest is the index of a listener, and not of a connection.
const LISTENER: u64 = 1 << 63;

fn port(is_short: bool) -> u16 {
    4000 + u16::from(is_short)
}

struct Listener {
    socket: Socket,
    is_short: bool,
}

struct Connection {
    socket: Socket,
    is_connected: bool,
    outbox: Outbox,
    /// How much of the stream the kernel has taken.
    written: u64,
    watches_writes: bool,
}

struct Unconnected {
    index: usize,
    server: SocketAddr,
}

pub(super) struct KernelHost<F> {
    topology: Arc<Topology>,
    epoll: Epoll,
    listeners: Vec<Listener>,
    /// The framing numbers them alike.
    connections: Vec<Connection>,
    framing: F,
    dispatcher: Dispatcher<usize>,
    unconnected: VecDeque<Unconnected>,
    handshakes: usize,
    /// The connections that may have something to write.
    to_flush: Vec<usize>,
    /// Whether the sockets have been read since the last `transmit`. Once is all, so that no host starves the others.
    has_read: bool,
    input: Box<[u8]>,
    output: Vec<u8>,
    error: Option<io::Error>,
}

/// `None` if the call would have blocked.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

impl<F: Framing> KernelHost<F> {
    pub(super) fn new(context: &HostContext<'_>, options: Options, pooling: Pooling, framing: F) -> io::Result<Self> {
        let mut host = Self {
            topology: context.topology.clone(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            listeners: Vec::new(),
            connections: Vec::new(),
            framing,
            dispatcher: Dispatcher::new(pooling),
            unconnected: VecDeque::new(),
            handshakes: 0,
            to_flush: Vec::new(),
            has_read: false,
            input: vec![0; CHUNK].into(),
            output: Vec::new(),
            error: None,
        };
        host.dispatcher.elides = false;
        let address = context.nic().address;
        let classes: &[bool] = if pooling.short_class.is_some() { &[false, true] } else { &[false] };
        for &is_short in classes {
            let socket = options.socket(SocketAddr::new(address, port(is_short)), is_short)?;
            socket.listen(libc::SOMAXCONN)?;
            host.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER | host.listeners.len() as u64))?;
            host.listeners.push(Listener { socket, is_short });
        }
        for route in pooling.connections_for(context.flows) {
            let socket = options.socket(SocketAddr::new(address, 0), route.is_short)?;
            let index = host.add(socket, Reader::of_responses(context.id));
            host.dispatcher.add(route, |_| index);
            let server = SocketAddr::new(context.topology.nic(route.server).address, port(route.is_short));
            host.unconnected.push_back(Unconnected { index, server });
        }
        Ok(host)
    }

    fn add(&mut self, socket: Socket, reader: Reader) -> usize {
        let is_connected = !reader.is_client();
        self.connections.push(Connection {
            socket,
            is_connected,
            outbox: Outbox::default(),
            written: 0,
            watches_writes: false,
        });
        self.framing.open(reader);
        self.connections.len() - 1
    }

    fn may_connect(&self) -> bool {
        !self.unconnected.is_empty() && self.handshakes < MAX_HANDSHAKES
    }

    fn start_handshakes(&mut self) -> io::Result<()> {
        while self.may_connect()
            && let Some(Unconnected { index, server }) = self.unconnected.pop_front()
        {
            let connection = &mut self.connections[index];
            if let Err(error) = connection.socket.connect(&server.into())
                && error.raw_os_error() != Some(libc::EINPROGRESS)
            {
                return Err(io::Error::new(error.kind(), format!("cannot connect to {server}: {error}")));
            }
            // The socket becomes writable when the handshake ends.
            let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT;
            self.epoll.add(&connection.socket, EpollEvent::new(flags, index as u64))?;
            connection.watches_writes = true;
            self.handshakes += 1;
        }
        Ok(())
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        while let Some((socket, peer)) = unless_blocked(self.listeners[listener].socket.accept())? {
            // Anyone who is no host of the experiment is hung up on.
            let Some(client) = peer.as_socket().and_then(|peer| self.topology.host_at(peer.ip())) else { continue };
            prepare_accepted(&socket, self.listeners[listener].is_short)?;
            self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, self.connections.len() as u64))?;
            self.add(socket, Reader::of_requests(client));
        }
        Ok(())
    }

    fn serve_sockets(&mut self) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut events, EpollTimeout::ZERO) {
            Err(Errno::EINTR) => 0,
            result => result?,
        };
        for event in &events[..count] {
            if event.data() & LISTENER != 0 {
                self.accept((event.data() & !LISTENER) as usize)?;
                continue;
            }
            let index = event.data() as usize;
            // Anything but room to write is data or an error, such as a refused connection. Reading reports both.
            if event.events() != EpollFlags::EPOLLOUT {
                self.read(index)?;
            }
            if !std::mem::replace(&mut self.connections[index].is_connected, true) {
                self.handshakes -= 1;
            }
            self.to_flush.push(index);
        }
        Ok(())
    }

    fn read(&mut self, index: usize) -> io::Result<()> {
        let Some(count) = unless_blocked(self.connections[index].socket.read(&mut self.input))? else { return Ok(()) };
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a peer closed its TCP connection"));
        }
        let bytes = Payload::new(&self.input[..count], 0);
        self.framing.receive(index, bytes, false, |arrival| self.dispatcher.arrived(index, arrival));
        Ok(())
    }

    /// Writes up to a chunk, and has epoll report room for more while there is more.
    fn write(&mut self, index: usize) -> io::Result<()> {
        let Connection { socket, is_connected: true, outbox, written, watches_writes } = &mut self.connections[index]
        else {
            return Ok(());
        };
        let limit = *written + CHUNK as u64;
        while outbox.end() <= limit
            && let Some(record) = self.framing.next_record(index, false)
        {
            outbox.push(record);
        }
        while *written < limit
            && let Some(record_end) = outbox.first_record_end()
        {
            // After MSG_EOR, TCP adds nothing to the segment.
            let (end, flags) =
                if F::ALIGNS_RECORDS { (record_end, libc::MSG_EOR) } else { (outbox.end().min(limit), 0) };
            self.output.clear();
            outbox.read(*written..end, false, &mut self.output);
            let taken = unless_blocked(socket.send_with_flags(&self.output, flags | libc::MSG_NOSIGNAL))?;
            *written += taken.unwrap_or(0) as u64;
            outbox.release(*written);
            if *written < end {
                break;
            }
        }
        // If the outbox reached past the limit, the framing may have more.
        let has_more = *written < outbox.end() || outbox.end() > limit;
        if std::mem::replace(watches_writes, has_more) != has_more {
            let flags = if has_more { EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
            self.epoll.modify(&*socket, &mut EpollEvent::new(flags, index as u64))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.start_handshakes()?;
        let mut indexes = std::mem::take(&mut self.to_flush);
        indexes.dedup();
        for index in indexes.drain(..) {
            self.write(index)?;
        }
        self.to_flush = indexes;
        Ok(())
    }

    /// The kernel reports no acknowledgements, so it is asked when they matter: before a connection is chosen.
    fn learn_acknowledgements(&mut self, message: &Message) -> io::Result<()> {
        let mut acknowledged = Vec::new();
        for index in self.dispatcher.pool_of(message) {
            let Connection { socket, outbox, written, .. } = &mut self.connections[index];
            if outbox.awaits_acknowledgement() {
                let offset = written.saturating_sub(send_queue::unacknowledged(socket)?);
                acknowledged.extend(std::iter::from_fn(|| outbox.pop_acknowledged(offset)));
            }
        }
        for id in acknowledged {
            self.dispatcher.acknowledged(id);
        }
        Ok(())
    }

    fn queue(&mut self, index: usize, body: Body) {
        self.framing.send(index, body);
        self.to_flush.push(index);
    }

    fn keep_first_error(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }
}

impl<F: Framing> Host for KernelHost<F> {
    fn send(&mut self, _: Time, message: Message) {
        let result = self.learn_acknowledgements(&message);
        self.keep_first_error(result);
        if let Some(index) = self.dispatcher.assign(&message) {
            self.queue(index, Body::request(&message));
        } else {
            let cause =
                format!("no TCP connection was opened to {}: a message is in none of the flows", message.server);
            self.keep_first_error(Err(io::Error::other(cause)));
        }
    }

    fn respond(&mut self, _: Time, id: MessageId, bytes: Option<u32>) {
        if let Some(index) = self.dispatcher.answer(id)
            && let Some(bytes) = bytes
        {
            self.queue(index, Body::response(id, bytes));
        }
    }

    /// The kernel gets this host's packets.
    fn receive(&mut self, _: Time, _: Packet<'_>) {}

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        if !std::mem::replace(&mut self.has_read, true) {
            let result = self.serve_sockets();
            self.keep_first_error(result);
        }
        self.dispatcher.poll_event()
    }

    fn transmit(&mut self, _: Time, _: &mut Batch) {
        self.has_read = false;
        let result = self.flush();
        self.keep_first_error(result);
    }

    fn deadline(&self) -> Option<Time> {
        (self.may_connect() || !self.to_flush.is_empty() || self.dispatcher.has_events()).then_some(Time::ZERO)
    }

    fn is_ready(&self) -> bool {
        self.unconnected.is_empty() && self.handshakes == 0
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.0.as_fd())
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.error.take()
    }
}
