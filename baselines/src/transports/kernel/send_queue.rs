//! The one question to the kernel that no safe library asks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use nix::libc;
use socket2::Socket;

/// How many of the bytes written to a TCP socket the peer has not acknowledged: `SIOCOUTQ` in tcp(7).
pub(super) fn unacknowledged(socket: &Socket) -> io::Result<u64> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one int. Linux defines SIOCOUTQ as TIOCOUTQ.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(bytes.max(0) as u64)
}
