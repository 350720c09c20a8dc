//! ICMP errors about Homa packets (RFC 792 and RFC 4443).

use std::net::{IpAddr, SocketAddr};

use homafab_base::frame::{IpHeader, IpPacket, checksum};

use crate::Error;
use crate::wire::{Steering, is_homa};

const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
const HEADER: usize = 8;
/// How much of a Homa packet an error quotes: enough for any header.
const QUOTED: usize = 80;

/// An error, and the packet of ours that drew it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub error: Error,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// A router need quote only eight bytes, which is too few for this.
    pub id: Option<u64>,
    /// With its IP header.
    pub length: usize,
}

pub(crate) fn parse(protocol: u8, message: &[u8]) -> Option<Report> {
    let (header, quoted) = message.split_first_chunk::<HEADER>()?;
    let rest = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
    let error = match (protocol, header[0], header[1]) {
        (ICMP, 3, 3) | (ICMPV6, 1, 4) => Error::PortUnreachable,
        (ICMP, 3, 2) | (ICMPV6, 4, 1) => Error::ProtocolUnreachable,
        (ICMP, 3, 4) => Error::PacketTooBig { mtu: rest & 0xFFFF },
        (ICMPV6, 2, _) => Error::PacketTooBig { mtu: rest },
        (ICMP, 3, _) | (ICMPV6, 1, _) => Error::HostUnreachable,
        _ => return None,
    };
    let quoted = IpPacket::new(quoted).ok().filter(|quoted| is_homa(quoted.header.protocol, quoted.payload))?;
    let ports = quoted.payload.first_chunk::<4>()?;
    Some(Report {
        error,
        from: (quoted.header.src, Steering::of(quoted.payload).translate(u16::from_be_bytes([ports[0], ports[1]])))
            .into(),
        to: (quoted.header.dst, u16::from_be_bytes([ports[2], ports[3]])).into(),
        id: quoted.payload.get(20..).and_then(|id| id.first_chunk()).map(|id| u64::from_be_bytes(*id)),
        length: quoted.raw_header().len() + quoted.payload_len,
    })
}

/// The IP header and the ICMP message that answer a packet for a port that nothing serves.
pub(crate) fn port_unreachable(packet: &IpPacket<'_>) -> (IpHeader, Vec<u8>) {
    let IpHeader { src: dst, dst: src, .. } = packet.header;
    let (protocol, kind) = if src.is_ipv4() { (ICMP, [3, 3]) } else { (ICMPV6, [1, 4]) };
    let quoted = &packet.payload[..QUOTED.min(packet.payload.len())];
    let mut message = [&kind[..], &[0; HEADER - 2], packet.raw_header(), quoted].concat();
    let pseudo_header = match (src, dst) {
        (IpAddr::V6(src), IpAddr::V6(dst)) => {
            [&src.octets()[..], &dst.octets(), &(message.len() as u32).to_be_bytes(), &[0, 0, 0, ICMPV6]].concat()
        }
        _ => Vec::new(),
    };
    let sum = checksum(&[&pseudo_header[..], &message].concat());
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    (IpHeader { src, dst, protocol, tos: 0 }, message)
}
