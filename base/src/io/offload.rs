//! Does the work that a sender's kernel has left to its NIC, since a veth has none.
//!
//! With offloads on, a frame may have a partial checksum, and may be a super-frame: up to 64 KB of TCP (TSO) or of UDP
//! datagrams (GSO) behind one copy of the headers. GRO on a real NIC makes super-frames too. The kernel says what is left
//! to do in a `struct virtio_net_hdr`, which section 5.1.6 of the virtio specification describes.

use std::net::IpAddr;

use crate::frame::{IPV4_HEADER, IpHeader, IpPacket, checksum};

/// Bytes in a `struct virtio_net_hdr`.
pub(super) const HEADER: usize = 10;

const NEEDS_CSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;
const GSO_UDP_L4: u8 = 5;
/// Added to a type if CWR belongs to the first segment alone. With Accurate ECN it belongs to them all.
const GSO_ECN: u8 = 0x80;

const TCP: u8 = 6;
const TCP_HEADER: usize = 20;
const TCP_SEQUENCE: usize = 4;
const TCP_DATA_OFFSET: usize = 12;
const TCP_FLAGS: usize = 13;
const TCP_CHECKSUM: usize = 16;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const CWR: u8 = 0x80;

const UDP: u8 = 17;
const UDP_HEADER: usize = 8;
const UDP_LENGTH: usize = 4;
const UDP_CHECKSUM: usize = 6;

/// SCTP's checksum is a CRC. Only its place tells it from an Internet checksum.
const SCTP_CHECKSUM: usize = 8;

const IPV4_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV4_CHECKSUM: usize = 10;
const IPV6_HEADER: usize = 40;
const IPV6_LENGTH: usize = 4;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const DESTINATION_OPTIONS: u8 = 60;

fn get(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// UDP keeps zero for "no checksum", and sends the other form of it (RFC 768).
fn never_zero(checksum: u16) -> u16 {
    if checksum == 0 { u16::MAX } else { checksum }
}

/// What is left to do to one frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offload {
    /// The checksum covers the frame from here on, if it is partial.
    checksum_start: Option<usize>,
    /// How far after that it lies. It holds the sum of the pseudo-header.
    checksum_offset: usize,
    gso_type: u8,
    /// The payload of each segment but the last.
    gso_size: usize,
}

impl Offload {
    /// Returns nothing for a frame that is ready for the wire.
    #[inline]
    pub(super) fn parse(header: &[u8; HEADER]) -> Option<Self> {
        let (is_partial, gso_type) = (header[0] & NEEDS_CSUM != 0, header[1]);
        let field = |at: usize| usize::from(u16::from_ne_bytes([header[at], header[at + 1]]));
        (is_partial || gso_type != GSO_NONE).then(|| Self {
            checksum_start: is_partial.then(|| field(6)),
            checksum_offset: field(8),
            gso_type,
            gso_size: field(4),
        })
    }

    /// The same work, after this many bytes have been put in before the IP header.
    pub(super) fn shifted(self, bytes: usize) -> Self {
        Self { checksum_start: self.checksum_start.map(|start| start + bytes), ..self }
    }

    /// Hands `deliver` the frames that a NIC would send, and returns how many. If it cannot, it delivers none.
    pub(super) fn finish(
        self,
        frame: &mut [u8],
        scratch: &mut Vec<u8>,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Option<usize> {
        if self.gso_type != GSO_NONE {
            return self.cut(frame, scratch, deliver);
        }
        let covered = frame.get_mut(self.checksum_start?..)?;
        if self.checksum_offset == SCTP_CHECKSUM || self.checksum_offset + 2 > covered.len() {
            return None;
        }
        let sum = checksum(covered);
        put(covered, self.checksum_offset, if self.checksum_offset == TCP_CHECKSUM { sum } else { never_zero(sum) });
        deliver(frame);
        Some(1)
    }

    fn cut(self, frame: &[u8], segment: &mut Vec<u8>, deliver: &mut dyn FnMut(&[u8])) -> Option<usize> {
        let (tunnel, ip) = IpLayer::find(frame, self.checksum_start)?;
        let transport_header = match (self.gso_type & !GSO_ECN, ip.header.protocol) {
            (GSO_TCPV4 | GSO_TCPV6, TCP) => {
                Some(usize::from(frame.get(ip.end + TCP_DATA_OFFSET)? >> 4) * 4).filter(|bytes| *bytes >= TCP_HEADER)?
            }
            (GSO_UDP_L4, UDP) => UDP_HEADER,
            _ => return None,
        };
        let (headers, payload) = frame.split_at_checked(ip.end + transport_header)?;
        if self.gso_size == 0 || payload.is_empty() {
            return None;
        }
        let count = payload.len().div_ceil(self.gso_size);
        for (index, piece) in payload.chunks(self.gso_size).enumerate() {
            headers.clone_into(segment);
            segment.extend_from_slice(piece);
            ip.fit(segment, index);
            match ip.header.protocol {
                TCP => self.fit_tcp(&ip.header, &mut segment[ip.end..], index, count),
                _ => fit_udp(&ip.header, &mut segment[ip.end..], true),
            }
            // A tunnel's checksum is optional, and covers what has just been written.
            if let Some(outer) = &tunnel {
                outer.fit(segment, index);
                fit_udp(&outer.header, &mut segment[outer.end..], get(frame, outer.end + UDP_CHECKSUM) != Some(0));
            }
            deliver(segment);
        }
        Some(count)
    }

    /// Makes a copy of the super-frame's TCP header right for segment `index` of `count`.
    fn fit_tcp(self, ip: &IpHeader, tcp: &mut [u8], index: usize, count: usize) {
        if let Some(sequence) = tcp[TCP_SEQUENCE..].first_chunk_mut() {
            *sequence = u32::from_be_bytes(*sequence).wrapping_add((index * self.gso_size) as u32).to_be_bytes();
        }
        if index > 0 && self.gso_type & GSO_ECN != 0 {
            tcp[TCP_FLAGS] &= !CWR;
        }
        if index + 1 < count {
            tcp[TCP_FLAGS] &= !(FIN | PSH);
        }
        put(tcp, TCP_CHECKSUM, 0);
        put(tcp, TCP_CHECKSUM, ip.transport_checksum(tcp));
    }
}

fn fit_udp(ip: &IpHeader, udp: &mut [u8], has_checksum: bool) {
    put(udp, UDP_LENGTH, udp.len() as u16);
    put(udp, UDP_CHECKSUM, 0);
    if has_checksum {
        put(udp, UDP_CHECKSUM, never_zero(ip.transport_checksum(udp)));
    }
}

/// An IP header in a super-frame, with its options or extension headers.
struct IpLayer {
    start: usize,
    end: usize,
    /// As the pseudo-header has it: the transport's protocol, and the final destination.
    header: IpHeader,
}

impl IpLayer {
    /// Finds the header of the UDP tunnel, such as VXLAN, if there is one, and the header of the packet to cut.
    fn find(frame: &[u8], transport_start: Option<usize>) -> Option<(Option<Self>, Self)> {
        let mut ethertype = 12;
        while matches!(get(frame, ethertype)?, 0x8100 | 0x88A8) {
            ethertype += 4;
        }
        let first = Self::read(frame, ethertype + 2)?;
        let Some(transport_start) = transport_start.filter(|start| *start != first.end) else {
            return Some((None, first));
        };
        if first.header.protocol != UDP {
            return None;
        }
        // Each kind of tunnel has its own header, so search back from the inner transport header instead.
        let places = first.end + UDP_HEADER..=transport_start.checked_sub(IPV4_HEADER)?;
        let inner = places.rev().filter_map(|at| Self::read(frame, at)).find(|ip| ip.end == transport_start)?;
        Some((Some(first), inner))
    }

    /// Reads the header of a packet that takes the rest of the frame.
    fn read(frame: &[u8], start: usize) -> Option<Self> {
        let packet = IpPacket::new(frame.get(start..)?).ok()?;
        let (mut header, mut end) = (packet.header, start + packet.raw_header().len());
        if end + packet.payload_len != frame.len() {
            return None;
        }
        while header.src.is_ipv6() && matches!(header.protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            let [next, length, _, segments_left] = *frame.get(end..)?.first_chunk()?;
            // Segment routing lists the final destination first (RFC 8754, section 2).
            if header.protocol == ROUTING && segments_left > 0 {
                header.dst = IpAddr::from(*frame.get(end + 8..)?.first_chunk::<16>()?);
            }
            header.protocol = next;
            end += 8 * (usize::from(length) + 1);
        }
        Some(Self { start, end, header })
    }

    /// Makes a copy of this header right for segment `index`.
    fn fit(&self, segment: &mut [u8], index: usize) {
        let length = segment.len() - self.start;
        let header = &mut segment[self.start..self.end];
        if self.header.src.is_ipv6() {
            return put(header, IPV6_LENGTH, (length - IPV6_HEADER) as u16);
        }
        put(header, IPV4_LENGTH, length as u16);
        put(header, IPV4_ID, get(header, IPV4_ID).unwrap_or_default().wrapping_add(index as u16));
        put(header, IPV4_CHECKSUM, 0);
        put(header, IPV4_CHECKSUM, checksum(header));
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    const ACK: u8 = 0x10;

    fn frame(addresses: [&str; 2], protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
        let ([src, dst], mut frame) = (addresses.map(|address| address.parse().unwrap()), Vec::new());
        IpHeader { src, dst, protocol, tos: 0 }.build(&mut frame, |frame| frame.extend(parts.concat()));
        frame
    }

    fn v4(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
        frame(["10.0.0.1", "10.0.0.2"], protocol, parts)
    }

    /// Its sequence number is three short of wrapping.
    fn tcp(flags: u8) -> [u8; 20] {
        [0, 1, 0, 2, 0xFF, 0xFF, 0xFF, 0xFD, 0, 0, 0, 9, 0x50, flags, 1, 0, 0xAA, 0xAA, 0, 0]
    }

    fn udp(checksum: u8) -> [u8; 8] {
        [0, 1, 0, 2, 0, 0, 0, checksum]
    }

    fn gso(gso_type: u8, checksum_start: Option<usize>) -> Offload {
        Offload { checksum_start, checksum_offset: 0, gso_type, gso_size: 4 }
    }

    fn finished(offload: Offload, frame: &[u8]) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        let count = offload.finish(&mut frame.to_vec(), &mut Vec::new(), &mut |frame| frames.push(frame.to_vec()));
        assert_eq!(count.unwrap_or(0), frames.len());
        frames
    }

    /// The transport's header and payload, once every length and checksum has been checked.
    fn checked(frame: &[u8]) -> &[u8] {
        let ip = IpPacket::from_frame(frame).unwrap();
        assert!(ip.is_intact());
        assert!(frame.ends_with(ip.payload));
        assert_eq!(ip.header.transport_checksum(ip.payload), 0);
        ip.payload
    }

    #[test]
    fn tcp_segments_have_their_own_sequence_numbers_flags_and_ids() {
        let whole = v4(TCP, &[&tcp(CWR | ACK | PSH | FIN), b"0123456789"]);
        let frames = finished(gso(GSO_TCPV4 | GSO_ECN, Some(34)), &whole);
        let expected = [
            (0, [0xFF, 0xFF, 0xFF, 0xFD], CWR | ACK, &b"0123"[..]),
            (1, [0, 0, 0, 1], ACK, b"4567"),
            (2, [0, 0, 0, 5], ACK | PSH | FIN, b"89"),
        ];
        assert_eq!(frames.len(), expected.len());
        for (frame, (id, sequence, flags, payload)) in frames.iter().zip(expected) {
            let tcp = checked(frame);
            assert_eq!((frame[19], &tcp[4..8], tcp[13], &tcp[20..]), (id, &sequence[..], flags, payload));
        }
        // Accurate ECN, in a frame from LRO, which has no partial checksum to show where TCP starts.
        assert_eq!(checked(&finished(gso(GSO_TCPV4, None), &whole)[1])[13], CWR | ACK);
    }

    #[test]
    fn udp_is_cut_behind_tags_and_summed_for_its_final_destination() {
        let last_hop = "fd00::3".parse::<std::net::Ipv6Addr>().unwrap();
        let routing = [&[UDP, 2, 4, 1, 0, 0, 0, 0][..], &last_hop.octets()].concat();
        let mut whole = frame(["fd00::1", "fd00::2"], ROUTING, &[&routing, &udp(7), b"012345"]);
        whole.splice(12..12, [0x88, 0xA8, 0, 1, 0x81, 0, 0, 2]);
        let frames = finished(gso(GSO_UDP_L4, Some(78)).shifted(8), &whole);
        let pseudo = IpHeader { src: "fd00::1".parse().unwrap(), dst: last_hop.into(), protocol: UDP, tos: 0 };
        assert_eq!(frames.iter().map(|frame| &frame[94..]).collect::<Vec<_>>(), [&b"0123"[..], b"45"]);
        for frame in frames {
            assert_eq!(get(&frame, 26), Some(frame.len() as u16 - 62));
            assert_eq!(get(&frame, 90), Some(frame.len() as u16 - 86));
            assert_eq!(pseudo.transport_checksum(&frame[86..]), 0);
        }
    }

    fn in_vxlan(outer_checksum: u8) -> Vec<u8> {
        v4(UDP, &[&udp(outer_checksum), &[8, 0, 0, 0, 0, 0, 1, 0], &v4(TCP, &[&tcp(ACK), b"012345"])])
    }

    #[test]
    fn a_tunnel_keeps_its_choice_of_checksum() {
        let frames = finished(gso(GSO_TCPV4, Some(84)), &in_vxlan(1));
        let payloads: Vec<_> = frames.iter().map(|frame| &checked(&checked(frame)[16..])[20..]).collect();
        assert_eq!(payloads, [&b"0123"[..], b"45"]);
        assert_eq!(finished(gso(GSO_TCPV4, Some(84)), &in_vxlan(0))[1][38..42], [0, 72, 0, 0]);
    }

    #[test]
    fn a_partial_checksum_is_finished_unless_it_is_a_crc() {
        let partial = |checksum_offset| Offload { checksum_offset, ..gso(GSO_NONE, Some(2)) };
        assert_eq!(finished(partial(2), &[9, 9, 0x12, 0x34, 0, 1, 0x10]), [[9, 9, 0x12, 0x34, 0xDD, 0xCA, 0x10]]);
        assert_eq!(finished(partial(0), &[9, 9, 0xFF, 0xFF]), [[9, 9, 0xFF, 0xFF]]);
        assert!(finished(partial(SCTP_CHECKSUM), &[0; 40]).is_empty());
    }

    #[test]
    fn damaged_frames_and_headers_cause_no_panic() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let v6 = frame(["fd00::1", "fd00::2"], HOP_BY_HOP, &[&[UDP, 0, 0, 0, 0, 0, 0, 0], &udp(1), b"012345"]);
        let (samples, mut cut) = ([(in_vxlan(1), GSO_TCPV4, 84), (v6, GSO_UDP_L4, 62)], 0);
        for (sample, gso_type, start) in samples.iter().cycle().take(20_000) {
            let mut frame = sample.clone();
            let mut header = [NEEDS_CSUM, *gso_type, 0, 0, 4, 0, *start, 0, 6, 0];
            frame[random.random_range(0..sample.len())] = random.random();
            header[random.random_range(0..HEADER)] = random.random_range(0..130);
            if random.random_ratio(1, 8) {
                frame.truncate(random.random_range(0..sample.len()));
            }
            cut += Offload::parse(&header).map_or(0, |offload| finished(offload, &frame).len());
        }
        assert!(cut > 5_000, "only {cut} frames came out, so little was tried");
    }
}
