//! A UDP socket over IPv4 that sets and reads each datagram's TOS byte. All of the crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use socket2::{Domain, MaybeUninitSlice, MsgHdrMut, SockAddr, Socket, Type};

/// What we ask for. The kernel gives at most `net.core.rmem_max` and `net.core.wmem_max`.
const BUFFER: usize = 4 << 20;
/// The one control message that we ask for is a header and then the TOS byte.
const TOS_AT: usize = size_of::<libc::cmsghdr>();

pub(crate) struct TosSocket {
    socket: Socket,
    /// What the socket is set to send.
    tos: u8,
}

/// A datagram that has been received.
pub(crate) struct Arrival {
    pub from: SocketAddrV4,
    pub length: usize,
    pub tos: u8,
}

/// Lends bytes to a system call that takes a buffer to fill.
///
/// # Safety
///
/// Only initialised bytes may be written to the result.
unsafe fn to_fill(bytes: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: both types have the same layout, and the caller keeps the bytes initialised.
    unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) }
}

impl TosSocket {
    /// It never blocks.
    pub(crate) fn bind(address: SocketAddrV4) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_recv_tos_v4(true)?;
        socket.set_recv_buffer_size(BUFFER)?;
        socket.set_send_buffer_size(BUFFER)?;
        let explained = |error: io::Error| io::Error::new(error.kind(), format!("cannot bind UDP {address}: {error}"));
        socket.bind(&address.into()).map_err(explained)?;
        Ok(Self { socket, tos: 0 })
    }

    pub(crate) fn send(&mut self, to: SocketAddr, tos: u8, bytes: &[u8]) -> io::Result<()> {
        if tos != self.tos {
            self.socket.set_tos_v4(tos.into())?;
            self.tos = tos;
        }
        self.socket.send_to(bytes, &to.into()).map(drop)
    }

    /// Takes the next datagram, if there is one. What does not fit in the buffer is cut off.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<Arrival>> {
        let (mut from, mut control) = (SockAddr::from(SocketAddrV4::new(0.into(), 0)), [0; 2 * TOS_AT]);
        // SAFETY: only recvmsg(2) writes to them, and the bytes that it writes are initialised.
        let (buffer, control_buffer) = unsafe { (to_fill(buffer), to_fill(&mut control)) };
        let mut buffers = [MaybeUninitSlice::new(buffer)];
        let mut header = MsgHdrMut::new().with_addr(&mut from).with_buffers(&mut buffers).with_control(control_buffer);
        match self.socket.recvmsg(&mut header, 0) {
            Ok(length) => Ok(from.as_socket_ipv4().map(|from| Arrival { from, length, tos: control[TOS_AT] })),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for TosSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use nix::poll::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn each_datagram_keeps_its_dscp_and_ecn() {
        let mut socket = TosSocket::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, mut buffer) = (socket.socket.local_addr().unwrap().as_socket().unwrap(), [0; 8]);
        for tos in [0xE2, 0x23, 0] {
            socket.send(address, tos, b"abc").unwrap();
            poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], 10_000_u16).unwrap();
            let arrival = socket.receive(&mut buffer).unwrap().unwrap();
            assert_eq!((arrival.from.into(), &buffer[..arrival.length], arrival.tos), (address, &b"abc"[..], tos));
        }
        assert!(socket.receive(&mut buffer).unwrap().is_none());
    }
}
