//! Super-packets. A capture on a host sees what it sends before GSO splits it, and what it receives after GRO joins it.
//!
//! No capture records the size of the segments, so that is found from where the next header lies.

use homafab_base::frame::{IpHeader, IpPacket, MAX_MTU};

use super::{Encapsulation, OFFSET_AT, Sighting, ports_of, u32_at};
use crate::wire::{COMMON_HEADER, Content, Packet, code, udp};

const DATA_OFFSET_AT: usize = 12;
/// Linux's data offset in a batch, which leaves the message offset out of what TSO copies to each segment.
const BATCH_DATA_OFFSET: u8 = 0xD0;
/// The segments that leave the NIC have that data offset too. One that fits the usual MTU is taken to be such.
const USUAL_MTU: usize = 1_500;
/// The payload of a full packet at the least MTU, which is 576.
const LEAST_SEGMENT: usize = 500;
/// More than any kernel puts in one super-packet. It bounds the work for a frame that claims an absurd length.
const MAX_PACKETS: usize = 1_024;

impl Sighting<'_> {
    /// The offset of a DATA packet, and how much of its message lies from there on.
    fn place(&self) -> Option<(u32, usize)> {
        let Ok(Packet { content: Content::Data(data), .. }) = Packet::parse(&self.bytes) else { return None };
        Some((data.offset, data.message_length.saturating_sub(data.offset) as usize))
    }

    /// For what was cut before any second header: it is a batch if it is too long for a link or for its message.
    fn or_cut_batch(mut self) -> Self {
        let rest = self.place().map_or(usize::MAX, |(_, rest)| rest);
        if self.kept < self.length && (self.length > MAX_MTU || self.payload_bytes > rest) {
            (self.is_cut_batch, self.payload_bytes) = (true, self.payload_bytes.min(rest));
        }
        self
    }
}

/// Splits a batch of the Linux module, whose segments share a header and each start with their offset:
///
/// ```text
/// │ 52 bytes of header │ offset │ s bytes │ offset + s │ s bytes │ offset + 2s │ the rest │
/// ```
///
/// `bytes` are those that were captured.
pub(super) fn segments<'a>(whole: Sighting<'a>, bytes: &[u8]) -> Vec<Sighting<'a>> {
    let may_be_batch = bytes.get(DATA_OFFSET_AT) == Some(&BATCH_DATA_OFFSET)
        && IpHeader::len_for(whole.ip.src) + whole.length > USUAL_MTU;
    let Some((first, _)) = whole.place().filter(|_| may_be_batch) else { return vec![whole] };
    // Where each segment's offset lies, and what it must be.
    let marks = |size: usize| {
        let places = (OFFSET_AT..whole.length).step_by(4 + size);
        places.zip((0u32..).map(move |index| first.wrapping_add(index.wrapping_mul(size as u32))))
    };
    let fits = |size: &usize| {
        let mut seen = marks(*size).skip(1).map_while(|(at, offset)| Some(u32_at(bytes, at)? == offset));
        let last_has_payload = (whole.length - OFFSET_AT - 1) % (4 + size) >= 4;
        last_has_payload && seen.next() == Some(true) && seen.all(|is_right| is_right)
    };
    let Some(size) = (LEAST_SEGMENT..MAX_MTU.min(bytes.len())).find(fits) else { return vec![whole.or_cut_batch()] };
    let segment = |(at, offset): (usize, u32)| Sighting {
        bytes: [&whole.bytes[..OFFSET_AT], &offset.to_be_bytes()].concat().into(),
        payload_bytes: size.min(whole.length - at - 4),
        ..whole
    };
    marks(size).take(MAX_PACKETS).map(segment).collect()
}

/// Splits a UDP datagram into its Homa packets. They lie end to end, and all but the last have one length.
pub(super) fn datagrams<'a>(ip: &IpPacket<'a>) -> Vec<Sighting<'a>> {
    let Some(bytes) = ip.payload.get(udp::HEADER..).filter(|bytes| udp::is_homa(bytes)) else { return Vec::new() };
    let length = ip.payload_len - udp::HEADER;
    let packet = |start: usize, size: usize| {
        let size = size.min(length - start);
        let kept = &bytes[start.min(bytes.len())..(start + size).min(bytes.len())];
        let mut packet = Sighting::new(ip.header, Encapsulation::Udp, kept, size);
        packet.udp_ports = ports_of(ip.payload);
        packet.is_sealed = udp::is_sealed(kept);
        // A switch that trims a packet cuts its trailer off too.
        if packet.is_sealed && packet.kind() != Some(code::TRIMMED) {
            packet.payload_bytes = packet.payload_bytes.saturating_sub(udp::TRAILER);
        }
        packet
    };
    // All go to one port, which makes a payload that happens to look like a header less likely still.
    let starts_packet = |at: usize| udp::is_homa(&bytes[at..]) && bytes[at + 2..at + 4] == bytes[2..4];
    // Up to the marks, which end at byte 20.
    let last_seen = bytes.len() - 20;
    let fits = |size: &usize| {
        (*size..=last_seen).step_by(*size).all(starts_packet) && (length - 1) % size + 1 >= COMMON_HEADER
    };
    match (COMMON_HEADER..=last_seen.min(MAX_MTU)).find(fits) {
        Some(size) => (0..length).step_by(size).take(MAX_PACKETS).map(|start| packet(start, size)).collect(),
        None => vec![packet(0, length).or_cut_batch()],
    }
}
