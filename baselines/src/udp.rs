//! Messages over bare UDP: no recovery and no congestion control.
//!
//! Each datagram begins with its message's id and length, and its own offset. Messages take turns on the link.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut};
use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Envelope, Packet, PacketEngine, Payload};
use homafab_base::{BitRate, Link, LinkClock, Time};

use crate::verbs::{Memory, read_from};

pub(crate) const PROTOCOL: u8 = 17;
pub(crate) const HEADER: usize = 8;
/// The message's id and length, and the datagram's offset.
const PREFIX: usize = 12;

/// Appends a datagram with no checksum ([RFC 768](https://www.rfc-editor.org/rfc/rfc768)).
///
/// `fill` appends its payload, and returns how many more bytes are elided. So does this.
#[inline]
pub(crate) fn emit(src_port: u16, dst_port: u16, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
    let start = out.len();
    out.put_u16(src_port);
    out.put_u16(dst_port);
    out.put_u32(0);
    let elided = fill(out);
    let length = (out.len() - start + elided) as u16;
    out[start + 4..][..2].copy_from_slice(&length.to_be_bytes());
    elided
}

pub(crate) struct Datagram<'a> {
    pub ip: IpHeader,
    pub src_port: u16,
    pub payload: Payload<'a>,
}

/// The datagram in a packet, if it is a whole one for `local`.
#[inline]
pub(crate) fn parse(packet: Packet<'_>, local: SocketAddr) -> Option<Datagram<'_>> {
    let Envelope::Ip(ip) = packet.envelope else { return None };
    let (mut header, bytes) = packet.content.bytes.split_at_checked(HEADER)?;
    let (src_port, dst_port, length) = (header.get_u16(), header.get_u16(), header.get_u16());
    // With an elided payload there is no checksum or CRC, so only this shows that a switch has cut it short.
    if usize::from(length) > packet.content.len() {
        return None;
    }
    let is_ours = ip.protocol == PROTOCOL && dst_port == local.port() && ip.dst == local.ip();
    is_ours.then_some(Datagram { ip, src_port, payload: Payload::new(bytes, packet.content.elided) })
}

/// Part of a message, as it arrived. It may be a copy, and others may never come.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fragment {
    /// The message's id.
    pub id: u32,
    /// The message's length.
    pub length: u32,
    /// Where the bytes lie in it.
    pub offset: u32,
    /// The bytes.
    pub bytes: Vec<u8>,
    /// How many more follow them, as only a length.
    pub elided: usize,
    /// The sender.
    pub from: SocketAddr,
}

struct Sending<M> {
    to: SocketAddr,
    id: u32,
    body: M,
    done: usize,
}

/// One socket. Drive it through [`PacketEngine`].
pub struct Udp<M> {
    local: SocketAddr,
    mtu: usize,
    clock: LinkClock,
    backlog: Duration,
    line: VecDeque<Sending<M>>,
    arrived: VecDeque<Fragment>,
}

impl<M: Memory> Udp<M> {
    /// It hands frames over up to `backlog` ahead of the link.
    pub fn new(local: SocketAddr, link_rate: BitRate, backlog: Duration) -> Self {
        Self {
            local,
            mtu: 1_500,
            clock: LinkClock::new(Link::ethernet(link_rate)),
            backlog,
            line: VecDeque::new(),
            arrived: VecDeque::new(),
        }
    }

    /// Sends IP packets of up to this size, in place of 1,500 bytes.
    pub(crate) fn with_mtu(self, mtu: u32) -> Self {
        Self { mtu: mtu as usize, ..self }
    }

    /// Sends a message of under 4 GiB. Its first datagram goes next.
    pub fn send(&mut self, to: SocketAddr, id: u32, body: M) {
        self.line.push_front(Sending { to, id, body, done: 0 });
    }

    /// Takes the oldest datagram that has arrived.
    pub fn poll(&mut self) -> Option<Fragment> {
        self.arrived.pop_front()
    }
}

impl<M: Memory> PacketEngine for Udp<M> {
    fn receive_packet(&mut self, _: Time, packet: Packet<'_>) {
        let Some(datagram) = parse(packet, self.local) else { return };
        let Some((mut prefix, bytes)) = datagram.payload.bytes.split_at_checked(PREFIX) else { return };
        self.arrived.push_back(Fragment {
            id: prefix.get_u32(),
            length: prefix.get_u32(),
            offset: prefix.get_u32(),
            bytes: bytes.into(),
            elided: datagram.payload.elided,
            from: SocketAddr::new(datagram.ip.src, datagram.src_port),
        });
    }

    fn send_packets(&mut self, now: Time, batch: &mut Batch) {
        let room = self.mtu.saturating_sub(IpHeader::len_for(self.local.ip()) + HEADER + PREFIX).max(1);
        let elides = batch.elides();
        while !batch.is_full()
            && self.next_wake().is_some_and(|due| due <= now)
            && let Some(mut message) = self.line.pop_front()
        {
            let (start, size) = (message.done, message.body.size());
            message.done = size.min(start + room);
            let ip = IpHeader { src: self.local.ip(), dst: message.to.ip(), protocol: PROTOCOL, tos: 0 };
            let length = batch.push(Envelope::Ip(ip), |out| {
                emit(self.local.port(), message.to.port(), out, |out| {
                    out.put_u32(message.id);
                    out.put_u32(size as u32);
                    out.put_u32(start as u32);
                    read_from(&message.body, start..message.done, elides, out)
                })
            });
            self.clock.send(now, length);
            if message.done < size {
                self.line.push_back(message);
            }
        }
    }

    fn next_wake(&self) -> Option<Time> {
        self.line.front().map(|_| self.clock.idle_at() - self.backlog)
    }
}
