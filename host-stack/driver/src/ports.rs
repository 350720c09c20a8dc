//! Which Homa ports of this host are taken.
//!
//! The kernel does not know of our ports, so each endpoint holds an abstract Unix socket named
//! after its own. Those names belong to the network namespace, and go when their process does.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use homafab_base::Time;

use crate::error::BindError;

/// The ports that Linux Homa hands out to clients.
const FIRST_EPHEMERAL: u16 = 0x8000;
/// How long another endpoint is assumed to keep its port before the kernel is asked again.
const CACHE_LIFETIME: Duration = Duration::from_millis(100);

pub(crate) struct Ports {
    address: IpAddr,
    own: u16,
    claim: UnixDatagram,
    /// Other endpoints' ports, and until when each is assumed to be taken.
    others: HashMap<u16, Time>,
}

fn name(address: IpAddr, port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("homafab/{address}/{port}"))
}

impl Ports {
    /// Takes a port, or with 0 a free one, searching from a place that `seed` picks.
    pub(crate) fn claim(address: IpAddr, port: u16, seed: u64) -> Result<Self, BindError> {
        let ephemeral = (0..FIRST_EPHEMERAL).map(|step| (seed as u16).wrapping_add(step) | FIRST_EPHEMERAL);
        let candidates = if port == 0 { ephemeral.collect() } else { vec![port] };
        for own in candidates {
            match UnixDatagram::bind_addr(&name(address, own)?) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                claim => return Ok(Self { address, own, claim: claim?, others: HashMap::new() }),
            }
        }
        Err(BindError::PortInUse(port))
    }

    pub(crate) fn own(&self) -> u16 {
        self.own
    }

    /// Whether any endpoint on this address has the port.
    pub(crate) fn is_taken(&mut self, now: Time, port: u16) -> bool {
        if port == self.own || self.others.get(&port).is_some_and(|until| now < *until) {
            return true;
        }
        // The claim's own socket asks, as it is sure to be in the right namespace. A claim that is
        // itself connected elsewhere answers "not permitted", which also shows that it is there.
        let answer = name(self.address, port).and_then(|name| self.claim.connect_addr(&name));
        let is_taken = !answer.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        if is_taken {
            self.others.insert(port, now + CACHE_LIFETIME);
        }
        is_taken
    }
}
