//! Sorts incoming packets.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::packet::{Envelope, Packet};
use homafab_base::{Level, Time};

use super::Homa;
use super::rpc::Stage;
use super::transmit::Queued;
use crate::address::{Address, RpcKey};
use crate::config::MIN_MTU;
use crate::wire::{self, Ack, Content, SHORT_RESEND_HEADER, StartMark, Steering, has_tcp_marks, is_homa};
use crate::{Body, Error, PathChoice, RpcId, icmp};

/// The least time between two ICMP errors that we send.
const ICMP_SPACING: Duration = Duration::from_millis(1);

/// Whether it opens or carries a message from a client.
fn is_request(packet: &wire::Packet<'_>) -> bool {
    packet.sender_id.is_multiple_of(2)
        && matches!(packet.content, Content::Data(_) | Content::Trimmed { .. } | Content::StartMsg { .. })
}

impl<B: Body> Homa<B> {
    pub(super) fn dispatch(&mut self, now: Time, packet: Packet<'_>) {
        let Envelope::Ip(ip) = &packet.envelope else { return };
        let Some(host) = self.sender_if_ours(ip) else { return };
        if !is_homa(ip.protocol, packet.content.bytes) {
            return self.receive_icmp(now, ip.protocol, packet.content.bytes);
        }
        let level = Level::from_tos(ip.tos);
        self.downlink.record(level, packet.frame_length());
        let parsed = wire::Packet::parse(packet.content.bytes);
        let Some(homa) = parsed.as_ref().ok().filter(|homa| self.is_allowed(homa)) else {
            self.metrics.packets_invalid += 1;
            return;
        };
        // Linux keeps acks by host, so those for this port may ride on a packet for another.
        let rpc = RpcKey { id: homa.sender_id ^ 1, host, port: homa.src_port };
        match &homa.content {
            Content::Data(data) | Content::Trimmed { header: data, .. } if data.ack.is_some() => {
                self.receive_acks(now, rpc, data.ack.as_slice());
            }
            Content::Ack { acks } => self.receive_acks(now, rpc, acks),
            _ => {}
        }
        if homa.dst_port != self.local.port() {
            return;
        }
        self.metrics.packets_received += 1;
        if !self.config.serve && is_request(homa) {
            return;
        }
        let steering = Steering::of(packet.content.bytes);
        if self.config.paths != PathChoice::Switches && !matches!(homa.content, Content::Data(_)) {
            self.steer_by_control(rpc, steering, &homa.content);
        }
        match &homa.content {
            Content::Data(data) => {
                let opens_without_prefix = data.incoming == 0 && self.is_unopened_here(rpc);
                self.receive_data(now, rpc, ip.tos, data, packet.content.elided, steering);
                if opens_without_prefix {
                    self.note_no_prefix(rpc, data, has_tcp_marks(packet.content.bytes));
                }
            }
            Content::Trimmed { header, trimmed_bytes } => {
                self.receive_trimmed(now, rpc, level, header, (*trimmed_bytes).into());
            }
            Content::StartMsg { message_length } => {
                self.receive_marked_start(now, rpc, *message_length, StartMark::of(packet.content.bytes));
            }
            Content::Resend { offset, length, .. } if packet.content.bytes.len() == SHORT_RESEND_HEADER => {
                self.receive_short_resend(now, rpc, *offset, *length);
            }
            Content::Grant { offset, priority } => self.receive_grant(now, rpc, *offset, *priority),
            content => self.receive_control(now, rpc, content),
        }
    }

    /// Whether this is a request for our port while [`Config::serve`](crate::Config::serve) is off.
    ///
    /// The engine drops such a packet. A driver that has its frame should hand that to [`refuse`](Self::refuse).
    pub fn is_unserved(&self, packet: Packet<'_>) -> bool {
        !self.config.serve
            && matches!(&packet.envelope, Envelope::Ip(ip) if self.is_homa_for_us(ip, packet.content.bytes))
            && wire::Packet::parse(packet.content.bytes)
                .is_ok_and(|homa| self.is_allowed(&homa) && homa.dst_port == self.local.port() && is_request(&homa))
    }

    /// Answers a Homa frame with ICMP's "port unreachable", at most once a millisecond.
    ///
    /// It takes a frame since ICMP quotes the IP header as it was on the wire. The engine ignores packets for other
    /// ports, as another engine may serve them. A driver that knows better hands them to this.
    pub fn refuse(&mut self, now: Time, frame: &[u8]) {
        let Ok(ip) = IpPacket::from_frame(frame) else { return };
        if self.is_homa_for_us(&ip.header, ip.payload) && now >= self.next_icmp {
            self.next_icmp = now + ICMP_SPACING;
            let (header, message) = icmp::port_unreachable(&ip);
            self.queue(Queued::Icmp(header, message));
        }
    }

    /// A packet's source, if it is for our address and can be answered.
    #[inline]
    fn sender_if_ours(&self, ip: &IpHeader) -> Option<Address> {
        let is_ours = match (&self.local, &ip.src, &ip.dst) {
            (SocketAddr::V4(local), IpAddr::V4(src), IpAddr::V4(dst)) => {
                dst == local.ip() && !src.is_multicast() && !src.is_unspecified()
            }
            (SocketAddr::V6(local), IpAddr::V6(src), IpAddr::V6(dst)) => {
                dst == local.ip() && !src.is_multicast() && !src.is_unspecified()
            }
            _ => false,
        };
        is_ours.then(|| Address::new(ip.src))
    }

    fn is_homa_for_us(&self, ip: &IpHeader, payload: &[u8]) -> bool {
        is_homa(ip.protocol, payload) && self.sender_if_ours(ip).is_some()
    }

    /// A trimmed packet is invalid while trimming is off.
    fn is_allowed(&self, packet: &wire::Packet<'_>) -> bool {
        !matches!(packet.content, Content::Trimmed { .. }) || self.config.trim
    }

    fn receive_acks(&mut self, now: Time, carrier: RpcKey, acks: &[Ack]) {
        let port = self.local.port();
        // Over UDP an ack goes only to its own server, whose port a NAT may have changed.
        let is_udp = self.config.udp.is_some();
        for ack in acks.iter().filter(|ack| is_udp || ack.server_port == port) {
            // Linux keeps acks by host, so one may come from another socket than the one that made the call.
            let key = RpcKey { id: ack.client_id | 1, ..carrier };
            let found = if is_udp { self.find(key) } else { self.find_on_host(key) };
            if let Some(handle) = found {
                self.remove(now, handle);
            }
        }
    }

    fn receive_icmp(&mut self, now: Time, protocol: u8, message: &[u8]) {
        let Some(report) = icmp::parse(protocol, message).filter(|report| report.from == self.local) else { return };
        // An error that names an RPC which has ended may be older than the calls that it would end.
        if report.id.is_some_and(|id| self.find_id(RpcId { peer: report.to, id }).is_none()) {
            return;
        }
        if let Error::PacketTooBig { mtu } = report.error
            && (MIN_MTU..report.length).contains(&(mtu as usize))
        {
            return self.receive_too_big(now, report.to, mtu as usize);
        }
        self.abort_where(now, report.error, |rpc| match report.error {
            Error::PortUnreachable => rpc.peer == report.to,
            Error::PacketTooBig { .. } => rpc.peer == report.to && report.id.is_none_or(|id| id == rpc.id),
            _ => rpc.peer.ip() == report.to.ip(),
        });
    }

    pub(super) fn abort_where(&mut self, now: Time, error: Error, affected: impl Fn(RpcId) -> bool) {
        // A request that is being served is left to the application, which may yet reach its client.
        let rpcs = self.rpcs.iter().filter(|(_, rpc)| !matches!(rpc.stage, Stage::Serving));
        let doomed = rpcs.filter(|(_, rpc)| affected(rpc.key.to_id(self.local)));
        for handle in doomed.map(|(handle, _)| handle).collect::<Vec<_>>() {
            self.abort(now, handle, error);
        }
    }
}
