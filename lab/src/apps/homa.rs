//! Carries a workload's messages as Homa calls.

use std::net::SocketAddr;

use homafab_base::Time;
use homafab_proto::Homa;

use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;

/// Host n's RPC ids start at `(n + 1) << ID_BITS`, so that an id names both a host and its call.
const ID_BITS: u32 = 32;

/// Every host's client and server.
pub(crate) struct HomaApp {
    /// Each host's messages, in the order of its calls.
    calls: Vec<Vec<MessageId>>,
}

impl HomaApp {
    pub(crate) const PORT: u16 = 4000;

    pub(crate) fn new(hosts: usize) -> Self {
        Self { calls: vec![Vec::new(); hosts] }
    }

    pub(crate) fn first_id(host: usize) -> u64 {
        (host as u64 + 1) << ID_BITS
    }

    fn message_of(&self, id: u64) -> Option<MessageId> {
        let calls = self.calls.get(((id >> ID_BITS) as usize).checked_sub(1)?)?;
        calls.get(id as u32 as usize / 2).copied()
    }

    pub(crate) fn call(
        &mut self,
        now: Time,
        id: MessageId,
        client: &mut Homa<Generated>,
        server: SocketAddr,
        ledger: &mut Ledger<'_>,
    ) {
        let message = &ledger.workload.messages[id];
        match client.call(now, server, Generated::new(client.next_id(), message.request)) {
            Ok(_) => self.calls[message.client.index()].push(id),
            Err(_) => ledger.fail(id, now),
        }
    }

    /// Answers the requests that have arrived.
    pub(crate) fn answer(&self, now: Time, engine: &mut Homa<Generated>, ledger: &mut Ledger<'_>) {
        while let Some((rpc, request)) = engine.accept() {
            let response = self.message_of(rpc.id).and_then(|id| ledger.delivered(id, now, request.is_intact));
            // Homa has no one-way messages, so a request that needs no answer gets one byte.
            let _ = engine.respond(now, rpc, Generated::new(rpc.id, response.unwrap_or(1)));
        }
    }

    /// Records the calls that have ended.
    pub(crate) fn collect(&self, now: Time, engine: &mut Homa<Generated>, ledger: &mut Ledger<'_>) {
        while let Some(event) = engine.poll_event() {
            match (self.message_of(event.rpc.id), event.result) {
                (Some(id), Ok(response)) => ledger.answered(id, now, response.is_intact),
                (Some(id), Err(_)) => ledger.fail(id, now),
                (None, _) => {}
            }
        }
    }
}
