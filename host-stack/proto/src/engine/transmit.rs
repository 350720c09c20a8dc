//! Outgoing packets: control first, then the data that the pacer picks.

use std::net::IpAddr;

use homafab_base::frame::IpHeader;
use homafab_base::{Level, Time};

use super::{Homa, payload_size};
use crate::grants::Grant;
use crate::wire::{Content, Data, PROTOCOL, Packet};
use crate::{Body, Handle, RpcId};

/// The most control packets that wait for the driver. Every kind is asked for again if it is lost.
const MAX_QUEUED: usize = 16_384;

pub(super) enum Queued {
    Control(RpcId, Content<'static>),
    Frame(IpAddr, Vec<u8>),
}

impl<B: Body> Homa<B> {
    pub(super) fn queue(&mut self, packet: Queued) {
        if self.control.len() < MAX_QUEUED {
            self.control.push_back(packet);
        }
    }

    pub(super) fn send_control(&mut self, rpc: RpcId, content: Content<'static>) {
        self.metrics.grants_sent += u64::from(matches!(content, Content::Grant { .. }));
        self.metrics.resends_sent += u64::from(matches!(content, Content::Resend { .. }));
        self.queue(Queued::Control(rpc, content));
    }

    /// Sends START_MSG if the RPC's message can send nothing until it is granted. Says whether it did.
    pub(super) fn announce_if_unopened(&mut self, handle: Handle) -> bool {
        let rpc = &self.rpcs[handle];
        let Some(outgoing) = rpc.outgoing.as_ref().filter(|outgoing| outgoing.is_unopened()) else { return false };
        self.send_control(rpc.id, Content::StartMsg { message_length: outgoing.length });
        true
    }

    /// Until a peer has sent its cutoffs ours stand in, which is a better guess than Linux's level 6.
    pub(super) fn unscheduled_level(&mut self, peer: IpAddr, length: u32) -> Level {
        let known = self.peers.get(peer).and_then(|peer| peer.cutoffs);
        known.map_or(self.config.cutoffs, |(cutoffs, _)| cutoffs).level_for(length).min(self.top_level())
    }

    pub(super) fn send_grants(&mut self, now: Time) {
        if !self.scheduler.has_work() {
            return;
        }
        let (mut grants, levels) =
            (std::mem::take(&mut self.grants), (self.config.cutoffs.top_scheduled(), self.top_level()));
        let window = |peer| self.config.ecn.then(|| self.peers.window(peer)).flatten();
        self.scheduler.schedule(now, levels, window, &mut grants);
        grants.drain(..).for_each(|grant| self.send_grant(now, grant));
        self.grants = grants;
    }

    /// Spends a grant on the bytes that were trimmed, and what is left on new ones.
    fn send_grant(&mut self, now: Time, Grant { handle, offset, level }: Grant) {
        let (packet, rpc) = (payload_size(self.local, &self.config), &mut self.rpcs[handle]);
        let Some(incoming) = &mut rpc.incoming else { return };
        let (id, priority, was_expecting) = (rpc.id, level.get(), incoming.expects_data());
        let lost: Vec<_> = std::iter::from_fn(|| incoming.take_lost(offset, packet, level)).collect();
        let has_new = offset > incoming.allowed();
        if has_new {
            if incoming.granted == incoming.unscheduled {
                rpc.opened = Some(now);
            }
            incoming.grant(offset, level);
        }
        let rival_level = incoming.rival_level();
        if !was_expecting {
            self.note_progress(now, handle);
            self.rpcs[handle].silence.expect_behind(rival_level, &self.downlink);
        }
        if !lost.is_empty() {
            // Whole packets may come to more than the scheduler allowed.
            self.sync_grants(handle);
        }
        for range in lost {
            self.send_control(id, Content::Resend { offset: range.start, length: range.end - range.start, priority });
        }
        if has_new {
            self.send_control(id, Content::Grant { offset, priority });
        }
    }

    pub(super) fn next_control(&mut self, frame: &mut Vec<u8>) -> Option<IpAddr> {
        match self.control.pop_front()? {
            Queued::Control(rpc, content) => Some(self.build(rpc, self.top_level().tos(), content, frame, |_| {})),
            Queued::Frame(destination, whole) => {
                frame.clone_from(&whole);
                Some(destination)
            }
        }
    }

    pub(super) fn next_data(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr> {
        let handle = self.pacer.next(now)?;
        let rpc = &mut self.rpcs[handle];
        let (id, outgoing) = (rpc.id, rpc.outgoing.as_mut()?);
        let (message_length, rank, segment) = (outgoing.length, outgoing.rank()?, outgoing.next_segment()?);
        if segment.retransmit {
            self.metrics.packets_retransmitted += 1;
            // Not progress: that would keep alive a call whose server only ever says RPC_UNKNOWN.
            if std::mem::take(&mut rpc.is_parked) {
                self.restart_timer(now, handle);
            }
        } else {
            if segment.range.start == 0 && id.is_client() {
                rpc.opened = Some(now);
            }
            self.note_progress(now, handle);
        }
        self.sync_pacer(handle);

        let level = segment.level.unwrap_or_else(|| self.unscheduled_level(id.peer.ip(), message_length));
        let bulk = if self.config.trim { self.unscheduled_level(id.peer.ip(), u32::MAX) } else { Level::LOWEST };
        let (ecn, extensions) = self.extend(id, bulk);
        let peer = self.peers.get(id.peer.ip())?;
        let data = Data {
            message_length,
            incoming: segment.incoming,
            offset: segment.range.start,
            ack: peer.acks.pop(),
            cutoff_version: peer.cutoffs.map_or(0, |(_, version)| version),
            retransmit: segment.retransmit,
            extensions,
            payload: &[],
        };
        let body = &self.rpcs[handle].outgoing.as_ref()?.body;
        let range = segment.range.start as usize..segment.range.end as usize;
        if segment.level.is_some() {
            self.pacer.shield(now, rank);
        }
        Some(self.build(id, level.tos() | ecn, Content::Data(data), frame, |frame| body.read(range, frame)))
    }

    fn build(
        &self,
        rpc: RpcId,
        tos: u8,
        content: Content<'_>,
        frame: &mut Vec<u8>,
        payload: impl FnOnce(&mut Vec<u8>),
    ) -> IpAddr {
        let header = IpHeader { src: self.local.ip(), dst: rpc.peer.ip(), protocol: PROTOCOL, tos };
        header.build(frame, |frame| {
            Packet { src_port: self.local.port(), dst_port: rpc.peer.port(), sender_id: rpc.id, content }.emit(frame);
            payload(frame);
        });
        header.dst
    }
}
