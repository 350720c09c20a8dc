//! Incoming messages: DATA and START_MSG, as in Linux's `homa_incoming.c`.

use homafab_base::packet::Payload;
use homafab_base::{Level, Time};

use super::Homa;
use super::rpc::{Message, Stage};
use crate::address::RpcKey;
use crate::collections::Handle;
use crate::generation::{Generation, Sign};
use crate::incoming::Incoming;
use crate::memory::RPC_MEMORY;
use crate::wire::{Ack, Content, Data, MAX_ACKS, Steering};
use crate::{Body, Error, Event, PathChoice};

/// As the unscheduled length of a message: all of it.
const WHOLE: u32 = u32::MAX;

impl<B: Body> Homa<B> {
    pub(super) fn receive_start(&mut self, now: Time, key: RpcKey, length: u32) {
        let Some(handle) = self.open(now, key, length, 0, Level::LOWEST) else { return };
        self.rpcs[handle].recovery.note_alive(now);
        // A repeated START_MSG is how its sender asks whether we are alive.
        if self.rpcs[handle].incoming().is_some_and(|incoming| incoming.grew_at < now) {
            self.send_control(key, Content::Busy);
        }
        self.update_incoming(now, handle);
    }

    /// Checks a DATA header whose payload has, or had, that many bytes, and finds its RPC.
    #[inline(always)]
    pub(super) fn open_for(
        &mut self,
        now: Time,
        key: RpcKey,
        level: Level,
        data: &Data<'_>,
        bytes: usize,
    ) -> Option<Handle> {
        if bytes == 0 || u64::from(data.offset) + bytes as u64 > data.message_length.into() {
            self.metrics.packets_invalid += 1;
            return None;
        }
        // Peers that use START_MSG leave `incoming` zero, and open with DATA only if all is unscheduled.
        let unscheduled = if data.incoming == 0 { WHOLE } else { data.incoming };
        let handle = self.open(now, key, data.message_length, unscheduled, level)?;
        if data.cutoff_version != self.cutoff_version {
            self.correct_cutoffs(now, handle);
        }
        if data.retransmit {
            self.note_answer(now, handle);
        }
        Some(handle)
    }

    pub(super) fn receive_data(
        &mut self,
        now: Time,
        key: RpcKey,
        tos: u8,
        data: &Data<'_>,
        elided: usize,
        steering: Steering,
    ) {
        let payload = Payload::new(data.payload, elided);
        if data.retransmit && self.config.fast_repair && self.answer_request_copy(key) {
            return;
        }
        let Some(handle) = self.open_for(now, key, Level::from_tos(tos), data, payload.len()) else { return };
        let end = data.offset + payload.len() as u32;
        let lag =
            self.rpcs[handle].incoming_mut().map_or(0, |incoming| incoming.note_arrival(end, Level::from_tos(tos)));
        let is_late = self.config.paths != PathChoice::Switches && self.steer_by_data(handle, steering, tos, data, lag);
        self.receive_extensions(now, handle, tos, data.extensions, payload.len() as u32, is_late);
        self.scheduler.note_arrived(payload.len() as u32);
        if data.retransmit {
            self.receive_copy(handle, data.offset..end);
        }
        let Some(incoming) = self.rpcs[handle].incoming_mut() else { return };
        if !incoming.add(data.offset, payload) {
            self.note_duplicate(key, data.message_length, data.offset == 0);
            // The client resent its last packet too soon. BUSY tells it so, and it then waits longer.
            if data.retransmit && self.config.fast_repair && !key.is_client() && end == data.message_length {
                self.send_control(key, Content::Busy);
            }
            return;
        }
        let (level, is_scheduled) =
            (incoming.competing_level(self.config.fast_repair), data.offset >= incoming.unscheduled);
        incoming.grew_at = now;
        if is_scheduled {
            self.note_first_reply(now, handle);
        }
        if self.config.fast_repair {
            self.repair_holes(handle);
        }
        self.note_progress(now, handle);
        self.rpcs[handle].recovery.expect_behind(level, &self.downlink);
        self.update_incoming(now, handle);
    }

    /// Finds the RPC that a message belongs to, and starts on the message if it is new.
    #[inline(always)]
    fn open(&mut self, now: Time, key: RpcKey, length: u32, unscheduled: u32, level: Level) -> Option<Handle> {
        let found = self.find(key);
        if found.and_then(|handle| self.rpcs[handle].incoming()).is_some_and(|incoming| incoming.length == length) {
            return found;
        }
        let handle = self.admit_incoming(now, key, found, length)?;
        self.start_receiving(now, handle, length, unscheduled, level);
        Some(handle)
    }

    /// The RPC for a message that has not been seen, unless that must be dropped. `found` is the one with its id.
    #[inline(never)]
    fn admit_incoming(&mut self, now: Time, key: RpcKey, found: Option<Handle>, length: u32) -> Option<Handle> {
        let max = self.config.max_message;
        if !(1..=max).contains(&length) || found.is_some_and(|handle| self.rpcs[handle].incoming().is_some()) {
            self.metrics.packets_invalid += 1;
            if let Some(handle) = found.filter(|_| key.is_client() && length > max) {
                self.abort(now, handle, Error::ResponseTooLong { length, max });
            }
            return None;
        }
        match found {
            Some(handle) if key.is_client() => {
                // The response shows that the server has the whole request.
                self.note_first_reply(now, handle);
                Some(handle)
            }
            // An id that another port of the host is using is a copy, as the history would say of it later.
            None if !key.is_client() && !self.history.recall(now, key) && self.find_on_host(key).is_none() => {
                // While unread requests leave no room for all of this one, taking part of it is waste.
                if !self.memory.could_make_room(length as usize + RPC_MEMORY, self.history.held()) {
                    self.metrics.messages_evicted += 1;
                    return None;
                }
                Some(self.create(now, key, Stage::Receiving))
            }
            _ => {
                self.note_duplicate(key, length, true);
                // The history may have renewed its record.
                self.sync_next_timer();
                None
            }
        }
    }

    #[inline(never)]
    fn start_receiving(&mut self, now: Time, handle: Handle, length: u32, unscheduled: u32, level: Level) {
        let mut incoming =
            Incoming::new(now, self.rpcs[handle].key.to_id(self.local), length, unscheduled, level, self.next_age(now));
        incoming.class = self.config.cutoffs.level_for(length);
        self.replace_message(handle, Message::Incoming(incoming));
        if (1..WHOLE).contains(&unscheduled) {
            self.peers[self.rpcs[handle].peer].generation.learn(Sign::Prefix);
        }
        if !self.timers.is_set(handle) {
            self.restart_timer(now, handle);
        }
    }

    /// Accounts for a message that has begun or grown, and delivers it if it is whole.
    #[inline(always)]
    pub(super) fn update_incoming(&mut self, now: Time, handle: Handle) {
        self.sync_memory(handle);
        let is_client = self.rpcs[handle].key.is_client();
        if !self.pool_fits(is_client) {
            self.make_room(now, is_client);
        }
        match self.rpcs.get(handle).and_then(|rpc| rpc.incoming()).map(Incoming::is_complete) {
            Some(true) => self.deliver(now, handle),
            Some(false) => self.sync_grants(handle),
            None => {}
        }
    }

    #[inline(never)]
    fn deliver(&mut self, now: Time, handle: Handle) {
        let Message::Incoming(incoming) = self.replace_message(handle, Message::None) else { return };
        let (key, length, body) = (self.rpcs[handle].key, incoming.length, incoming.finish());
        if key.is_client() {
            self.metrics.calls_completed += 1;
            self.events.push_back(Event { rpc: key.to_id(self.local), result: Ok(body) });
            self.acknowledge(handle);
            self.remove(now, handle);
        } else {
            let place = self.next_age(now);
            self.rpcs[handle].request_length = length;
            self.replace_message(handle, Message::Queued { place, request: body });
        }
    }

    /// Keeps an ack for the next DATA packet to carry. When too many wait, they go in an ACK.
    fn acknowledge(&mut self, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let (key, peer) = (rpc.key, &mut self.peers[rpc.peer]);
        if peer.acks.len() < MAX_ACKS {
            // Most peers never have two.
            peer.acks.reserve_exact(if peer.acks.is_empty() { 1 } else { MAX_ACKS - peer.acks.len() });
            peer.acks.push(Ack { client_id: key.id, server_port: key.port });
        } else {
            let acks = std::mem::take(&mut peer.acks);
            self.send_control(key, Content::Ack { acks });
        }
    }

    /// Sends CUTOFFS to a sender whose DATA quotes an outdated version, at most once in each RTO.
    fn correct_cutoffs(&mut self, now: Time, handle: Handle) {
        let rpc = &self.rpcs[handle];
        let (key, peer) = (rpc.key, &mut self.peers[rpc.peer]);
        if peer.next_cutoffs <= now && peer.generation != Generation::Stripped {
            peer.next_cutoffs = now + self.config.resend_after;
            self.send_control(key, Content::Cutoffs { cutoffs: self.config.cutoffs, version: self.cutoff_version });
        }
    }
}
