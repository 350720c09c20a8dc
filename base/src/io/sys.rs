//! The system calls that have no safe wrapper. This is the crate's only `unsafe` code.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use socket2::{Domain, Socket, Type};

use super::BATCH;
use crate::BitRate;

/// What a socket may queue, if the system allows it: tens of milliseconds at 1 Gbit/s.
const SOCKET_BUFFER: libc::c_int = 8 << 20;

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_STSO: u32 = 0x1F;
const ETHTOOL_SGSO: u32 = 0x24;

fn check(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn set_option<T>(socket: &Socket, level: libc::c_int, name: libc::c_int, value: &T) -> io::Result<()> {
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes at `value`, which is a live `T`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, ptr::from_ref(value).cast(), length) }).map(drop)
}

/// Gives a packet socket deep buffers, and hides from it the frames that its host sends.
pub(super) fn tune_packet_socket(socket: &Socket) -> io::Result<()> {
    for (forced, capped) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)] {
        set_option(socket, libc::SOL_SOCKET, forced, &SOCKET_BUFFER)
            .or_else(|_| set_option(socket, libc::SOL_SOCKET, capped, &SOCKET_BUFFER))?;
    }
    set_option(socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)
}

/// Makes a packet socket receive everything that reaches an interface, for any MAC address.
pub(super) fn bind_promiscuous(socket: &Socket, index: u32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index as libc::c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes at `address`, which outlives the call.
    check(unsafe { libc::bind(socket.as_raw_fd(), ptr::from_ref(&address).cast(), length) })?;
    let membership = libc::packet_mreq {
        mr_ifindex: index as libc::c_int,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set_option(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)
}

/// How many frames found the socket's queue full since the last call.
pub(super) fn take_drops(socket: &impl AsFd) -> u64 {
    let mut stats = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let mut length = size_of_val(&stats) as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes to `stats`, for which any bytes are valid.
    unsafe { libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, (&raw mut stats).cast(), &mut length) };
    stats.tp_drops.into()
}

/// Runs `call` on up to [`BATCH`] message headers, one for each buffer.
fn with_headers<R>(buffers: impl Iterator<Item = (*mut u8, usize)>, call: impl FnOnce(&mut [libc::mmsghdr]) -> R) -> R {
    let mut vectors = [libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 }; BATCH];
    // SAFETY: all zeros is a valid `mmsghdr`: null pointers and zero lengths.
    let mut headers: [libc::mmsghdr; BATCH] = unsafe { std::mem::zeroed() };
    let mut count = 0;
    for ((vector, header), (base, length)) in vectors.iter_mut().zip(&mut headers).zip(buffers) {
        *vector = libc::iovec { iov_base: base.cast(), iov_len: length };
        header.msg_hdr.msg_iov = vector;
        header.msg_hdr.msg_iovlen = 1;
        count += 1;
    }
    call(&mut headers[..count])
}

/// Fills equal slots of `buffer` with frames, and `lengths` with their lengths before any cut.
pub(super) fn receive_batch(socket: &Socket, buffer: &mut [u8], lengths: &mut [usize; BATCH]) -> io::Result<usize> {
    let slots = buffer.chunks_exact_mut(buffer.len() / BATCH).map(|slot| (slot.as_mut_ptr(), slot.len()));
    with_headers(slots, |headers| {
        let (fd, count) = (socket.as_raw_fd(), headers.len() as libc::c_uint);
        // SAFETY: each header points at its own slot of `buffer`, which is borrowed for the call.
        let received =
            unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), count, libc::MSG_TRUNC as _, ptr::null_mut()) };
        for (length, header) in lengths.iter_mut().zip(headers) {
            *length = header.msg_len as usize;
        }
        check(received)
    })
}

/// Sends frames until one fails, and returns how many went.
pub(super) fn send_batch<'a>(socket: &Socket, frames: impl Iterator<Item = &'a [u8]>) -> io::Result<usize> {
    with_headers(frames.map(|frame| (frame.as_ptr().cast_mut(), frame.len())), |headers| {
        // SAFETY: each header points at a frame that lives for `'a`, which the kernel only reads.
        check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), headers.len() as libc::c_uint, 0) })
    })
}

/// Runs one of the ethtool commands above. Eleven words hold the largest of their structures.
fn ethtool(interface: &str, command: u32) -> io::Result<[u32; 11]> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    let mut words = [0; 11];
    words[0] = command;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (to, from) in ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *to = from as libc::c_char;
    }
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() };
    let mut request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the request points at `words`, which outlives the call and is large enough.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
    Ok(words)
}

/// Makes an interface send whole, checksummed frames, which is all that a switch can forward.
pub fn disable_offloads(interface: &str) -> io::Result<()> {
    [ETHTOOL_STSO, ETHTOOL_SGSO, ETHTOOL_STXCSUM].into_iter().try_for_each(|off| ethtool(interface, off).map(drop))
}

/// The rate that an interface reports, if it reports one.
pub fn link_rate(interface: &str) -> Option<BitRate> {
    // `struct ethtool_cmd` splits megabits per second between bytes 12 and 28.
    let words = ethtool(interface, ETHTOOL_GSET).ok()?;
    let half = |word: u32| u64::from(u16::from_ne_bytes([word.to_ne_bytes()[0], word.to_ne_bytes()[1]]));
    let mbps = half(words[7]) << 16 | half(words[3]);
    (mbps != 0 && mbps != u64::from(u32::MAX)).then(|| BitRate::from_mbps(mbps))
}

/// Has the kernel kill the command's process when the thread that starts it ends, however that ends.
pub fn end_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)).map(drop)) }
}
