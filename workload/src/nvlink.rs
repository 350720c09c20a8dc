//! Carries messages between the GPUs of one server. They never reach a transport, and are never lost.
//!
//! Each GPU sends one message at a time and receives one at a time, at NVLink's rate and in the order of asking. On an
//! idle server a message takes `delay + bytes / rate`.

use std::collections::BTreeMap;

use homafab_base::Time;
use homafab_topology::Cable;

use crate::executor::Send;

/// A request or a response on its way.
#[derive(Clone, Copy)]
struct Leg {
    send: Send,
    cable: Cable,
    is_response: bool,
    /// Whether its first byte has left the sender.
    has_left: bool,
}

impl Leg {
    /// Its sender and its receiver.
    fn ends(&self) -> [usize; 2] {
        let (client, server) = (self.send.client.index(), self.send.transfer.to.index());
        if self.is_response { [server, client] } else { [client, server] }
    }

    fn link_time(&self) -> std::time::Duration {
        let transfer = self.send.transfer;
        self.cable.rate.time_for(transfer.response.filter(|_| self.is_response).unwrap_or(transfer.bytes))
    }
}

pub(crate) struct Nvlinks {
    /// When each GPU will have sent all that it has been asked to.
    sent_by: Vec<Time>,
    received_by: Vec<Time>,
    /// By the time when each leaves or arrives, and then in the order of asking.
    legs: BTreeMap<(Time, u64), Leg>,
    asked: u64,
}

impl Nvlinks {
    pub(crate) fn new(hosts: u32) -> Self {
        let idle = vec![Time::ZERO; hosts as usize];
        Self { sent_by: idle.clone(), received_by: idle, legs: BTreeMap::new(), asked: 0 }
    }

    pub(crate) fn send(&mut self, send: Send, cable: Cable) {
        self.queue(send.due, Leg { send, cable, is_response: false, has_left: false });
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.legs.first_key_value().map(|((at, _), _)| *at)
    }

    /// The next send that has ended by `now`, and when it did.
    pub(crate) fn next_arrival(&mut self, now: Time) -> Option<(Time, Send)> {
        loop {
            let ((at, _), leg) = self.legs.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
            if !leg.has_left {
                let received_by = &mut self.received_by[leg.ends()[1]];
                *received_by = at.max(*received_by) + leg.link_time();
                let arrival = *received_by + leg.cable.delay;
                self.schedule(arrival, Leg { has_left: true, ..leg });
            } else if leg.send.transfer.response.is_some() && !leg.is_response {
                self.queue(at, Leg { is_response: true, has_left: false, ..leg });
            } else {
                return Some((at, leg.send));
            }
        }
    }

    fn queue(&mut self, now: Time, leg: Leg) {
        let sent_by = &mut self.sent_by[leg.ends()[0]];
        let departure = now.max(*sent_by);
        *sent_by = departure + leg.link_time();
        self.schedule(departure, leg);
    }

    fn schedule(&mut self, at: Time, leg: Leg) {
        self.asked += 1;
        self.legs.insert((at, self.asked), leg);
    }
}
