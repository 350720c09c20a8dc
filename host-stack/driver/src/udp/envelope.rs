//! Reads and writes the address and the control data (`man 3 cmsg`) that go with a datagram.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{SOL_IP, SOL_IPV6, SOL_UDP, c_int};

use super::gate::Origin;
use super::sys::{Envelope, Field};

const WORD: usize = size_of::<usize>();
/// Each item of control data begins with its length in a word, its level and its type, and is padded to whole words.
const ITEM_HEADER: usize = WORD + 8;

/// What the kernel says of a datagram that has arrived.
pub(super) struct Arrival {
    pub origin: Origin,
    pub tos: u8,
    /// GRO joins packets of this length, and perhaps a shorter last one.
    pub segment: usize,
}

/// What it says of one of ours that did not arrive.
pub(super) struct Undelivered {
    pub peer: SocketAddr,
    pub errno: c_int,
    /// With `EMSGSIZE`, the path's MTU.
    pub mtu: usize,
}

impl<const N: usize> Field<N> {
    fn push(&mut self, parts: &[&[u8]]) {
        for part in parts {
            self.bytes[self.length..self.length + part.len()].copy_from_slice(part);
            self.length += part.len();
        }
    }

    fn push_item(&mut self, level: c_int, kind: c_int, data: &[&[u8]]) {
        let length = ITEM_HEADER + data.iter().map(|part| part.len()).sum::<usize>();
        self.push(&[&length.to_ne_bytes(), &level.to_ne_bytes(), &kind.to_ne_bytes()]);
        self.push(data);
        self.length = self.length.next_multiple_of(WORD);
    }
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn int(bytes: &[u8], at: usize) -> Option<c_int> {
    array(bytes, at).map(c_int::from_ne_bytes)
}

impl Envelope {
    /// For one datagram, or with `segment` for several of that length, which the kernel or the NIC cuts apart (GSO).
    #[inline]
    pub(super) fn to(Origin { peer, local }: Origin, tos: u8, segment: Option<u16>) -> Self {
        let Self { mut address, mut control, length } = Self::default();
        let (family, port) = (|family: c_int| (family as u16).to_ne_bytes(), peer.port().to_be_bytes());
        match peer.ip() {
            IpAddr::V4(v4) => address.push(&[&family(libc::AF_INET), &port, &v4.octets(), &[0; 8]]),
            IpAddr::V6(v6) => address.push(&[&family(libc::AF_INET6), &port, &[0; 4], &v6.octets(), &[0; 4]]),
        }
        // An IPv6 socket sends to an IPv4 peer as IPv4.
        let (level, kind) =
            if peer.ip().to_canonical().is_ipv4() { (SOL_IP, libc::IP_TOS) } else { (SOL_IPV6, libc::IPV6_TCLASS) };
        control.push_item(level, kind, &[&c_int::from(tos).to_ne_bytes()]);
        if let Some(segment) = segment {
            control.push_item(SOL_UDP, libc::UDP_SEGMENT, &[&segment.to_ne_bytes()]);
        }
        match local {
            Some(IpAddr::V4(v4)) => control.push_item(SOL_IP, libc::IP_PKTINFO, &[&[0; 4], &v4.octets(), &[0; 4]]),
            Some(IpAddr::V6(v6)) => control.push_item(SOL_IPV6, libc::IPV6_PKTINFO, &[&v6.octets(), &[0; 4]]),
            None => {}
        }
        Self { address, control, length }
    }

    fn peer(&self) -> Option<SocketAddr> {
        let bytes = self.address.as_slice();
        let host: IpAddr = match c_int::from(u16::from_ne_bytes(array(bytes, 0)?)) {
            libc::AF_INET => Ipv4Addr::from(array::<4>(bytes, 4)?).into(),
            libc::AF_INET6 => Ipv6Addr::from(array::<16>(bytes, 8)?).into(),
            _ => return None,
        };
        Some(SocketAddr::new(host, u16::from_be_bytes(array(bytes, 2)?)))
    }

    /// Each item's level, type and data.
    fn items(&self) -> impl Iterator<Item = (c_int, c_int, &[u8])> {
        let mut rest = self.control.as_slice();
        std::iter::from_fn(move || {
            let length = usize::from_ne_bytes(array(rest, 0)?);
            let item = (int(rest, WORD)?, int(rest, WORD + 4)?, rest.get(ITEM_HEADER..length)?);
            rest = rest.get(length.next_multiple_of(WORD)..).unwrap_or_default();
            Some(item)
        })
    }

    /// `None` if it cannot be answered.
    #[inline]
    pub(super) fn arrival(&self) -> Option<Arrival> {
        let origin = Origin { peer: self.peer().filter(|peer| peer.port() != 0)?, local: None };
        let mut arrival = Arrival { origin, tos: 0, segment: self.length };
        for (level, kind, data) in self.items() {
            match (level, kind) {
                (SOL_IP, libc::IP_TOS) => arrival.tos = *data.first()?,
                (SOL_IPV6, libc::IPV6_TCLASS) => arrival.tos = int(data, 0)? as u8,
                (SOL_UDP, libc::UDP_GRO) => arrival.segment = usize::try_from(int(data, 0)?).ok()?,
                (SOL_IP, libc::IP_PKTINFO) => arrival.origin.local = Some(array::<4>(data, 4)?.into()),
                (SOL_IPV6, libc::IPV6_PKTINFO) => arrival.origin.local = Some(array::<16>(data, 0)?.into()),
                _ => {}
            }
        }
        (arrival.segment > 0).then_some(arrival)
    }

    /// For a message from the socket's error queue, whose data is a `sock_extended_err`.
    pub(super) fn undelivered(&self) -> Option<Undelivered> {
        let is_error =
            |level, kind| matches!((level, kind), (SOL_IP, libc::IP_RECVERR) | (SOL_IPV6, libc::IPV6_RECVERR));
        let (.., error) = self.items().find(|(level, kind, _)| is_error(*level, *kind))?;
        Some(Undelivered { peer: self.peer()?, errno: int(error, 0)?, mtu: usize::try_from(int(error, 8)?).ok()? })
    }
}
