//! Hears from the kernel when an interface appears, changes or goes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage::{self, DelLink, NewLink};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

use super::LinkState;

/// A subscription to the interfaces of one network namespace. Nothing blocks: wait on the descriptor.
#[doc(hidden)]
pub struct LinkEvents(Socket);

impl LinkEvents {
    /// Subscribes in this thread's namespace.
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Takes the next event, which names the interface that has changed.
    ///
    /// An error means that events were missed, as when they come faster than they are read. Any interface may have changed.
    pub fn take(&mut self) -> io::Result<Option<LinkState>> {
        let datagram = match self.0.recv_from_full() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            received => received?.0,
        };
        match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&datagram).map_err(io::Error::other)?.payload {
            NetlinkPayload::InnerMessage(NewLink(link) | DelLink(link)) => Ok(Some(LinkState::of(link))),
            _ => Err(io::Error::other("the kernel sent something other than an interface")),
        }
    }
}

impl AsFd for LinkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
