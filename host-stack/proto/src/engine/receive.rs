//! Sorts incoming frames.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::frame::IpPacket;

use super::Homa;
use super::rpc::Stage;
use super::transmit::Queued;
use crate::wire::{Ack, Content, PROTOCOL, Packet};
use crate::{Body, Error, RpcId, icmp};

/// The least time between two ICMP errors that we send.
const ICMP_SPACING: Duration = Duration::from_millis(1);

impl<B: Body> Homa<B> {
    pub(super) fn receive_frame(&mut self, now: Time, frame: &[u8]) {
        let Some(ip) = self.addressed_to_us(frame) else { return };
        if ip.header.protocol != PROTOCOL {
            return self.receive_icmp(now, &ip);
        }
        self.downlink.record(ip.level(), frame.len());
        let Some(packet) = Packet::parse(ip.payload).ok().filter(|_| ip.is_intact()) else {
            self.metrics.packets_invalid += 1;
            return;
        };
        // Linux keeps acks by host, so those for this port may ride on a packet for another.
        let source = SocketAddr::new(ip.header.src, packet.src_port);
        match &packet.content {
            Content::Trimmed { .. } if !self.config.trim => {
                self.metrics.packets_invalid += 1;
                return;
            }
            Content::Data(data) | Content::Trimmed { header: data, .. } => {
                self.receive_acks(now, source, data.ack.as_slice())
            }
            Content::Ack { acks } => self.receive_acks(now, source, acks),
            _ => {}
        }
        if packet.dst_port != self.local.port() {
            return;
        }
        self.metrics.packets_received += 1;
        let rpc = RpcId { peer: source, id: packet.sender_id ^ 1 };
        match packet.content {
            Content::Data(_) | Content::Trimmed { .. } | Content::StartMsg { .. }
                if !rpc.is_client() && !self.config.serve =>
            {
                self.refuse(now, frame);
            }
            Content::Data(data) => self.receive_data(now, rpc, ip.header.tos, &data),
            Content::Trimmed { header, trimmed_bytes } => {
                self.receive_trimmed(now, rpc, ip.level(), &header, trimmed_bytes.into());
            }
            Content::StartMsg { message_length } => self.receive_start(now, rpc, message_length),
            content => self.receive_control(now, rpc, &content),
        }
    }

    /// Answers a Homa frame with ICMP's "port unreachable", at most once a millisecond.
    ///
    /// The engine ignores frames for other ports, since another may serve them. A driver that
    /// knows better hands them to this.
    pub fn refuse(&mut self, now: Time, frame: &[u8]) {
        if let Some(ip) =
            self.addressed_to_us(frame).filter(|ip| ip.header.protocol == PROTOCOL && now >= self.next_icmp)
        {
            self.next_icmp = now + ICMP_SPACING;
            self.queue(Queued::Frame(ip.header.src, icmp::port_unreachable(&ip)));
        }
    }

    fn addressed_to_us<'a>(&self, frame: &'a [u8]) -> Option<IpPacket<'a>> {
        let can_be_answered = |ip: &IpPacket<'_>| !ip.header.src.is_multicast() && !ip.header.src.is_unspecified();
        IpPacket::from_frame(frame).ok().filter(|ip| ip.header.dst == self.local.ip() && can_be_answered(ip))
    }

    fn receive_acks(&mut self, now: Time, source: SocketAddr, acks: &[Ack]) {
        let port = self.local.port();
        for ack in acks.iter().filter(|ack| ack.server_port == port) {
            if let Some(handle) = self.find(RpcId { peer: source, id: ack.client_id | 1 }) {
                self.remove(now, handle);
            }
        }
    }

    fn receive_icmp(&mut self, now: Time, ip: &IpPacket<'_>) {
        let Some(report) = icmp::parse(ip).filter(|report| report.from == self.local) else { return };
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
