//! Packets that wait for their peer's proof or handshake. Any may be dropped, since Homa sends again what is missed.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::Time;
use homafab_proto::Datagram;
use lru::LruCache;

/// Past this, the packets of the peer that has waited longest go.
const MAX_BYTES: usize = 8 << 20;
/// What a packet is charged beyond its bytes. That is ample for a peer of its own.
const OVERHEAD: usize = 512;
/// An older packet is not sent: its call may have failed long ago.
const LIFETIME: Duration = Duration::from_millis(250);

/// A copy of a [`Datagram`].
pub(in crate::udp) struct Owned {
    peer: SocketAddr,
    tos: u8,
    bytes: Vec<u8>,
    header: usize,
    since: Time,
}

impl Owned {
    pub(in crate::udp) fn datagram(&self) -> Datagram<'_> {
        let (header, payload) = self.bytes.split_at(self.header);
        Datagram { peer: self.peer, tos: self.tos, header, payload }
    }
}

pub(super) struct Held {
    peers: LruCache<SocketAddr, Vec<Owned>>,
    bytes: usize,
}

impl Default for Held {
    fn default() -> Self {
        Self { peers: LruCache::unbounded(), bytes: 0 }
    }
}

fn charge(packets: &[Owned]) -> usize {
    packets.iter().map(|packet| packet.bytes.len() + OVERHEAD).sum()
}

impl Held {
    pub(super) fn push(&mut self, now: Time, Datagram { peer, tos, header, payload }: Datagram<'_>) {
        let packet = Owned { peer, tos, bytes: [header, payload].concat(), header: header.len(), since: now };
        self.bytes += packet.bytes.len() + OVERHEAD;
        self.peers.get_or_insert_mut(peer, Vec::new).push(packet);
        while self.bytes > MAX_BYTES
            && let Some((_, packets)) = self.peers.pop_lru()
        {
            self.bytes -= charge(&packets);
        }
    }

    pub(super) fn release(&mut self, now: Time, peer: SocketAddr, released: &mut Vec<Owned>) {
        let packets = self.peers.pop(&peer).unwrap_or_default();
        self.bytes -= charge(&packets);
        released.extend(packets.into_iter().filter(|packet| now - packet.since < LIFETIME));
    }
}
