//! A packet's way from ingress into a port's queues, through egress and onto the wire.

use std::cmp::Reverse;

use homafab_base::{Level, Port, Time};

use super::{Extra, Switch};
use crate::pipeline::{Arrival, Packet, Queueing};

impl Switch {
    pub(super) fn enqueue(&mut self, port: Port, packet: Box<Packet>) {
        let (now, from) = (self.now, self.from);
        let Some((has_room, free)) = self.port(port).map(|egress| (egress.has_room(&packet), egress.free())) else {
            return self.discard(packet);
        };
        let flow = from.and_then(|from| self.port(from)?.flow.as_mut());
        if !flow.map_or(has_room, |flow| flow.0.admit(now, packet.level, packet.stored_length(), free)) {
            self.counts.buffer_drops += 1;
            return self.spare.push(packet);
        }
        self.signalling.extend(from);
        if let Some(egress) = self.port(port) {
            egress.enqueue(now, packet, from);
        }
        self.serve(port);
    }

    pub(super) fn dequeue(&mut self, port: Port, level: Level) -> Option<(Box<Packet>, Queueing)> {
        let now = self.now;
        let (packet, queueing, from) = self.port(port)?.dequeue(now, level)?;
        if let Some(flow) = from.and_then(|from| self.port(from)?.flow.as_mut()) {
            flow.0.release(now, level, packet.stored_length());
        }
        self.signalling.extend(from);
        Some((packet, queueing))
    }

    /// Puts on a port's wire whatever should be there now.
    pub(super) fn serve(&mut self, port: Port) {
        let now = self.now;
        let Some(egress) = self.port(port) else { return };
        let (review, is_free) = (egress.review(now), egress.make_way(now));
        let done = if is_free { self.start_next(port) } else { None };
        self.departures.extend(review.into_iter().chain(done).map(|at| Reverse((at, port))));
    }

    /// Runs egress on an idle port's packets until one is to be sent. Returns when that will have left.
    fn start_next(&mut self, port: Port) -> Option<Time> {
        let now = self.now;
        loop {
            let egress = self.port(port)?;
            if let Some(frame) = egress.flow.as_mut().and_then(|flow| flow.0.signals.pop_front()) {
                return Some(egress.send(now, Packet::signal(frame)));
            }
            let level = egress.next_level(now);
            if let Some(done) = egress.resume(level) {
                return Some(done);
            }
            let (mut packet, queueing) = self.dequeue(port, level?)?;
            let pipeline = &mut self.installed.as_mut()?.pipeline;
            let is_kept = pipeline.egress(now, &queueing, &mut packet);
            if let Some(request) = packet.requests.clone.take() {
                let mut clone = self.spare.pop().unwrap_or_default();
                pipeline.clone_of_egress(&packet, request.list, &mut clone);
                self.extras.push_back((Extra::Clone(request.session), clone));
            }
            if !is_kept || !pipeline.deparse(&mut packet) {
                self.discard(packet);
            } else if let Some(list) = packet.requests.again {
                self.extras.push_back((Extra::Pass(Arrival::Recirculated(list)), packet));
            } else {
                let egress = self.port(port)?;
                egress.flow.iter_mut().for_each(|flow| flow.1.charge(packet.level, packet.frame.len()));
                return Some(egress.send(now, packet));
            }
        }
    }
}
