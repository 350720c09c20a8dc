//! From a captured frame down to its IP packet: link headers, VLAN tags, MPLS labels and tunnels.

use pcap_file::DataLink;

use super::CaptureError;
use crate::frame::{ETHERNET_HEADER, FrameError, IpPacket};

type Found<'a> = Result<IpPacket<'a>, FrameError>;

mod ethertype {
    pub(super) const IPV4: u16 = 0x0800;
    pub(super) const IPV6: u16 = 0x86DD;
    /// 802.1Q, 802.1ad, and what came before 802.1ad.
    pub(super) const VLANS: [u16; 3] = [0x8100, 0x88A8, 0x9100];
    pub(super) const MPLS: u16 = 0x8847;
    /// In a tunnel: a whole Ethernet frame.
    pub(super) const BRIDGED: u16 = 0x6558;
    pub(super) const ERSPAN_1_OR_2: u16 = 0x88BE;
    pub(super) const ERSPAN_3: u16 = 0x22EB;
}

mod protocol {
    pub(super) const IPV4: u8 = 4;
    pub(super) const UDP: u8 = 17;
    pub(super) const IPV6: u8 = 41;
    pub(super) const GRE: u8 = 47;
    /// IPv6's hop-by-hop, routing and destination headers, which all give their length in the same way.
    pub(super) const EXTENSIONS: [u8; 3] = [0, 43, 60];
}

const UDP_HEADER: usize = 8;
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;

/// What is left of a frame below some layer: the bytes that the capture kept, and how many there were.
#[derive(Clone, Copy)]
struct Rest<'a> {
    kept: &'a [u8],
    length: usize,
}

impl<'a> Rest<'a> {
    fn skip(self, bytes: usize) -> Self {
        Self { kept: self.kept.get(bytes..).unwrap_or_default(), length: self.length.saturating_sub(bytes) }
    }

    fn u16_at(self, at: usize) -> Result<u16, FrameError> {
        let bytes = self.skip(at).kept.first_chunk().ok_or(FrameError::Truncated("link"))?;
        Ok(u16::from_be_bytes(*bytes))
    }

    fn ethernet(self) -> Found<'a> {
        let kind = self.u16_at(ETHERNET_HEADER - 2).map_err(|_| FrameError::Truncated("Ethernet"))?;
        self.skip(ETHERNET_HEADER).of_ethertype(kind)
    }

    fn of_ethertype(mut self, mut kind: u16) -> Found<'a> {
        while ethertype::VLANS.contains(&kind) {
            (kind, self) = (self.u16_at(2)?, self.skip(4));
        }
        match kind {
            ethertype::IPV4 | ethertype::IPV6 => self.ip(),
            ethertype::MPLS => {
                const BOTTOM_OF_STACK: u16 = 0x0100;
                while self.u16_at(2)? & BOTTOM_OF_STACK == 0 {
                    self = self.skip(4);
                }
                self.skip(4).ip()
            }
            _ => Err(FrameError::NotIp),
        }
    }

    fn ip(self) -> Found<'a> {
        let mut ip = IpPacket::offloaded(self.kept, self.length)?;
        while ip.header.src.is_ipv6() && protocol::EXTENSIONS.contains(&ip.header.protocol) {
            let &[next, words] = ip.payload.first_chunk().ok_or(FrameError::Truncated("IPv6"))?;
            let rest = Self::payload_of(&ip).skip(8 + 8 * usize::from(words));
            (ip.header.protocol, ip.payload, ip.payload_len) = (next, rest.kept, rest.length);
        }
        Ok(ip)
    }

    fn payload_of(ip: &IpPacket<'a>) -> Self {
        Self { kept: ip.payload, length: ip.payload_len }
    }

    /// RFC 2890, and ERSPAN, by which switches send mirrored frames to a collector.
    fn gre(self) -> Found<'a> {
        const CHECKSUM_KEY_SEQUENCE: u16 = 0xB000;
        const SEQUENCE: u16 = 0x1000;
        let flags = self.u16_at(0)?;
        let inner = self.skip(4 + 4 * (flags & CHECKSUM_KEY_SEQUENCE).count_ones() as usize);
        match self.u16_at(2)? {
            ethertype::BRIDGED => inner.ethernet(),
            // Type I has neither a sequence number nor a header.
            ethertype::ERSPAN_1_OR_2 => inner.skip(if flags & SEQUENCE == 0 { 0 } else { 8 }).ethernet(),
            // The header's last bit says that 8 more bytes follow.
            ethertype::ERSPAN_3 => inner.skip(12 + 8 * usize::from(inner.u16_at(10)? & 1)).ethernet(),
            kind => inner.of_ethertype(kind),
        }
    }

    fn udp(self) -> Found<'a> {
        let tunnel = self.skip(UDP_HEADER);
        match self.u16_at(2)? {
            VXLAN_PORT => tunnel.skip(8).ethernet(),
            GENEVE_PORT => {
                let option_words = usize::from(tunnel.u16_at(0)? >> 8 & 0x3F);
                let inner = tunnel.skip(8 + 4 * option_words);
                match tunnel.u16_at(2)? {
                    ethertype::BRIDGED => inner.ethernet(),
                    kind => inner.of_ethertype(kind),
                }
            }
            _ => Err(FrameError::NotIp),
        }
    }
}

/// The IP packet in a frame that was `length` bytes long before the capture cut it.
pub(super) fn ip_in(link: DataLink, kept: &[u8], length: u32) -> Result<Found<'_>, CaptureError> {
    let frame = Rest { kept, length: kept.len().max(length as usize) };
    // Linux's cooked headers: where the ethertype lies, and their length.
    let cooked = |kind_at, length| frame.skip(length).of_ethertype(frame.u16_at(kind_at)?);
    Ok(match link {
        DataLink::ETHERNET => frame.ethernet(),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => frame.ip(),
        // The loopback device of BSD and macOS. Its header is the address family, which the IP version tells too.
        DataLink::NULL | DataLink::LOOP => frame.skip(4).ip(),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        other => return Err(CaptureError::LinkType(other.into())),
    })
}

pub(super) fn is_known(link: DataLink) -> bool {
    ip_in(link, &[], 0).is_ok()
}

/// The IP packet inside a packet of VXLAN, Geneve, GRE, ERSPAN or IP in IP.
pub fn tunnelled<'a>(outer: &IpPacket<'a>) -> Option<IpPacket<'a>> {
    let payload = Rest::payload_of(outer);
    match outer.header.protocol {
        protocol::IPV4 | protocol::IPV6 => payload.ip().ok(),
        protocol::GRE => payload.gre().ok(),
        protocol::UDP => payload.udp().ok(),
        _ => None,
    }
}
