//! Incoming messages: DATA and START_MSG, as in Linux's `homa_incoming.c`.

use homafab_base::packet::Payload;
use homafab_base::{Level, Time};

use super::Homa;
use super::rpc::Stage;
use crate::incoming::Incoming;
use crate::memory::RPC_MEMORY;
use crate::wire::{Ack, Content, Data, MAX_ACKS};
use crate::{Body, Error, Event, Handle, RpcId};

impl<B: Body> Homa<B> {
    pub(super) fn receive_start(&mut self, now: Time, id: RpcId, length: u32) {
        let Some(handle) = self.open(now, id, length, 0, Level::LOWEST) else { return };
        self.rpcs[handle].recovery.note_alive(now);
        // A repeated START_MSG is how its sender asks whether we are alive.
        if self.rpcs[handle].grew_at < now {
            self.send_control(id, Content::Busy);
        }
        self.update_incoming(now, handle);
    }

    /// Checks a DATA header whose payload has, or had, that many bytes, and finds its RPC.
    pub(super) fn open_for(
        &mut self,
        now: Time,
        id: RpcId,
        level: Level,
        data: &Data<'_>,
        bytes: usize,
    ) -> Option<Handle> {
        if bytes == 0 || u64::from(data.offset) + bytes as u64 > data.message_length.into() {
            self.metrics.packets_invalid += 1;
            return None;
        }
        // Peers that use START_MSG leave `incoming` zero, and open with DATA only if all is unscheduled.
        let unscheduled = if data.incoming == 0 { data.message_length } else { data.incoming };
        let handle = self.open(now, id, data.message_length, unscheduled, level)?;
        self.correct_cutoffs(now, handle, data.cutoff_version);
        if data.retransmit {
            self.note_answer(now, handle);
        }
        Some(handle)
    }

    pub(super) fn receive_data(&mut self, now: Time, id: RpcId, tos: u8, data: &Data<'_>, elided: usize) {
        let payload = Payload::new(data.payload, elided);
        let Some(handle) = self.open_for(now, id, Level::from_tos(tos), data, payload.len()) else { return };
        self.receive_extensions(now, handle, tos, data.extensions, payload.len());
        self.scheduler.note_arrived(payload.len() as u32);
        if data.retransmit {
            self.receive_copy(handle, data.offset..data.offset + payload.len() as u32);
        }
        let rpc = &mut self.rpcs[handle];
        let Some(incoming) = &mut rpc.incoming else { return };
        if !incoming.add(data.offset, payload) {
            self.metrics.packets_duplicate += 1;
            return;
        }
        let (level, is_scheduled) = (incoming.competing_level(), data.offset >= incoming.unscheduled);
        rpc.grew_at = now;
        if is_scheduled {
            self.note_first_reply(now, handle);
        }
        self.note_progress(now, handle);
        self.rpcs[handle].recovery.expect_behind(level, &self.downlink);
        self.update_incoming(now, handle);
    }

    /// Finds the RPC that a message belongs to, and starts on the message if it is new.
    fn open(&mut self, now: Time, id: RpcId, length: u32, unscheduled: u32, level: Level) -> Option<Handle> {
        let (found, max) = (self.find(id), self.config.max_message);
        let is_valid = match found.and_then(|handle| self.rpcs[handle].incoming.as_ref()) {
            Some(incoming) if incoming.length == length => return found,
            Some(_) => false,
            None => (1..=max).contains(&length),
        };
        if !is_valid {
            self.metrics.packets_invalid += 1;
            if let Some(handle) = found.filter(|_| id.is_client() && length > max) {
                self.abort(now, handle, Error::ResponseTooLong { length, max });
            }
            return None;
        }
        let handle = match found {
            Some(handle) if id.is_client() => {
                // The response shows that the server has the whole request.
                self.note_first_reply(now, handle);
                self.rpcs[handle].outgoing = None;
                self.sync_pacer(handle);
                handle
            }
            None if !id.is_client() && !self.history.recall(now, id) => {
                // While unread requests leave no room for all of this one, taking part of it is waste.
                if !self.memory.incoming(false).could_make_room(length as usize + RPC_MEMORY + self.history.held()) {
                    self.metrics.messages_evicted += 1;
                    return None;
                }
                self.create(now, id, Stage::Receiving)
            }
            _ => {
                self.metrics.packets_duplicate += 1;
                return None;
            }
        };
        let incoming = Incoming::new(id, length, unscheduled, level, self.next_age());
        let rpc = &mut self.rpcs[handle];
        (rpc.incoming, rpc.listed_at, rpc.grew_at) = (Some(incoming), now, now);
        self.memory.incoming(id.is_client()).partials.insert((now, handle));
        if rpc.timer.is_none() {
            self.restart_timer(now, handle);
        }
        Some(handle)
    }

    /// Accounts for a message that has begun or grown, and delivers it if it is whole.
    pub(super) fn update_incoming(&mut self, now: Time, handle: Handle) {
        self.sync_memory(handle);
        self.make_room(now, self.rpcs[handle].id.is_client());
        match self.rpcs.get(handle).and_then(|rpc| rpc.incoming.as_ref()).map(Incoming::is_complete) {
            Some(true) => self.deliver(now, handle),
            Some(false) => self.sync_grants(handle),
            None => {}
        }
    }

    /// Discards the partial messages that have gone longest without growing, until their pool fits.
    ///
    /// That is safe, as the sender still has each one.
    fn make_room(&mut self, now: Time, is_client: bool) {
        let history = if is_client { 0 } else { self.history.held() };
        loop {
            let pool = self.memory.incoming(is_client);
            let Some(&(listed, handle)) = pool.partials.first().filter(|_| !pool.has_room(history)) else { return };
            let rpc = &mut self.rpcs[handle];
            // Growth does not touch the list, so an entry may be out of date.
            if rpc.grew_at > listed {
                pool.partials.pop_first();
                pool.partials.insert((rpc.grew_at, handle));
                rpc.listed_at = rpc.grew_at;
                continue;
            }
            self.metrics.messages_evicted += 1;
            if is_client {
                self.take_incoming(handle);
                self.sync_memory(handle);
            } else {
                self.remove(now, handle);
            }
        }
    }

    fn deliver(&mut self, now: Time, handle: Handle) {
        let Some(message) = self.take_incoming(handle).map(Incoming::finish) else { return };
        let id = self.rpcs[handle].id;
        if id.is_client() {
            self.metrics.calls_completed += 1;
            self.events.push_back(Event { rpc: id, result: Ok(message) });
            self.acknowledge(id);
            self.remove(now, handle);
        } else {
            let place = self.next_age();
            self.requests.insert(place, handle);
            self.rpcs[handle].stage = Stage::Queued { place, request: message };
            self.sync_memory(handle);
        }
    }

    /// Keeps an ack for the next DATA packet to carry. When too many wait, they go in an ACK.
    fn acknowledge(&mut self, id: RpcId) {
        let Some(peer) = self.peers.get(id.peer.ip()) else { return };
        if peer.acks.len() < MAX_ACKS {
            peer.acks.push(Ack { client_id: id.id, server_port: id.peer.port() });
        } else {
            let acks = std::mem::take(&mut peer.acks);
            self.send_control(id, Content::Ack { acks });
        }
    }

    /// Sends CUTOFFS to a sender whose DATA quotes an outdated version, at most once in each RTO.
    fn correct_cutoffs(&mut self, now: Time, handle: Handle, quoted: u16) {
        let (id, version) = (self.rpcs[handle].id, self.cutoff_version);
        if quoted != version
            && let Some(peer) = self.peers.get(id.peer.ip()).filter(|peer| peer.next_cutoffs <= now)
        {
            peer.next_cutoffs = now + self.config.resend_after;
            self.send_control(id, Content::Cutoffs { cutoffs: self.config.cutoffs, version });
        }
    }
}
