//! The names of hosts and RPCs, as the engine holds them.
//!
//! An [`IpAddr`] is 17 unaligned bytes of two shapes, which makes it slow to copy, compare and hash. An engine speaks
//! one IP version, so inside it two words will do.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::RpcId;

/// The bits of an IP address of the engine's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    high: u64,
    low: u64,
}

impl Address {
    #[inline]
    pub(crate) fn new(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(v4) => Self { high: 0, low: v4.to_bits().into() },
            IpAddr::V6(v6) => Self { high: (v6.to_bits() >> 64) as u64, low: v6.to_bits() as u64 },
        }
    }

    pub(crate) fn low_bits(self) -> u64 {
        self.low
    }

    /// As an address of the same version as `local`.
    #[inline]
    pub(crate) fn to_ip(self, local: SocketAddr) -> IpAddr {
        match local {
            SocketAddr::V4(_) => Ipv4Addr::from_bits(self.low as u32).into(),
            SocketAddr::V6(_) => Ipv6Addr::from_bits(u128::from(self.high) << 64 | u128::from(self.low)).into(),
        }
    }
}

/// An [`RpcId`] with such an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RpcKey {
    pub id: u64,
    pub host: Address,
    pub port: u16,
}

/// Without the port, so that a table can find an RPC by its host and id alone. Those are unique.
impl Hash for RpcKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id, self.host).hash(state);
    }
}

impl RpcKey {
    #[inline]
    pub(crate) fn new(peer: SocketAddr, id: u64) -> Self {
        Self { id, host: Address::new(peer.ip()), port: peer.port() }
    }

    /// Whether this end made the call.
    pub(crate) fn is_client(&self) -> bool {
        self.id.is_multiple_of(2)
    }

    /// Its name for the application, which has no IPv6 scope or flow label.
    #[inline]
    pub(crate) fn to_id(self, local: SocketAddr) -> RpcId {
        RpcId { peer: SocketAddr::new(self.host.to_ip(local), self.port), id: self.id }
    }
}
