//! What carries InfiniBand's transport over Ethernet, and the invariant CRC that covers both.

use std::net::IpAddr;

use bytes::BufMut;
use homafab_base::MacAddr;
use homafab_base::frame::{ECN_CE, ETHERNET_HEADER, IpHeader, IpPacket, set_macs};

use crate::udp::{self, HEADER as UDP_HEADER};

/// RoCEv2's UDP port.
pub const PORT: u16 = 4791;
const ETHERTYPE_V1: [u8; 2] = [0x89, 0x15];
const GRH: usize = 40;
const NEXT_IS_BTH: u8 = 0x1B;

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

fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// `packet` starts at its IP header or GRH, and its BTH at `bth`. What the network may change counts as ones.
fn icrc(packet: &[u8], bth: usize, version: Version) -> Option<[u8; 4]> {
    let (head, rest) = packet.split_at_checked(bth + 5)?;
    let mut buffer = [0xFF; 96];
    let masked = buffer.get_mut(8..8 + head.len())?;
    masked.copy_from_slice(head);
    let is_ipv4 = version == Version::V2 && masked[0] >> 4 == 4;
    for index in if is_ipv4 { [1, 8, 10, 11] } else { [1, 2, 3, 7] } {
        masked[index] = 0xFF;
    }
    masked[0] |= if is_ipv4 { 0 } else { 0x0F };
    masked[bth + 4] = 0xFF;
    if version == Version::V2 {
        masked[bth - 2..bth].fill(0xFF);
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(&buffer[..8 + head.len()]);
    crc.update(rest);
    Some(crc.finalize().to_le_bytes())
}

impl Version {
    /// Replaces `frame`. `fill` appends the packet from its BTH to its pad.
    pub(super) fn build(
        self,
        [from, to]: [Address; 2],
        port: u16,
        tos: u8,
        frame: &mut Vec<u8>,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        let with_room_for_icrc = |frame: &mut Vec<u8>| {
            fill(frame);
            frame.put_u32(0);
        };
        let bth = if self == Self::V2 {
            udp::build(
                IpHeader { src: from.ip, dst: to.ip, protocol: udp::PROTOCOL, tos },
                [port, PORT],
                frame,
                with_room_for_icrc,
            );
            IpHeader::len_for(from.ip) + UDP_HEADER
        } else {
            frame.clear();
            frame.put_bytes(0, 12);
            set_macs(frame, from.mac, to.mac);
            [&ETHERTYPE_V1[..], &[0x60, 0, 0, 0, 0, 0, NEXT_IS_BTH, 1], &gid(from.ip), &gid(to.ip)]
                .iter()
                .for_each(|part| frame.put_slice(part));
            with_room_for_icrc(frame);
            let length = (frame.len() - ETHERNET_HEADER - GRH) as u16;
            frame[ETHERNET_HEADER + 4..][..2].copy_from_slice(&length.to_be_bytes());
            GRH
        };
        let end = frame.len() - 4;
        let crc = icrc(&frame[ETHERNET_HEADER..end], bth, self).unwrap_or_default();
        frame[end..].copy_from_slice(&crc);
    }

    /// The sender of an intact packet for `local`, whether it is marked, and its bytes from the BTH to the pad.
    pub(super) fn open(self, local: IpAddr, frame: &[u8]) -> Option<(IpAddr, bool, &[u8])> {
        let (link, packet) = frame.split_at_checked(ETHERNET_HEADER)?;
        let (sender, is_marked, bth, length) = if self == Self::V2 {
            let ip = IpPacket::from_frame(frame).ok()?;
            let (_, body) = udp::open(&ip, (local, PORT).into())?;
            (ip.header.src, ip.header.tos & ECN_CE == ECN_CE, ip.raw_header().len() + UDP_HEADER, body.len())
        } else {
            let grh: &[u8; GRH] = packet
                .first_chunk()
                .filter(|grh: &&[u8; GRH]| link[12..] == ETHERTYPE_V1 && grh[24..] == gid(local))?;
            let sender = IpAddr::from(*grh[8..].first_chunk::<16>()?).to_canonical();
            (sender, false, GRH, u16::from_be_bytes([grh[4], grh[5]]).into())
        };
        let (covered, crc) = packet.get(..bth + length)?.split_last_chunk()?;
        (icrc(covered, bth, self)? == *crc).then(|| (sender, is_marked, &covered[bth..]))
    }
}
