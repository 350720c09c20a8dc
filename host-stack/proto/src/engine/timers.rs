//! Each RPC's one timer, and the RTT samples that scale its RTO. Linux's counterpart is `homa_timer.c`.
//!
//! Packets do not move a timer. It finds out when it fires whether it was early.

use homafab_base::Time;

use super::Homa;
use super::rpc::{Message, Stage};
use crate::collections::Handle;
use crate::recovery::{Stopwatch, Verdict, after};
use crate::wire::Content;
use crate::{Body, Error};

impl<B: Body> Homa<B> {
    fn set_timer(&mut self, handle: Handle, due: Time) {
        self.timers.set(handle, due);
        self.sync_next_timer();
    }

    pub(super) fn cancel_timer(&mut self, handle: Handle) {
        self.timers.cancel(handle);
        self.sync_next_timer();
    }

    pub(super) fn sync_next_timer(&mut self) {
        self.next_timer = self.timers.deadline().min(self.history.deadline()).min(self.peers.deadline());
    }

    pub(super) fn restart_timer(&mut self, now: Time, handle: Handle) {
        let wait = self.rpcs[handle].recovery.next_wait(self.timeouts(handle));
        self.set_timer(handle, after(now, wait));
    }

    /// New bytes have arrived or left, or the peer has been given something to send.
    #[inline]
    pub(super) fn note_progress(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let was_backing_off = rpc.recovery.progress(now);
        if std::mem::take(&mut rpc.is_parked) || was_backing_off {
            self.restart_timer(now, handle);
        }
    }

    /// Takes an RTT sample: the peer has answered the first packet that needed an answer.
    #[inline]
    pub(super) fn note_first_reply(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        if let Some(sample) = rpc.round_trip.stop(now) {
            self.peers[rpc.peer].add_rtt_sample(sample);
        }
    }

    /// Takes an RTT sample: the peer has answered a probe.
    pub(super) fn note_answer(&mut self, now: Time, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        rpc.round_trip = Stopwatch::default();
        if let Some(sample) = rpc.recovery.answer(now) {
            self.peers[rpc.peer].add_rtt_sample(sample);
        }
    }

    #[inline(never)]
    pub(super) fn run_timers(&mut self, now: Time) {
        while let Some(handle) = self.timers.first_due(now) {
            self.fire(now, handle);
        }
        self.history.expire(now);
        self.peers.expire(now);
        self.sync_next_timer();
    }

    fn fire(&mut self, now: Time, handle: Handle) {
        let mut timeouts = self.timeouts(handle);
        let rpc = &mut self.rpcs[handle];
        if matches!(rpc.stage, Stage::Serving) {
            // Work that has begun is not thrown away for a client that has only paused.
            timeouts.timeout = u64::try_from(self.config.at_most_once_window.as_nanos()).unwrap_or(u64::MAX);
        }
        let waits_on_us = match &rpc.message {
            Message::Incoming(incoming) => !incoming.expects_data(),
            Message::Outgoing(outgoing) => outgoing.rank().is_some(),
            Message::None | Message::Queued { .. } => !rpc.key.is_client(),
        };
        // While a server holds a request back, its client keeps sending RESEND. If those stop, the client has gone,
        // and the request expires. In every other case where we are the cause of the wait, the peer has no reason to
        // send anything, so its silence must not end the RPC.
        let expiry = (!rpc.key.is_client() && rpc.outgoing().is_none()).then(|| rpc.recovery.expiry(timeouts));
        let verdict = match expiry {
            _ if !waits_on_us => rpc.recovery.check(now, timeouts, &self.downlink),
            Some(expiry) if expiry <= now => Verdict::GiveUp,
            // A grant or the pacer restarts the timer, so there is no need to fire sooner.
            _ => Verdict::WaitUntil(expiry.unwrap_or(after(now, timeouts.timeout))),
        };
        rpc.is_parked = waits_on_us;
        match verdict {
            Verdict::WaitUntil(due) => self.set_timer(handle, due),
            Verdict::GiveUp => self.abort(now, handle, Error::TimedOut),
            Verdict::EarlyProbe => {
                self.probe_early(handle);
                self.restart_timer(now, handle);
            }
            Verdict::Probe => {
                self.probe(now, handle);
                self.restart_timer(now, handle);
            }
        }
    }

    fn probe(&mut self, now: Time, handle: Handle) {
        let key = self.rpcs[handle].key;
        if self.rpcs[handle].incoming().is_some() {
            if !self.send_loss_probe(now, handle) {
                self.request_missing(handle, u32::MAX);
            }
            self.sync_grants(handle);
        } else if !key.is_client() {
            self.probe_client(now, handle);
        } else if !self.announce_if_unopened(handle) {
            self.ask_for_response(handle, self.response_limit());
        }
    }

    /// Asks a client that has gone silent whether it has the response, or still wants it.
    ///
    /// A Linux client that is holding its grants back ignores NEED_ACK. But it answers a RESEND for the end of its request:
    /// with BUSY while it has the call, and with RPC_UNKNOWN after that.
    fn probe_client(&mut self, now: Time, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let (key, offset) = (rpc.key, rpc.request_length);
        let is_in_doubt = rpc.recovery.is_half_expired(now, self.timeouts(handle));
        self.send_control(key, Content::NeedAck);
        if is_in_doubt {
            // The time since the first NEED_ACK is no RTT sample, as the answer will not be to that.
            self.rpcs[handle].recovery.answer(now);
            self.send_control(key, Content::Resend { offset, length: 0, priority: self.levels.top.get() });
        }
    }

    /// Sends a RESEND for each run of missing bytes, up to the offset `end`.
    pub(super) fn request_missing(&mut self, handle: Handle, end: u32) {
        let rpc = &self.rpcs[handle];
        let Some(incoming) = rpc.incoming() else { return };
        // Linux always asks for the top level, where a long message's bytes would delay short ones.
        let (key, priority) = (rpc.key, if self.config.linux_timers { self.levels.top } else { incoming.class }.get());
        for range in incoming.missing().into_iter().filter(|range| range.start < end) {
            let length = range.end.min(end) - range.start;
            self.send_control(key, Content::Resend { offset: range.start, length, priority });
        }
    }
}
