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

/// Receives a message into each buffer, while there are any. Returns how many it did, and fills their envelopes in.
pub(super) fn receive(
    socket: BorrowedFd<'_>,
    buffers: &mut [IoSliceMut<'_>; BATCH],
    envelopes: &mut [Envelope; BATCH],
    flags: c_int,
) -> io::Result<usize> {
    let room = (envelopes[0].address.bytes.len(), envelopes[0].control.bytes.len());
    let (first_envelope, first_buffer) = (envelopes.as_mut_ptr(), buffers.as_mut_ptr());
    let mut headers: [_; BATCH] = std::array::from_fn(|index| {
        header(first_envelope.wrapping_add(index), room, first_buffer.wrapping_add(index).cast(), 1)
    });
    // SAFETY: each header points into its own envelope and buffer, which are borrowed mutably, with their true lengths.
    // An `IoSliceMut` is an `iovec`, and any bytes that the kernel writes are valid for them.
    let received = count(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as _, flags as _, std::ptr::null_mut())
    })?;
    for (envelope, header) in envelopes.iter_mut().zip(&headers[..received]) {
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

/// Has the current tokio runtime watch a descriptor.
pub(super) fn watch(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives. Nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
