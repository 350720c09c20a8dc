//! The engine's side of Homa over UDP: packets go out in runs that suit segmentation offload, and no payload is copied.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use homafab_base::frame::{ETHERNET_HEADER, IpHeader};
use homafab_base::packet::{Envelope, Packet, Payload};
use homafab_base::{Level, Time};

use super::{Homa, Sink};
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::wire::{self, Content, DATA_HEADER, PROTOCOL};
use crate::{Body, Error, RpcId};

/// One outgoing packet.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Where it goes.
    pub peer: SocketAddr,
    /// Its level and ECN bits.
    pub tos: u8,
    /// All of a control packet, or the header of DATA.
    pub header: &'a [u8],
    /// A part of the message itself.
    pub payload: &'a [u8],
}

#[derive(Clone, Debug)]
struct Entry {
    peer: SocketAddr,
    tos: u8,
    header: Range<usize>,
    /// A part of the last message that was added before it.
    payload: Range<usize>,
    message: usize,
}

/// A batch of outgoing packets. It shares their messages, so it can be sent while the engine goes on.
#[derive(Debug, Default)]
pub struct Datagrams {
    headers: Vec<u8>,
    messages: Vec<Bytes>,
    entries: Vec<Entry>,
    /// The payload of the packet that is about to be added.
    next_payload: Range<usize>,
    overhead: usize,
    bytes: usize,
}

impl Datagrams {
    /// Some of the packets, in the order in which to send them.
    #[inline]
    pub fn packets(&self, range: Range<usize>) -> impl Iterator<Item = Datagram<'_>> + Clone {
        self.entries[range].iter().map(|entry| Datagram {
            peer: entry.peer,
            tos: entry.tos,
            header: &self.headers[entry.header.clone()],
            payload: if entry.payload.is_empty() { &[] } else { &self.messages[entry.message][entry.payload.clone()] },
        })
    }

    /// How many packets it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has no packet.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.headers.clear();
        self.messages.clear();
        self.entries.clear();
        self.bytes = 0;
    }

    /// Returns the length of its Ethernet frame.
    #[inline]
    fn add(&mut self, entry: Entry) -> usize {
        let homa = entry.header.len() + entry.payload.len();
        let frame = ETHERNET_HEADER + IpHeader::len_for(entry.peer.ip()) + self.overhead + homa;
        self.entries.push(entry);
        self.bytes += frame;
        frame
    }
}

impl Sink for Datagrams {
    const TAKES_RUNS: bool = true;

    fn elides(&self) -> bool {
        false
    }

    fn gather<B: Body>(&mut self, body: &B, range: Range<usize>) -> bool {
        let Some(bytes) = body.shared() else { return false };
        self.messages.push(bytes.clone());
        self.next_payload = range;
        true
    }

    fn push(&mut self, ip: IpHeader, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        let start = self.headers.len();
        fill(&mut self.headers);
        let port = u16::from_be_bytes([self.headers[start + 2], self.headers[start + 3]]);
        let (header, payload) = (start..self.headers.len(), std::mem::take(&mut self.next_payload));
        let message = self.messages.len().saturating_sub(1);
        self.add(Entry { peer: SocketAddr::new(ip.dst, port), tos: ip.tos, header, payload, message })
    }

    #[inline]
    fn push_sequels(&mut self, payloads: impl Iterator<Item = Range<usize>>) -> usize {
        let (Some(first), Some(mut header)) = (self.entries.last().cloned(), self.headers.last_chunk().copied()) else {
            return 0;
        };
        wire::make_sequel(&mut header);
        let mut length = 0;
        for payload in payloads {
            let start = self.headers.len();
            self.headers.extend_from_slice(&header);
            wire::set_offset(&mut self.headers[start..], payload.start as u32);
            length += self.add(Entry { header: start..start + DATA_HEADER, payload, ..first });
        }
        length
    }
}

#[doc(hidden)]
impl<B: Body> Homa<B> {
    /// Replaces a batch with what should leave now, up to about `limit` bytes. Says whether it stopped at that limit.
    pub fn send_datagrams(&mut self, now: Time, batch: &mut Datagrams, limit: usize) -> bool {
        batch.clear();
        batch.overhead = self.config.udp.map_or(0, |udp| udp.overhead);
        while self.send_one(now, batch) {
            if batch.bytes >= limit {
                return true;
            }
        }
        false
    }

    /// Takes packets that came together from one peer. Each is a range of `buffer`, without its trailer.
    pub fn receive_datagrams(
        &mut self,
        now: Time,
        peer: SocketAddr,
        tos: u8,
        buffer: &mut [u8],
        mut packets: &[Range<usize>],
    ) {
        let ip = IpHeader { src: peer.ip(), dst: self.local.ip(), protocol: PROTOCOL, tos };
        // These look at each packet's marks or order.
        let takes_runs = !(self.config.ecn || self.config.trim || self.config.fast_repair);
        while let [first, rest @ ..] = packets {
            wire::udp::set_ports(&mut buffer[first.clone()], peer.port(), self.local.port());
            let first = &buffer[first.clone()];
            self.dispatch(now, Packet::new(Envelope::Ip(ip), Payload::new(first, 0)));
            let sequels = rest.iter().map_while(|packet| wire::as_sequel(first, &buffer[packet.clone()]));
            let taken =
                if takes_runs && !rest.is_empty() { self.receive_run(now, &ip, peer, first, sequels) } else { 0 };
            packets = &rest[taken..];
        }
    }

    /// Counts datagrams that the driver has dropped as damaged, forged or replayed.
    pub fn count_invalid(&mut self, packets: u64) {
        self.metrics.packets_invalid += packets;
    }

    /// Ends the calls to a peer that cannot be reached.
    ///
    /// Anyone can forge ICMP, so a report from the network must quote the `id` of an RPC that is under way.
    pub fn fail_peer(&mut self, now: Time, peer: SocketAddr, id: Option<u64>, error: Error) {
        if id.is_none_or(|id| self.find_id(RpcId { peer, id }).is_some()) {
            self.abort_where(now, error, |rpc| rpc.peer == peer);
        }
    }
}

impl<B: Body> Homa<B> {
    /// Adds the offsets and payloads that follow a DATA packet, with one round of accounting for them all.
    ///
    /// Returns how many it took. It leaves anything unusual to [`dispatch`](Self::dispatch).
    fn receive_run<'a>(
        &mut self,
        now: Time,
        ip: &IpHeader,
        peer: SocketAddr,
        first: &[u8],
        sequels: impl Iterator<Item = (u32, &'a [u8])>,
    ) -> usize {
        let Ok(wire::Packet { sender_id, content: Content::Data(data), .. }) = wire::Packet::parse(first) else {
            return 0;
        };
        let Some(handle) = self.find(RpcKey::new(peer, sender_id ^ 1)).filter(|_| !data.retransmit) else { return 0 };
        let Some(incoming) = self.rpcs[handle].incoming_mut().filter(|it| it.length == data.message_length) else {
            return 0;
        };
        let (mut packets, mut bytes) = (0, 0);
        for (offset, payload) in sequels {
            let is_within = offset as usize + payload.len() <= incoming.length as usize;
            if !is_within || !incoming.add(offset, Payload::new(payload, 0)) {
                break;
            }
            (packets, bytes) = (packets + 1, bytes + payload.len());
        }
        if packets > 0 {
            let level = incoming.competing_level(false);
            incoming.grew_at = now;
            self.metrics.packets_received += packets as u64;
            self.downlink
                .record(Level::from_tos(ip.tos), bytes + packets * Envelope::Ip(*ip).frame_length(DATA_HEADER));
            self.note_progress(now, handle);
            self.rpcs[handle].recovery.expect_behind(level, &self.downlink);
            self.update_incoming(now, handle);
        }
        packets
    }

    /// Follows a message's packet with the next ones that differ only in their offset. Returns their frames' length.
    ///
    /// The run, with that first packet, is at most `burst` bytes, so that one system call can send it.
    pub(super) fn send_run(&mut self, handle: Handle, first_frame: usize, sink: &mut impl Sink) -> usize {
        let Some(outgoing) = self.rpcs[handle].outgoing_mut().filter(|it| it.body.shared().is_some()) else { return 0 };
        let most = (self.config.udp.map_or(0, |udp| udp.burst) / first_frame).saturating_sub(1);
        let payloads =
            std::iter::from_fn(|| outgoing.next_of_run()).take(most).inspect(|_| self.metrics.packets_sent += 1);
        let length = sink.push_sequels(payloads.map(|range| range.start as usize..range.end as usize));
        self.sync_pacer(handle);
        length
    }
}
