//! Every host's kernel TCP, on one thread.
//!
//! Both ends know which message comes next on a connection, so TCP carries no framing at all.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::io::{Drops, Poller, now};
use homafab_base::{Level, Time};
use socket2::{Domain, Socket, Type};

use super::race::Hosts;
use super::wiring::HostSide;
use crate::apps::{Route, Routes};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::MessageId;
use crate::{Error, Experiment, Transport, Workload, payload};

/// What one connection may read or write before the others get their turn: 32 full segments.
pub(super) const CHUNK: usize = 32 * 1448;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// `TC_PRIO_INTERACTIVE`, which takes the first band of the host's qdisc.
const INTERACTIVE: u32 = 6;

/// A request or a response, as one end sees it.
#[derive(Clone, Copy)]
struct Transfer {
    id: MessageId,
    key: u64,
    length: usize,
    done: usize,
    is_intact: bool,
}

/// One end of a connection. A client's has an even index, and its server's the next.
struct End {
    socket: Socket,
    outbox: VecDeque<Transfer>,
    inbox: VecDeque<Transfer>,
    watches_writes: bool,
}

pub(super) struct TcpHosts {
    ends: Vec<End>,
    routes: Routes,
    buffer: Vec<u8>,
}

fn algorithm(transport: Transport) -> &'static str {
    match transport {
        Transport::TcpBbr => "bbr",
        Transport::Dctcp => "dctcp",
        Transport::Iwarp if require(Transport::Dctcp).is_ok() => "dctcp",
        _ => "cubic",
    }
}

/// Fails for a TCP variant that the kernel cannot run.
pub(super) fn require(transport: Transport) -> Result<(), Error> {
    if !transport.is_over_tcp() {
        return Ok(());
    }
    let name = algorithm(transport);
    let tried =
        Socket::new(Domain::IPV4, Type::STREAM, None).and_then(|socket| socket.set_tcp_congestion(name.as_bytes()));
    tried.map_err(|_| {
        Error::Unavailable(format!("the kernel has not loaded {name}; `sudo modprobe tcp_{name}` loads it"))
    })
}

/// Opens one connection, and returns the client's end and the server's. The fabric must be forwarding.
pub(super) fn connect(
    sides: &[HostSide],
    experiment: &Experiment,
    transport: Transport,
    route: Route,
) -> io::Result<[Socket; 2]> {
    // Enough unsent data to ride out a late wake-up, without generating whole messages at once.
    let unsent = experiment.topology.link.bytes_in(Duration::from_millis(10)).clamp(128 << 10, 1 << 30) as u32;
    let socket = |host: HostId| {
        let socket = sides[host.index()].namespace.run(|| Socket::new(Domain::IPV4, Type::STREAM, None))?;
        socket.set_tcp_congestion(algorithm(transport).as_bytes())?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(unsent)?;
        // Closing resets the connection, so that nothing of it outlives the run.
        socket.set_linger(Some(Duration::ZERO))?;
        if route.is_urgent {
            socket.set_tos_v4(Level::top_of(experiment.priorities).tos().into())?;
            socket.set_priority(INTERACTIVE)?;
        }
        Ok::<_, io::Error>(socket)
    };
    // The accepted socket inherits the listener's settings.
    let (listener, client) = (socket(route.server)?, socket(route.client)?);
    listener.bind(&SocketAddr::new(sides[route.server.index()].address, 0).into())?;
    listener.listen(1)?;
    listener.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    client.connect_timeout(&listener.local_addr()?, CONNECT_TIMEOUT)?;
    let (server, _) = listener.accept()?;
    if route.is_urgent {
        server.set_priority(INTERACTIVE)?;
    }
    client.set_nonblocking(true).and_then(|()| server.set_nonblocking(true)).map(|()| [client, server])
}

impl TcpHosts {
    /// Opens every connection that the workload uses.
    pub(super) fn open(
        sides: &[HostSide],
        workload: &Workload,
        transport: Transport,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut hosts =
            Self { ends: Vec::new(), routes: Routes::new(&workload.experiment, transport), buffer: Vec::new() };
        for (route, _) in hosts.routes.grow_all(workload) {
            for socket in connect(sides, &workload.experiment, transport, route)? {
                poller.watch(&socket, hosts.ends.len())?;
                hosts.ends.push(End { socket, outbox: VecDeque::new(), inbox: VecDeque::new(), watches_writes: false });
            }
        }
        Ok(hosts)
    }

    fn send(&mut self, end: usize, id: MessageId, length: u32, poller: &Poller) -> io::Result<()> {
        let transfer =
            Transfer { id, key: (2 * id + end % 2) as u64, length: length as usize, done: 0, is_intact: true };
        self.ends[end].outbox.push_back(transfer);
        self.ends[end ^ 1].inbox.push_back(transfer);
        self.write(end, poller)
    }

    fn write(&mut self, index: usize, poller: &Poller) -> io::Result<()> {
        let end = &mut self.ends[index];
        self.buffer.clear();
        for transfer in &end.outbox {
            let until = transfer.length.min(transfer.done + CHUNK - self.buffer.len());
            payload::generate(transfer.key, transfer.done..until, &mut self.buffer);
            if self.buffer.len() == CHUNK {
                break;
            }
        }
        let mut written = if self.buffer.is_empty() { 0 } else { unless_blocked(end.socket.write(&self.buffer))? };
        while let Some(transfer) = end.outbox.front_mut().filter(|_| written > 0) {
            let taken = written.min(transfer.length - transfer.done);
            (transfer.done, written) = (transfer.done + taken, written - taken);
            if transfer.done == transfer.length {
                end.outbox.pop_front();
            }
        }
        if end.watches_writes == end.outbox.is_empty() {
            end.watches_writes = !end.watches_writes;
            poller.watch_writes(&end.socket, index, end.watches_writes)?;
        }
        Ok(())
    }

    fn read(&mut self, index: usize, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        self.buffer.resize(CHUNK, 0);
        let count = unless_blocked(self.ends[index].socket.read(&mut self.buffer))?;
        let (time, mut bytes, mut whole) = (now(), &self.buffer[..count], Vec::new());
        while !bytes.is_empty() {
            let inbox = &mut self.ends[index].inbox;
            let transfer = inbox.front_mut().ok_or_else(|| io::Error::other("TCP delivered bytes that nobody sent"))?;
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(transfer.length - transfer.done));
            transfer.is_intact &= payload::verify(transfer.key, transfer.done, piece);
            transfer.done += piece.len();
            if transfer.done == transfer.length {
                whole.extend(inbox.pop_front());
            }
        }
        for Transfer { id, is_intact, .. } in whole {
            if let Some(length) = self.routes.arrived(index, id, time, is_intact, ledger) {
                self.send(index, id, length, poller)?;
            }
        }
        Ok(())
    }
}

pub(super) fn unless_blocked(result: io::Result<usize>) -> io::Result<usize> {
    result.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

impl Hosts for TcpHosts {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        let message = &ledger.workload.messages[id];
        let connection = self.routes.assign(message);
        self.send(2 * connection, id, message.request, poller)
    }

    fn poll(&mut self, _: Time, ready: &[usize], ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        for end in ready {
            self.read(*end, ledger, poller)?;
            self.write(*end, poller)?;
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn close(&mut self) -> Vec<Drops> {
        self.ends.clear();
        Vec::new()
    }
}
