//! Sorts incoming packets.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::packet::{Envelope, Packet};
use homafab_base::{Level, Time};

use super::Homa;
use super::rpc::Stage;
use super::transmit::Queued;
use crate::wire::{self, Ack, Content, PROTOCOL};
use crate::{Body, Error, RpcId, icmp};

/// The least time between two ICMP errors that we send.
const ICMP_SPACING: Duration = Duration::from_millis(1);

/// Whether it opens or carries a message from a client.
fn is_request(packet: &wire::Packet<'_>) -> bool {
    packet.sender_id.is_multiple_of(2)
        && matches!(packet.content, Content::Data(_) | Content::Trimmed { .. } | Content::StartMsg { .. })
}

impl<B: Body> Homa<B> {
    pub(super) fn dispatch(&mut self, now: Time, packet: Packet<'_>) {
        let Some(ip) = self.header_if_ours(packet.envelope) else { return };
        if ip.protocol != PROTOCOL {
            return self.receive_icmp(now, ip.protocol, packet.content.bytes);
        }
        let level = Level::from_tos(ip.tos);
        self.downlink.record(level, packet.frame_length());
        let Some(homa) = self.parse(packet) else {
            self.metrics.packets_invalid += 1;
            return;
        };
        // Linux keeps acks by host, so those for this port may ride on a packet for another.
        let source = SocketAddr::new(ip.src, homa.src_port);
        match &homa.content {
            Content::Data(data) | Content::Trimmed { header: data, .. } => {
                self.receive_acks(now, source, data.ack.as_slice())
            }
            Content::Ack { acks } => self.receive_acks(now, source, acks),
            _ => {}
        }
        if homa.dst_port != self.local.port() {
            return;
        }
        self.metrics.packets_received += 1;
        if !self.config.serve && is_request(&homa) {
            return;
        }
        let rpc = RpcId { peer: source, id: homa.sender_id ^ 1 };
        match homa.content {
            Content::Data(data) => self.receive_data(now, rpc, ip.tos, &data, packet.content.elided),
            Content::Trimmed { header, trimmed_bytes } => {
                self.receive_trimmed(now, rpc, level, &header, trimmed_bytes.into());
            }
            Content::StartMsg { message_length } => self.receive_start(now, rpc, message_length),
            content => self.receive_control(now, rpc, &content),
        }
    }

    /// Whether this is a request for our port while [`Config::serve`](crate::Config::serve) is off.
    ///
    /// The engine drops such a packet. A driver that has its frame should hand that to [`refuse`](Self::refuse).
    pub fn is_unserved(&self, packet: Packet<'_>) -> bool {
        !self.config.serve
            && self.header_if_ours(packet.envelope).is_some_and(|ip| ip.protocol == PROTOCOL)
            && self.parse(packet).is_some_and(|homa| homa.dst_port == self.local.port() && is_request(&homa))
    }

    /// Answers a Homa frame with ICMP's "port unreachable", at most once a millisecond.
    ///
    /// It takes a frame since ICMP quotes the IP header as it was on the wire. The engine ignores packets for other
    /// ports, as another engine may serve them. A driver that knows better hands them to this.
    pub fn refuse(&mut self, now: Time, frame: &[u8]) {
        let Ok(ip) = IpPacket::from_frame(frame) else { return };
        if self.is_ours(&ip.header) && ip.header.protocol == PROTOCOL && now >= self.next_icmp {
            self.next_icmp = now + ICMP_SPACING;
            let (header, message) = icmp::port_unreachable(&ip);
            self.queue(Queued::Icmp(header, message));
        }
    }

    /// Whether a packet is for our address, and from one that can be answered.
    fn is_ours(&self, ip: &IpHeader) -> bool {
        ip.dst == self.local.ip() && !ip.src.is_multicast() && !ip.src.is_unspecified()
    }

    fn header_if_ours(&self, envelope: Envelope) -> Option<IpHeader> {
        match envelope {
            Envelope::Ip(ip) if self.is_ours(&ip) => Some(ip),
            _ => None,
        }
    }

    /// `None` if it is malformed, or trimmed though trimming is off.
    #[inline]
    fn parse<'a>(&self, packet: Packet<'a>) -> Option<wire::Packet<'a>> {
        let homa = wire::Packet::parse(packet.content.bytes).ok()?;
        (self.config.trim || !matches!(homa.content, Content::Trimmed { .. })).then_some(homa)
    }

    #[inline]
    fn receive_acks(&mut self, now: Time, source: SocketAddr, acks: &[Ack]) {
        let port = self.local.port();
        for ack in acks.iter().filter(|ack| ack.server_port == port) {
            if let Some(handle) = self.find(RpcId { peer: source, id: ack.client_id | 1 }) {
                self.remove(now, handle);
            }
        }
    }

    fn receive_icmp(&mut self, now: Time, protocol: u8, message: &[u8]) {
        let Some(report) = icmp::parse(protocol, message).filter(|report| report.from == self.local) else { return };
        // An error that names an RPC which has ended may be older than the calls that it would end.
        if report.id.is_some_and(|id| self.find(RpcId { peer: report.to, id }).is_none()) {
            return;
        }
        self.abort_where(now, report.error, |rpc| match report.error {
            Error::PortUnreachable => rpc.peer == report.to,
            Error::PacketTooBig { .. } => rpc.peer == report.to && report.id.is_none_or(|id| id == rpc.id),
            _ => rpc.peer.ip() == report.to.ip(),
        });
    }

    pub(super) fn abort_where(&mut self, now: Time, error: Error, affected: impl Fn(RpcId) -> bool) {
        // A request that is being served is left to the application, which may yet reach its client.
        let doomed = self.rpcs.iter().filter(|(_, rpc)| affected(rpc.id) && !matches!(rpc.stage, Stage::Serving));
        for handle in doomed.map(|(handle, _)| handle).collect::<Vec<_>>() {
            self.abort(now, handle, error);
        }
    }
}
