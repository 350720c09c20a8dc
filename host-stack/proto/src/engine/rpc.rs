//! One RPC's state, and its entries in the engine's tables.

use std::num::NonZeroU16;

use homafab_base::Time;

use super::Homa;
use crate::address::RpcKey;
use crate::collections::{Handle, Keyed};
use crate::grants::Progress;
use crate::incoming::Incoming;
use crate::memory::{Charge, RPC_MEMORY};
use crate::outgoing::Outgoing;
use crate::peers::PeerId;
use crate::recovery::{Recovery, Stopwatch, Timeouts};
use crate::wire::Content;
use crate::{Body, Error, Event};

/// How far a server has got with an RPC. A client's is `Calling` throughout.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Calling {
        /// How often the server has lost a request that it once had.
        restarts: u8,
        /// Whether the server has shown that it has the request, since it last said RPC_UNKNOWN.
        is_known: bool,
    },
    /// The request is arriving, or waits for the application.
    Receiving,
    Serving,
    Responding,
}

/// An RPC has one message at a time: a response begins only once the request has arrived whole.
pub(super) enum Message<B: Body> {
    None,
    Incoming(Incoming<B>),
    /// A whole request that waits for the application, at this place in `Homa::requests`.
    Queued {
        place: u64,
        request: B,
    },
    Outgoing(Outgoing<B>),
}

pub(super) struct Rpc<B: Body> {
    pub key: RpcKey,
    pub peer: PeerId,
    pub stage: Stage,
    /// Only [`Homa::replace_message`] changes its kind.
    pub message: Message<B>,
    /// The memory that the message is charged for.
    held: usize,
    pub recovery: Recovery,
    /// Runs from when we first sent something that the peer must answer.
    pub round_trip: Stopwatch,
    /// At a server, the most that the client lets the response send without a grant.
    pub response_limit: Option<NonZeroU16>,
    /// At a server, once the request has arrived whole.
    pub request_length: u32,
    /// Whether its timer is far off because the RPC was waiting for our own pacer, scheduler or application.
    pub is_parked: bool,
}

impl<B: Body> Keyed for Rpc<B> {
    type Key = RpcKey;

    fn key(&self) -> &RpcKey {
        &self.key
    }
}

impl<B: Body> Rpc<B> {
    pub(super) fn incoming(&self) -> Option<&Incoming<B>> {
        if let Message::Incoming(incoming) = &self.message { Some(incoming) } else { None }
    }

    pub(super) fn incoming_mut(&mut self) -> Option<&mut Incoming<B>> {
        if let Message::Incoming(incoming) = &mut self.message { Some(incoming) } else { None }
    }

    pub(super) fn outgoing(&self) -> Option<&Outgoing<B>> {
        if let Message::Outgoing(outgoing) = &self.message { Some(outgoing) } else { None }
    }

    pub(super) fn outgoing_mut(&mut self) -> Option<&mut Outgoing<B>> {
        if let Message::Outgoing(outgoing) = &mut self.message { Some(outgoing) } else { None }
    }

    /// What it takes of the pools. Its own cost goes with its request.
    fn charge(&self) -> Charge {
        let (incoming, outgoing) = if self.key.is_client() { (0, RPC_MEMORY) } else { (RPC_MEMORY, 0) };
        match self.message {
            Message::Incoming(_) => Charge { incoming: incoming + self.held, partial: incoming + self.held, outgoing },
            Message::None | Message::Queued { .. } => Charge { incoming: incoming + self.held, partial: 0, outgoing },
            Message::Outgoing(_) => Charge { incoming, partial: 0, outgoing: outgoing + self.held },
        }
    }
}

/// A guess at the handle for each RPC id. Only a few RPCs get packets at any one time, so it spares most packets the
/// table's hash and two of its cache misses.
#[derive(Default)]
pub(super) struct Recent([Handle; 32]);

impl Recent {
    #[inline]
    fn slot(&mut self, id: u64) -> &mut Handle {
        // Fibonacci hashing: the product's top five bits depend on all of the id's.
        &mut self.0[(id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 59) as usize]
    }
}

impl<B: Body> Homa<B> {
    #[inline(always)]
    pub(super) fn find(&mut self, key: RpcKey) -> Option<Handle> {
        let guess = *self.recent.slot(key.id);
        if self.rpcs.get(guess).is_some_and(|rpc| rpc.key == key) { Some(guess) } else { self.search(key) }
    }

    #[inline(never)]
    fn search(&mut self, key: RpcKey) -> Option<Handle> {
        let handle = self.rpcs.find(&key)?;
        *self.recent.slot(key.id) = handle;
        Some(handle)
    }

    /// Finds an RPC by its host and id, whichever port of that host it belongs to.
    #[inline]
    pub(super) fn find_on_host(&self, key: RpcKey) -> Option<Handle> {
        self.rpcs.find_alike(&key, |other| other.id == key.id && other.host == key.host)
    }

    pub(super) fn next_age(&mut self, now: Time) -> u64 {
        self.ages = now.as_nanos().max(self.ages + 1);
        self.ages
    }

    pub(super) fn timeouts(&self, handle: Handle) -> Timeouts {
        let rtt = self.peers[self.rpcs[handle].peer].rtt();
        let mut timeouts = Timeouts::new(&self.config, rtt);
        if self.config.fast_repair {
            timeouts.early = self.early_wait(handle, rtt);
        }
        timeouts
    }

    /// The caller then sets the RPC's timer.
    pub(super) fn create(&mut self, now: Time, key: RpcKey, stage: Stage) -> Handle {
        let rpc = Rpc {
            key,
            peer: self.peers.acquire(key),
            stage,
            message: Message::None,
            held: 0,
            recovery: Recovery::new(now),
            round_trip: Stopwatch::default(),
            response_limit: None,
            request_length: 0,
            is_parked: false,
        };
        self.calls += u32::from(key.is_client());
        self.memory.recharge(key.is_client(), Charge::default(), rpc.charge());
        let handle = self.rpcs.insert(rpc);
        *self.recent.slot(key.id) = handle;
        handle
    }

    /// Gives an RPC its next message. The last is taken out of every schedule and returned.
    #[inline(always)]
    pub(super) fn replace_message(&mut self, handle: Handle, new: Message<B>) -> Message<B> {
        self.withdraw_message(handle);
        let rpc = &mut self.rpcs[handle];
        let (is_client, old_charge) = (rpc.key.is_client(), rpc.charge());
        rpc.held = match &new {
            Message::None => 0,
            Message::Incoming(incoming) => {
                if let Some(partials) = &mut self.partials {
                    partials[usize::from(is_client)].set(handle, incoming.grew_at);
                }
                incoming.held()
            }
            Message::Queued { place, request } => {
                self.requests.insert((*place, handle));
                request.held()
            }
            Message::Outgoing(outgoing) => outgoing.body.held(),
        };
        let old = std::mem::replace(&mut rpc.message, new);
        self.memory.recharge(is_client, old_charge, rpc.charge());
        old
    }

    fn withdraw_message(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        match &mut rpc.message {
            Message::None => {}
            Message::Incoming(incoming) => {
                self.scheduler.withdraw(&mut incoming.ticket);
                if let Some(partials) = &mut self.partials {
                    partials[usize::from(rpc.key.is_client())].cancel(handle);
                }
            }
            Message::Queued { place, .. } => self.requests.remove((*place, handle)),
            Message::Outgoing(outgoing) => {
                self.pacer.change(handle, rpc.peer, outgoing.age, outgoing.paced_rank.take(), None)
            }
        }
    }

    /// Brings the pacer up to date with an RPC's outgoing message.
    #[inline(always)]
    pub(super) fn sync_pacer(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let Message::Outgoing(outgoing) = &mut rpc.message else { return };
        let rank = outgoing.rank();
        self.pacer.change(handle, rpc.peer, outgoing.age, std::mem::replace(&mut outgoing.paced_rank, rank), rank);
    }

    /// Brings the grant scheduler up to date with an RPC's incoming message.
    pub(super) fn sync_grants(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        let Message::Incoming(message) = &mut rpc.message else { return };
        if !message.is_scheduled() || rpc.recovery.is_stalled() {
            return self.scheduler.withdraw(&mut message.ticket);
        }
        let may_be_limited = self.config.incast_control && rpc.key.is_client();
        let progress = Progress {
            rpc: handle,
            peer: rpc.peer,
            age: message.age,
            length: message.length,
            received: message.received,
            granted: message.allowed(),
            passed: message.passed(),
            lowest_level: message.lowest_level(),
            shares_sender: message.shares_sender,
            is_held_back: message.was_burst_trimmed
                || (may_be_limited && message.unscheduled < self.config.unsched_bytes),
        };
        self.scheduler.set(&mut message.ticket, progress);
    }

    /// Brings the pools up to date with an RPC's incoming message.
    #[inline]
    pub(super) fn sync_memory(&mut self, handle: Handle) {
        let rpc = &mut self.rpcs[handle];
        if let Some(held) = rpc.incoming().map(Incoming::held).filter(|held| *held != rpc.held) {
            let old_charge = rpc.charge();
            rpc.held = held;
            self.memory.recharge(rpc.key.is_client(), old_charge, rpc.charge());
        }
    }

    /// Forgets an RPC. A request that the application has seen goes into the history.
    pub(super) fn remove(&mut self, now: Time, handle: Handle) {
        self.withdraw_message(handle);
        let rpc = &self.rpcs[handle];
        if matches!(rpc.stage, Stage::Serving | Stage::Responding) {
            self.history.record(now, rpc.key);
        }
        if let (Stage::Serving, Some(abandoned)) = (rpc.stage, &mut self.abandoned) {
            abandoned.push(rpc.key.to_id(self.local));
        }
        self.memory.recharge(rpc.key.is_client(), rpc.charge(), Charge::default());
        self.calls -= u32::from(rpc.key.is_client());
        self.peers.release(now, rpc.peer);
        self.rpcs.remove(handle);
        self.cancel_timer(handle);
    }

    /// Ends an RPC early. A client tells its application why, and its server to let go.
    pub(super) fn abort(&mut self, now: Time, handle: Handle, error: Error) {
        let rpc = self.rpcs[handle].key;
        if rpc.is_client() {
            self.metrics.calls_failed += 1;
            self.events.push_back(Event { rpc: rpc.to_id(self.local), result: Err(error) });
            if matches!(error, Error::ResponseTooLong { .. }) {
                self.send_control(rpc, Content::Ack { acks: Vec::new() });
            }
        }
        self.remove(now, handle);
    }
}
