//! One packet's way through a pipeline, with its clones, replicas and further passes, in the switch's order.

use std::collections::VecDeque;

use homafab_base::{Level, Port, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::pipeline::{Arrival, Packet, Pipeline, Queueing, Verdict};

/// A program can ask for clones and further passes for ever.
const MAX_PASSES: usize = 10;

pub(super) struct Visit<'a> {
    pub frame: &'a [u8],
    pub now: Time,
    /// Decides the port that the packet comes by, and what the queues say.
    pub seed: u64,
}

/// All that the traffic manager could notice.
#[derive(Debug, PartialEq)]
pub(super) enum Event {
    Decided(Verdict),
    Cloned { session: u32 },
    Queued { level: Level, length: u64 },
    Dropped,
    Sent(Port, Vec<u8>),
}

enum Pass {
    Ingress(Arrival),
    Egress(Port),
}

pub(super) struct Subject {
    pub pipeline: Pipeline,
    /// As in the switch, a packet is used again with what its last life left in it.
    spare: Vec<Packet>,
    passes: VecDeque<(Pass, Packet)>,
    events: Vec<Event>,
}

impl Subject {
    pub(super) fn new(pipeline: Pipeline) -> Self {
        Self { pipeline, spare: Vec::new(), passes: VecDeque::new(), events: Vec::new() }
    }

    /// The last `elided` bytes of the frame must be zero.
    pub(super) fn journey(&mut self, visit: &Visit<'_>, elided: usize) -> Vec<Event> {
        let mut rng = ChaCha8Rng::seed_from_u64(visit.seed);
        let mut packet = self.spare.pop().unwrap_or_default();
        visit.frame[..visit.frame.len() - elided].clone_into(&mut packet.frame);
        packet.elided = elided;
        let port = if rng.random_ratio(1, 10) { 255 } else { rng.random_range(0..4) };
        self.passes.push_back((Pass::Ingress(Arrival::Port(Port(port))), packet));
        for _ in 0..MAX_PASSES {
            match self.passes.pop_front() {
                Some((Pass::Ingress(arrival), packet)) => self.ingress(visit.now, arrival, packet),
                Some((Pass::Egress(port), packet)) => {
                    let [enqueue_depth, dequeue_depth] =
                        [(); 2].map(|()| rng.random::<u32>() >> rng.random_range(13..32));
                    let enqueued_at = visit.now.as_nanos();
                    let dequeued_at = enqueued_at + rng.random_range(0..1_000);
                    self.egress(
                        visit.now,
                        &Queueing { port, enqueued_at, enqueue_depth, dequeued_at, dequeue_depth },
                        packet,
                    );
                }
                None => break,
            }
        }
        self.passes.clear();
        std::mem::take(&mut self.events)
    }

    /// Two replicas, for a multicast group or a clone session.
    fn replicate(&mut self, original: Packet) {
        for (port, instance) in [(1, 0), (2, 0x1_0007)] {
            let mut copy = self.spare.pop().unwrap_or_default();
            self.pipeline.replica(&original, instance, &mut copy);
            self.passes.push_back((Pass::Egress(Port(port)), copy));
        }
        self.spare.push(original);
    }

    fn clone_if_asked(&mut self, packet: &mut Packet, make: fn(&mut Pipeline, &Packet, u32, &mut Packet)) {
        if let Some(request) = packet.requests.clone.take() {
            let mut clone = self.spare.pop().unwrap_or_default();
            make(&mut self.pipeline, packet, request.list, &mut clone);
            self.events.push(Event::Cloned { session: request.session });
            self.replicate(clone);
        }
    }

    fn ingress(&mut self, now: Time, arrival: Arrival, mut packet: Packet) {
        let verdict = self.pipeline.ingress(now, now.as_nanos(), arrival, &mut packet);
        self.events.push(Event::Decided(verdict));
        self.clone_if_asked(&mut packet, Pipeline::clone_of_ingress);
        match verdict {
            Verdict::Unicast(port) => self.passes.push_back((Pass::Egress(port), packet)),
            Verdict::Multicast(_) => self.replicate(packet),
            Verdict::Resubmit(list) => self.passes.push_back((Pass::Ingress(Arrival::Resubmitted(list)), packet)),
            Verdict::Drop => self.spare.push(packet),
        }
    }

    fn egress(&mut self, now: Time, queueing: &Queueing, mut packet: Packet) {
        self.events.push(Event::Queued { level: packet.level, length: packet.stored_length() });
        let is_kept = self.pipeline.egress(now, queueing, &mut packet);
        self.clone_if_asked(&mut packet, Pipeline::clone_of_egress);
        if !is_kept || !self.pipeline.deparse(&mut packet) {
            self.events.push(Event::Dropped);
        } else if let Some(list) = packet.requests.again {
            return self.passes.push_back((Pass::Ingress(Arrival::Recirculated(list)), packet));
        } else {
            let mut frame = packet.frame.clone();
            frame.resize(packet.wire_length(), 0);
            self.events.push(Event::Sent(queueing.port, frame));
        }
        self.spare.push(packet);
    }
}
