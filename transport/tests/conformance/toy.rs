//! A small reliable transport that can be given one flaw. It has a fixed window, an ACK for each packet and a fixed RTO.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use homafab_base::flow::Throttle;
use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Envelope, Packet};
use homafab_base::{Level, Time};
use homafab_topology::{HostId, Topology};
use homafab_transport::payload::Integrity;
use homafab_transport::{Event, Host, HostContext, Message, MessageId, Needs, Transport, payload};

const PAYLOAD: u32 = 1_400;
const HEADER: usize = 24;
const WINDOW: usize = 16;
const RTO: Duration = Duration::from_micros(500);
/// RFC 3692 keeps it for experiments.
const PROTOCOL: u8 = 253;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    NeverRetransmits,
    ForgetsWhatItDelivered,
    AssumesOrder,
    SendsWrongBytes,
    ReportsAtFirstPacket,
    DropsElided,
    RefusesZeros,
    PadsWhenEliding,
    AnswersOneWay,
    SendsToWrongHost,
    GivesUp,
    OverfillsBatch,
    Spins,
    Chatters,
    HasGlobalState,
    TrustsLengths,
    IgnoresCredits,
    NeverReady,
}

pub(crate) struct Toy {
    pub flaw: Flaw,
    pub needs: Needs,
    pub obstacle: Option<String>,
}

impl Transport for Toy {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn obstacle(&self) -> Option<String> {
        self.obstacle.clone()
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        assert_eq!(context.cutoffs.is_some(), self.needs.cutoffs_for.is_some());
        assert_eq!(!context.flows.is_empty(), self.needs.connects_ahead);
        Ok(Box::new(ToyHost {
            flaw: self.flaw,
            id: context.id,
            topology: context.topology.clone(),
            throttle: self.needs.throttle(context.link_rate()),
            nonce: if self.flaw == Flaw::HasGlobalState { MADE.fetch_add(1, Ordering::Relaxed) } else { 0 },
            waiting: VecDeque::new(),
            unacked: BTreeMap::new(),
            acks: VecDeque::new(),
            arrived: BTreeMap::new(),
            damaged: BTreeSet::new(),
            events: VecDeque::new(),
            next_chatter: None,
            elides: true,
        }))
    }
}

/// A request or a response.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Transfer {
    peer: HostId,
    id: MessageId,
    is_response: bool,
    length: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Segment {
    transfer: Transfer,
    offset: u32,
}

struct ToyHost {
    flaw: Flaw,
    id: HostId,
    topology: Arc<Topology>,
    throttle: Throttle,
    nonce: u32,
    waiting: VecDeque<Segment>,
    /// With when each is sent again.
    unacked: BTreeMap<Segment, Time>,
    acks: VecDeque<Segment>,
    /// The offsets that have come.
    arrived: BTreeMap<Transfer, BTreeSet<u32>>,
    damaged: BTreeSet<Transfer>,
    events: VecDeque<Event>,
    next_chatter: Option<Time>,
    elides: bool,
}

impl ToyHost {
    fn queue(&mut self, transfer: Transfer) {
        self.waiting.extend((0..transfer.length).step_by(PAYLOAD as usize).map(|offset| Segment { transfer, offset }));
    }

    fn open_at(&self) -> Option<Time> {
        if self.flaw == Flaw::IgnoresCredits { Some(Time::ZERO) } else { self.throttle.open_at(Level::LOWEST) }
    }

    fn next_data(&mut self, now: Time) -> Option<Segment> {
        let overdue = self.unacked.iter().find(|(_, due)| **due <= now).map(|(segment, _)| *segment);
        let segment = match overdue {
            Some(segment) => segment,
            None if self.unacked.len() < WINDOW => self.waiting.pop_front()?,
            None => return None,
        };
        if overdue.is_some() && self.flaw == Flaw::GivesUp && !segment.transfer.is_response {
            self.events.push_back(Event::Failed(segment.transfer.id));
        }
        if self.flaw != Flaw::NeverRetransmits {
            self.unacked.insert(segment, now + RTO);
        }
        Some(segment)
    }

    fn emit(&mut self, Segment { transfer, offset }: Segment, is_ack: bool, batch: &mut Batch) {
        let [src, dst] = [self.id, transfer.peer].map(|host| self.topology.nic(host).address);
        let flags = u32::from(is_ack) << 1 | u32::from(transfer.is_response);
        let words = [flags, transfer.id.client.0, transfer.id.sequence, transfer.length, offset, self.nonce];
        let end = if is_ack { offset } else { transfer.length.min(offset + PAYLOAD) };
        let key = payload::key(transfer.id, transfer.is_response) + u64::from(self.flaw == Flaw::SendsWrongBytes);
        let elides = batch.elides();
        let length = batch.push(Envelope::Ip(IpHeader { src, dst, protocol: PROTOCOL, tos: 0 }), |bytes| {
            bytes.extend(words.into_iter().flat_map(u32::to_be_bytes));
            if elides {
                return (end - offset) as usize + usize::from(is_ack && self.flaw == Flaw::PadsWhenEliding);
            }
            payload::generate(key, offset as usize..end as usize, bytes);
            0
        });
        self.throttle.charge(Level::LOWEST, length);
    }

    fn receive_data(&mut self, Segment { transfer, offset }: Segment, bytes: &[u8]) {
        let offsets = self.arrived.entry(transfer).or_default();
        let expected = offsets.len() * PAYLOAD as usize;
        if !offsets.insert(offset) {
            return;
        }
        let place = if self.flaw == Flaw::AssumesOrder { expected } else { offset as usize };
        let integrity = Integrity::of(payload::key(transfer.id, transfer.is_response), place, bytes);
        if !integrity.is_intact(self.elides && self.flaw != Flaw::RefusesZeros) {
            self.damaged.insert(transfer);
        }
        let needed = if self.flaw == Flaw::ReportsAtFirstPacket { 1 } else { transfer.length.div_ceil(PAYLOAD) };
        if offsets.len() != needed as usize {
            return;
        }
        if self.flaw == Flaw::ForgetsWhatItDelivered {
            offsets.clear();
        }
        let (id, is_intact) = (transfer.id, !self.damaged.contains(&transfer));
        let event =
            if transfer.is_response { Event::Response { id, is_intact } } else { Event::Request { id, is_intact } };
        self.events.push_back(event);
    }
}

impl Host for ToyHost {
    fn send(&mut self, now: Time, message: Message) {
        let peer = if self.flaw == Flaw::SendsToWrongHost { self.id } else { message.server };
        self.queue(Transfer { peer, id: message.id, is_response: false, length: message.bytes });
        if self.flaw == Flaw::Chatters {
            self.next_chatter = Some(now);
        }
    }

    fn respond(&mut self, _: Time, id: MessageId, bytes: Option<u32>) {
        let bytes = if self.flaw == Flaw::AnswersOneWay { bytes.or(Some(1)) } else { bytes };
        if let Some(length) = bytes {
            self.queue(Transfer { peer: id.client, id, is_response: true, length });
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        let Envelope::Ip(ip) = packet.envelope else {
            let mut frame = Vec::new();
            packet.write_frame(&mut frame);
            self.throttle.receive(now, &frame);
            return;
        };
        let is_short = packet.content.bytes.len() < HEADER && self.flaw != Flaw::TrustsLengths;
        if is_short || (packet.content.elided > 0 && self.flaw == Flaw::DropsElided) {
            return;
        }
        let Some(peer) = self.topology.host_at(ip.src) else { return };
        let (header, bytes) = packet.content.bytes.split_at(HEADER);
        let [flags, client, sequence, length, offset] =
            std::array::from_fn(|word| u32::from_be_bytes(header.as_chunks().0[word]));
        let id = MessageId { client: HostId(client), sequence };
        let segment = Segment { transfer: Transfer { peer, id, is_response: flags & 1 == 1, length }, offset };
        if flags & 2 == 2 {
            self.unacked.remove(&segment);
        } else if (client as usize) < self.topology.hosts().len() {
            self.acks.push_back(segment);
            self.receive_data(segment, bytes);
        }
    }

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        self.events.pop_front()
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.elides = batch.elides();
        if self.next_chatter.is_some_and(|due| due <= now) {
            self.next_chatter = Some(now + Duration::from_secs(1));
            let id = MessageId { client: self.id, sequence: u32::MAX };
            let transfer = Transfer { peer: HostId(0), id, is_response: false, length: 1 };
            self.acks.push_back(Segment { transfer, offset: 0 });
        }
        while (!batch.is_full() || self.flaw == Flaw::OverfillsBatch) && self.open_at().is_some_and(|at| at <= now) {
            if let Some(ack) = self.acks.pop_front() {
                self.emit(ack, true, batch);
            } else if let Some(segment) = self.next_data(now) {
                self.emit(segment, false, batch);
            } else {
                return;
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.flaw == Flaw::Spins || !self.events.is_empty() {
            return Some(Time::ZERO);
        }
        let has_work = !self.acks.is_empty() || (!self.waiting.is_empty() && self.unacked.len() < WINDOW);
        let timer = Time::earliest(self.unacked.values().min().copied(), self.next_chatter);
        let due = if has_work { Time::ZERO } else { timer? };
        Some(due.max(self.open_at()?))
    }

    fn is_ready(&self) -> bool {
        self.flaw != Flaw::NeverReady
    }
}
