//! One host's RoCE adapter, carrying messages as Sends.
//!
//! There is no connection manager. A queue pair's number says what it is for, so a server makes its own when the first
//! packet for it comes. Numbers are unique between two hosts, and the client's address tells clients apart.
//!
//! ```text
//!  23   22 ... 8    7       6 ... 1         0
//! │ 1 │  entry  │ short │ place in pool │ server │
//! ```

use std::net::IpAddr;
use std::sync::Arc;

use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::{Level, Time};
use homafab_topology::{HostId, Topology};
use homafab_transport::reliable::messages::{Body, Dispatcher, Pooling, Reader, Route};
use homafab_transport::{Event, Host, HostContext, Message, MessageId};

use super::sends::{self, Buffer, Done};
use crate::roce::{Address, Config, Peer, Roce};
use crate::verbs::{CompletionQueue, Device, QueuePair};

const SERVER_BIT: u32 = 1;
const SHORT_BIT: u32 = 1 << 7;
/// Keeps clear of InfiniBand's own numbers, 0 and 1.
const TOP_BIT: u32 = 1 << 23;

fn client_number(route: Route, place: usize) -> u32 {
    let class = if route.is_short { SHORT_BIT } else { 0 };
    TOP_BIT | (((route.entry as u32) << 8) % TOP_BIT) | class | (place as u32) << 1
}

/// The priority levels of the two classes.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    pub usual: Level,
    pub short: Level,
}

/// Makes queue pairs.
struct Connector {
    id: HostId,
    topology: Arc<Topology>,
    levels: Levels,
    queue: CompletionQueue,
}

fn address_of(topology: &Topology, host: HostId) -> Address {
    let nic = topology.nic(host);
    Address { ip: nic.address, mac: nic.mac }
}

impl Connector {
    fn open(&self, device: &mut Roce<Buffer>, peer: HostId, number: u32, reader: Reader) -> QueuePair {
        let level = if number & SHORT_BIT == 0 { self.levels.usual } else { self.levels.short };
        let pair = device.create_pair(self.queue, level, 0);
        let peer = Peer { address: address_of(&self.topology, peer), queue_pair: number ^ SERVER_BIT, psn: 0 };
        device.connect_as(pair, number, peer);
        sends::listen(device.verbs(), pair, reader);
        pair
    }

    fn connect(&self, device: &mut Roce<Buffer>, route: Route, place: usize) -> QueuePair {
        self.open(device, route.server, client_number(route, place), Reader::of_responses(self.id))
    }

    fn accept(&self, device: &mut Roce<Buffer>, sender: IpAddr, number: u32) -> Option<QueuePair> {
        if number & TOP_BIT == 0 || number & SERVER_BIT == 0 {
            return None;
        }
        let client = self.topology.host_at(sender)?;
        Some(self.open(device, client, number, Reader::of_requests(client)))
    }
}

pub(super) struct RoceHost {
    device: Roce<Buffer>,
    connector: Connector,
    dispatcher: Dispatcher<QueuePair>,
}

impl RoceHost {
    pub(super) fn new(context: &HostContext<'_>, config: Config, levels: Levels, pooling: Pooling) -> Self {
        let mut device = Roce::new(address_of(&context.topology, context.id), config);
        // Until the first batch says otherwise.
        device.elides = true;
        let queue = device.verbs().create_queue();
        let connector = Connector { id: context.id, topology: context.topology.clone(), levels, queue };
        Self { device, connector, dispatcher: Dispatcher::new(pooling) }
    }

    fn post(&mut self, pair: QueuePair, body: Body) {
        if sends::post(&mut self.device, pair, body).is_err() {
            self.dispatcher.fail(body.id());
        }
    }

    /// It runs after each packet, so a receive is always posted when the next Send begins.
    fn take_completions(&mut self) {
        while let Some(done) = sends::poll(self.device.verbs(), self.connector.queue) {
            match done {
                Done::Arrived(pair, arrival) => self.dispatcher.arrived(pair, arrival),
                Done::SentOneWay(id) => self.dispatcher.acknowledged(id),
                Done::Failed(id) => self.dispatcher.fail(id),
            }
        }
    }
}

impl Host for RoceHost {
    fn send(&mut self, _: Time, message: Message) {
        self.dispatcher.grow_for(&message, |route, place| self.connector.connect(&mut self.device, route, place));
        if let Some(pair) = self.dispatcher.assign(&message) {
            self.post(pair, Body::request(&message));
        }
    }

    fn respond(&mut self, _: Time, id: MessageId, bytes: Option<u32>) {
        if let Some(pair) = self.dispatcher.answer(id)
            && let Some(bytes) = bytes
        {
            self.post(pair, Body::response(id, bytes));
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        self.device
            .receive_with(now, packet, None, |device, sender, number| self.connector.accept(device, sender, number));
        self.take_completions();
    }

    fn poll_event(&mut self, _: Time) -> Option<Event> {
        self.dispatcher.poll_event()
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.dispatcher.elides = batch.elides();
        self.device.send_packets(now, batch);
    }

    fn deadline(&self) -> Option<Time> {
        if self.dispatcher.has_events() { Some(Time::ZERO) } else { self.device.next_wake() }
    }

    fn retransmissions(&self) -> Option<u64> {
        Some(self.device.retransmissions())
    }
}
