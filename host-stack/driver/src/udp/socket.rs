//! Opens an endpoint's sockets, with the options that Homa needs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use libc::{SOL_IP, SOL_IPV6, SOL_UDP};
use socket2::{Domain, Socket, Type};

use super::sys::set_option;

/// What we ask for. The kernel gives at most `net.core.rmem_max` and `net.core.wmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;
const SEND_BUFFER: usize = 1 << 20;

fn open(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    let (set, is_any) =
        (|level, name, value| set_option(socket.as_fd(), level, name, value), address.ip().is_unspecified());
    set(SOL_UDP, libc::UDP_GRO, 1)?;
    // IPv4's options also apply to an IPv6 socket's IPv4 peers. Packets are never fragmented, and ICMP is reported.
    set(SOL_IP, libc::IP_RECVTOS, 1)?;
    set(SOL_IP, libc::IP_RECVERR, 1)?;
    set(SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
    if address.is_ipv4() {
        set(SOL_IP, libc::IP_PKTINFO, is_any.into())?;
    } else {
        socket.set_only_v6(false)?;
        set(SOL_IPV6, libc::IPV6_RECVTCLASS, 1)?;
        set(SOL_IPV6, libc::IPV6_RECVERR, 1)?;
        set(SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)?;
        set(SOL_IPV6, libc::IPV6_RECVPKTINFO, is_any.into())?;
    }
    Ok(socket)
}

/// Binds `count` sockets to one port, and returns them with their address.
pub(super) fn bind(address: SocketAddr, count: usize) -> io::Result<(Vec<Socket>, SocketAddr)> {
    // The first does not share until it is bound, so that a port which another process has is an error.
    let first = open(address)?;
    first.bind(&address.into())?;
    first.set_reuse_port(count > 1)?;
    let bound = first.local_addr()?;
    let mut sockets = vec![first];
    for _ in 1..count {
        let socket = open(address)?;
        socket.set_reuse_port(true)?;
        socket.bind(&bound)?;
        sockets.push(socket);
    }
    Ok((sockets, bound.as_socket().ok_or(io::ErrorKind::InvalidData)?))
}
