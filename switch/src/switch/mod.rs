//! Joins the pipeline to the ports: frames and time go in, frames and a deadline come out.

mod departures;
mod egress;
mod links;
mod target;

use std::collections::{BTreeSet, VecDeque};
use std::ops::DerefMut;
use std::sync::Arc;
use std::time::Duration;

use departures::Departures;
use homafab_base::flow::Throttle;
use homafab_base::packet::Frame;
use homafab_base::{ByteSize, Level, Port, Time};
pub use links::{LinkChange, Losses, PortTraffic};
use parking_lot::Mutex;

use crate::control::Installed;
use crate::lossless::FlowControl;
use crate::pipeline::{Arrival, Packet, Verdict};
use crate::traffic::{EgressPort, Pool, PortConfig, PortStats, Units};

/// The most clones and further passes that one call makes. A program can ask for them for ever.
const MAX_EXTRA_PASSES: u32 = 10_000;

/// A group with more replicas than this is taken for a flood to whichever ports exist, since a controller cannot ask.
const MAX_EXPLICIT_REPLICAS: usize = 256;

/// Which way a frame crosses a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    In,
    Out,
}

/// Sees frames as they come and go.
pub type Tap = Box<dyn FnMut(Port, Direction, &[u8]) + Send>;

/// A switch that a [`Server`](crate::Server) and a data-plane thread both use.
#[derive(Clone)]
pub struct SharedSwitch(Arc<Mutex<Switch>>);

impl SharedSwitch {
    /// Waits for the switch, and holds it until the guard is dropped.
    pub fn lock(&self) -> impl DerefMut<Target = Switch> {
        self.0.lock()
    }
}

/// Where every frame went. Once the queues are empty, `received + copies == sent + dropped()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Frames that came in.
    pub received: u64,
    /// Frames that multicast and cloning added, beyond one for each original.
    pub copies: u64,
    /// Frames that went out.
    pub sent: u64,
    /// Dropped by the program, for want of one, or for want of the port that it chose.
    pub pipeline_drops: u64,
    /// Those of them that were multicast copies which egress dropped, such as a flood's copy for the port it came in by.
    pub pruned: u64,
    /// Dropped for want of buffer.
    pub buffer_drops: u64,
    /// Lost on a link that an experiment has made lossy, or has taken down.
    pub link_drops: u64,
    /// Pause and credit frames that it sent. They are in none of the other counts.
    pub signals_sent: u64,
    /// Those that it received.
    pub signals_received: u64,
}

impl Counts {
    /// Frames dropped for any reason.
    pub fn dropped(&self) -> u64 {
        self.pipeline_drops + self.buffer_drops + self.link_drops
    }
}

/// Where a packet is copied to.
#[derive(Clone, Copy)]
enum Copies {
    Group(u32),
    Session(u32),
}

/// What the program has asked for beyond a packet's one pass.
enum Extra {
    Pass(Arrival),
    Clone(u32),
}

/// A v1model switch with no I/O and no clock. It starts with no program, and drops everything.
pub struct Switch {
    pub(crate) installed: Option<Installed>,
    /// A program that has been saved, and waits to be committed.
    pub(crate) saved: Option<Box<Installed>>,
    pub(crate) seed: u64,
    units: Units,
    /// By port number.
    ports: Vec<Option<EgressPort>>,
    /// The buffer that the ports share, if they have none of their own.
    pool: Option<Pool>,
    /// By port number. It is empty until a link is changed.
    wear: Vec<Option<Box<links::Wear>>>,
    departures: Departures,
    /// Frames that have started to leave, each with the time of its last bit.
    handed_over: Vec<(Time, Port, Frame)>,
    now: Time,
    counts: Counts,
    #[allow(clippy::vec_box, reason = "a packet is handed on many times, and a pointer is cheaper to move")]
    spare: Vec<Box<Packet>>,
    replicas: Vec<(u32, u32)>,
    extras: VecDeque<(Extra, Box<Packet>)>,
    extras_left: u32,
    /// The port with flow control that the packet in ingress came by.
    from: Option<Port>,
    /// Ports that may have a pause or credit frame to send.
    signalling: Vec<Port>,
    ports_down: BTreeSet<u32>,
    tap: Option<Tap>,
}

impl Switch {
    /// A switch with these ports. `seed` feeds the program's `random`.
    ///
    /// # Panics
    ///
    /// If a port is above [`Port::MAX`].
    pub fn new(ports: impl IntoIterator<Item = (Port, PortConfig)>, units: Units, seed: u64) -> Self {
        let mut by_number = Vec::new();
        for (port, config) in ports {
            assert!(port <= Port::MAX, "v1model has no port {port}");
            let index = usize::from(port.0);
            by_number.resize_with(by_number.len().max(index + 1), || None);
            by_number[index] = Some(EgressPort::new(port, config, units));
        }
        Self {
            installed: None,
            saved: None,
            seed,
            units,
            ports: by_number,
            pool: None,
            wear: Vec::new(),
            departures: Departures::default(),
            handed_over: Vec::new(),
            now: Time::ZERO,
            counts: Counts::default(),
            spare: Vec::new(),
            replicas: Vec::new(),
            extras: VecDeque::new(),
            extras_left: MAX_EXTRA_PASSES,
            from: None,
            signalling: Vec::new(),
            ports_down: BTreeSet::new(),
            tap: None,
        }
    }

    /// Has all the queues share one buffer in place of their ports' own. A queue may grow while it is below `alpha`
    /// times the bytes that are free. Call it before any frame is queued.
    pub fn share_buffer(&mut self, size: ByteSize, alpha: f64) {
        self.pool = Some(Pool::new(size, alpha));
    }

    /// Makes a port lossless, if it has a link. `throttle` is how it heeds its neighbour.
    ///
    /// What comes in by it is then bounded by `control`, and not by the buffer of the port that it leaves by.
    /// With `preempts`, a packet interrupts one of a lower level on the wire.
    pub fn set_flow_control(&mut self, port: Port, control: FlowControl, throttle: Throttle, preempts: bool) {
        self.port(port).into_iter().for_each(|egress| egress.set_flow_control(control, throttle, preempts));
    }

    /// Has [`receive_frame`](Self::receive_frame) and [`advance_frames`](Self::advance_frames) output each frame when its
    /// first bit leaves, stamped with the future time of its last bit. A port then needs a timer for the end of a frame
    /// only if another packet is queued behind it.
    ///
    /// It does nothing once any port has flow control, since that may interrupt a frame.
    #[doc(hidden)]
    pub fn hand_over_early(&mut self) {
        let is_lossy = self.ports.iter().flatten().all(|port| port.flow.is_none());
        for port in self.ports.iter_mut().flatten() {
            port.hands_over_early = is_lossy;
        }
    }

    /// How long a port has kept its neighbour paused.
    pub fn paused_for(&mut self, now: Time, port: Port) -> Duration {
        self.port(port).and_then(|egress| egress.flow.as_ref()).map_or(Duration::ZERO, |flow| flow.0.paused_for(now))
    }

    /// Shows `tap` the frames of [`receive`](Self::receive), [`advance`](Self::advance) and their forms in place.
    #[doc(hidden)]
    pub fn set_tap(&mut self, tap: Tap) {
        self.tap = Some(tap);
    }

    /// Wraps the switch to be shared with a server.
    pub fn into_shared(self) -> SharedSwitch {
        SharedSwitch(Arc::new(Mutex::new(self)))
    }

    /// Takes a frame whose last bit arrived at `now`. Frames that are due by then go to `output`.
    pub fn receive(&mut self, now: Time, port: Port, frame: &[u8], output: &mut impl FnMut(Time, Port, &[u8])) {
        self.receive_in_place(now, port, |buffer| frame.clone_into(buffer), &mut |at, port, frame| {
            output(at, port, frame)
        });
    }

    /// The same with no copies: `fill` and `output` may each swap the buffer that they get for another.
    pub fn receive_in_place(
        &mut self,
        now: Time,
        port: Port,
        fill: impl FnOnce(&mut Vec<u8>),
        output: &mut impl FnMut(Time, Port, &mut Vec<u8>),
    ) {
        // Links first, so that none of them picks a packet that had not arrived when it fell idle.
        self.advance_in_place(now, output);
        let mut packet = self.spare.pop().unwrap_or_default();
        fill(&mut packet.frame);
        packet.elided = 0;
        if let Some(tap) = &mut self.tap {
            tap(port, Direction::In, &packet.frame);
        }
        self.admit(port, packet);
        self.advance_in_place(now, output);
    }

    /// The same for a frame whose payload may be only a length. Frames are moved in and out.
    #[doc(hidden)]
    pub fn receive_frame(&mut self, now: Time, port: Port, frame: Frame, output: &mut impl FnMut(Time, Port, Frame)) {
        self.depart(now, |at, port, packet| output(at, port, egress::take_frame(packet)));
        let mut packet = self.spare.pop().unwrap_or_default();
        (packet.frame, packet.elided) = (frame.bytes, frame.elided);
        self.admit(port, packet);
        self.advance_frames(now, output);
    }

    /// Takes a packet in at the switch's present time.
    #[inline]
    fn admit(&mut self, port: Port, packet: Box<Packet>) {
        let time = self.now;
        if let Some(egress) = self.port(port) {
            egress.received_bytes += packet.wire_length() as u64;
        }
        if self.link_loses(time, port, false) {
            self.counts.received += 1;
            return self.spare.push(packet);
        }
        let is_signal =
            self.port(port).and_then(|egress| egress.flow.as_mut()).map(|flow| flow.1.receive(time, &packet.frame));
        if is_signal == Some(true) {
            self.counts.signals_received += 1;
            self.spare.push(packet);
            self.serve(port);
        } else {
            self.counts.received += 1;
            self.from = is_signal.map(|_| port);
            self.ingress(Arrival::Port(port), packet);
            self.from = None;
        }
        self.run_extras();
    }

    /// Hands `output` each frame that has left by `now`, with the time of its last bit.
    pub fn advance(&mut self, now: Time, output: &mut impl FnMut(Time, Port, &[u8])) {
        self.advance_in_place(now, &mut |at, port, frame| output(at, port, frame));
    }

    /// The same, and `output` may swap the frame's buffer for another.
    pub fn advance_in_place(&mut self, now: Time, output: &mut impl FnMut(Time, Port, &mut Vec<u8>)) {
        match self.tap.take() {
            None => self.depart(now, |at, port, packet| output(at, port, &mut packet.frame)),
            Some(tap) => self.advance_past(tap, now, output),
        }
    }

    #[cold]
    fn advance_past(&mut self, mut tap: Tap, now: Time, output: &mut dyn FnMut(Time, Port, &mut Vec<u8>)) {
        self.depart(now, |at, port, packet| {
            tap(port, Direction::Out, &packet.frame);
            output(at, port, &mut packet.frame);
        });
        self.tap = Some(tap);
    }

    /// The same for the frames of [`receive_frame`](Self::receive_frame).
    #[doc(hidden)]
    #[inline]
    pub fn advance_frames(&mut self, now: Time, output: &mut impl FnMut(Time, Port, Frame)) {
        self.depart(now, |at, port, packet| output(at, port, egress::take_frame(packet)));
        for (at, port, frame) in self.handed_over.drain(..) {
            output(at, port, frame);
        }
    }

    #[inline]
    fn depart(&mut self, now: Time, mut output: impl FnMut(Time, Port, &mut Packet)) {
        while let Some((done, port)) = self.departures.pop(now.max(self.now)) {
            if let Some(mut packet) = self.port(port).and_then(|egress| egress.finish(done)) {
                if packet.is_signal {
                    output(done, port, &mut packet);
                    self.counts.signals_sent += 1;
                } else {
                    if !self.link_loses(done, port, true) {
                        output(done, port, &mut packet);
                        self.counts.sent += 1;
                    }
                    self.spare.push(packet);
                }
            }
            self.now = self.now.max(done);
            self.serve(port);
            self.run_extras();
        }
        self.now = self.now.max(now);
        self.extras_left = MAX_EXTRA_PASSES;
    }

    /// When the next frame leaves.
    pub fn deadline(&self) -> Option<Time> {
        self.departures.deadline()
    }

    /// Where the frames so far have gone.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// How full a port's buffer has been. This starts its recent peak anew.
    pub fn take_port_stats(&mut self, port: Port) -> PortStats {
        self.port(port).map(EgressPort::take_stats).unwrap_or_default()
    }

    /// The recent peak of the port where that is highest. This starts every port's anew.
    #[doc(hidden)]
    pub fn take_recent_peak(&mut self) -> [u64; Level::COUNT] {
        let used = self.ports.iter_mut().flatten().filter(|port| port.recent_peak_bytes() > 0);
        Level::fullest(used.map(|port| port.take_stats().recent_peak))
    }

    /// The bytes that the busiest port's buffer has held on average since the last call.
    #[doc(hidden)]
    pub fn take_busiest_mean(&mut self, now: Time) -> f64 {
        self.ports.iter_mut().flatten().map(|port| port.take_mean_bytes(now)).fold(0.0, f64::max)
    }

    /// The bytes that a port's buffer has held on average since the last call.
    pub fn take_mean_buffer(&mut self, now: Time, port: Port) -> f64 {
        self.port(port).map_or(0.0, |egress| egress.take_mean_bytes(now))
    }

    /// Drops what is queued.
    #[doc(hidden)]
    pub fn flush_queues(&mut self) {
        for (port, level) in
            (0..self.ports.len() as u16).flat_map(|port| Level::all().map(move |level| (Port(port), level)))
        {
            while let Some((packet, _)) = self.dequeue(port, level) {
                self.discard(packet);
            }
        }
    }

    #[inline]
    fn port(&mut self, port: Port) -> Option<&mut EgressPort> {
        self.ports.get_mut(usize::from(port.0))?.as_mut()
    }

    fn discard(&mut self, packet: Box<Packet>) {
        self.counts.pipeline_drops += 1;
        self.spare.push(packet);
    }

    fn ingress(&mut self, arrival: Arrival, mut packet: Box<Packet>) {
        let Some(Installed { pipeline, .. }) = &mut self.installed else { return self.discard(packet) };
        let verdict = pipeline.ingress(self.now, self.units.time(self.now), arrival, &mut packet);
        if let Some(request) = packet.requests.clone.take() {
            let mut clone = self.spare.pop().unwrap_or_default();
            pipeline.clone_of_ingress(&packet, request.list, &mut clone);
            self.extras.push_back((Extra::Clone(request.session), clone));
        }
        match verdict {
            Verdict::Unicast(port) => self.enqueue(port, packet),
            Verdict::Multicast(group) => self.replicate(Copies::Group(group), packet),
            Verdict::Resubmit(list) => self.extras.push_back((Extra::Pass(Arrival::Resubmitted(list)), packet)),
            Verdict::Drop => self.discard(packet),
        }
    }

    #[inline]
    fn run_extras(&mut self) {
        if !(self.extras.is_empty() && self.signalling.is_empty()) {
            self.run_waiting_extras();
        }
    }

    fn run_waiting_extras(&mut self) {
        while let Some((extra, packet)) = self.extras.pop_front() {
            self.counts.copies += u64::from(matches!(extra, Extra::Clone(_)));
            let is_allowed = self.extras_left > 0;
            self.extras_left = self.extras_left.saturating_sub(1);
            match extra {
                Extra::Pass(arrival) if is_allowed => self.ingress(arrival, packet),
                Extra::Clone(session) if is_allowed => self.replicate(Copies::Session(session), packet),
                _ => self.discard(packet),
            }
        }
        while let Some(port) = self.signalling.pop() {
            self.serve(port);
        }
    }

    fn replicate(&mut self, to: Copies, original: Box<Packet>) {
        let mut replicas = std::mem::take(&mut self.replicas);
        let members = self.installed.as_ref().and_then(|installed| match to {
            Copies::Group(id) => installed.groups.get(&id),
            Copies::Session(id) => installed.sessions.get(&id),
        });
        let is_flood = members.is_some_and(|group| group.replicas.len() > MAX_EXPLICIT_REPLICAS);
        let exists = |(port, _): &&(u32, u32)| match is_flood {
            true => self.ports.get(*port as usize).is_some_and(Option::is_some),
            false => u16::try_from(*port).is_ok(),
        };
        replicas.clear();
        replicas.extend(members.into_iter().flat_map(|group| &group.replicas).filter(exists));
        for (port, instance) in &replicas {
            let mut copy = self.spare.pop().unwrap_or_default();
            if let Some(installed) = &self.installed {
                installed.pipeline.replica(&original, *instance, &mut copy);
            }
            self.enqueue(Port(*port as u16), copy);
        }
        match replicas.len().checked_sub(1) {
            Some(added) => self.counts.copies += added as u64,
            None => self.counts.pipeline_drops += 1,
        }
        self.spare.push(original);
        self.replicas = replicas;
    }
}
