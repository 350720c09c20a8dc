//! TCP sockets with their best settings.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::Level;
use homafab_transport::Path;
use socket2::{Domain, Socket, Type};

/// `TC_PRIO_INTERACTIVE`, which takes the first band of the host's qdisc.
const INTERACTIVE: u32 = 6;

/// Whether this process may use a congestion control.
pub(crate) fn has_algorithm(name: &str) -> bool {
    Socket::new(Domain::IPV4, Type::STREAM, None).and_then(|socket| socket.set_tcp_congestion(name.as_bytes())).is_ok()
}

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub algorithm: &'static str,
    /// Enough unsent data to ride out a late wake-up, without generating whole messages at once.
    notsent_lowat: u32,
    short_level: Level,
}

impl Options {
    pub(super) fn new(algorithm: &'static str, path: &Path) -> Self {
        Self {
            algorithm,
            notsent_lowat: path.link.bytes_in(Duration::from_millis(10)).clamp(128 << 10, 1 << 30) as u32,
            short_level: Level::top_of(path.priorities),
        }
    }

    /// A socket that never blocks, bound to `local`.
    pub(super) fn socket(&self, local: SocketAddr, is_short: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(local), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_congestion(self.algorithm.as_bytes())?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(self.notsent_lowat)?;
        // Closing resets the connection, so that nothing of it outlives the run.
        socket.set_linger(Some(Duration::ZERO))?;
        if is_short {
            socket.set_tos_v4(self.short_level.tos().into())?;
            socket.set_priority(INTERACTIVE)?;
        }
        socket.bind(&local.into())?;
        Ok(socket)
    }
}

/// Sets what an accepted socket does not inherit from its listener.
pub(super) fn prepare_accepted(socket: &Socket, is_short: bool) -> io::Result<()> {
    if is_short {
        socket.set_priority(INTERACTIVE)?;
    }
    socket.set_nonblocking(true)
}
