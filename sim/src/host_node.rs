//! One host: its side of the transport, and its NICs.

use std::net::IpAddr;

use homafab_base::packet::{Batch, Envelope, Frame};
use homafab_base::{MacAddr, Time};
use homafab_network::{Bond, Race, Uplink, play_event};
use homafab_topology::{HostId, Topology};
use homafab_transport::{Event, Host, Message};
use homafab_workload::Ledger;

use crate::layout::{Layout, Route};
use crate::post::{NEVER, PREFETCH_AHEAD, Post, before};

struct Interface {
    uplink: Uplink,
    route: Route,
    address: IpAddr,
    mac: MacAddr,
}

impl Interface {
    fn is_source_of(&self, envelope: &Envelope) -> bool {
        match envelope {
            Envelope::Ip(ip) => self.address == ip.src,
            Envelope::Link { src, .. } => self.mac == *src,
            _ => false,
        }
    }

    /// Puts on the wire what has left the NIC by `now`.
    #[inline]
    fn flush(&mut self, now: Time, post: &mut Post) {
        while let Some((at, frame)) = self.uplink.pop(now) {
            post.send(at, &self.route, frame);
        }
    }
}

/// What the hosts of one partition share.
pub(crate) struct Workspace<'a> {
    pub post: &'a mut Post,
    pub batch: &'a mut Batch,
}

pub(crate) struct HostNode {
    pub id: HostId,
    /// Its place in its partition.
    index: usize,
    pub host: Box<dyn Host>,
    interfaces: Box<[Interface]>,
    pub bond: Option<Bond>,
    /// When the transport wants to be polled. It is never moved later: one that is polled early asks again.
    wake: Time,
    /// An event for the application, which waits here until the host has the ledger.
    paused: Option<(Time, Event)>,
    /// The earliest time in this window at which the application may start a message. It cannot run past that alone.
    pub disturbed_at: Time,
}

impl HostNode {
    /// It is first polled at time zero.
    pub(crate) fn new(race: &Race<'_>, layout: &Layout<'_>, id: HostId, host: Box<dyn Host>) -> Self {
        let interfaces = race.topology.hosts()[id.index()].nics.iter().map(|nic| {
            let uplink = Uplink::new(race, nic);
            Interface { route: layout.route(uplink.wire), uplink, address: nic.address, mac: nic.mac }
        });
        let (index, interfaces) = (layout.hosts[id.index()].index as usize, interfaces.collect());
        Self {
            id,
            index,
            host,
            interfaces,
            bond: Bond::of(race, id),
            wake: Time::ZERO,
            paused: None,
            disturbed_at: NEVER,
        }
    }

    pub(crate) fn start_faults(&mut self) {
        for interface in &mut self.interfaces {
            interface.uplink.start_faults();
        }
    }

    pub(crate) fn follow(&mut self, topology: &Topology) {
        for interface in &mut self.interfaces {
            interface.uplink.follow(topology);
        }
    }

    /// When the transport or the application next has work.
    pub(crate) fn next_event(&self, post: &Post) -> Time {
        match self.paused {
            Some((at, _)) => at,
            None => post.host_inboxes[self.index].front().map_or(self.wake, |arrival| arrival.at.min(self.wake)),
        }
    }

    /// Runs what is due before `end`. Without the ledger, it stops at the first event for the application.
    pub(crate) fn advance(&mut self, end: Time, space: &mut Workspace<'_>, mut ledger: Option<&mut Ledger<'_>>) {
        if let Some(ledger) = ledger.as_deref_mut()
            && let Some((now, event)) = self.paused.take()
        {
            play_event(now, self.id, event, &mut *self.host, ledger);
            self.serve(now, space, Some(ledger));
        }
        for first in space.post.host_inboxes[self.index].iter().take(PREFETCH_AHEAD) {
            first.prefetch();
        }
        while self.paused.is_none() {
            let inbox = &mut space.post.host_inboxes[self.index];
            // At one instant, packets come before timers.
            let has_arrival = inbox.front().is_some_and(|arrival| arrival.at <= self.wake && arrival.at < end);
            let now = if has_arrival && let Some(arrival) = inbox.pop_front() {
                if let Some(soon) = inbox.get(PREFETCH_AHEAD - 1) {
                    soon.prefetch();
                }
                if let Some(packet) = arrival.frame.packet() {
                    self.host.receive(arrival.at, packet);
                }
                space.post.recycle(arrival.frame);
                arrival.at
            } else if self.wake < end {
                std::mem::replace(&mut self.wake, NEVER)
            } else {
                return;
            };
            self.serve(now, space, ledger.as_deref_mut());
        }
    }

    pub(crate) fn send(&mut self, now: Time, message: Message, space: &mut Workspace<'_>, ledger: &mut Ledger<'_>) {
        self.host.send(now, message);
        self.serve(now, space, Some(ledger));
    }

    /// Takes the transport's events, and then its packets.
    fn serve(&mut self, now: Time, space: &mut Workspace<'_>, mut ledger: Option<&mut Ledger<'_>>) {
        while let Some(event) = self.host.poll_event(now) {
            let Some(ledger) = ledger.as_deref_mut() else {
                self.paused = Some((now, event));
                return;
            };
            play_event(now, self.id, event, &mut *self.host, ledger);
        }
        let Workspace { post, batch } = space;
        loop {
            batch.clear();
            self.host.transmit(now, batch);
            for packet in batch.packets() {
                let nic = match &mut self.bond {
                    Some(bond) => bond.pick(&packet),
                    // The NIC that has the source address, or else the first.
                    None => (1..self.interfaces.len())
                        .find(|nic| self.interfaces[*nic].is_source_of(&packet.envelope))
                        .unwrap_or(0),
                };
                let interface = &mut self.interfaces[nic];
                interface.flush(now, post);
                interface.uplink.push(now, packet.envelope.level(), Frame::of(packet, post.buffer()));
                post.counts.sent += 1;
            }
            if !batch.is_full() {
                break;
            }
        }
        if let Some(due) = self.host.deadline() {
            self.wake = self.wake.min(due.max(now));
        }
    }

    /// Ends a phase, in which all before `end` has been run, and asks for the next.
    pub(crate) fn settle(&mut self, end: Time, post: &mut Post) {
        let mut next = self.next_event(post);
        for interface in &mut self.interfaces {
            interface.flush(before(end), post);
            next = next.min(interface.uplink.deadline().unwrap_or(NEVER));
        }
        post.host_timers.wake(self.index, (next < NEVER).then_some(next));
    }

    /// Sends all that the NICs still hold, and adds up their faults.
    pub(crate) fn finish(&mut self, post: &mut Post) {
        for interface in &mut self.interfaces {
            interface.flush(NEVER, post);
            interface.uplink.count(&mut post.counts);
        }
    }
}
