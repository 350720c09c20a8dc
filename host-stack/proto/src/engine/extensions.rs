//! Three of the mechanisms that go beyond Linux Homa: ECN, trimming and incast control. Each does nothing unless it is set.

use std::num::NonZeroU16;
use std::ops::Range;

use homafab_base::frame::{ECN_CE, ECN_ECT};
use homafab_base::{Level, Time};

use super::Homa;
use crate::Body;
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::wire::{Content, Data, Extensions};

/// With more calls outstanding than this, their responses may be an incast.
const INCAST_CALLS: u32 = 16;
/// A response this short never waits for a grant. The Homa paper (section 3.6) has "a few hundred bytes".
const LEAST_RESPONSE_LIMIT: u32 = 256;
/// For how many RTOs after its last mark the core counts as congested.
const CONGESTED_RTOS: u32 = 32;
/// With this many messages waiting for grants, the switch may be too full for trimmed headers.
const CROWDED_MESSAGES: usize = 32;

impl<B: Body> Homa<B> {
    /// The ECN bits and extensions of an outgoing DATA packet. `burst_level` is its receiver's lowest unscheduled level.
    ///
    /// The level below that is the trim level, so that switches cut granted data first, and unscheduled bytes only later.
    pub(super) fn data_extensions(&self, key: RpcKey, burst_level: Level) -> (u8, Extensions) {
        let limit = self.response_limit();
        let is_limited = key.is_client() && limit < self.config.unsched_bytes;
        let extensions = Extensions {
            trim_level: self.config.trim.then_some(Level::saturating(burst_level.index().saturating_sub(1))),
            locate_mark: self.config.ecn,
            marked_last: false,
            fans_out: self.pacer.is_fanning_out(),
            response_limit: NonZeroU16::new(limit.min(u16::MAX.into()) as u16).filter(|_| is_limited),
            label: None,
        };
        (if self.config.ecn { ECN_ECT } else { 0 }, extensions)
    }

    /// What each response may send without a grant (the Homa paper, section 3.6).
    ///
    /// With more than 16 calls outstanding it is `max_incoming / 2 / calls`: 2,000 bytes for 400 KB and 100 calls.
    pub(super) fn response_limit(&self) -> u32 {
        if !self.config.incast_control || self.calls <= INCAST_CALLS {
            return self.config.unsched_bytes;
        }
        (self.config.max_incoming / 2 / self.calls).max(LEAST_RESPONSE_LIMIT).min(self.config.unsched_bytes)
    }

    /// Acts on a DATA packet's response limit, its label and its ECN bits.
    #[inline]
    pub(super) fn receive_extensions(
        &mut self,
        now: Time,
        handle: Handle,
        tos: u8,
        extensions: Extensions,
        bytes: u32,
        is_late: bool,
    ) {
        let rpc = &mut self.rpcs[handle];
        if let Some(limit) = extensions.response_limit.filter(|_| self.config.incast_control) {
            rpc.response_limit = Some(limit);
        }
        if let Some((label, incoming)) = extensions.label.zip(rpc.incoming_mut()) {
            incoming.note_label(now, label);
        }
        if let Some(incoming) = rpc.incoming_mut().filter(|_| self.config.incast_control) {
            incoming.shares_sender = extensions.fans_out;
        }
        if self.config.ecn && tos & ECN_CE != 0 {
            let is_marked = tos & ECN_CE == ECN_CE && !extensions.marked_last;
            self.metrics.packets_marked += u64::from(is_marked);
            // Where other paths are faster, the cure is to take those, and not to send less.
            let is_marked = is_marked && !is_late;
            self.peers[rpc.peer].window.record(bytes, is_marked, &self.config);
            if is_marked {
                self.congested_until = now + self.config.resend_after * CONGESTED_RTOS;
            }
        }
    }

    /// At an RTO while the core is congested, asks for the last missing packet alone. Says whether it did.
    ///
    /// Granted bytes can wait in the core behind other receivers' traffic, unseen. Copies of them all would add to that
    /// queue, and a longer RTO would stall a message whose bytes really are lost. So one copy goes at the level of the
    /// originals, behind them in the same queue: what is still missing when it arrives is lost. TCP's tail loss probe
    /// (RFC 8985) works alike.
    pub(super) fn send_loss_probe(&mut self, now: Time, handle: Handle) -> bool {
        let rpc = &mut self.rpcs[handle];
        let (key, may_have_probed_early) = (rpc.key, self.config.fast_repair && rpc.recovery.is_first_probe());
        let Some(incoming) = rpc.incoming_mut().filter(|_| now < self.congested_until) else { return false };
        // A probe that has not come back may be starved at its level, so the plain RESEND takes over.
        if incoming.end_loss_probe(0..u32::MAX) && !may_have_probed_early {
            return false;
        }
        let missing = incoming.missing();
        let bytes: usize = missing.iter().map(ExactSizeIterator::len).sum();
        // A plain RESEND for one packet costs no more than the probe would.
        if bytes <= self.config.mtu {
            return false;
        }
        let Some(last) = missing.last() else { return false };
        let (offset, priority) = (last.end - 1, incoming.awaited_level().get());
        incoming.start_loss_probe(offset);
        self.send_control(key, Content::Resend { offset, length: 1, priority });
        true
    }

    /// If this copy is the loss probe, asks for the bytes that should have come before it.
    pub(super) fn receive_copy(&mut self, handle: Handle, copy: Range<u32>) {
        let Some(incoming) = self.rpcs[handle].incoming_mut() else { return };
        if incoming.end_loss_probe(copy.clone()) {
            self.request_missing(handle, copy.start);
        }
    }

    /// Takes a trimmed packet. Its header opens the message as DATA would, and the scheduler asks for the bytes later.
    pub(super) fn receive_trimmed(&mut self, now: Time, key: RpcKey, level: Level, header: &Data<'_>, bytes: u32) {
        let Some(handle) = self.open_for(now, key, level, header, bytes as usize) else { return };
        let Some(incoming) = self.rpcs[handle].incoming_mut() else { return };
        self.metrics.packets_trimmed += 1;
        // Fast repair finds the packets whose headers were dropped too, unless it is a large incast that drops them.
        let is_crowded = !self.config.fast_repair || self.scheduler.messages() >= CROWDED_MESSAGES;
        incoming.note_trimmed(header.offset..header.offset + bytes, header.retransmit, is_crowded);
        if header.retransmit || header.offset >= incoming.unscheduled {
            self.scheduler.note_trimmed(bytes);
        }
        if header.retransmit {
            self.receive_copy(handle, header.offset..header.offset + bytes);
        }
        self.note_alive(now, handle);
        self.update_incoming(now, handle);
    }
}
