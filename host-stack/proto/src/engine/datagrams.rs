//! The engine's side of Homa over UDP: packets go out in runs that suit segmentation offload, and no payload is copied.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use homafab_base::Time;
use homafab_base::frame::{ETHERNET_HEADER, IpHeader};
use homafab_base::packet::{Envelope, Packet, Payload};

use super::{Homa, Sink};
use crate::collections::Handle;
use crate::wire::{self, DATA_HEADER, PROTOCOL};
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

    fn push_sequel(&mut self, payload: Range<usize>) -> usize {
        let (last, start) = (self.entries[self.entries.len() - 1].clone(), self.headers.len());
        self.headers.extend_from_within(last.header.clone());
        wire::make_sequel(&mut self.headers[start..], payload.start as u32);
        self.add(Entry { header: start..start + DATA_HEADER, payload, ..last })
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

    /// Takes the packet in a datagram, without its trailer.
    #[inline]
    pub fn receive_datagram(&mut self, now: Time, peer: SocketAddr, tos: u8, packet: &mut [u8]) {
        wire::udp::set_ports(packet, peer.port(), self.local.port());
        let ip = IpHeader { src: peer.ip(), dst: self.local.ip(), protocol: PROTOCOL, tos };
        self.dispatch(now, Packet::new(Envelope::Ip(ip), Payload::new(packet, 0)));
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
    /// Follows a message's packet with the next ones that differ only in their offset. Returns their frames' length.
    ///
    /// The run, with that first packet, is at most `burst` bytes, so that one system call can send it.
    pub(super) fn send_run(&mut self, handle: Handle, first_frame: usize, sink: &mut impl Sink) -> usize {
        let Some(outgoing) = self.rpcs[handle].outgoing_mut().filter(|it| it.body.shared().is_some()) else { return 0 };
        let (burst, mut length) = (self.config.udp.map_or(0, |udp| udp.burst), 0);
        while length + 2 * first_frame <= burst
            && let Some(range) = outgoing.next_of_run()
        {
            length += sink.push_sequel(range.start as usize..range.end as usize);
            self.metrics.packets_sent += 1;
        }
        self.sync_pacer(handle);
        length
    }
}
