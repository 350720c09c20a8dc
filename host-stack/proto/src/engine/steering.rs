//! Spraying that learns: the receiver tells which packets came on time, and the sender [reuses their paths](crate::paths).
//!
//! The packets of a message leave in order, and keep their order in any one queue. So one that arrives far behind later
//! ones has waited on its own path, and not at the last hop, which they all share. That measures the difference between
//! the paths' delays with no clock and no help from the switches.

use homafab_base::frame::ECN_CE;

use super::Homa;
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::peers::PeerId;
use crate::wire::{Content, Data, Steering};
use crate::{Body, PathChoice};

impl<B: Body> Homa<B> {
    #[inline]
    pub(super) fn choose_path(&mut self, peer: PeerId) -> Option<u8> {
        let paths = &mut self.peers[peer].paths;
        if self.config.paths == PathChoice::Always {
            paths.get_or_insert_default();
        }
        paths.as_mut().map(|paths| paths.take())
    }

    #[inline]
    pub(super) fn choose_control_path(&mut self, key: RpcKey) -> Option<u8> {
        match (self.config.paths, self.peers.id_of(key)) {
            (PathChoice::Switches, _) | (PathChoice::Negotiated, None) => None,
            (_, Some(peer)) => self.choose_path(peer),
            // To a host that we have forgotten, any path will do, as long as it is not always the same.
            (PathChoice::Always, None) => Some(self.metrics.packets_sent as u8),
        }
    }

    /// Takes a packet that has come on time. It shows whether its sender understands paths, and its own is echoed.
    #[inline]
    fn note_on_time(&mut self, key: RpcKey, peer: PeerId, steering: Steering) {
        if steering.understands_paths {
            let paths = self.peers[peer].paths.get_or_insert_default();
            if let Some(paths) = steering.path.and_then(|path| paths.note_on_time(path)) {
                self.send_control(key, Content::Paths { paths });
            }
        }
    }

    /// Takes the path of any packet but DATA. Control packets pass every queue, so they are never late.
    #[inline]
    pub(super) fn steer_by_control(&mut self, key: RpcKey, steering: Steering, content: &Content<'_>) {
        let Some(peer) = self.peers.id_of(key) else { return };
        if !matches!(content, Content::Trimmed { .. }) {
            self.note_on_time(key, peer, steering);
        }
        if let (Content::Paths { paths: echoes }, Some(paths)) = (content, &mut self.peers[peer].paths) {
            paths.note_echoes(echoes.as_slice());
        }
    }

    /// Takes the path of a DATA packet that `lag` bytes have overtaken, and says whether the packet is late.
    ///
    /// It is if it has been overtaken by one BDP, and at least eight packets; or by half that, if the core has marked it.
    /// A tighter limit does harm: each path that is given up is replaced by a blind try, which may be slower still.
    #[inline]
    pub(super) fn steer_by_data(
        &mut self,
        handle: Handle,
        steering: Steering,
        tos: u8,
        data: &Data<'_>,
        lag: u32,
    ) -> bool {
        let rpc = &self.rpcs[handle];
        let (key, peer) = (rpc.key, rpc.peer);
        let is_marked = tos & ECN_CE == ECN_CE && !data.extensions.marked_last;
        let allowed = self.config.unsched_bytes.max(8 * self.config.mtu as u32) / if is_marked { 2 } else { 1 };
        let is_late = !data.retransmit && lag > allowed;
        if is_late {
            self.metrics.packets_late += 1;
        } else {
            self.note_on_time(key, peer, steering);
        }
        is_late
    }
}
