//! A packet's way from ingress into a port's queues, through egress and onto the wire.

use homafab_base::packet::Frame;
use homafab_base::{Level, Port, Time};

use super::{Extra, Switch};
use crate::pipeline::{Arrival, Packet, Queueing};

#[inline]
pub(super) fn take_frame(packet: &mut Packet) -> Frame {
    Frame { bytes: std::mem::take(&mut packet.frame), elided: packet.elided }
}

impl Switch {
    pub(super) fn enqueue(&mut self, port: Port, packet: Box<Packet>) {
        let (now, from, pool) = (self.now, self.from, self.pool);
        let Some((has_room, free)) = self.port(port).map(|egress| egress.room_for(&packet, pool)) else {
            return self.run_egress_without_port(port, packet);
        };
        let flow = from.and_then(|from| self.port(from)?.flow.as_mut());
        if !flow.map_or(has_room, |flow| flow.0.admit(now, packet.level, packet.stored_length(), free)) {
            self.counts.buffer_drops += 1;
            if let Some(egress) = self.port(port) {
                egress.buffer_drops += 1;
            }
            return self.spare.push(packet);
        }
        self.signal_later(from);
        let Some(egress) = self.port(port) else { return };
        if let Some(queueing) = egress.pass_through(now, &packet) {
            self.transmit(packet, &queueing);
        } else {
            let length = packet.stored_length();
            egress.enqueue(now, packet, from);
            if let Some(pool) = &mut self.pool {
                pool.used += length;
            }
            self.serve(port);
        }
    }

    /// As in BMv2, egress runs for a port that does not exist: it may count, clone or recirculate the packet.
    #[cold]
    fn run_egress_without_port(&mut self, port: Port, packet: Box<Packet>) {
        let at = self.units.time(self.now);
        self.transmit(packet, &Queueing { port, enqueued_at: at, enqueue_depth: 0, dequeued_at: at, dequeue_depth: 0 });
    }

    /// A port whose intake has changed may have a pause or a credit to send.
    #[inline]
    fn signal_later(&mut self, intake: Option<Port>) {
        if let Some(port) = intake {
            self.signalling.push(port);
        }
    }

    #[inline]
    pub(super) fn dequeue(&mut self, port: Port, level: Level) -> Option<(Box<Packet>, Queueing)> {
        let now = self.now;
        let (packet, queueing, from) = self.port(port)?.dequeue(now, level)?;
        if let Some(pool) = &mut self.pool {
            pool.used -= packet.stored_length();
        }
        if let Some(flow) = from.and_then(|from| self.port(from)?.flow.as_mut()) {
            flow.0.release(now, level, packet.stored_length());
        }
        self.signal_later(from);
        Some((packet, queueing))
    }

    /// Puts on a port's wire whatever should be there now.
    pub(super) fn serve(&mut self, port: Port) {
        let now = self.now;
        let Some(egress) = self.port(port) else { return };
        if egress.hands_over_early {
            if egress.is_idle(now) {
                self.start_next(port);
            }
            let idle_at = self.port(port).and_then(|egress| egress.await_idle(now));
            return self.departures.push(idle_at, port);
        }
        let (review, is_free) = (egress.review(now), egress.make_way(now));
        let done = if is_free { self.start_next(port) } else { None };
        self.departures.push(review, port);
        self.departures.push(done, port);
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
            let (packet, queueing) = self.dequeue(port, level?)?;
            if let Some(done) = self.transmit(packet, &queueing) {
                return Some(done);
            }
        }
    }

    /// Runs egress on a packet. If the program sends it, returns when it will have left.
    fn transmit(&mut self, mut packet: Box<Packet>, queueing: &Queueing) -> Option<Time> {
        let (now, pipeline) = (self.now, &mut self.installed.as_mut()?.pipeline);
        let is_kept = pipeline.egress(now, queueing, &mut packet);
        if let Some(request) = packet.requests.clone.take() {
            let mut clone = self.spare.pop().unwrap_or_default();
            pipeline.clone_of_egress(&packet, request.list, &mut clone);
            self.extras.push_back((Extra::Clone(request.session), clone));
        }
        if !is_kept || !pipeline.deparse(&mut packet) {
            self.counts.pruned += u64::from(packet.replica.is_some());
            self.discard(packet);
            return None;
        }
        if let Some(list) = packet.requests.again {
            self.extras.push_back((Extra::Pass(Arrival::Recirculated(list)), packet));
            return None;
        }
        let Some(egress) = self.port(queueing.port) else {
            self.discard(packet);
            return None;
        };
        if !egress.hands_over_early {
            if let Some(flow) = &mut egress.flow {
                flow.1.charge(packet.level, packet.wire_length());
            }
            return Some(egress.send(now, packet));
        }
        let done = egress.occupy_link(now, &packet);
        if !self.link_loses(done, queueing.port, true) {
            self.handed_over.push((done, queueing.port, take_frame(&mut packet)));
            self.counts.sent += 1;
        }
        self.spare.push(packet);
        Some(done)
    }
}
