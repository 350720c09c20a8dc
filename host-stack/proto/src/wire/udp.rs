//! Homa over UDP. A datagram holds one Homa packet, exactly as it would follow an IP header.
//!
//! ```text
//! │ UDP │ Homa header │ payload │                                      plain
//! │ UDP │ Homa header │ payload, encrypted │ session │ counter │ tag │ sealed
//!                                            4 bytes   8         16
//! ```
//!
//! The header is always in the clear, so that switches can set levels. UDP's ports count, and not the header's, which
//! a NAT does not translate.

use super::{TCP_PROTOCOL, extensions};

/// UDP's IP protocol number.
pub const PROTOCOL: u8 = 17;
/// The length of UDP's own header.
pub const HEADER: usize = 8;
/// What follows the payload of a sealed packet.
pub const TRAILER: usize = 28;

const FLAGS_AT: usize = 8;
const IS_SEALED: u8 = 0x20;
const TYPE_AT: usize = 11;
const DATA_OFFSET_AT: usize = 12;

/// Whether a datagram's payload is Homa's. It has the marks of the TCP disguise, and one of two data offsets.
#[inline]
pub fn is_homa(payload: &[u8]) -> bool {
    super::is_homa(TCP_PROTOCOL, payload) && matches!(payload[DATA_OFFSET_AT], 0xE0 | 0x50)
}

/// Whether a packet ends in a trailer.
#[inline]
pub fn is_sealed(packet: &[u8]) -> bool {
    packet.get(FLAGS_AT).is_some_and(|flags| flags & IS_SEALED != 0)
}

/// Marks a packet as one that ends in a trailer. Panics if it has no common header.
#[doc(hidden)]
pub fn mark_sealed(packet: &mut [u8]) {
    packet[FLAGS_AT] |= IS_SEALED;
}

/// The id in a packet's common header. It is even from a client, and odd from a server.
#[doc(hidden)]
#[inline]
pub fn sender_id(packet: &[u8]) -> Option<u64> {
    packet.first_chunk::<{ super::COMMON_HEADER }>()?.last_chunk().map(|id| u64::from_be_bytes(*id))
}

/// Whether a packet is a SESSION packet, which is for the driver and not for the engine.
#[doc(hidden)]
pub fn is_session(packet: &[u8]) -> bool {
    packet.get(TYPE_AT) == Some(&super::code::SESSION)
}

/// How much of a packet, without its trailer, stays in the clear: the header of DATA, and all of any other type.
#[doc(hidden)]
pub fn clear_length(packet: &[u8]) -> usize {
    if packet.get(TYPE_AT) == Some(&super::code::DATA) { packet.len().min(super::DATA_HEADER) } else { packet.len() }
}

/// Runs `check` on a header as its sender wrote it, which is without the one bit that a switch may set.
#[doc(hidden)]
pub fn as_sent<R>(header: &mut [u8], check: impl FnOnce(&[u8]) -> R) -> R {
    if header.len() != super::DATA_HEADER || header[TYPE_AT] != super::code::DATA {
        return check(header);
    }
    let flags = header[extensions::FLAGS_AT];
    header[extensions::FLAGS_AT] &= !extensions::MARKED_LAST;
    let result = check(header);
    header[extensions::FLAGS_AT] = flags;
    result
}

/// Puts UDP's ports in a packet's header, in place of its own ports and path. Does nothing to one that is too short.
#[inline]
pub(crate) fn set_ports(packet: &mut [u8], src: u16, dst: u16) {
    if let Some(header) = packet.first_chunk_mut::<TYPE_AT>() {
        header[..2].copy_from_slice(&src.to_be_bytes());
        header[2..4].copy_from_slice(&dst.to_be_bytes());
        header[FLAGS_AT] = 0;
    }
}

/// What a SESSION packet does. Its number is byte 28.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// Asks a peer to show that it owns its address, by sending the packet's id back.
    Challenge = 1,
    /// Does so.
    Proof = 2,
    /// The first message of a Noise handshake.
    Hello = 3,
    /// The second and last.
    Welcome = 4,
    /// The packet with this id was not taken: the keys differ, or only one end has a key.
    Refused = 5,
    /// A sealed packet named a session that its receiver does not have, most often after a restart.
    NoSession = 6,
}

impl Step {
    pub(super) fn from_number(number: u8) -> Option<Self> {
        let all = [Self::Challenge, Self::Proof, Self::Hello, Self::Welcome, Self::Refused, Self::NoSession];
        all.into_iter().find(|step| *step as u8 == number)
    }
}
