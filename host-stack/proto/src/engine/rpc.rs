//! One RPC's state, and its entries in the engine's tables.

use homafab_base::Time;

use super::Homa;
use crate::grants::Progress;
use crate::incoming::Incoming;
use crate::memory::{Charge, RPC_MEMORY};
use crate::outgoing::Outgoing;
use crate::pacer::Turn;
use crate::recovery::{Recovery, Timeouts};
use crate::wire::Content;
use crate::{Body, Error, Event, Handle, RpcId};

/// How far a server has got with an RPC. A client's is `Calling` throughout.
pub(super) enum Stage<B> {
    Calling {
        /// How often the server has lost a request that it once had.
        restarts: u32,
        /// Whether the server has shown that it has the request, since it last said RPC_UNKNOWN.
        is_known: bool,
    },
    Receiving,
    /// The whole request waits for the application, under this key of `Homa::requests`.
    Queued {
        place: u64,
        request: B,
    },
    Serving,
    Responding,
}

pub(super) struct Rpc<B: Body> {
    pub id: RpcId,
    pub stage: Stage<B>,
    pub incoming: Option<Incoming<B>>,
    pub outgoing: Option<Outgoing<B>>,
    pub recovery: Recovery,
    /// The start of an RTT sample: when we first sent something that the peer must answer.
    pub rtt_start: Option<Time>,
    /// At a server, the most that the client lets the response send without a grant.
    pub response_limit: u32,
    /// The RPC's key among the timers.
    pub timer: Option<Time>,
    /// Whether that timer is far off because the RPC was waiting for our own pacer, scheduler or application.
    pub is_parked: bool,
    /// Its key in its pool's eviction order, which may lag behind `grew_at`.
    pub listed_at: Time,
    /// When its incoming message last got new bytes.
    pub grew_at: Time,
    incoming_charge: Charge,
    outgoing_charge: Charge,
}

impl<B: Body> Homa<B> {
    pub(super) fn find(&self, id: RpcId) -> Option<Handle> {
        self.index.get(&id).copied()
    }

    pub(super) fn next_age(&mut self) -> u64 {
        self.ages += 1;
        self.ages
    }

    pub(super) fn timeouts(&mut self, handle: Handle) -> Timeouts {
        let rpc = &self.rpcs[handle];
        let rtt = self.peers.get(rpc.id.peer.ip()).map(|peer| peer.rtt()).unwrap_or_default();
        Timeouts::new(&self.config, rtt)
    }

    pub(super) fn create(&mut self, now: Time, id: RpcId, stage: Stage<B>) -> Handle {
        self.peers.acquire(id.peer.ip());
        self.calls += u32::from(id.is_client());
        let handle = self.rpcs.insert(Rpc {
            id,
            stage,
            incoming: None,
            outgoing: None,
            recovery: Recovery::new(now),
            rtt_start: None,
            response_limit: u32::MAX,
            timer: None,
            is_parked: false,
            listed_at: now,
            grew_at: now,
            incoming_charge: Charge::default(),
            outgoing_charge: Charge::default(),
        });
        self.index.insert(id, handle);
        handle
    }

    /// Brings the pacer up to date with an RPC's outgoing message.
    pub(super) fn sync_pacer(&mut self, handle: Handle) {
        let outgoing = self.rpcs[handle].outgoing.as_ref();
        self.pacer.set(handle, outgoing.and_then(|outgoing| Some(Turn { rank: outgoing.rank()?, age: outgoing.age })));
    }

    /// Brings the grant scheduler up to date with an RPC's incoming message.
    pub(super) fn sync_grants(&mut self, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let scheduled = rpc.incoming.as_ref().filter(|m| m.is_scheduled() && !rpc.recovery.is_stalled());
        let may_be_limited = self.config.incast_control && rpc.id.is_client();
        let progress = scheduled.map(|message| Progress {
            peer: rpc.id.peer.ip(),
            age: message.age,
            length: message.length,
            received: message.received,
            granted: message.allowed(),
            passed: message.passed(),
            lowest_level: message.lowest_level(),
            is_held_back: message.was_burst_trimmed
                || (may_be_limited && message.unscheduled < self.config.unsched_bytes),
        });
        self.scheduler.set(handle, progress);
    }

    /// Brings the pools up to date with what an RPC holds. Its own cost goes with its request.
    pub(super) fn sync_memory(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let incoming = match &rpc.stage {
            Stage::Queued { request, .. } => request.held(),
            _ => rpc.incoming.as_ref().map_or(0, Incoming::held),
        };
        let outgoing = rpc.outgoing.as_ref().map_or(0, |outgoing| outgoing.body.held());
        let is_client = rpc.id.is_client();
        let (own_in, own_out) = if is_client { (0, RPC_MEMORY) } else { (RPC_MEMORY, 0) };
        let partial = if rpc.incoming.is_some() { incoming + own_in } else { 0 };
        self.memory.incoming(is_client).charge(&mut rpc.incoming_charge, Charge { bytes: incoming + own_in, partial });
        self.memory
            .outgoing(is_client)
            .charge(&mut rpc.outgoing_charge, Charge { bytes: outgoing + own_out, partial: 0 });
    }

    pub(super) fn take_incoming(&mut self, handle: Handle) -> Option<Incoming<B>> {
        let rpc = &mut self.rpcs[handle];
        let incoming = rpc.incoming.take()?;
        self.memory.incoming(rpc.id.is_client()).partials.remove(&(rpc.listed_at, handle));
        self.scheduler.set(handle, None);
        Some(incoming)
    }

    /// Forgets an RPC. A request that the application has seen goes into the history.
    pub(super) fn remove(&mut self, now: Time, handle: Handle) {
        self.take_incoming(handle);
        self.set_timer(handle, None);
        self.pacer.set(handle, None);
        let Some(mut rpc) = self.rpcs.remove(handle) else { return };
        match rpc.stage {
            Stage::Queued { place, .. } => drop(self.requests.remove(&place)),
            Stage::Serving | Stage::Responding => self.history.record(now, rpc.id),
            Stage::Calling { .. } | Stage::Receiving => {}
        }
        self.memory.incoming(rpc.id.is_client()).charge(&mut rpc.incoming_charge, Charge::default());
        self.memory.outgoing(rpc.id.is_client()).charge(&mut rpc.outgoing_charge, Charge::default());
        self.index.remove(&rpc.id);
        self.calls -= u32::from(rpc.id.is_client());
        self.peers.release(now, rpc.id.peer.ip());
    }

    /// Ends an RPC early. A client tells its application why, and its server to let go.
    pub(super) fn abort(&mut self, now: Time, handle: Handle, error: Error) {
        let rpc = self.rpcs[handle].id;
        if rpc.is_client() {
            self.metrics.calls_failed += 1;
            self.events.push_back(Event { rpc, result: Err(error) });
            if matches!(error, Error::ResponseTooLong { .. }) {
                self.send_control(rpc, Content::Ack { acks: Vec::new() });
            }
        }
        self.remove(now, handle);
    }
}
