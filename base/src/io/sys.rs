//! The system calls that have no safe wrapper. This is the crate's only `unsafe` code.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

use super::{BATCH, offload};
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

/// Makes a packet socket receive what reaches an interface.
pub(super) fn bind(socket: &Socket, index: u32) -> io::Result<()> {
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
    check(unsafe { libc::bind(socket.as_raw_fd(), ptr::from_ref(&address).cast(), length) }).map(drop)
}

/// Whether a socket that was bound still has its interface.
pub(super) fn is_bound(socket: &Socket) -> io::Result<bool> {
    // SAFETY: all zeros is a valid `sockaddr_ll`, which holds only numbers.
    let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    let mut length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `address`, for which any bytes are valid.
    check(unsafe { libc::getsockname(socket.as_raw_fd(), (&raw mut address).cast(), &mut length) })?;
    Ok(address.sll_ifindex > 0)
}

/// Puts an [`offload`] header before each frame, in both directions. The socket must have no ring yet.
pub(super) fn describe_offloads(socket: &Socket) -> io::Result<()> {
    set_option(socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, &1)
}

/// Has an interface take frames for any MAC address, while the socket is open.
pub(super) fn set_promiscuous(socket: &Socket, index: u32) -> io::Result<()> {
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

/// Sends up to [`BATCH`] frames until one fails, and returns how many went.
pub(super) fn send_batch<'a>(socket: &Socket, frames: impl Iterator<Item = &'a [u8]>) -> io::Result<usize> {
    let mut vectors = [libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 }; BATCH];
    // SAFETY: all zeros is a valid `mmsghdr`: null pointers and zero lengths.
    let mut headers: [libc::mmsghdr; BATCH] = unsafe { std::mem::zeroed() };
    let mut count = 0;
    for ((vector, header), frame) in vectors.iter_mut().zip(&mut headers).zip(frames) {
        *vector = libc::iovec { iov_base: frame.as_ptr().cast_mut().cast(), iov_len: frame.len() };
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (vector, 1);
        count += 1;
    }
    // SAFETY: each of the first `count` headers points at a frame that lives for `'a`, which the kernel only reads.
    check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) })
}

/// Memory into which the kernel writes a packet socket's frames, so that reading them takes no system call.
pub(super) struct Ring {
    memory: *mut u8,
    slots: usize,
    next: usize,
}

/// What a [`Ring`] has of one frame.
pub(super) struct Arrival<'a> {
    pub content: Content<'a>,
    /// The outermost VLAN tag, which the kernel takes out of a frame before any socket sees it.
    pub tag: Option<[u8; 4]>,
    /// It has meaning only after [`describe_offloads`].
    pub offload: &'a [u8; offload::HEADER],
}

pub(super) enum Content<'a> {
    Whole(&'a [u8]),
    /// It is longer than a slot, and waits in the socket's own queue.
    Queued,
    /// It is longer than a slot, and that queue was full.
    Lost,
}

// SAFETY: the mapping belongs to the `Ring` alone, and not to the thread that made it.
unsafe impl Send for Ring {}

impl Ring {
    /// Room for a frame of the usual MTU, with the kernel's header.
    pub(super) const SLOT: usize = 2048;
    /// A whole number of pages on every architecture.
    const BLOCK: usize = 64 << 10;

    /// Gives a socket that is not bound yet a ring for at least that many frames.
    pub(super) fn attach(socket: &Socket, frames: usize) -> io::Result<Self> {
        let blocks = (frames * Self::SLOT).div_ceil(Self::BLOCK);
        let (length, slots) = (blocks * Self::BLOCK, blocks * Self::BLOCK / Self::SLOT);
        let request = libc::tpacket_req {
            tp_block_size: Self::BLOCK as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: Self::SLOT as u32,
            tp_frame_nr: slots as u32,
        };
        // Version 3 hands frames over a block at a time, which holds a lone frame up for a millisecond.
        set_option(
            socket,
            libc::SOL_PACKET,
            libc::PACKET_VERSION,
            &(libc::tpacket_versions::TPACKET_V2 as libc::c_int),
        )?;
        set_option(socket, libc::SOL_PACKET, libc::PACKET_COPY_THRESH, &1)?;
        set_option(socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: this makes a new mapping, where the kernel chooses.
        match unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, socket.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            memory => Ok(Self { memory: memory.cast(), slots, next: 0 }),
        }
    }

    /// Where the next frame will be, and the word that says whose turn it is there.
    fn next_slot(&self) -> (*mut u8, &AtomicU32) {
        let slot = self.memory.wrapping_add(self.next * Self::SLOT);
        // SAFETY: the slot lies in the mapping, and starts with an aligned word that both sides use atomically.
        (slot, unsafe { AtomicU32::from_ptr(slot.cast()) })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.next_slot().1.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0
    }

    /// Shows `read` the next frame, if there is one, and gives its slot back to the kernel.
    pub(super) fn take<R>(&mut self, read: impl FnOnce(Arrival<'_>) -> R) -> Option<R> {
        let (slot, status) = self.next_slot();
        let flags = Some(status.load(Ordering::Acquire)).filter(|flags| flags & libc::TP_STATUS_USER != 0)?;
        // SAFETY: the kernel has filled the slot, and leaves it alone until its status is written below.
        let (header, offload, rest) = unsafe {
            let header = slot.cast::<libc::tpacket2_hdr>().read();
            let start = usize::from(header.tp_mac).clamp(size_of_val(&header) + offload::HEADER, Self::SLOT);
            let offload = &*slot.add(start - offload::HEADER).cast();
            (header, offload, std::slice::from_raw_parts(slot.add(start), Self::SLOT - start))
        };
        let content = match rest.get(..header.tp_len as usize) {
            _ if flags & libc::TP_STATUS_COPY != 0 => Content::Queued,
            Some(frame) if header.tp_snaplen == header.tp_len => Content::Whole(frame),
            _ => Content::Lost,
        };
        let tag = (flags & libc::TP_STATUS_VLAN_VALID != 0)
            .then(|| (u32::from(header.tp_vlan_tpid) << 16 | u32::from(header.tp_vlan_tci)).to_be_bytes());
        let result = read(Arrival { content, tag, offload });
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = if self.next + 1 == self.slots { 0 } else { self.next + 1 };
        Some(result)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our mapping, and nothing borrows from it once `take` has returned.
        unsafe { libc::munmap(self.memory.cast(), self.slots * Self::SLOT) };
    }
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

/// Makes an interface send whole, checksummed frames, as they would be on a wire.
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
