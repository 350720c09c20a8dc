//! The kernel's TCP connections between hosts, with their best settings.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::Level;
use homafab_base::io::Poller;
use socket2::{Domain, Socket, Type};

use super::wiring::HostSide;
use crate::apps::Route;
use crate::experiment::HostId;
use crate::{Error, Experiment, Transport};

/// What one connection may read or write before the others get their turn: 32 full segments.
pub(super) const CHUNK: usize = 32 * 1448;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// `TC_PRIO_INTERACTIVE`, which takes the first band of the host's qdisc.
const INTERACTIVE: u32 = 6;

/// One end of a connection, which a poller knows by a token.
pub(super) struct Stream {
    pub socket: Socket,
    token: usize,
    watches_writes: bool,
}

impl Stream {
    pub(super) fn watch(socket: Socket, token: usize, poller: &Poller) -> io::Result<Self> {
        poller.watch(&socket, token).map(|()| Self { socket, token, watches_writes: false })
    }

    /// Has the poller report room to write, but only while there is something to write.
    pub(super) fn want_room(&mut self, is_wanted: bool, poller: &Poller) -> io::Result<()> {
        if std::mem::replace(&mut self.watches_writes, is_wanted) != is_wanted {
            poller.watch_writes(&self.socket, self.token, is_wanted)?;
        }
        Ok(())
    }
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

pub(super) fn unless_blocked(result: io::Result<usize>) -> io::Result<usize> {
    result.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}
