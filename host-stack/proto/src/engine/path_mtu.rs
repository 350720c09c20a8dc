//! Paths that carry only packets shorter than [`Config::mtu`](crate::Config::mtu).

use std::net::IpAddr;
use std::time::Duration;

use homafab_base::Time;

use super::{Homa, payload_size};
use crate::Body;
use crate::address::Address;
use crate::config::MIN_MTU;
use crate::peers::{PathMtu, PeerId};

/// After this long, full packets are tried again. RFC 1191 (section 6.3) and Linux use the same.
const LIFETIME: Duration = Duration::from_secs(600);

impl<B: Body> Homa<B> {
    /// Keeps packets to a host within `mtu` bytes, those of messages under way too. It is never taken as below 576.
    pub fn set_path_mtu(&mut self, now: Time, host: IpAddr, mtu: usize) {
        let (host, mtu) = (Address::new(host), mtu.max(MIN_MTU));
        let affected: Vec<_> = self.rpcs.iter().filter(|(_, rpc)| rpc.key.host == host).map(|(it, _)| it).collect();
        for handle in affected {
            let peer = self.rpcs[handle].peer;
            if mtu < self.path_mtu(now, peer) {
                self.peers[peer].path_mtu = Some(Box::new(PathMtu { bytes: mtu, until: now + LIFETIME }));
            }
            let size = self.path_payload_size(now, peer);
            if let Some(outgoing) = self.rpcs[handle].outgoing_mut() {
                outgoing.shrink_packets(size);
                self.sync_pacer(handle);
            }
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
