//! Ethernet frames that carry IPv4 or IPv6.

use std::net::{IpAddr, Ipv6Addr};

use pnet_base::MacAddr;
use pnet_packet::ip::IpNextHeaderProtocol;
use pnet_packet::ipv4::{Ipv4Flags, Ipv4Packet};
use pnet_packet::ipv6::{Ipv6Packet, MutableIpv6Packet};

use crate::Level;

/// Bytes in an Ethernet header.
pub const ETHERNET_HEADER: usize = 14;
/// Bytes in an IPv4 header without options.
pub const IPV4_HEADER: usize = 20;
/// Bytes in an IPv6 header.
const IPV6_HEADER: usize = 40;
/// The largest MTU that hosts and switch ports carry.
pub const MAX_MTU: usize = 9216;

/// In a TOS: the transport heeds congestion marks.
pub const ECN_ECT: u8 = 0b10;
/// In a TOS: the packet has met congestion.
pub const ECN_CE: u8 = 0b11;

const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const ETHERTYPE_IPV6: [u8; 2] = [0x86, 0xDD];
const ETHERTYPE_VLAN: [u8; 2] = [0x81, 0x00];
const HOP_LIMIT: u8 = 64;

/// Why a frame holds no usable IP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// It carries another protocol.
    #[error("not an IP packet")]
    NotIp,
    /// It ends inside a header.
    #[error("the {0} header is cut short")]
    Truncated(&'static str),
    /// The IPv4 header's two lengths contradict each other.
    #[error("the IPv4 header of {header} bytes does not fit a packet of {total}")]
    BadLength {
        /// The header length that it claims.
        header: usize,
        /// The total length that it claims.
        total: usize,
    },
    /// It is part of a larger IPv4 packet.
    #[error("an IP fragment")]
    Fragment,
}

/// The fields of an IP header that transports care about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The sender.
    pub src: IpAddr,
    /// The receiver.
    pub dst: IpAddr,
    /// The protocol, or next header.
    pub protocol: u8,
    /// The TOS, or traffic class, with ECN in its low two bits.
    pub tos: u8,
}

impl IpHeader {
    /// Bytes in the header of a packet from `address`.
    #[inline]
    pub fn len_for(address: IpAddr) -> usize {
        if address.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
    }

    /// The checksum of a TCP or UDP packet under this header. It is zero for one that has a correct one.
    pub fn transport_checksum(&self, packet: &[u8]) -> u16 {
        let addresses = |address| match address {
            IpAddr::V4(v4) => sum(&v4.octets()),
            IpAddr::V6(v6) => sum(&v6.octets()),
        };
        fold(
            addresses(self.src)
                + addresses(self.dst)
                + sum(&[0, self.protocol])
                + sum(&(packet.len() as u16).to_be_bytes())
                + sum(packet),
        )
    }

    /// Replaces `frame` with this packet, whose payload `fill` appends. The MAC addresses are zero.
    pub fn build(&self, frame: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
        self.build_eliding(frame, 0, fill);
    }

    /// The same for a packet that ends in `elided` more bytes, which its header counts and `frame` does not hold.
    #[inline]
    pub(crate) fn build_eliding(&self, frame: &mut Vec<u8>, elided: usize, fill: impl FnOnce(&mut Vec<u8>)) {
        let header = Self::len_for(self.src).max(Self::len_for(self.dst));
        frame.clear();
        frame.resize(ETHERNET_HEADER + header, 0);
        fill(frame);
        let (ethernet, packet) = frame.split_at_mut(ETHERNET_HEADER);
        let length = packet.len() + elided;
        if let (IpAddr::V4(src), IpAddr::V4(dst)) = (self.src, self.dst) {
            ethernet[12..].copy_from_slice(&ETHERTYPE_IPV4);
            // RFC 791's five words. The checksum is summed from them, and not read back from bytes that were just written.
            let mut words = [
                0x4500_0000 | u32::from(self.tos) << 16 | u32::from(length as u16),
                u32::from(Ipv4Flags::DontFragment) << 13,
                u32::from(HOP_LIMIT) << 24 | u32::from(self.protocol) << 16,
                src.to_bits(),
                dst.to_bits(),
            ];
            words[2] |= u32::from(fold(words.iter().map(|word| u64::from(word.to_be())).sum()));
            for (bytes, word) in packet.as_chunks_mut().0.iter_mut().zip(words) {
                *bytes = word.to_be_bytes();
            }
        } else {
            ethernet[12..].copy_from_slice(&ETHERTYPE_IPV6);
            let mut ip = MutableIpv6Packet::new(packet).expect("room was made above");
            ip.set_version(6);
            ip.set_traffic_class(self.tos);
            ip.set_payload_length((length - IPV6_HEADER) as u16);
            ip.set_next_header(IpNextHeaderProtocol(self.protocol));
            ip.set_hop_limit(HOP_LIMIT);
            ip.set_source(as_v6(self.src));
            ip.set_destination(as_v6(self.dst));
        }
    }
}

fn as_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// A view of an IP packet whose lengths have been checked.
#[derive(Clone, Copy, Debug)]
pub struct IpPacket<'a> {
    /// Its header.
    pub header: IpHeader,
    /// The payload that is present, without Ethernet's padding.
    pub payload: &'a [u8],
    /// The payload length in the header. Captures and ICMP quotations may hold less.
    pub payload_len: usize,
    raw_header: &'a [u8],
}

impl<'a> IpPacket<'a> {
    /// Finds the packet in an Ethernet frame, behind any VLAN tag.
    #[inline]
    pub fn from_frame(frame: &'a [u8]) -> Result<Self, FrameError> {
        let mut rest = frame.get(12..).unwrap_or_default();
        if rest.starts_with(&ETHERTYPE_VLAN) {
            rest = rest.get(4..).unwrap_or_default();
        }
        match rest.split_first_chunk() {
            Some((&ETHERTYPE_IPV4 | &ETHERTYPE_IPV6, packet)) => Self::new(packet),
            Some(_) => Err(FrameError::NotIp),
            None => Err(FrameError::Truncated("Ethernet")),
        }
    }

    /// Reads a packet that starts at its IP header.
    #[inline]
    pub fn new(packet: &'a [u8]) -> Result<Self, FrameError> {
        Self::offloaded(packet, 0)
    }

    /// The same, but a header whose length field is zero stands for a packet of `length` bytes. A capture on a host
    /// shows those where the NIC is to fill the field in (TSO), or where 16 bits are too few (BIG TCP).
    #[inline]
    pub(crate) fn offloaded(packet: &'a [u8], length: usize) -> Result<Self, FrameError> {
        let (header, header_len, payload_len) = match packet.first().map(|byte| byte >> 4) {
            Some(4) => read_v4(packet, length)?,
            Some(6) => read_v6(packet, length)?,
            Some(_) => return Err(FrameError::NotIp),
            None => return Err(FrameError::Truncated("IP")),
        };
        let (raw_header, rest) = packet.split_at_checked(header_len).ok_or(FrameError::Truncated("IPv4"))?;
        Ok(Self { header, payload: &rest[..payload_len.min(rest.len())], payload_len, raw_header })
    }

    /// The priority level in the header.
    pub fn level(&self) -> Level {
        Level::from_tos(self.header.tos)
    }

    /// Whether all of the payload is present and, for IPv4, the header checksum holds.
    #[inline]
    pub fn is_intact(&self) -> bool {
        self.is_intact_but_for(0)
    }

    /// The same for a frame whose last `elided` bytes are only a length.
    #[inline]
    pub(crate) fn is_intact_but_for(&self, elided: usize) -> bool {
        self.payload.len() + elided >= self.payload_len && (self.header.src.is_ipv6() || checksum(self.raw_header) == 0)
    }

    /// The header as it was on the wire.
    pub fn raw_header(&self) -> &'a [u8] {
        self.raw_header
    }
}

#[inline]
fn read_v4(packet: &[u8], length_if_zero: usize) -> Result<(IpHeader, usize, usize), FrameError> {
    let ip = Ipv4Packet::new(packet).ok_or(FrameError::Truncated("IPv4"))?;
    let (header, total) = (usize::from(ip.get_header_length()) * 4, usize::from(ip.get_total_length()));
    let total = if total == 0 { length_if_zero } else { total };
    if header < IPV4_HEADER || total < header {
        return Err(FrameError::BadLength { header, total });
    }
    if ip.get_fragment_offset() != 0 || ip.get_flags() & Ipv4Flags::MoreFragments != 0 {
        return Err(FrameError::Fragment);
    }
    let fields = IpHeader {
        src: ip.get_source().into(),
        dst: ip.get_destination().into(),
        protocol: ip.get_next_level_protocol().0,
        tos: ip.get_dscp() << 2 | ip.get_ecn(),
    };
    Ok((fields, header, total - header))
}

fn read_v6(packet: &[u8], length_if_zero: usize) -> Result<(IpHeader, usize, usize), FrameError> {
    let ip = Ipv6Packet::new(packet).ok_or(FrameError::Truncated("IPv6"))?;
    let fields = IpHeader {
        src: ip.get_source().into(),
        dst: ip.get_destination().into(),
        protocol: ip.get_next_header().0,
        tos: ip.get_traffic_class(),
    };
    let payload_len = match ip.get_payload_length() {
        0 => length_if_zero.saturating_sub(IPV6_HEADER),
        length => length.into(),
    };
    Ok((fields, IPV6_HEADER, payload_len))
}

/// Fills in the MAC addresses of a frame that [`IpHeader::build`] made.
pub fn set_macs(frame: &mut [u8], src: MacAddr, dst: MacAddr) {
    frame[..6].copy_from_slice(&dst.octets());
    frame[6..12].copy_from_slice(&src.octets());
}

/// The Internet checksum of RFC 1071. It is zero over data that includes a correct one.
#[inline]
pub fn checksum(bytes: &[u8]) -> u16 {
    // pnet's version must skip one word, and gives zero for no data.
    fold(sum(bytes))
}

/// In the machine's byte order, which RFC 1071 shows to make no difference.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().map(|word| u64::from(u32::from_ne_bytes(*word))).sum::<u64>() + u64::from(u32::from_ne_bytes(last))
}

#[inline]
fn fold(mut sum: u64) -> u16 {
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    !u16::from_be(sum as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(src: &str, dst: &str) -> (IpHeader, Vec<u8>) {
        let header = IpHeader { src: src.parse().unwrap(), dst: dst.parse().unwrap(), protocol: 146, tos: 0xE2 };
        let mut frame = Vec::new();
        header.build(&mut frame, |payload| payload.extend(b"abc"));
        (header, frame)
    }

    #[test]
    fn ipv4_matches_literal_bytes() {
        let expected = [
            0x08, 0x00, 0x45, 0xE2, 0, 23, 0, 0, 0x40, 0, 64, 146, 0x25, 0x71, 10, 0, 0, 1, 10, 0, 0, 2, b'a', b'b',
            b'c',
        ];
        assert_eq!(frame("10.0.0.1", "10.0.0.2").1[12..], expected);
    }

    #[test]
    fn padding_is_not_payload_and_a_cut_is_noticed() {
        for (header, mut frame) in [frame("10.0.0.1", "10.0.0.2"), frame("fd00::1", "fd00::2")] {
            for length in 0..frame.len() {
                assert!(!IpPacket::from_frame(&frame[..length]).is_ok_and(|ip| ip.is_intact()), "{length}");
            }
            frame.extend([0; 30]);
            let packet = IpPacket::from_frame(&frame).unwrap();
            assert_eq!((packet.header, packet.payload, packet.is_intact()), (header, &b"abc"[..], true));
        }
    }

    #[test]
    fn a_damaged_ipv4_header_is_not_intact() {
        let (_, mut frame) = frame("10.0.0.1", "10.0.0.2");
        frame[22] -= 1;
        assert!(!IpPacket::from_frame(&frame).unwrap().is_intact());
        frame[20] |= 0x20;
        assert_eq!(IpPacket::from_frame(&frame).unwrap_err(), FrameError::Fragment);
    }
}
