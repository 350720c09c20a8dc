//! Each RPC's one timer, and the RTT samples that scale its RTO. Linux's counterpart is `homa_timer.c`.
//!
//! Packets do not move a timer. It finds out when it fires whether it was early.

use homafab_base::Time;

use super::Homa;
use crate::recovery::Verdict;
use crate::wire::Content;
use crate::{Body, Error, Handle};

impl<B: Body> Homa<B> {
    pub(super) fn set_timer(&mut self, handle: Handle, due: Option<Time>) {
        let rpc = &mut self.rpcs[handle];
        if let Some(before) = std::mem::replace(&mut rpc.timer, due) {
            self.timers.remove(&(before, handle));
        }
        if let Some(due) = due {
            self.timers.insert((due, handle));
        }
    }

    pub(super) fn restart_timer(&mut self, now: Time, handle: Handle) {
        let timeouts = self.timeouts(handle);
        self.set_timer(handle, Some(now + self.rpcs[handle].recovery.backed_off_rto(timeouts)));
    }

    /// New bytes have arrived or left, or the peer has been given something to send.
    pub(super) fn note_progress(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let was_backing_off = rpc.recovery.progress(now);
        if std::mem::take(&mut rpc.is_parked) || was_backing_off {
            self.restart_timer(now, handle);
        }
    }

    /// Takes an RTT sample: the peer has answered the first packet that needed an answer.
    pub(super) fn note_first_reply(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        if let (Some(start), Some(peer)) = (rpc.rtt_start.take(), self.peers.get(rpc.id.peer.ip())) {
            peer.add_rtt_sample(now - start);
        }
    }

    /// Takes an RTT sample: the peer has answered a probe.
    pub(super) fn note_answer(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        rpc.rtt_start = None;
        if let (Some(sample), Some(peer)) = (rpc.recovery.answer(now), self.peers.get(rpc.id.peer.ip())) {
            peer.add_rtt_sample(sample);
        }
    }

    pub(super) fn run_timers(&mut self, now: Time) {
        while let Some(&(_, handle)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.fire(now, handle);
        }
        self.history.expire(now);
        self.peers.expire(now);
    }

    fn fire(&mut self, now: Time, handle: Handle) {
        let timeouts = self.timeouts(handle);
        let rpc = &mut self.rpcs[handle];
        let waits_on_us = match (&rpc.incoming, &rpc.outgoing) {
            (Some(incoming), _) => !incoming.expects_data(),
            (_, Some(outgoing)) => outgoing.rank().is_some(),
            _ => !rpc.id.is_client(),
        };
        // While a server holds a request back, its client keeps sending RESEND. If those stop, the client has gone,
        // and the request expires. In every other case where we are the cause of the wait, the peer has no reason to
        // send anything, so its silence must not end the RPC.
        let expiry = (!rpc.id.is_client() && rpc.outgoing.is_none()).then(|| rpc.recovery.expiry(timeouts));
        let verdict = match expiry {
            _ if !waits_on_us => rpc.recovery.check(now, timeouts, &self.downlink),
            Some(expiry) if expiry <= now => Verdict::GiveUp,
            // A grant or the pacer restarts the timer, so there is no need to fire sooner.
            _ => Verdict::WaitUntil(expiry.unwrap_or(now + timeouts.timeout)),
        };
        rpc.is_parked = waits_on_us;
        match verdict {
            Verdict::WaitUntil(due) => self.set_timer(handle, Some(due)),
            Verdict::GiveUp => self.abort(now, handle, Error::TimedOut),
            Verdict::Probe => {
                self.probe(now, handle);
                self.restart_timer(now, handle);
            }
        }
    }

    fn probe(&mut self, now: Time, handle: Handle) {
        let id = self.rpcs[handle].id;
        if self.rpcs[handle].incoming.is_some() {
            if !self.send_loss_probe(now, handle) {
                self.request_missing(handle, u32::MAX);
            }
            self.sync_grants(handle);
        } else if !id.is_client() {
            self.send_control(id, Content::NeedAck);
        } else if !self.announce_if_unopened(handle) {
            // Linux asks for all that was sent, in a form that its 2025 versions do not understand.
            let priority = self.top_level().get();
            self.send_control(id, Content::Resend { offset: 0, length: self.response_limit(), priority });
        }
    }

    /// Sends a RESEND for each run of missing bytes, up to the offset `end`.
    pub(super) fn request_missing(&mut self, handle: Handle, end: u32) {
        let rpc = &self.rpcs[handle];
        let Some(incoming) = &rpc.incoming else { return };
        // Linux always asks for the top level, where a long message's bytes would delay short ones.
        let (id, priority) = (rpc.id, self.config.cutoffs.level_for(incoming.length).get());
        for range in incoming.missing().into_iter().filter(|range| range.start < end) {
            let length = range.end.min(end) - range.start;
            self.send_control(id, Content::Resend { offset: range.start, length, priority });
        }
    }
}
