//! Homa packets as captures show them: in any encapsulation, several to a frame, cut short, or in an older layout.
//!
//! The Wireshark dissector follows the same rules, and a test holds the two together.

mod batches;
mod older;

use std::borrow::Cow;

use homafab_base::capture::tunnelled;
use homafab_base::frame::{IpHeader, IpPacket};
use serde::Serialize;

use super::{COMMON_HEADER, DATA_HEADER, PROTOCOL, Packet, RESEND_HEADER, Steering, TCP_PROTOCOL, code, is_homa, udp};

const MAX_TUNNELS: usize = 4;

/// Places in a header.
const TYPE_AT: usize = 11;
const MESSAGE_LENGTH_AT: usize = 28;
const OFFSET_AT: usize = 52;

/// What a Homa packet travels in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Encapsulation {
    /// IP, with Homa's own protocol number.
    Ip,
    /// IP, disguised as TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// One Homa packet of a capture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sighting<'a> {
    /// The innermost IP header.
    pub ip: IpHeader,
    /// What it travels in.
    pub encapsulation: Encapsulation,
    /// The branch of the Linux module whose layout it has, if that is not today's.
    pub older_layout: Option<&'static str>,
    /// The length of a DATA packet's payload, even if the capture kept less.
    pub payload_bytes: usize,
    /// Whether it is encrypted.
    pub is_sealed: bool,
    /// Whether it stands for a whole super-packet that was cut before its second packet. `payload_bytes` is then a bound.
    pub is_cut_batch: bool,
    /// What was kept of it, in today's layout.
    bytes: Cow<'a, [u8]>,
    kept: usize,
    length: usize,
    udp_ports: Option<(u16, u16)>,
}

/// The start of a header, which even a short snap length keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Start {
    /// The sender's port.
    pub src_port: u16,
    /// The receiver's port.
    pub dst_port: u16,
    /// The RPC's id as the sender knows it.
    pub sender_id: u64,
    /// The type's name.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// That of a DATA, TRIMMED or START_MSG packet, if it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_length: Option<u32>,
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn ports_of(bytes: &[u8]) -> Option<(u16, u16)> {
    u32_at(bytes, 0).map(|ports| ((ports >> 16) as u16, ports as u16))
}

fn type_name(kind: u8) -> Option<&'static str> {
    Some(match kind {
        code::DATA => "DATA",
        code::GRANT => "GRANT",
        code::RESEND => "RESEND",
        code::RPC_UNKNOWN => "RPC_UNKNOWN",
        code::BUSY => "BUSY",
        code::CUTOFFS => "CUTOFFS",
        code::FREEZE => "FREEZE",
        code::NEED_ACK => "NEED_ACK",
        code::ACK => "ACK",
        code::START_MSG => "START_MSG",
        code::TRIMMED => "TRIMMED",
        code::PATHS => "PATHS",
        code::SESSION => "SESSION",
        _ => return None,
    })
}

impl<'a> Sighting<'a> {
    /// A packet of `length` bytes in today's layout, of which the capture kept `bytes`.
    fn new(ip: IpHeader, encapsulation: Encapsulation, bytes: &'a [u8], length: usize) -> Self {
        Self {
            ip,
            encapsulation,
            older_layout: None,
            payload_bytes: length.saturating_sub(DATA_HEADER),
            is_sealed: false,
            is_cut_batch: false,
            bytes: bytes.into(),
            kept: bytes.len(),
            length,
            udp_ports: None,
        }
    }

    fn kind(&self) -> Option<u8> {
        self.bytes.get(TYPE_AT).copied()
    }

    /// The whole header, or why it cannot be read. Over UDP the ports are UDP's, as they are to a receiver.
    pub fn packet(&self) -> Result<Packet<'_>, String> {
        let Self { kept, length, .. } = *self;
        // One that is cut before its last byte would pass for the shorter RESEND of Linux's stripped build.
        let lacks_priority = self.kind() == Some(code::RESEND) && kept < RESEND_HEADER.min(length);
        match Packet::parse(&self.bytes) {
            Ok(packet) if !lacks_priority => {
                let (src_port, dst_port) = self.udp_ports.unwrap_or((packet.src_port, packet.dst_port));
                Ok(Packet { src_port, dst_port, ..packet })
            }
            Err(error) if kept == length => Err(error.to_string()),
            _ => Err(format!("the capture kept only {kept} of its {length} bytes")),
        }
    }

    /// `None` if even the common header is cut short, or its type is unknown.
    pub fn start(&self) -> Option<Start> {
        let common = self.bytes.get(..COMMON_HEADER)?;
        let (src_port, dst_port) = ports_of(common)?;
        let (src_port, dst_port) = self.udp_ports.unwrap_or((Steering::of(common).translate(src_port), dst_port));
        Some(Start {
            src_port,
            dst_port,
            sender_id: udp::sender_id(common)?,
            kind: type_name(common[TYPE_AT])?,
            message_length: u32_at(&self.bytes, MESSAGE_LENGTH_AT).filter(|_| self.may_be_of_message()),
        })
    }

    fn may_be_of_message(&self) -> bool {
        matches!(self.kind(), None | Some(code::DATA | code::TRIMMED | code::START_MSG))
    }

    /// Whether the snap length may have hidden a message here: by cutting off its length, or the packets behind this one.
    pub fn may_hide_message(&self) -> bool {
        let lacks_length = self.kept < self.length.min(MESSAGE_LENGTH_AT + 4) && self.may_be_of_message();
        lacks_length || self.is_cut_batch && self.encapsulation == Encapsulation::Udp
    }
}

/// The Homa packets in an IP packet, or in one that it tunnels.
pub fn sightings(mut ip: IpPacket<'_>) -> Vec<Sighting<'_>> {
    for _ in 0..=MAX_TUNNELS {
        let whole = |encapsulation| Sighting::new(ip.header, encapsulation, ip.payload, ip.payload_len);
        let found = match ip.header.protocol {
            PROTOCOL => batches::segments(whole(Encapsulation::Ip), ip.payload),
            // TSO copies the header to each segment and counts the offset up, so a super-packet reads as one long packet.
            TCP_PROTOCOL if is_homa(TCP_PROTOCOL, ip.payload) => vec![whole(Encapsulation::Tcp)],
            udp::PROTOCOL => batches::datagrams(&ip),
            older::PROTOCOL => older::sightings(whole(Encapsulation::Ip), ip.payload),
            _ => Vec::new(),
        };
        match tunnelled(&ip) {
            Some(inner) if found.is_empty() => ip = inner,
            _ => return found,
        }
    }
    Vec::new()
}
