//! Messages over bare UDP: no recovery and no congestion control.
//!
//! Each datagram begins with its message's id and length, and its own offset. Messages take turns on the link.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::{Buf, BufMut};
use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::{BitRate, Engine, Link, LinkClock, Time};

use crate::verbs::Memory;

pub(crate) const PROTOCOL: u8 = 17;
pub(crate) const HEADER: usize = 8;
const MTU: usize = 1_500;
const PREFIX: usize = 12;

/// Replaces `frame` with a datagram that has no checksum.
pub(crate) fn build(ip: IpHeader, [from, to]: [u16; 2], frame: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    ip.build(frame, |frame| {
        let start = frame.len();
        [from, to, 0, 0].into_iter().for_each(|word| frame.put_u16(word));
        fill(frame);
        let length = (frame.len() - start) as u16;
        frame[start + 4..][..2].copy_from_slice(&length.to_be_bytes());
    });
}

/// The sender and the payload of a datagram for `local`.
pub(crate) fn open<'a>(ip: &IpPacket<'a>, local: SocketAddr) -> Option<(SocketAddr, &'a [u8])> {
    let (mut header, payload) = ip.payload.split_at_checked(HEADER)?;
    let [from, to] = [ip.header.src, ip.header.dst].map(|address| SocketAddr::new(address, header.get_u16()));
    (ip.header.protocol == PROTOCOL && to == local && ip.is_intact()).then_some((from, payload))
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
}

struct Sending<M> {
    to: SocketAddr,
    id: u32,
    body: M,
    done: usize,
}

/// One socket. Drive it through [`Engine`].
pub struct Udp<M> {
    local: SocketAddr,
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
            clock: LinkClock::new(Link::ethernet(link_rate)),
            backlog,
            line: VecDeque::new(),
            arrived: VecDeque::new(),
        }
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

impl<M: Memory> Engine for Udp<M> {
    fn receive(&mut self, _: Time, frame: &[u8]) {
        let datagram = IpPacket::from_frame(frame).ok().and_then(|ip| open(&ip, self.local));
        if let Some((mut prefix, bytes)) = datagram.and_then(|(_, payload)| payload.split_at_checked(PREFIX)) {
            let [id, length, offset] = [(); 3].map(|()| prefix.get_u32());
            self.arrived.push_back(Fragment { id, length, offset, bytes: bytes.into() });
        }
    }

    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        self.deadline().filter(|due| *due <= now)?;
        let mut message = self.line.pop_front()?;
        let (start, size) = (message.done, message.body.size());
        message.done = size.min(start + MTU - IpHeader::len_for(self.local.ip()) - HEADER - PREFIX);
        let ip = IpHeader { src: self.local.ip(), dst: message.to.ip(), protocol: PROTOCOL, tos: 0 };
        build(ip, [self.local.port(), message.to.port()], frame, |frame| {
            [message.id, size as u32, start as u32].into_iter().for_each(|word| frame.put_u32(word));
            message.body.read(start..message.done, frame);
        });
        self.clock.send(now, frame.len());
        self.line.extend((message.done < size).then_some(message));
        Some(ip.dst)
    }

    fn deadline(&self) -> Option<Time> {
        self.line.front().map(|_| self.clock.idle_at() - self.backlog)
    }
}
