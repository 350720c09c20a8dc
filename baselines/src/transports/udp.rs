//! Messages over bare UDP. One that loses a datagram never ends, and fails at the experiment's timeout.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::Time;
use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::settings::SettingError;
use homafab_topology::{HostId, Topology};
use homafab_transport::payload::Integrity;
use homafab_transport::{Event, Host, HostContext, Message, MessageId, Needs, Path, Transport, payload};
use rangemap::RangeSet;

use crate::udp::{Fragment, Udp};
use crate::verbs::Memory;

const PORT: u16 = 4000;

/// Bare datagrams, with no recovery and no congestion control.
pub fn udp(path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(BareUdp { path: *path }))
}

struct BareUdp {
    path: Path,
}

impl Transport for BareUdp {
    fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        needs.mtu = self.path.mtu;
        needs.is_reliable = false;
        needs
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let local = SocketAddr::new(context.nic().address, PORT);
        Ok(Box::new(UdpHost {
            id: context.id,
            topology: context.topology.clone(),
            socket: Udp::new(local, context.link_rate(), self.path.send_ahead()).with_mtu(self.path.mtu),
            timeout: self.path.timeout,
            incoming: HashMap::default(),
            expiries: VecDeque::new(),
            events: VecDeque::new(),
            elides: true,
        }))
    }
}

/// A request or a response.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Transfer {
    id: MessageId,
    is_response: bool,
}

impl Transfer {
    fn key(self) -> u64 {
        payload::key(self.id, self.is_response)
    }
}

/// A transfer's bytes, which are made as they leave.
struct Generated {
    key: u64,
    length: u32,
}

impl Memory for Generated {
    fn size(&self) -> usize {
        self.length as usize
    }

    fn read(&self, range: Range<usize>, out: &mut Vec<u8>) {
        payload::generate(self.key, range, out);
    }

    fn read_eliding(&self, range: Range<usize>, _: &mut Vec<u8>) -> usize {
        range.len()
    }

    /// The engine only reads what it sends.
    fn write(&mut self, _: usize, _: &[u8]) {}
}

struct Reassembly {
    length: u32,
    /// Every byte below this has arrived.
    prefix: u32,
    /// The bytes that have arrived past the first hole.
    out_of_order: RangeSet<u32>,
    integrity: Integrity,
}

impl Reassembly {
    fn new(length: u32) -> Self {
        Self { length, prefix: 0, out_of_order: RangeSet::new(), integrity: Integrity::Intact }
    }

    /// The network may repeat a datagram, but one that is new only in part has been misplaced.
    fn add(&mut self, range: Range<u32>) {
        if range.start == self.prefix && self.out_of_order.is_empty() {
            self.prefix = range.end;
            return;
        }
        if range.end <= self.prefix {
            return;
        }
        let wanted = range.start.max(self.prefix)..range.end;
        if self.out_of_order.gaps(&wanted).next().is_some_and(|new| new != range) {
            self.integrity = Integrity::Damaged;
        }
        self.out_of_order.insert(wanted);
        if let Some(joined) = self.out_of_order.get(&self.prefix).cloned() {
            self.prefix = joined.end;
            self.out_of_order.remove(joined);
        }
    }
}

struct Expiry {
    at: Time,
    transfer: Transfer,
}

struct UdpHost {
    id: HostId,
    topology: Arc<Topology>,
    socket: Udp<Generated>,
    timeout: Duration,
    /// A whole transfer stays here as `None` until the timeout, so that a duplicate does not deliver it again.
    incoming: HashMap<Transfer, Option<Box<Reassembly>>>,
    expiries: VecDeque<Expiry>,
    events: VecDeque<Event>,
    /// Whether the driver elides payloads, so that zeros are no damage.
    elides: bool,
}

impl UdpHost {
    /// On the wire a request's id is twice its sequence number, and its response's is one more.
    fn start(&mut self, to: HostId, transfer: Transfer, length: u32) {
        let to = SocketAddr::new(self.topology.nic(to).address, PORT);
        let id = transfer.id.sequence << 1 | u32::from(transfer.is_response);
        self.socket.send(to, id, Generated { key: transfer.key(), length });
    }

    fn reassemble(&mut self, now: Time, fragment: Fragment) {
        let Some(sender) = self.topology.host_at(fragment.from.ip()) else { return };
        let end = fragment.offset.saturating_add((fragment.bytes.len() + fragment.elided) as u32);
        if end == fragment.offset || end > fragment.length {
            return;
        }
        let is_response = fragment.id & 1 == 1;
        let id = MessageId { client: if is_response { self.id } else { sender }, sequence: fragment.id >> 1 };
        let transfer = Transfer { id, is_response };
        let entry = self.incoming.entry(transfer).or_insert_with(|| {
            self.expiries.push_back(Expiry { at: now + self.timeout, transfer });
            Some(Box::new(Reassembly::new(fragment.length)))
        });
        let Some(reassembly) = entry.as_mut().filter(|it| it.length == fragment.length) else { return };
        let integrity = Integrity::of(transfer.key(), fragment.offset as usize, &fragment.bytes);
        reassembly.integrity = reassembly.integrity.max(integrity);
        reassembly.add(fragment.offset..end);
        if reassembly.prefix == reassembly.length {
            let is_intact = reassembly.integrity.is_intact(self.elides);
            *entry = None;
            let event = if is_response { Event::Response { id, is_intact } } else { Event::Request { id, is_intact } };
            self.events.push_back(event);
        }
    }

    fn forget_expired(&mut self, now: Time) {
        while let Some(expiry) = self.expiries.front().filter(|expiry| expiry.at <= now) {
            self.incoming.remove(&expiry.transfer);
            self.expiries.pop_front();
        }
    }
}

impl Host for UdpHost {
    fn send(&mut self, _: Time, message: Message) {
        self.start(message.server, Transfer { id: message.id, is_response: false }, message.bytes);
    }

    fn respond(&mut self, _: Time, id: MessageId, bytes: Option<u32>) {
        if let Some(bytes) = bytes {
            self.start(id.client, Transfer { id, is_response: true }, bytes);
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        self.forget_expired(now);
        self.socket.receive_packet(now, packet);
        if let Some(fragment) = self.socket.poll() {
            self.reassemble(now, fragment);
        }
    }

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        self.events.pop_front()
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.elides = batch.elides();
        self.socket.send_packets(now, batch);
    }

    fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() { self.socket.next_wake() } else { Some(Time::ZERO) }
    }

    fn retransmissions(&self) -> Option<u64> {
        Some(0)
    }
}
