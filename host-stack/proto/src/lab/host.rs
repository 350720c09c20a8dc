//! One host's engine, which carries each message as a call.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::{Cutoffs, Time};
use homafab_topology::{HostId, Topology};
use homafab_transport::{Event, Host, HostContext, Message, MessageId};

use super::message::{Generated, message_id, rpc_id};
use crate::{Body, Config, ConfigError, Homa, RpcId};

/// Every host calls from this port, and serves on it.
const PORT: u16 = 4000;

// What each packet needs comes first, next to the engine's own such fields.
#[repr(C)]
pub(super) struct HomaHost {
    /// Messages that the engine did not take, until the application has been told.
    refused: VecDeque<MessageId>,
    /// Whether the driver elides payloads, so that zeros are no damage.
    elides: bool,
    engine: Homa<Generated>,
    topology: Arc<Topology>,
    /// The length of each response that this host waits for. One-way messages are not here.
    expected: HashMap<MessageId, u32>,
}

impl HomaHost {
    pub(super) fn new(context: &HostContext<'_>, config: Config) -> Result<Self, ConfigError> {
        Ok(Self {
            // Each call's id is set as it is made.
            engine: Homa::new((context.nic().address, PORT).into(), config, 0)?,
            topology: context.topology.clone(),
            expected: HashMap::default(),
            refused: VecDeque::new(),
            elides: true,
        })
    }

    fn address(&self, host: HostId) -> Option<SocketAddr> {
        Some((self.topology.hosts().get(host.index())?.nics.first()?.address, PORT).into())
    }

    /// The RPC that carries a message, as its server knows it.
    fn served_rpc(&self, id: MessageId) -> Option<RpcId> {
        Some(RpcId { peer: self.address(id.client)?, id: rpc_id(id)? | 1 })
    }

    /// Returns whether the engine took it.
    fn call(&mut self, now: Time, message: Message) -> bool {
        let (Some(id), Some(server)) = (rpc_id(message.id), self.address(message.server)) else { return false };
        self.engine.set_next_id(id);
        self.engine.call(now, server, Generated::new(message.id, false, message.bytes)).is_ok()
    }

    /// Whether there may be an event. After most packets there is none.
    fn has_news(&self) -> bool {
        self.engine.has_events() || self.engine.has_requests() || !self.refused.is_empty()
    }

    #[inline(never)]
    fn next_event(&mut self, now: Time) -> Option<Event> {
        if let Some(id) = self.refused.pop_front() {
            return Some(Event::Failed(id));
        }
        self.next_request(now).or_else(|| self.next_ended_call())
    }

    fn next_request(&mut self, now: Time) -> Option<Event> {
        loop {
            let (rpc, request) = self.engine.accept()?;
            match message_id(rpc) {
                Some(id) if self.served_rpc(id) == Some(rpc) => {
                    return Some(Event::Request { id, is_intact: request.integrity.is_intact(self.elides) });
                }
                // Its id does not name its sender, so it is no message of this experiment.
                _ => self.engine.cancel(now, rpc),
            }
        }
    }

    fn next_ended_call(&mut self) -> Option<Event> {
        loop {
            let ended = self.engine.poll_event()?;
            let Some(id) = message_id(ended.rpc) else { continue };
            let expected = self.expected.remove(&id);
            let Ok(response) = ended.result else { return Some(Event::Failed(id)) };
            if let Some(length) = expected {
                return Some(Event::Response {
                    id,
                    is_intact: response.integrity.is_intact(self.elides) && response.length() == length as usize,
                });
            }
        }
    }
}

impl Host for HomaHost {
    fn send(&mut self, now: Time, message: Message) {
        if !self.call(now, message) {
            self.refused.push_back(message.id);
        } else if let Some(length) = message.response {
            self.expected.insert(message.id, length);
        }
    }

    fn respond(&mut self, now: Time, id: MessageId, bytes: Option<u32>) {
        let Some(rpc) = self.served_rpc(id) else { return };
        // Homa has no one-way messages, so a request that needs no answer gets one byte.
        if self.engine.respond(now, rpc, Generated::new(id, true, bytes.unwrap_or(1))).is_err() {
            // Its client then times out. Otherwise it would be told BUSY for ever.
            self.engine.cancel(now, rpc);
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        self.engine.receive_packet(now, packet);
    }

    fn poll_event(&mut self, now: Time) -> Option<Event> {
        if self.has_news() { self.next_event(now) } else { None }
    }

    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        self.elides = batch.elides();
        self.engine.send_packets(now, batch);
    }

    fn deadline(&self) -> Option<Time> {
        // A call times out inside `transmit`, after the driver has taken the events.
        if self.has_news() {
            return Some(Time::ZERO);
        }
        self.engine.next_wake()
    }

    fn retransmissions(&self) -> Option<u64> {
        Some(self.engine.metrics().packets_retransmitted)
    }

    fn set_cutoffs(&mut self, cutoffs: Cutoffs) {
        self.engine.set_cutoffs(cutoffs);
    }
}
