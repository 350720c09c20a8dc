//! The system calls that no safe wrapper offers in the form that we need. All of the crate's `unsafe` is here.
//!
//! nix gives every message of a `sendmmsg` the same control data, and each of ours has its own DSCP and segment size.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{c_int, mmsghdr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The most messages in one call.
pub(super) const BATCH: usize = 32;

/// A few bytes that are aligned as the kernel wants an address or control data to be.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Field<const N: usize> {
    pub bytes: [u8; N],
    pub length: usize,
}

impl<const N: usize> Default for Field<N> {
    fn default() -> Self {
        Self { bytes: [0; N], length: 0 }
    }
}

impl<const N: usize> Field<N> {
    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.length.min(N)]
    }
}

/// What a message has besides its bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Envelope {
    /// A `sockaddr_in` or `sockaddr_in6`.
    pub address: Field<28>,
    pub control: Field<160>,
    /// How many bytes were received.
    pub length: usize,
}

fn header(envelope: *mut Envelope, lengths: (usize, usize), parts: *mut libc::iovec, count: usize) -> mmsghdr {
    // SAFETY: a C struct of integers and pointers, for which all zeros is a value.
    let mut header: mmsghdr = unsafe { MaybeUninit::zeroed().assume_init() };
    let message = &mut header.msg_hdr;
    message.msg_name = envelope.wrapping_byte_add(std::mem::offset_of!(Envelope, address.bytes)).cast();
    message.msg_control = envelope.wrapping_byte_add(std::mem::offset_of!(Envelope, control.bytes)).cast();
    (message.msg_namelen, message.msg_controllen) = (lengths.0 as _, lengths.1 as _);
    (message.msg_iov, message.msg_iovlen) = (parts, count as _);
    header
}

fn count(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Sends up to [`BATCH`] messages, each gathered from its parts. Returns how many went, or the error of the first.
pub(super) fn send<'a>(
    socket: BorrowedFd<'_>,
    messages: impl Iterator<Item = (&'a Envelope, &'a [IoSlice<'a>])>,
) -> io::Result<usize> {
    let (mut headers, mut filled) = ([const { MaybeUninit::<mmsghdr>::uninit() }; BATCH], 0);
    for (slot, (envelope, parts)) in headers.iter_mut().zip(messages) {
        let lengths = (envelope.address.as_slice().len(), envelope.control.as_slice().len());
        slot.write(header(
            std::ptr::from_ref(envelope).cast_mut(),
            lengths,
            parts.as_ptr().cast_mut().cast(),
            parts.len(),
        ));
        filled += 1;
    }
    // SAFETY: the first `filled` headers are set, and point into envelopes and slices that are borrowed for 'a, with their
    // true lengths. An `IoSlice` is an `iovec`. The kernel writes only to the headers themselves.
    count(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), filled, 0) })
}

/// Receives up to [`BATCH`] messages, each into a buffer and an envelope. Returns how many.
pub(super) fn receive<'a>(
    socket: BorrowedFd<'_>,
    buffers: impl Iterator<Item = &'a mut [u8]>,
    envelopes: &mut [Envelope],
    flags: c_int,
) -> io::Result<usize> {
    let (mut headers, mut filled) = ([const { MaybeUninit::<mmsghdr>::uninit() }; BATCH], 0);
    let mut parts = [const { MaybeUninit::<IoSliceMut<'a>>::uninit() }; BATCH];
    for (((slot, part), buffer), envelope) in headers.iter_mut().zip(&mut parts).zip(buffers).zip(&mut *envelopes) {
        let room = (envelope.address.bytes.len(), envelope.control.bytes.len());
        slot.write(header(envelope, room, std::ptr::from_mut(part.write(IoSliceMut::new(buffer))).cast(), 1));
        filled += 1;
    }
    // SAFETY: the first `filled` headers are set. Each points into its own envelope and buffer, which are borrowed mutably,
    // with their true lengths. An `IoSliceMut` is an `iovec`, and any bytes that the kernel writes are valid for them.
    let received = count(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), filled, flags as _, std::ptr::null_mut())
    })?;
    for (envelope, header) in envelopes.iter_mut().zip(&headers[..received]) {
        // SAFETY: the kernel receives no more messages than the `filled` headers that were set.
        let header = unsafe { header.assume_init_ref() };
        envelope.address.length = header.msg_hdr.msg_namelen as _;
        envelope.control.length = header.msg_hdr.msg_controllen as _;
        envelope.length = header.msg_len as _;
    }
    Ok(received)
}

pub(super) fn set_option(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`, which outlives the call.
    count(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size_of::<c_int>() as _)
    })
    .map(drop)
}

/// Has the current tokio runtime watch a descriptor for input.
///
/// To watch a socket for room to write as well would wake the runtime for every packet that leaves.
pub(super) fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives. Nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}
