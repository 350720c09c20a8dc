//! What carries InfiniBand's transport over Ethernet, and the invariant CRC that covers both.

use std::net::IpAddr;

use bytes::BufMut;
use homafab_base::MacAddr;
use homafab_base::frame::{ECN_CE, IPV4_HEADER, IpHeader};
use homafab_base::packet::{Batch, Envelope, Packet, Payload};

use crate::udp::{self, HEADER as UDP_HEADER};

/// RoCEv2's UDP port.
pub const PORT: u16 = 4791;
const ETHERTYPE_V1: u16 = 0x8915;
/// The length of the global route header, which RoCEv1 has in place of IP's. It is laid out as IPv6's is.
const GRH: usize = 40;
const NEXT_IS_BTH: u8 = 0x1B;
const ICRC: usize = 4;

/// A host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Its GID, and for RoCEv2 its address.
    pub ip: IpAddr,
    /// Only RoCEv1 needs it. For RoCEv2 the driver fills in the next hop's.
    pub mac: MacAddr,
}

/// How packets travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Straight on Ethernet, so it crosses no router and has no ECN.
    V1,
    /// In UDP.
    V2,
}

/// What a packet's outer headers say.
#[derive(Clone, Copy)]
pub(super) struct Addressing {
    pub from: Address,
    pub to: Address,
    pub src_port: u16,
    pub tos: u8,
}

/// A packet without its outer headers and ICRC.
pub(super) struct Opened<'a> {
    pub sender: IpAddr,
    pub is_marked: bool,
    /// From the BTH to the pad.
    pub content: Payload<'a>,
}

fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// The address in the GID at the start of `bytes`.
fn address_in(bytes: &[u8]) -> Option<IpAddr> {
    Some(IpAddr::from(*bytes.first_chunk::<16>()?).to_canonical())
}

/// The host that an IP packet, or a packet of RoCEv1, is for.
pub(crate) fn destination(packet: Packet<'_>) -> Option<IpAddr> {
    match packet.envelope {
        Envelope::Ip(ip) => Some(ip.dst),
        _ => address_in(packet.content.bytes.get(24..)?),
    }
}

/// Writes the IP header that a driver builds around a payload of this length. Fields that the ICRC masks stay zero.
fn ip_header(ip: IpHeader, length: usize, buffer: &mut [u8; GRH]) -> &[u8] {
    let mut out = &mut buffer[..];
    if let (IpAddr::V4(src), IpAddr::V4(dst)) = (ip.src, ip.dst) {
        out.put_slice(&[0x45, 0]);
        out.put_u16((IPV4_HEADER + length) as u16);
        // No identification, and "don't fragment".
        out.put_slice(&[0, 0, 0x40, 0, 0, ip.protocol, 0, 0]);
        out.put_slice(&src.octets());
        out.put_slice(&dst.octets());
        return &buffer[..IPV4_HEADER];
    }
    out.put_slice(&[0x60, 0, 0, 0]);
    out.put_u16(length as u16);
    out.put_slice(&[ip.protocol, 0]);
    out.put_slice(&gid(ip.src));
    out.put_slice(&gid(ip.dst));
    buffer
}

/// The invariant CRC: CRC-32 of eight bytes of ones and the packet, in which fields that the network may change count
/// as ones. `network` is the IP header or the GRH, and `rest` is all that follows it, up to the ICRC.
fn icrc(network: &[u8], rest: &[u8], version: Version) -> Option<[u8; ICRC]> {
    let bth = if version == Version::V2 { UDP_HEADER } else { 0 };
    let (transport, rest) = rest.split_at_checked(bth + 5)?;
    let mut buffer = [0xFF; 96];
    let masked = buffer.get_mut(..8 + network.len() + transport.len())?;
    let (outer, inner) = masked[8..].split_at_mut(network.len());
    outer.copy_from_slice(network);
    inner.copy_from_slice(transport);
    // IPv4's TOS, TTL and checksum; or the traffic class, flow label and hop limit.
    let is_ipv4 = version == Version::V2 && *outer.first()? >> 4 == 4;
    for index in if is_ipv4 { [1, 8, 10, 11] } else { [1, 2, 3, 7] } {
        *outer.get_mut(index)? = 0xFF;
    }
    if !is_ipv4 {
        outer[0] |= 0x0F;
    }
    // The BTH's congestion bits, and UDP's checksum.
    inner[bth + 4] = 0xFF;
    if version == Version::V2 {
        inner[bth - 2..bth].fill(0xFF);
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(rest);
    Some(crc.finalize().to_le_bytes())
}

impl Version {
    /// Adds a packet to a batch, and returns its length as a frame. If the batch elides, so is the ICRC.
    ///
    /// `fill` appends the packet from its BTH to its pad, and returns how many more bytes of that are elided.
    #[inline]
    pub(super) fn push(
        self,
        addressing: Addressing,
        batch: &mut Batch,
        fill: impl FnOnce(&mut Vec<u8>) -> usize,
    ) -> usize {
        let (Addressing { from, to, src_port, tos }, elides) = (addressing, batch.elides());
        let with_room_for_icrc = |out: &mut Vec<u8>| {
            let elided = fill(out);
            if elides {
                return elided + ICRC;
            }
            out.put_bytes(0, ICRC);
            0
        };
        let ip = IpHeader { src: from.ip, dst: to.ip, protocol: udp::PROTOCOL, tos };
        let envelope = match self {
            Self::V1 => Envelope::Link { src: from.mac, dst: to.mac, ethertype: ETHERTYPE_V1 },
            Self::V2 => Envelope::Ip(ip),
        };
        batch.push(envelope, |out| {
            let start = out.len();
            let elided = match self {
                Self::V1 => emit_with_grh(from.ip, to.ip, out, with_room_for_icrc),
                Self::V2 => udp::emit(src_port, PORT, out, with_room_for_icrc),
            };
            if !elides {
                let (packet, end) = (&out[start..], out.len() - ICRC);
                let crc = match self {
                    Self::V1 => icrc(&packet[..GRH], &out[start + GRH..end], self),
                    Self::V2 => icrc(ip_header(ip, packet.len(), &mut [0; GRH]), &out[start..end], self),
                };
                out[end..].copy_from_slice(&crc.unwrap_or_default());
            }
            elided
        })
    }

    /// Unwraps a packet, if it is for `local` and its ICRC is right or elided.
    ///
    /// If the driver `elides`, an elided ICRC may have become zeros.
    #[inline]
    pub(super) fn open<'a>(
        self,
        local: IpAddr,
        packet: Packet<'a>,
        raw_ip_header: Option<&[u8]>,
        elides: bool,
    ) -> Option<Opened<'a>> {
        let is_elided = |rest: Payload<'_>| rest.elided > 0 || (elides && rest.bytes.ends_with(&[0; ICRC]));
        let has_right_icrc = |network: &[u8], rest: &[u8]| {
            rest.split_last_chunk().is_some_and(|(covered, crc)| icrc(network, covered, self) == Some(*crc))
        };
        let without_icrc = |content: Payload<'a>| Some(content.slice(0..content.len().checked_sub(ICRC)?));
        if self == Self::V2 {
            let (udp::Datagram { ip, payload, .. }, udp) = (udp::parse(packet, (local, PORT).into())?, packet.content);
            let opened =
                Opened { sender: ip.src, is_marked: ip.tos & ECN_CE == ECN_CE, content: without_icrc(payload)? };
            let is_intact = is_elided(udp)
                || has_right_icrc(raw_ip_header.unwrap_or(ip_header(ip, udp.len(), &mut [0; GRH])), udp.bytes);
            return is_intact.then_some(opened);
        }
        let grh: &[u8; GRH] = packet.content.bytes.first_chunk()?;
        if !matches!(packet.envelope, Envelope::Link { ethertype: ETHERTYPE_V1, .. }) || grh[24..] != gid(local) {
            return None;
        }
        // Ethernet's padding may follow.
        let length = usize::from(u16::from_be_bytes([grh[4], grh[5]]));
        let rest = packet.content.slice(GRH..GRH + length);
        let opened = Opened { sender: address_in(&grh[8..])?, is_marked: false, content: without_icrc(rest)? };
        (rest.len() == length && (is_elided(rest) || has_right_icrc(grh, rest.bytes))).then_some(opened)
    }
}

/// Appends a GRH and what `fill` appends. Both return how many more bytes are elided.
fn emit_with_grh(from: IpAddr, to: IpAddr, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
    let start = out.len();
    out.put_slice(&[0x60, 0, 0, 0, 0, 0, NEXT_IS_BTH, 1]);
    out.put_slice(&gid(from));
    out.put_slice(&gid(to));
    let elided = fill(out);
    let length = (out.len() - start - GRH + elided) as u16;
    out[start + 4..][..2].copy_from_slice(&length.to_be_bytes());
    elided
}
