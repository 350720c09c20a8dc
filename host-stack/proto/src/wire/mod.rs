//! Homa packets, as `homa_wire.h` of Linux's HomaModule lays them out at commit 9edb958.

#[doc(hidden)]
pub mod captured;
mod emit;
mod extensions;
mod label;
mod parse;
mod sequel;
mod steering;
#[cfg(test)]
mod tests;
pub mod udp;

pub(crate) use emit::Emitter;
pub use extensions::Extensions;
use homafab_base::Cutoffs;
pub use label::Label;
pub(crate) use sequel::{as_sequel, make_sequel, set_offset};
use serde::Serialize;
pub use steering::Echoes;
pub(crate) use steering::Steering;

/// Homa's IP protocol number.
pub const PROTOCOL: u8 = 146;
/// TCP's, which Homa may use in its place.
pub(crate) const TCP_PROTOCOL: u8 = 6;
/// Bytes in a DATA packet before its payload.
pub const DATA_HEADER: usize = 56;
/// The most acks that an ACK packet lists, besides the one in its header.
pub const MAX_ACKS: usize = 5;
/// As the length of a RESEND: everything that has been sent.
pub const ALL_SENT: u32 = u32::MAX;

const COMMON_HEADER: usize = 28;
/// The length of a RESEND.
pub(crate) const RESEND_HEADER: usize = 37;
/// That of the stripped build's, which ends before the level.
pub(crate) const SHORT_RESEND_HEADER: usize = 36;
/// As the offset of a DATA packet: the offset is in the common header's sequence field.
const OFFSET_IN_SEQUENCE: u32 = u32::MAX;

/// The first 20 bytes overlay a TCP header. Linux fills these two in even when it is not disguising its packets as TCP.
const TCP_FLAGS: u8 = 0x06;
const TCP_URGENT: u16 = 0xB97D;

/// Whether the payload of an IP packet of this protocol is Homa's: by its own protocol number, or disguised as TCP.
#[inline]
pub fn is_homa(protocol: u8, payload: &[u8]) -> bool {
    protocol == PROTOCOL || (protocol == TCP_PROTOCOL && payload.get(13) == Some(&TCP_FLAGS) && has_tcp_marks(payload))
}

/// Whether a packet has Homa's urgent pointer. Only Linux's stripped build leaves it out.
///
/// Some of those builds do not clear the header either, so without the mark no byte counts as one of our extensions.
#[inline]
pub(crate) fn has_tcp_marks(packet: &[u8]) -> bool {
    packet.get(18..20) == Some(&TCP_URGENT.to_be_bytes())
}

/// What byte 10 of a START_MSG says. Linux sends it as zero, and never reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartMark {
    None = 0,
    /// The sender is one of our hosts.
    Ours = 1,
    /// So it is, and an unscheduled prefix follows. The packet is meant only for a Linux peer that needs it.
    PrefixFollows = 2,
}

impl StartMark {
    pub(crate) fn of(packet: &[u8]) -> Self {
        match packet.get(10) {
            Some(1) => Self::Ours,
            Some(2) => Self::PrefixFollows,
            _ => Self::None,
        }
    }
}

/// The type codes.
mod code {
    pub(super) const DATA: u8 = 0x10;
    pub(super) const GRANT: u8 = 0x11;
    pub(super) const RESEND: u8 = 0x12;
    pub(super) const RPC_UNKNOWN: u8 = 0x13;
    pub(super) const BUSY: u8 = 0x14;
    pub(super) const CUTOFFS: u8 = 0x15;
    pub(super) const FREEZE: u8 = 0x16;
    pub(super) const NEED_ACK: u8 = 0x17;
    pub(super) const ACK: u8 = 0x18;
    pub(super) const START_MSG: u8 = 0x19;
    /// Ours, and far from where Linux adds its own.
    pub(super) const TRIMMED: u8 = 0x90;
    pub(super) const PATHS: u8 = 0x91;
    pub(super) const SESSION: u8 = 0x92;
}

/// Why bytes are not a Homa packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// It ends inside its header.
    #[error("a {kind} header needs {needed} bytes, and the packet has {length}")]
    Truncated {
        /// Which header.
        kind: &'static str,
        /// The header's length.
        needed: usize,
        /// The packet's length.
        length: usize,
    },
    /// Its type is none of Homa's.
    #[error("byte 11 holds the unknown packet type {0:#04x}")]
    UnknownType(u8),
    /// An ACK claims more entries than it has room for.
    #[error("an ACK has room for 5 entries, and bytes 28-29 claim {0}")]
    TooManyAcks(u16),
    /// A SESSION packet's step is none of ours.
    #[error("byte 28 holds the unknown session step {0}")]
    UnknownStep(u8),
}

/// One Homa packet, from the first byte after the IP header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Packet<'a> {
    /// The sender's port.
    pub src_port: u16,
    /// The receiver's port.
    pub dst_port: u16,
    /// The RPC's id as the sender knows it: even from the client, and one more from the server.
    pub sender_id: u64,
    /// What the packet says.
    #[serde(flatten)]
    pub content: Content<'a>,
}

/// What follows the common header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Content<'a> {
    /// Part of a request or a response.
    Data(Data<'a>),
    /// Lets the sender go on.
    Grant {
        /// Packets that start below this may be sent.
        offset: u32,
        /// The level to send them at.
        priority: u8,
    },
    /// Asks for bytes that are overdue.
    Resend {
        /// The first byte.
        offset: u32,
        /// How many, or [`ALL_SENT`].
        length: u32,
        /// The level to send them at. Linux's stripped build sends none, which reads as 0.
        priority: u8,
    },
    /// Answers a RESEND: the sender has no such RPC.
    RpcUnknown,
    /// Answers a RESEND: the sender is alive, and has nothing to send yet.
    Busy,
    /// Tells a sender which levels its unscheduled bytes should take.
    Cutoffs {
        /// The receiver's cutoffs.
        cutoffs: Cutoffs,
        /// What DATA packets quote to show that they follow them.
        version: u16,
    },
    /// Stops Linux's trace buffer.
    Freeze,
    /// Asks a client to acknowledge a response.
    NeedAck,
    /// Lets a server forget the RPC in the header, and those listed.
    Ack {
        /// At most [`MAX_ACKS`].
        acks: Vec<Ack>,
    },
    /// Opens a message that has no unscheduled bytes, in versions after 9edb958.
    StartMsg {
        /// The message's length.
        message_length: u32,
    },
    /// Ours: a DATA packet that a switch has cut to its header.
    Trimmed {
        /// That header, with no payload.
        #[serde(flatten)]
        header: Data<'a>,
        /// How long the payload was.
        trimmed_bytes: u16,
    },
    /// Ours: tells a sender by which paths its DATA has come on time.
    Paths {
        /// The numbers that the sender gave them.
        paths: Echoes,
    },
    /// Ours, over UDP alone: checks an address, or sets up encryption. Its `sender_id` is a token, and names no RPC.
    Session {
        /// What it does.
        step: udp::Step,
        /// A message of the handshake, if the step has one.
        #[serde(skip)]
        body: &'a [u8],
    },
}

/// The rest of a DATA packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Data<'a> {
    /// The whole message's length.
    pub message_length: u32,
    /// How much of the message comes without further grants.
    pub incoming: u32,
    /// Where the payload lies in the message.
    pub offset: u32,
    /// An acknowledgement that rides along.
    pub ack: Option<Ack>,
    /// The version of the receiver's cutoffs that the sender knows, or 0.
    pub cutoff_version: u16,
    /// Whether these bytes have been sent before.
    pub retransmit: bool,
    /// What goes beyond Linux Homa.
    #[serde(skip_serializing_if = "Extensions::is_plain")]
    pub extensions: Extensions,
    /// The message's bytes.
    #[serde(skip)]
    pub payload: &'a [u8],
}

/// Says that a client has the response of an RPC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Ack {
    /// The RPC's id as the client knows it.
    pub client_id: u64,
    /// The port that served it.
    pub server_port: u16,
}
