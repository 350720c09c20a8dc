//! Outgoing packets: control first, then the data that the pacer picks.

use std::ops::Range;

use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Envelope};
use homafab_base::{Level, Time};

use super::rpc::Message;
use super::{Homa, payload_size};
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::grants::{Grant, Grants};
use crate::peers::PeerId;
use crate::recovery::Stopwatch;
use crate::wire::{Content, Data, Emitter, Extensions, PROTOCOL, StartMark, Steering, TCP_PROTOCOL};
use crate::{Body, PathChoice};

/// The most control packets that wait for the driver. Every kind is asked for again if it is lost.
const MAX_QUEUED: usize = 16_384;

pub(super) enum Queued {
    /// Half of all packets are these, so they are kept short.
    Grant {
        key: RpcKey,
        offset: u32,
        priority: u8,
    },
    Control(RpcKey, Content<'static>),
    Start {
        key: RpcKey,
        length: u32,
        mark: StartMark,
    },
    /// A RESEND for no RPC, and this many zeros after it.
    MtuProbe {
        key: RpcKey,
        padding: usize,
    },
    Icmp(IpHeader, Vec<u8>),
}

/// Where outgoing packets go. The methods mean what [`Batch`]'s do.
pub(crate) trait Sink {
    /// Whether it has [`push_sequels`](Self::push_sequels).
    const TAKES_RUNS: bool = false;

    fn elides(&self) -> bool;

    /// Offers it the next packet's payload without a copy. Says whether it took that.
    fn gather<B: Body>(&mut self, _body: &B, _range: Range<usize>) -> bool {
        false
    }

    /// Adds DATA packets like the last, with other parts of the gathered message. Returns their frames' length.
    fn push_sequels(&mut self, _payloads: impl Iterator<Item = Range<usize>>) -> usize {
        0
    }

    fn push(&mut self, header: IpHeader, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize;
}

impl Sink for Batch {
    fn elides(&self) -> bool {
        Batch::elides(self)
    }

    #[inline(always)]
    fn push(&mut self, header: IpHeader, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        Batch::push(self, Envelope::Ip(header), fill)
    }
}

/// A packet that has gone into a sink.
struct Sent {
    frame_length: usize,
    /// For DATA whose level the receiver chose: the rank of its message.
    granted_rank: Option<u32>,
}

impl<B: Body> Homa<B> {
    /// Sends the next packet, if one should leave now, and says whether it did.
    ///
    /// Timers and grants are looked at before each packet, so the size of a batch does not change what is sent.
    #[inline]
    pub(crate) fn send_one(&mut self, now: Time, sink: &mut impl Sink) -> bool {
        if self.next_timer <= now {
            self.run_timers(now);
        }
        if self.scheduler.has_work() {
            self.send_grants(now);
        }
        let sent = if self.control.is_empty() {
            self.pacer.next(now).and_then(|handle| self.next_data(now, handle, sink))
        } else {
            self.next_control(sink)
        };
        let Some(sent) = sent else { return false };
        self.pacer.charge(now, sent.frame_length, sent.granted_rank);
        self.metrics.packets_sent += 1;
        true
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, packet: Queued) {
        if self.control.len() < MAX_QUEUED {
            self.control.push_back(packet);
        }
    }

    #[inline]
    pub(super) fn send_control(&mut self, key: RpcKey, content: Content<'static>) {
        self.metrics.resends_sent += u64::from(matches!(content, Content::Resend { .. }));
        self.queue(Queued::Control(key, content));
    }

    /// The level of a message's unscheduled bytes (the Homa paper, section 3.4).
    ///
    /// Until a peer has sent its cutoffs ours stand in, which is a better guess than Linux's level 6.
    pub(super) fn unscheduled_level(&self, peer: PeerId, length: u32) -> Level {
        self.peers[peer].cutoffs().unwrap_or(&self.config.cutoffs).level_for(length).min(self.levels.top)
    }

    #[inline(never)]
    fn send_grants(&mut self, now: Time) {
        let mut grants = Grants::new();
        let cwnd = |peer| if self.config.ecn { self.peers[peer].window.cwnd() } else { None };
        self.scheduler.schedule(now, self.levels, cwnd, &mut grants);
        for grant in &grants {
            self.send_grant(now, *grant);
        }
    }

    /// Spends a grant on the bytes that were trimmed, and what is left on new ones.
    fn send_grant(&mut self, now: Time, Grant { rpc: handle, offset, level }: Grant) {
        let rpc = &self.rpcs[handle];
        let Some(incoming) = rpc.incoming() else { return };
        let (key, priority, was_expecting) = (rpc.key, level.get(), incoming.expects_data());
        let has_trimmed = incoming.allowed() < incoming.granted && self.request_trimmed(handle, offset, level);
        let rpc = &mut self.rpcs[handle];
        let Message::Incoming(incoming) = &mut rpc.message else { return };
        let has_new = offset > incoming.allowed();
        if has_new {
            if incoming.granted == incoming.unscheduled {
                rpc.round_trip = Stopwatch::started(now);
            }
            incoming.grant(offset, level);
        }
        if !was_expecting {
            let competing_level = incoming.competing_level(self.config.fast_repair);
            self.note_progress(now, handle);
            self.rpcs[handle].recovery.expect_behind(competing_level, &self.downlink);
        }
        if has_trimmed {
            // Whole packets may come to more than the scheduler allowed.
            self.sync_grants(handle);
        }
        if has_new {
            self.metrics.grants_sent += 1;
            self.queue(Queued::Grant { key, offset, priority });
        }
    }

    /// Sends RESENDs for trimmed bytes, until the message is allowed that many. Says whether it sent any.
    fn request_trimmed(&mut self, handle: Handle, allowed: u32, level: Level) -> bool {
        let (key, packet, mut has_sent) = (self.rpcs[handle].key, payload_size(self.local, &self.config), false);
        while let Some(range) = self.rpcs[handle].incoming_mut().and_then(|it| it.take_trimmed(allowed, packet, level))
        {
            let length = range.end - range.start;
            self.send_control(key, Content::Resend { offset: range.start, length, priority: level.get() });
            has_sent = true;
        }
        has_sent
    }

    #[inline(never)]
    fn next_control(&mut self, sink: &mut impl Sink) -> Option<Sent> {
        let path = match self.control.front()? {
            Queued::Grant { key, .. }
            | Queued::Control(key, _)
            | Queued::Start { key, .. }
            | Queued::MtuProbe { key, .. } => self.choose_control_path(*key),
            Queued::Icmp(..) => None,
        };
        let tos = self.levels.top.tos();
        let frame_length = match self.control.front()? {
            &Queued::Grant { key, offset, priority } => self.emit(key, tos, path, sink, |emitter, bytes| {
                emitter.grant(offset, priority, bytes);
                0
            }),
            Queued::Control(key, content) => self.emit(*key, tos, path, sink, |emitter, bytes| {
                emitter.any(content, bytes);
                0
            }),
            &Queued::Start { key, length, mark } => self.emit(key, tos, path, sink, |emitter, bytes| {
                emitter.start(length, mark, bytes);
                0
            }),
            &Queued::MtuProbe { key, padding } => self.emit(key, tos, path, sink, |emitter, bytes| {
                emitter.any(&Content::Resend { offset: 0, length: 0, priority: 0 }, bytes);
                bytes.resize(bytes.len() + padding, 0);
                0
            }),
            Queued::Icmp(header, message) => sink.push(*header, |bytes| {
                bytes.extend(message);
                0
            }),
        };
        self.control.pop_front();
        if self.control.is_empty() {
            // The ring then starts again at its first slot, which is in the cache.
            self.control.clear();
        }
        Some(Sent { frame_length, granted_rank: None })
    }

    #[inline(never)]
    fn next_data<S: Sink>(&mut self, now: Time, handle: Handle, sink: &mut S) -> Option<Sent> {
        let rpc = &mut self.rpcs[handle];
        let (key, peer, outgoing) = (rpc.key, rpc.peer, rpc.outgoing_mut()?);
        let (message_length, rank, segment) = (outgoing.length, outgoing.rank()?, outgoing.next_segment()?);
        if segment.retransmit {
            self.metrics.packets_retransmitted += 1;
            // Not progress: that would keep alive a call whose server only ever says RPC_UNKNOWN.
            if std::mem::take(&mut rpc.is_parked) {
                self.restart_timer(now, handle);
            }
        } else {
            if segment.range.start == 0 && key.is_client() {
                rpc.round_trip = Stopwatch::started(now);
            }
            self.note_progress(now, handle);
            if self.config.fast_repair && key.is_client() && segment.range.end == message_length {
                // The response may have to queue behind other unscheduled bytes on our own link.
                self.rpcs[handle].recovery.expect_behind(self.lowest_unscheduled.index(), &self.downlink);
            }
        }
        self.sync_pacer(handle);

        let level = segment.level.unwrap_or_else(|| self.unscheduled_level(peer, message_length));
        let burst_level = self.peers[peer].lowest_unscheduled().unwrap_or(self.lowest_unscheduled).min(self.levels.top);
        let (ecn, extensions) = self.data_extensions(key, burst_level);
        let path = self.choose_path(peer);
        let (peer, body) = (&mut self.peers[peer], &self.rpcs[handle].outgoing()?.body);
        let data = Data {
            message_length,
            incoming: segment.incoming,
            offset: segment.range.start,
            ack: peer.acks.pop(),
            cutoff_version: peer.cutoff_version,
            retransmit: segment.retransmit,
            extensions: Extensions { label: body.label(), ..extensions },
            payload: &[],
        };
        let range = segment.range.start as usize..segment.range.end as usize;
        let elides = (sink.elides() && body.may_elide()) || sink.gather(body, range.clone());
        let mut frame_length = self.emit(key, level.tos() | ecn, path, sink, |emitter, bytes| {
            emitter.data(&data, bytes);
            if elides {
                return range.len();
            }
            body.read(range, bytes);
            0
        });
        if S::TAKES_RUNS && !segment.retransmit && segment.range.end < message_length {
            frame_length += self.send_run(handle, frame_length, sink);
        }
        Some(Sent { frame_length, granted_rank: segment.level.map(|_| rank) })
    }

    /// Returns the frame's length. `fill` appends the packet's bytes, and returns how many more it elides.
    #[inline(always)]
    fn emit(
        &self,
        key: RpcKey,
        tos: u8,
        path: Option<u8>,
        sink: &mut impl Sink,
        fill: impl FnOnce(Emitter, &mut Vec<u8>) -> usize,
    ) -> usize {
        let protocol = if self.config.as_tcp { TCP_PROTOCOL } else { PROTOCOL };
        let header = IpHeader { src: self.local.ip(), dst: key.host.to_ip(self.local), protocol, tos };
        let steering = Steering { understands_paths: self.config.paths != PathChoice::Switches, path };
        let emitter = Emitter { src_port: self.local.port(), dst_port: key.port, sender_id: key.id, steering };
        sink.push(header, |bytes| fill(emitter, bytes))
    }
}
