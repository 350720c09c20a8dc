//! Learns each peer's [generation](crate::generation) from its packets, and speaks to it as it expects.

use homafab_base::{Level, Time};

use super::Homa;
use super::transmit::Queued;
use crate::Body;
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::generation::{Generation, Opening, Sign};
use crate::wire::{ALL_SENT, Content, Data, StartMark};

/// A peer that has ignored this many START_MSGs for one message is taken not to understand them.
const MAX_ANNOUNCEMENTS: u8 = 3;

impl<B: Body> Homa<B> {
    /// How many bytes of a new message may go without a grant. Sends START_MSG ahead of them if the peer may need it.
    #[inline]
    pub(super) fn choose_opening(&mut self, handle: Handle, length: u32) -> u32 {
        let limit = self.unscheduled_limit(handle);
        if length <= limit {
            return limit;
        }
        let rpc = &self.rpcs[handle];
        match self.peers[rpc.peer].generation.opening(self.config.start_msg, self.config.probe_generation) {
            Opening::Prefix => limit,
            Opening::Both => {
                self.queue(Queued::Start { key: rpc.key, length, mark: StartMark::PrefixFollows });
                limit
            }
            Opening::StartMsg => 0,
            Opening::Whole => length,
        }
    }

    #[inline]
    fn unscheduled_limit(&self, handle: Handle) -> u32 {
        let limit = self.rpcs[handle].response_limit.map_or(u32::MAX, |limit| limit.get().into());
        limit.min(self.config.unsched_bytes)
    }

    /// If the RPC's message can send nothing until it is granted, sends START_MSG, or gives up on that and lets a
    /// prefix go. Says whether it did either.
    pub(super) fn announce_if_unopened(&mut self, handle: Handle) -> bool {
        let limit = self.unscheduled_limit(handle);
        let rpc = &mut self.rpcs[handle];
        let (key, peer) = (rpc.key, rpc.peer);
        let Some(outgoing) = rpc.outgoing_mut().filter(|outgoing| outgoing.is_unopened()) else { return false };
        if outgoing.announcements < MAX_ANNOUNCEMENTS {
            outgoing.announcements += 1;
            let length = outgoing.length;
            self.queue(Queued::Start { key, length, mark: StartMark::Ours });
        } else {
            outgoing.open_with_prefix(limit);
            self.peers[peer].generation.learn(Sign::IgnoredStartMsg);
            self.sync_pacer(handle);
        }
        true
    }

    /// Sends a client's RESEND for a response of which nothing has come. It asks for `length` bytes where it can.
    ///
    /// A server that opens with START_MSG repeats that only for a RESEND of "all", and takes any other for a grant. But
    /// the module's 2025 versions do not understand "all".
    pub(super) fn ask_for_response(&mut self, handle: Handle, length: u32) {
        let (rpc, priority) = (&self.rpcs[handle], self.levels.top.get());
        let lengths: &[u32] = match self.peers[rpc.peer].generation {
            Generation::StartMsg | Generation::StartMsgOrStripped => &[ALL_SENT],
            Generation::Unknown if self.config.probe_generation => &[ALL_SENT, length],
            _ => &[length],
        };
        let key = rpc.key;
        for &length in lengths {
            self.send_control(key, Content::Resend { offset: 0, length, priority });
        }
    }

    /// Takes a START_MSG with this mark.
    pub(super) fn receive_marked_start(&mut self, now: Time, key: RpcKey, length: u32, mark: StartMark) {
        let sign = match mark {
            // The DATA behind it opens the message, and says how long the prefix is.
            StartMark::PrefixFollows => return,
            StartMark::Ours => Sign::OurStartMsg,
            StartMark::None => Sign::LinuxStartMsg,
        };
        self.receive_start(now, key, length);
        if let Some(peer) = self.peers.find(key) {
            peer.generation.learn(sign);
        }
    }

    /// Whether DATA for this RPC would be the first that is heard of its message.
    pub(super) fn is_unopened_here(&mut self, key: RpcKey) -> bool {
        match self.find(key) {
            Some(handle) => key.is_client() && self.rpcs[handle].incoming().is_none(),
            None => !key.is_client(),
        }
    }

    /// A message has opened with DATA whose `incoming` is 0.
    pub(super) fn note_no_prefix(&mut self, key: RpcKey, data: &Data<'_>, has_tcp_marks: bool) {
        if let Some(peer) = self.peers.find(key) {
            let uses_cutoffs = peer.cutoffs().is_some() || data.cutoff_version == self.cutoff_version;
            peer.generation.learn(Sign::NoPrefix { has_tcp_marks, uses_cutoffs });
        }
    }

    /// Takes the stripped build's RESEND, which names no level. No GRANT will ever come from that peer.
    #[cold]
    pub(super) fn receive_short_resend(&mut self, now: Time, key: RpcKey, offset: u32, length: u32) {
        if let Some(peer) = self.peers.find(key) {
            peer.generation.learn(Sign::ShortResend);
            // If a build that grants takes its place, our DATA will then draw its CUTOFFS.
            peer.forget_cutoffs();
        }
        let mut level = Level::LOWEST;
        if let Some(handle) = self.find(key)
            && let Some(message_length) = self.rpcs[handle].outgoing().map(|outgoing| outgoing.length)
        {
            level = self.unscheduled_level(self.rpcs[handle].peer, message_length);
            if let Some(outgoing) = self.rpcs[handle].outgoing_mut() {
                outgoing.grant(message_length, Level::LOWEST);
            }
            self.sync_pacer(handle);
        }
        self.receive_control(now, key, &Content::Resend { offset, length, priority: level.get() });
    }
}
