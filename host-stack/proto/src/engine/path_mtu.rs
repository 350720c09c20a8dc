//! Paths that carry only packets shorter than [`Config::mtu`](crate::Config::mtu).
//!
//! The driver may know of one from its routes, a router may report it with ICMP, or a [search](crate::mtu_search) finds it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use homafab_base::Time;

use super::transmit::Queued;
use super::{Homa, payload_size};
use crate::Body;
use crate::address::{Address, RpcKey};
use crate::collections::Handle;
use crate::config::MIN_MTU;
use crate::peers::{PathMtu, PeerId};
use crate::recovery::after;
use crate::wire::{DATA_HEADER, RESEND_HEADER};

/// After this long, full packets are tried again. RFC 1191 (section 6.3) and Linux use the same.
const LIFETIME: Duration = Duration::from_secs(600);
/// An MTU probe is a padded RESEND for an RPC that does not exist, which every generation answers with RPC_UNKNOWN.
/// Its id, which the answer repeats, is `PROBE_IDS + 2 x its size`, and one more from a server.
const PROBE_IDS: u64 = 0xFFFF_FFFF_FFFF_0000;

impl<B: Body> Homa<B> {
    /// Keeps packets to a host within `mtu` bytes, those of messages under way too. It is never taken as below 576.
    pub fn set_path_mtu(&mut self, now: Time, host: IpAddr, mtu: usize) {
        let (host, mtu) = (Address::new(host), mtu.max(MIN_MTU));
        let affected: Vec<_> = self.rpcs.iter().filter(|(_, rpc)| rpc.key.host == host).map(|(it, _)| it).collect();
        for handle in affected {
            let peer = self.rpcs[handle].peer;
            if mtu < self.path_mtu(now, peer) {
                self.peers[peer].path_mtu = Some(Box::new(PathMtu { bytes: mtu, until: now + LIFETIME }));
                self.metrics.mtu_reductions += 1;
            }
            let size = self.path_payload_size(now, peer);
            if let Some(outgoing) = self.rpcs[handle].outgoing_mut() {
                outgoing.shrink_packets(size);
                self.sync_pacer(handle);
            }
        }
    }

    /// Takes ICMP's "too big". One comes for each packet of a burst, and only the first is news.
    pub(super) fn receive_too_big(&mut self, now: Time, to: SocketAddr, mtu: usize) {
        if self.peers.id_of(RpcKey::new(to, 0)).is_some_and(|peer| mtu < self.path_mtu(now, peer)) {
            self.set_path_mtu(now, to.ip(), mtu);
        }
    }

    /// The receiver lacks bytes that the RPC has sent. Sends the probes that will show whether their size is to blame.
    #[inline]
    pub(super) fn suspect_mtu(&mut self, now: Time, handle: Handle) {
        if self.config.probe_mtu {
            self.send_mtu_probes(now, handle);
        }
    }

    #[cold]
    fn send_mtu_probes(&mut self, now: Time, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let (key, peer) = (rpc.key, rpc.peer);
        let outer_headers = self.config.mtu - payload_size(self.local, &self.config) as usize - DATA_HEADER;
        if rpc.outgoing().is_none_or(|outgoing| outer_headers + DATA_HEADER + outgoing.length as usize <= MIN_MTU) {
            return;
        }
        // Half an RTO is two RTTs or more, and lets each of a receiver's timeouts bring a round.
        let (full, next_round) = (self.path_mtu(now, peer), after(now, self.timeouts(handle).rto / 2));
        for size in self.peers[peer].mtu_search.get_or_insert_default().on_loss(now, full, next_round) {
            let key = RpcKey { id: PROBE_IDS + 2 * size as u64 + key.id % 2, ..key };
            self.queue(Queued::MtuProbe { key, padding: size - outer_headers - RESEND_HEADER });
        }
    }

    /// Takes RPC_UNKNOWN for an RPC that we do not have, which may be the answer to a probe.
    pub(super) fn receive_mtu_answer(&mut self, now: Time, key: RpcKey) {
        let Some(size) = key.id.checked_sub(PROBE_IDS).map(|offset| (offset / 2) as usize) else { return };
        let Some(search) = self.peers.find(key).and_then(|peer| peer.mtu_search.as_mut()) else { return };
        // If the path shrinks just after it has passed, most of the timeout is still left for another search.
        if let Some(mtu) = search.on_answer(size, now + self.config.timeout / 16) {
            self.set_path_mtu(now, key.host.to_ip(self.local), mtu);
        }
    }

    #[inline]
    pub(super) fn path_mtu(&self, now: Time, peer: PeerId) -> usize {
        self.peers[peer].path_mtu.as_ref().filter(|mtu| now < mtu.until).map_or(self.config.mtu, |mtu| mtu.bytes)
    }

    /// The payload of a full packet to a peer.
    #[inline]
    pub(super) fn path_payload_size(&self, now: Time, peer: PeerId) -> u32 {
        payload_size(self.local, &self.config) - (self.config.mtu - self.path_mtu(now, peer)) as u32
    }
}
