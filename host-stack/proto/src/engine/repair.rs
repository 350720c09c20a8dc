//! Fast repair: losses are made good in round trips, with no trimming and long before the RTO.
//!
//! | What is lost | Who notices | After | And sends |
//! |---|---|---|---|
//! | A packet amid a message | Receiver | 1.25 BDP more of the message | RESEND |
//! | One of its last packets, a GRANT, a RESEND or a copy | Receiver | 1.25 RTT of silence | RESEND |
//! | A short request, or its response | Client | 1.25 RTT of silence | The request's last packet again |
//!
//! [`Patience`](crate::patience::Patience) lengthens those waits where packets turn out to be late, and not lost. A peer
//! without fast repair sees only ordinary RESENDs and copies.

use std::ops::Range;

use super::Homa;
use super::rpc::{Message, Stage};
use crate::Body;
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::patience::Wait;
use crate::wire::Content;

/// Loss leaves small holes. A longer run is more often bytes that wait at a lower level, or at their sender.
const SMALL_HOLE_PACKETS: usize = 4;

impl<B: Body> Homa<B> {
    /// The silence before an RPC's first early probe. `rtt` is its peer's.
    #[inline]
    pub(super) fn early_wait(&self, handle: Handle, rtt: u64) -> u64 {
        let rpc = &self.rpcs[handle];
        match &rpc.message {
            Message::Incoming(incoming) => self.patience.times(Wait::ForRest(incoming.class), self.least_rtt),
            // The peer's RTT includes the time that it takes to serve a request.
            Message::Outgoing(request) if rpc.key.is_client() => {
                // Of a longer request some packet will have arrived, and the server then asks for the rest.
                let is_long = self.is_long(request.length);
                let rtt = rtt.max(self.least_rtt).saturating_mul(if is_long { 3 } else { 1 });
                self.patience.times(Wait::ForResponse { is_long }, rtt)
            }
            _ => u64::MAX,
        }
    }

    fn is_long(&self, request_length: u32) -> bool {
        request_length as usize > 2 * self.config.mtu
    }

    fn is_small(&self, hole: &Range<u32>) -> bool {
        hole.len() <= SMALL_HOLE_PACKETS * self.config.mtu
    }

    fn request(&mut self, key: RpcKey, bytes: Range<u32>, priority: u8) {
        self.send_control(key, Content::Resend { offset: bytes.start, length: bytes.end - bytes.start, priority });
    }

    /// After a new packet: asks for each small hole that the message has left far behind, and again if it stays open.
    #[inline]
    pub(super) fn repair_holes(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let (key, Some(incoming)) = (rpc.key, rpc.incoming_mut()) else { return };
        let class = incoming.class;
        self.patience.note_packet(class);
        let distance =
            self.patience.times(Wait::ForRest(class), self.config.unsched_bytes.into()).min(u32::MAX.into()) as u32;
        let Some(stretch) = incoming.take_unrepaired(distance).or_else(|| incoming.take_unexamined(distance)) else {
            return;
        };
        // It looks a little to either side, so as not to take the edge of a long run for a small hole.
        let margin = (SMALL_HOLE_PACKETS * self.config.mtu) as u32 + 1;
        let around = incoming.missing_within(stretch.start.saturating_sub(margin)..stretch.end + margin, usize::MAX);
        let may_be_queued = incoming.granted_below_frontier_level();
        for hole in
            around.into_iter().filter(|hole| stretch.contains(&hole.start) && !may_be_queued.contains(&hole.start))
        {
            if self.is_small(&hole) {
                self.request(key, hole, class.get());
            }
        }
    }

    pub(super) fn probe_early(&mut self, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let is_known = matches!(rpc.stage, Stage::Calling { is_known: true, .. });
        match &rpc.message {
            Message::Incoming(_) => self.request_overdue(handle),
            Message::Outgoing(request) if request.is_sent() && is_known => self.ask_for_response(handle, 1),
            Message::Outgoing(request) if request.is_sent() && request.needs_no_grant() => {
                let (last, level) = (request.length - 1, self.unscheduled_level(rpc.peer, request.length));
                if let Some(request) = self.rpcs[handle].outgoing_mut() {
                    request.resend(last, None, level);
                }
                self.sync_pacer(handle);
            }
            _ => {}
        }
    }

    /// Asks for the holes if all are small. Otherwise it sends a [loss probe](Self::send_loss_probe) behind the last long run.
    fn request_overdue(&mut self, handle: Handle) {
        let key = self.rpcs[handle].key;
        let Some(missing) = self.rpcs[handle].incoming().map(|incoming| incoming.missing()) else { return };
        let Some(long_run) = missing.into_iter().rfind(|run| !self.is_small(run)) else {
            return self.request_missing(handle, u32::MAX);
        };
        if let Some(incoming) = self.rpcs[handle].incoming_mut() {
            let priority = incoming.awaited_level().get();
            incoming.start_loss_probe(long_run.end - 1);
            self.request(key, long_run.end - 1..long_run.end, priority);
        }
    }

    /// At a server that has the whole request, a copy of it asks after the response. Says whether this is such a copy.
    pub(super) fn answer_request_copy(&mut self, key: RpcKey) -> bool {
        let Some(handle) = self.find(key).filter(|handle| !key.is_client() && self.rpcs[*handle].incoming().is_none())
        else {
            return false;
        };
        self.metrics.packets_duplicate += 1;
        let (peer, response) = (self.rpcs[handle].peer, self.rpcs[handle].outgoing().map(|response| response.length));
        let level = self.unscheduled_level(peer, response.unwrap_or(1));
        if self.rpcs[handle].outgoing_mut().is_some_and(|response| response.resend(0, Some(1), level)) {
            self.sync_pacer(handle);
        } else {
            self.send_control(key, Content::Busy);
        }
        true
    }

    /// Takes note of DATA that brought nothing new, for a message of this length.
    pub(super) fn note_duplicate(&mut self, key: RpcKey, length: u32, is_first_packet: bool) {
        self.metrics.packets_duplicate += 1;
        self.patience.note_needless_copy(Wait::ForRest(self.config.cutoffs.level_for(length)));
        // A client's early probe draws the response's first packet. The request may be gone by now.
        for wait in Wait::FOR_RESPONSES.into_iter().filter(|_| key.is_client() && is_first_packet) {
            self.patience.note_needless_copy(wait);
        }
    }

    /// BUSY in answer to a copy of a request says that the server had it already.
    pub(super) fn note_needless_request_copy(&mut self, handle: Handle) {
        let rpc = &self.rpcs[handle];
        if let (Stage::Calling { is_known: false, .. }, Some(request)) = (rpc.stage, rpc.outgoing())
            && rpc.recovery.has_probed_early()
        {
            self.patience.note_needless_copy(Wait::ForResponse { is_long: self.is_long(request.length) });
        }
    }
}
