//! The one packet type of simulations, raw frames and UDP sockets.
//!
//! An engine deals in a transport's own bytes, from its header on. Its driver adds and removes Ethernet and IP.
//!
//! ```text
//!  envelope              bytes                        elided
//! ┌─────────────────┐   ┌────────┬────────────────┬ ─ ─ ─ ─ ─ ─ ─ ─ ┐
//! │ addresses, TOS  │   │ header │ payload, if any   only a length
//! └─────────────────┘   └────────┴────────────────┴ ─ ─ ─ ─ ─ ─ ─ ─ ┘
//! ```
//!
//! A driver that looks at no payload, as a simulator may, lets engines elide it: the packet has its full length on
//! every link, and the bytes are never made.

use std::ops::Range;

use crate::frame::{ETHERNET_HEADER, FrameError, IpHeader, IpPacket};
use crate::{Level, MacAddr, Time};

/// What the driver wraps a packet in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Envelope {
    /// An IP packet. The driver knows the next hop, and a host with several NICs sends from the one with the source address.
    Ip(IpHeader),
    /// A frame with no IP header, which crosses no router: a PFC pause, or RoCEv1.
    Link {
        /// The sender.
        src: MacAddr,
        /// The receiver.
        dst: MacAddr,
        /// What it carries.
        ethertype: u16,
    },
}

impl Envelope {
    /// The priority of the queue that it takes.
    #[inline]
    pub fn level(&self) -> Level {
        match self {
            Self::Ip(ip) => Level::from_tos(ip.tos),
            Self::Link { .. } => Level::LOWEST,
        }
    }

    /// The length of the Ethernet frame that carries `length` bytes in this envelope.
    #[inline]
    pub fn frame_length(&self, length: usize) -> usize {
        match self {
            Self::Ip(ip) => ETHERNET_HEADER + IpHeader::len_for(ip.src).max(IpHeader::len_for(ip.dst)) + length,
            Self::Link { .. } => ETHERNET_HEADER + length,
        }
    }
}

/// Some bytes, and then a number of bytes that are only a length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// Those that are present.
    pub bytes: &'a [u8],
    /// How many more follow them.
    pub elided: usize,
}

impl<'a> Payload<'a> {
    /// `bytes`, followed by `elided` that are only a length.
    pub fn new(bytes: &'a [u8], elided: usize) -> Self {
        Self { bytes, elided }
    }

    /// Its length on the wire.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.elided
    }

    /// Whether that is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part of it that lies within `range`.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (end, present) = (range.end.min(self.len()), self.bytes.len());
        let start = range.start.min(end);
        let bytes = &self.bytes[start.min(present)..end.min(present)];
        Self { bytes, elided: end - start - bytes.len() }
    }
}

/// A packet as an engine sees it. Headers are always present in `content`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// Where it comes from and goes to.
    pub envelope: Envelope,
    /// The transport's header and payload.
    pub content: Payload<'a>,
}

impl<'a> Packet<'a> {
    /// A packet with this content.
    pub fn new(envelope: Envelope, content: Payload<'a>) -> Self {
        Self { envelope, content }
    }

    /// Unwraps an Ethernet frame. `None` if it is cut short, a fragment, or has a bad IPv4 checksum.
    pub fn from_frame(frame: &'a [u8]) -> Option<Self> {
        Self::from_parts(frame, 0)
    }

    #[inline]
    fn from_parts(frame: &'a [u8], elided: usize) -> Option<Self> {
        match IpPacket::from_frame(frame) {
            Ok(ip) => ip.is_intact_but_for(elided).then(|| {
                Self::new(Envelope::Ip(ip.header), Payload::new(ip.payload, ip.payload_len - ip.payload.len()))
            }),
            Err(FrameError::NotIp) => {
                let ((dst, rest), mac) = (frame.split_first_chunk()?, |octets: &[u8; 6]| MacAddr::from(*octets));
                let (src, rest) = rest.split_first_chunk()?;
                let (ethertype, bytes) = rest.split_first_chunk()?;
                let envelope =
                    Envelope::Link { src: mac(src), dst: mac(dst), ethertype: u16::from_be_bytes(*ethertype) };
                Some(Self::new(envelope, Payload::new(bytes, elided)))
            }
            Err(_) => None,
        }
    }

    /// Replaces `frame` with the packet as an Ethernet frame. Elided bytes become zeros, as do an IP packet's MAC addresses.
    pub fn write_frame(&self, frame: &mut Vec<u8>) {
        self.write_present(frame);
        frame.resize(frame.len() + self.content.elided, 0);
    }

    #[inline]
    fn write_present(&self, frame: &mut Vec<u8>) {
        let fill = |frame: &mut Vec<u8>| frame.extend_from_slice(self.content.bytes);
        match self.envelope {
            Envelope::Ip(ip) => ip.build_eliding(frame, self.content.elided, fill),
            Envelope::Link { src, dst, ethertype } => {
                frame.clear();
                frame.extend(dst.octets().into_iter().chain(src.octets()).chain(ethertype.to_be_bytes()));
                fill(frame);
            }
        }
    }

    /// Its length as an Ethernet frame.
    #[inline]
    pub fn frame_length(&self) -> usize {
        self.envelope.frame_length(self.content.len())
    }
}

/// An Ethernet frame on its way through a modelled network.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// How many more bytes follow them on the wire.
    pub elided: usize,
}

impl Frame {
    /// Wraps a packet, and writes over `buffer` to do it.
    #[inline]
    pub fn of(packet: Packet<'_>, mut buffer: Vec<u8>) -> Self {
        packet.write_present(&mut buffer);
        Self { bytes: buffer, elided: packet.content.elided }
    }

    /// Unwraps it, as [`Packet::from_frame`] does.
    #[inline]
    pub fn packet(&self) -> Option<Packet<'_>> {
        Packet::from_parts(&self.bytes, self.elided)
    }

    #[inline]
    pub fn wire_length(&self) -> usize {
        self.bytes.len() + self.elided
    }
}

#[derive(Debug)]
struct Queued {
    envelope: Envelope,
    bytes: Range<usize>,
    elided: usize,
}

/// Packets that an engine hands to its driver in one go. Their bytes lie end to end, as segmentation offload wants.
#[derive(Debug)]
pub struct Batch {
    bytes: Vec<u8>,
    packets: Vec<Queued>,
    capacity: usize,
    elides: bool,
}

impl Batch {
    /// An empty batch with room for `capacity` packets, which must have all their bytes.
    pub fn new(capacity: usize) -> Self {
        Self { bytes: Vec::new(), packets: Vec::new(), capacity, elides: false }
    }

    /// The same for a driver that carries elided bytes as a length, all the way to the receiving engine.
    pub fn eliding(capacity: usize) -> Self {
        Self { elides: true, ..Self::new(capacity) }
    }

    /// Whether payloads may be only a length.
    pub fn elides(&self) -> bool {
        self.elides
    }

    /// Whether an engine must stop adding packets. The driver then sends these, and asks it again.
    pub fn is_full(&self) -> bool {
        self.packets.len() >= self.capacity
    }

    /// Adds a packet, and returns its length as an Ethernet frame.
    ///
    /// `fill` appends its bytes to a buffer that may hold those of earlier packets, and returns how many it elides.
    pub fn push(&mut self, envelope: Envelope, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        let start = self.bytes.len();
        let elided = fill(&mut self.bytes);
        debug_assert!(self.elides || elided == 0, "this driver needs every byte");
        self.packets.push(Queued { envelope, bytes: start..self.bytes.len(), elided });
        envelope.frame_length(self.bytes.len() - start + elided)
    }

    /// The packets, in the order in which to send them.
    #[inline]
    pub fn packets(&self) -> impl ExactSizeIterator<Item = Packet<'_>> {
        let packet = |queued: &Queued| {
            Packet::new(queued.envelope, Payload::new(&self.bytes[queued.bytes.clone()], queued.elided))
        };
        self.packets.iter().map(packet)
    }

    /// Empties it, and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.packets.clear();
    }
}

/// A transport protocol with no I/O and no clock.
///
/// Its driver hands over each packet that arrives, calls [`send_packets`](Self::send_packets) until that leaves room in
/// the batch, and comes back at [`next_wake`](Self::next_wake) at the latest.
pub trait PacketEngine {
    /// Takes one packet from the network. It may be for another host or another protocol.
    fn receive_packet(&mut self, now: Time, packet: Packet<'_>);

    /// Runs the timers that are due, and adds what should leave now to the batch, until that is full.
    fn send_packets(&mut self, now: Time, batch: &mut Batch);

    /// When [`send_packets`](Self::send_packets) next has work, if no packet arrives first.
    fn next_wake(&self) -> Option<Time>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_comes_back_from_its_frame_with_zeros_for_what_was_elided() {
        let ip = IpHeader { src: [10, 0, 0, 1].into(), dst: [10, 0, 0, 2].into(), protocol: 146, tos: 0xE2 };
        let link = Envelope::Link { src: MacAddr(2, 0, 0, 0, 0, 1), dst: MacAddr::broadcast(), ethertype: 0x8915 };
        let (mut batch, mut frame) = (Batch::eliding(2), Vec::new());
        let lengths = [Envelope::Ip(ip), link].map(|envelope| {
            batch.push(envelope, |bytes| {
                bytes.extend(b"abc");
                2
            })
        });
        assert_eq!(lengths, [39, 19]);
        assert!(batch.is_full());
        for packet in batch.packets() {
            assert_eq!(Frame::of(packet, Vec::new()).packet(), Some(packet));
            packet.write_frame(&mut frame);
            assert_eq!(Packet::from_frame(&frame), Some(Packet::new(packet.envelope, Payload::new(b"abc\0\0", 0))));
        }
    }

    #[test]
    fn a_slice_keeps_present_and_elided_bytes_apart() {
        let slices = [1..2, 2..5, 4..6, 5..99, 99..100].map(|range| Payload::new(b"abc", 4).slice(range));
        assert_eq!(
            slices.map(|slice| (slice.bytes, slice.elided)),
            [(&b"b"[..], 0), (b"c", 2), (b"", 2), (b"", 2), (b"", 0)]
        );
    }
}
