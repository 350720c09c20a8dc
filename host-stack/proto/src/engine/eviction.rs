//! What is discarded when a pool for incoming messages overflows.

use homafab_base::Time;

use super::Homa;
use super::rpc::Message;
use crate::Body;
use crate::collections::{Handle, Timers};

impl<B: Body> Homa<B> {
    /// Whether the pool for responses, or that for requests and the history, is within its limit.
    #[inline]
    pub(super) fn pool_fits(&self, is_client: bool) -> bool {
        self.memory.has_room_to_receive(is_client, if is_client { 0 } else { self.history.held() })
    }

    /// Discards the partial messages that have gone longest without growing, until their pool fits.
    ///
    /// That is safe, as the sender still has each one.
    #[cold]
    pub(super) fn make_room(&mut self, now: Time, is_client: bool) {
        while !self.pool_fits(is_client)
            && let Some(handle) = self.stalest_partial(is_client)
        {
            self.metrics.messages_evicted += 1;
            if is_client {
                self.replace_message(handle, Message::None);
            } else {
                self.remove(now, handle);
            }
        }
    }

    fn stalest_partial(&mut self, is_client: bool) -> Option<Handle> {
        let lists = self.partials.get_or_insert_with(|| {
            let mut lists = Box::<[Timers; 2]>::default();
            for (handle, rpc) in self.rpcs.iter() {
                if let Some(incoming) = rpc.incoming() {
                    lists[usize::from(rpc.key.is_client())].set(handle, incoming.grew_at);
                }
            }
            lists
        });
        let list = &mut lists[usize::from(is_client)];
        loop {
            let handle = list.first()?;
            let grew_at = self.rpcs[handle].incoming()?.grew_at;
            if grew_at <= list.deadline() {
                return Some(handle);
            }
            // Growth does not touch the list, so this entry was out of date.
            list.set(handle, grew_at);
        }
    }
}
