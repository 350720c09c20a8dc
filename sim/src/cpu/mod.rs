//! The host model: a transport that has to wait for its host's CPU.
//!
//! [`CpuHost`] wraps a transport's [`Host`], so a run without the model pays nothing for it.
//!
//! ```text
//! application ── send, respond ──► [per_message] ──┐             ┌──► [per_message] ── event ──► application
//!                                                  ├─ transport ─┤
//! NIC ── ring, for `delay` ──► [cost of the frame] ┘             └──► [cost of the frame] ─────► NIC
//! ```
//!
//! Each bracket is a *job*, which holds one core for that long. A free core takes an event if there is one. Otherwise it
//! goes round the ring, the application and the transport's next packet, so that none starves the others. The transport
//! is asked for a packet only when a core is free for it, and so its own scheduling still decides what goes next.

mod cores;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cores::{Cores, SharedCore};
use homafab_base::packet::{Batch, Envelope, Packet, Payload};
use homafab_base::{Cutoffs, Time};
use homafab_network::HostCosts;
use homafab_topology::HostId;
use homafab_transport::{Event, Host, Message, MessageId};

/// How many frames may wait for a host's CPU, as in a live host's ring. It drops any more.
const RING_FRAMES: usize = 2_048;

/// What the hosts of a run have in common.
pub(crate) struct HostModel {
    costs: HostCosts,
    shared_core: Option<SharedCore>,
    ring_drops: Arc<AtomicU64>,
}

impl HostModel {
    pub(crate) fn new(costs: HostCosts) -> Self {
        Self { costs, shared_core: costs.is_shared.then(SharedCore::default), ring_drops: Arc::default() }
    }

    /// Whether hosts affect each other at once, so that they must all be run in the order of time.
    pub(crate) fn couples_hosts(&self) -> bool {
        self.shared_core.is_some()
    }

    /// How many frames have reached a host whose ring was full.
    pub(crate) fn ring_drops(&self) -> u64 {
        self.ring_drops.load(Ordering::Relaxed)
    }

    pub(crate) fn wrap(&self, id: HostId, transport: Box<dyn Host>, has_payloads: bool) -> Box<dyn Host> {
        Box::new(CpuHost {
            transport,
            costs: self.costs,
            cores: match &self.shared_core {
                Some(core) => Cores::Shared(core.clone(), id),
                None => Cores::own(self.costs.cores),
            },
            ring: VecDeque::new(),
            ring_drops: Arc::clone(&self.ring_drops),
            calls: VecDeque::new(),
            batch: if has_payloads { Batch::new(1) } else { Batch::eliding(1) },
            unsent: VecDeque::new(),
            may_have_output: true,
            next_source: 0,
            running: VecDeque::new(),
            blocked_until: None,
            events: VecDeque::new(),
            leaving: VecDeque::new(),
        })
    }
}

struct OwnedPacket {
    envelope: Envelope,
    bytes: Vec<u8>,
    elided: usize,
}

impl OwnedPacket {
    fn of(packet: Packet<'_>) -> Self {
        Self { envelope: packet.envelope, bytes: packet.content.bytes.into(), elided: packet.content.elided }
    }

    fn borrow(&self) -> Packet<'_> {
        Packet::new(self.envelope, Payload::new(&self.bytes, self.elided))
    }
}

/// Work for a core. It takes effect when it ends.
enum Job {
    Send(Message),
    Respond(MessageId, u32),
    Receive(OwnedPacket),
    Transmit(OwnedPacket),
    Deliver(Event),
}

struct CpuHost {
    transport: Box<dyn Host>,
    costs: HostCosts,
    cores: Cores,
    /// Packets from the NIC, each with the time from which a core can take it.
    ring: VecDeque<(Time, OwnedPacket)>,
    ring_drops: Arc<AtomicU64>,
    /// What the application has asked for.
    calls: VecDeque<Job>,
    batch: Batch,
    /// Packets that the transport has handed over. It is asked for one at a time, but may give a few.
    unsent: VecDeque<OwnedPacket>,
    /// False once the transport has had neither an event nor a packet, until it is given something.
    may_have_output: bool,
    /// Which of [`Self::SOURCES`] has the next turn.
    next_source: usize,
    /// The jobs that have started, each with its end. They take effect in this order, so cores reorder nothing.
    running: VecDeque<(Time, Job)>,
    /// When to ask again for a core, if there is work and none was free.
    blocked_until: Option<Time>,
    /// What finished jobs have for the application and for the NIC.
    events: VecDeque<Event>,
    leaving: VecDeque<OwnedPacket>,
}

impl CpuHost {
    /// In this order, a short request is received, answered and its response sent with nothing in between.
    const SOURCES: [fn(&mut Self, Time) -> Option<Job>; 3] = [Self::next_received, Self::next_call, Self::next_to_send];

    fn next_received(&mut self, now: Time) -> Option<Job> {
        self.ring.front().filter(|(ready, _)| *ready <= now)?;
        self.ring.pop_front().map(|(_, packet)| Job::Receive(packet))
    }

    fn next_call(&mut self, _: Time) -> Option<Job> {
        self.calls.pop_front()
    }

    fn next_to_send(&mut self, now: Time) -> Option<Job> {
        if self.unsent.is_empty() {
            self.batch.clear();
            self.transport.transmit(now, &mut self.batch);
            self.unsent.extend(self.batch.packets().map(OwnedPacket::of));
        }
        self.unsent.pop_front().map(Job::Transmit)
    }

    fn next_job(&mut self, now: Time) -> Option<Job> {
        if let Some(event) = self.transport.poll_event(now) {
            return Some(Job::Deliver(event));
        }
        for _ in Self::SOURCES {
            let source = Self::SOURCES[self.next_source];
            self.next_source = (self.next_source + 1) % Self::SOURCES.len();
            if let Some(job) = source(self, now) {
                return Some(job);
            }
        }
        None
    }

    fn cost_of(&self, job: &Job) -> Duration {
        match job {
            Job::Receive(packet) | Job::Transmit(packet) => self.costs.of_frame(packet.borrow().frame_length()),
            Job::Send(_) | Job::Respond(..) | Job::Deliver(_) => self.costs.per_message,
        }
    }

    /// When there is next work for a core, if nothing arrives first.
    fn next_work(&self) -> Option<Time> {
        if self.may_have_output || !self.calls.is_empty() {
            return Some(Time::ZERO);
        }
        Time::earliest(self.ring.front().map(|(ready, _)| *ready), self.transport.deadline())
    }

    fn start_jobs(&mut self, now: Time) {
        self.blocked_until = None;
        while self.next_work().is_some_and(|due| due <= now) {
            self.blocked_until = self.cores.request(now);
            if self.blocked_until.is_some() {
                return;
            }
            let job = self.next_job(now);
            self.may_have_output = job.is_some();
            let Some(job) = job else { break };
            let end = now + self.cost_of(&job);
            self.cores.occupy_until(end);
            self.running.push_back((end, job));
        }
        if self.running.is_empty() {
            self.cores.release();
        }
    }

    fn finish_jobs(&mut self, now: Time) {
        while self.running.front().is_some_and(|(end, _)| *end <= now)
            && let Some((_, job)) = self.running.pop_front()
        {
            self.may_have_output = true;
            match job {
                Job::Send(message) => self.transport.send(now, message),
                Job::Respond(id, bytes) => self.transport.respond(now, id, Some(bytes)),
                Job::Receive(packet) => self.transport.receive(now, packet.borrow()),
                Job::Transmit(packet) => self.leaving.push_back(packet),
                Job::Deliver(event) => self.events.push_back(event),
            }
        }
    }
}

impl Host for CpuHost {
    fn send(&mut self, _: Time, message: Message) {
        self.calls.push_back(Job::Send(message));
    }

    fn respond(&mut self, now: Time, id: MessageId, bytes: Option<u32>) {
        match bytes {
            Some(bytes) => self.calls.push_back(Job::Respond(id, bytes)),
            None => {
                self.transport.respond(now, id, None);
                self.may_have_output = true;
            }
        }
    }

    fn receive(&mut self, now: Time, packet: Packet<'_>) {
        if self.ring.len() < RING_FRAMES {
            self.ring.push_back((now + self.costs.delay, OwnedPacket::of(packet)));
        } else {
            self.ring_drops.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn poll_event(&mut self, now: Time) -> Option<Event> {
        self.finish_jobs(now);
        self.events.pop_front()
    }

    /// Jobs start only here, when the application has had its events and has made its calls.
    fn transmit(&mut self, now: Time, batch: &mut Batch) {
        while !batch.is_full()
            && let Some(packet) = self.leaving.pop_front()
        {
            batch.push(packet.envelope, |bytes| {
                bytes.extend_from_slice(&packet.bytes);
                packet.elided
            });
        }
        self.start_jobs(now);
    }

    fn deadline(&self) -> Option<Time> {
        Time::earliest(self.running.front().map(|(end, _)| *end), self.blocked_until.or_else(|| self.next_work()))
    }

    fn retransmissions(&self) -> Option<u64> {
        self.transport.retransmissions()
    }

    fn is_ready(&self) -> bool {
        self.transport.is_ready()
    }

    fn set_cutoffs(&mut self, cutoffs: Cutoffs) {
        self.transport.set_cutoffs(cutoffs);
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.transport.take_error()
    }
}
