//! Incoming control packets. Linux's counterpart is `homa_incoming.c`.

use homafab_base::{Level, Time};

use super::Homa;
use super::rpc::Stage;
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::wire::{ALL_SENT, Content};
use crate::{Body, Error};

/// How often a server may lose a request that it once had. Without a limit, a path that passes
/// only small packets would keep a call going for ever.
const MAX_RESTARTS: u8 = 16;

impl<B: Body> Homa<B> {
    /// Takes any control packet but GRANT and START_MSG.
    pub(super) fn receive_control(&mut self, now: Time, key: RpcKey, content: &Content<'_>) {
        match (content, self.find(key)) {
            (&Content::Resend { offset, length, priority }, Some(handle)) => {
                let end = (length != ALL_SENT).then(|| offset.saturating_add(length));
                self.receive_resend(now, handle, offset, end, Level::saturating(priority.into()));
            }
            (Content::Resend { .. }, None) => self.send_control(key, Content::RpcUnknown),
            (Content::RpcUnknown, Some(handle)) => self.receive_unknown(now, handle),
            (Content::RpcUnknown, None) => self.receive_mtu_answer(now, key),
            (Content::Busy, Some(handle)) => {
                // A server has answered START_MSG. From a client, BUSY may be the answer to something else.
                if let Some(request) = self.rpcs[handle].outgoing_mut().filter(|_| key.is_client()) {
                    request.announcements = 0;
                }
                self.note_needless_request_copy(handle);
                self.note_answer(now, handle);
                self.note_alive(now, handle);
            }
            (&Content::Cutoffs { cutoffs, version }, _) => self.peers.learn_cutoffs(key, cutoffs, version),
            // The response is not whole. Our own timer asks for what is missing.
            (Content::NeedAck, Some(_)) if key.is_client() => self.send_control(key, Content::Busy),
            (Content::NeedAck, None) if key.is_client() => {
                let acks = self.peers.find(key).map(|peer| std::mem::take(&mut peer.acks));
                let mut acks = acks.unwrap_or_default();
                acks.retain(|ack| ack.client_id != key.id);
                self.send_control(key, Content::Ack { acks });
            }
            (Content::Ack { .. }, Some(handle)) if !key.is_client() => self.remove(now, handle),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn receive_grant(&mut self, now: Time, key: RpcKey, offset: u32, priority: u8) {
        let Some(handle) = self.find(key) else { return };
        let Some(outgoing) = self.rpcs[handle].outgoing_mut() else { return };
        outgoing.grant(offset, Level::saturating(priority.into()));
        self.note_first_reply(now, handle);
        self.note_alive(now, handle);
        self.sync_pacer(handle);
    }

    fn receive_resend(&mut self, now: Time, handle: Handle, start: u32, end: Option<u32>, level: Level) {
        let rpc = &mut self.rpcs[handle];
        // While bytes are overdue, only they or BUSY show that the peer will ever send them.
        if !rpc.key.is_client() && !rpc.incoming().is_some_and(|incoming| incoming.expects_data()) {
            rpc.recovery.note_alive(now);
        }
        // The client may have missed the response's START_MSG. If not, its GRANT was lost.
        if !rpc.key.is_client() {
            self.announce_if_unopened(handle);
        }
        let rpc = &mut self.rpcs[handle];
        let key = rpc.key;
        // A RESEND for no bytes asks only whether we are alive.
        if end == Some(start) && key.is_client() {
            return self.send_control(key, Content::Busy);
        }
        // A restarted server can hold a stale copy of a request. Neither end can give the other what
        // it then asks for, and BUSY would keep both waiting for ever.
        if rpc.outgoing().map_or(key.is_client(), |outgoing| start >= outgoing.length) {
            return;
        }
        // The pacer may hold the packets behind shorter messages for longer than the peer would wait.
        let is_backlogged = rpc.outgoing().is_some_and(|outgoing| outgoing.rank().is_some());
        // With trimming, a RESEND is as common as a GRANT, so only a repeated one is answered with BUSY.
        let is_probe = !self.config.trim || rpc.outgoing().is_some_and(|outgoing| outgoing.will_resend(start));
        let is_resending = rpc.outgoing_mut().is_some_and(|outgoing| outgoing.resend(start, end, level));
        if (is_backlogged && is_probe) || !is_resending {
            self.send_control(key, Content::Busy);
        }
        if is_resending {
            self.suspect_mtu(now, handle);
        }
        self.sync_pacer(handle);
    }

    fn receive_unknown(&mut self, now: Time, handle: Handle) {
        self.note_answer(now, handle);
        let rpc = &mut self.rpcs[handle];
        let Stage::Calling { restarts, is_known } = &mut rpc.stage else { return self.remove(now, handle) };
        *restarts += u8::from(std::mem::take(is_known));
        if *restarts > MAX_RESTARTS {
            return self.abort(now, handle, Error::TimedOut);
        }
        let Some((peer, length)) = rpc.outgoing().map(|outgoing| (rpc.peer, outgoing.length)) else { return };
        let level = self.unscheduled_level(peer, length);
        if let Some(outgoing) = self.rpcs[handle].outgoing_mut() {
            outgoing.restart(level);
        }
        self.suspect_mtu(now, handle);
        self.announce_if_unopened(handle);
        self.sync_pacer(handle);
    }

    /// The peer has this RPC, and is alive.
    #[inline]
    pub(super) fn note_alive(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        if let Stage::Calling { is_known, .. } = &mut rpc.stage {
            *is_known = true;
        }
        let was_stalled = rpc.recovery.is_stalled();
        rpc.recovery.note_alive(now);
        if was_stalled {
            self.sync_grants(handle);
        }
    }
}
