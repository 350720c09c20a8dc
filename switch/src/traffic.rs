//! The traffic manager: each port's queues, their shared buffer and the link clock.

use std::collections::BTreeSet;
use std::time::Duration;

use homafab_base::flow::Throttle;
use homafab_base::{BitRate, ByteSize, Level, Link, LinkClock, Port, PriorityQueues, Time};
use prefetch_index::prefetch_index;

use crate::lossless::{FlowControl, Intake};
use crate::pipeline::{Packet, Queueing};

/// The size of the buffer cell that [`Units::Tofino`] counts depth in.
pub const CELL_BYTES: u64 = 80;

/// A queue may hold this many times the buffer that is still free (Choudhury and Hahne's dynamic
/// thresholds). One busy queue gets 8/9 of the buffer, and leaves room for the others.
const ALPHA: u64 = 8;

/// The largest depth that fits v1model's 19-bit fields.
const MAX_DEPTH: u64 = (1 << 19) - 1;

const CACHE_LINE: usize = 64;

/// The units in which the program sees queue depth and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units {
    /// Packets and microseconds.
    Bmv2,
    /// Cells of [`CELL_BYTES`] and nanoseconds.
    Tofino,
}

impl Units {
    pub(crate) fn time(self, time: Time) -> u64 {
        if self == Self::Bmv2 { time.as_nanos() / 1_000 } else { time.as_nanos() }
    }

    fn depth_of(self, packet: &Packet) -> u64 {
        if self == Self::Bmv2 { 1 } else { packet.stored_length().div_ceil(CELL_BYTES) }
    }
}

/// One port's egress side.
#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// `None` sends every frame at once.
    pub link: Option<Link>,
    /// What the port's eight queues share.
    pub buffer: ByteSize,
}

/// How full one port's buffer is and has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortStats {
    /// The most bytes that it has ever held.
    pub peak_bytes: u64,
    /// The bytes at each level when it was fullest, since the stats were last taken.
    pub recent_peak: [u64; Level::COUNT],
}

/// One buffer for every queue of a switch, with the same dynamic thresholds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    size: u64,
    pub used: u64,
    alpha: f64,
}

impl Pool {
    pub(crate) fn new(size: ByteSize, alpha: f64) -> Self {
        Self { size: size.0, used: 0, alpha }
    }
}

#[derive(Debug)]
struct Queued {
    packet: Box<Packet>,
    at: Time,
    depth: u32,
    /// The port whose intake accounts for it.
    from: Option<Port>,
}

#[derive(Debug)]
// A packet that meets an idle link needs only the fields up to `flow`, so they lie together.
#[repr(C, align(64))]
pub(crate) struct EgressPort {
    clock: Option<LinkClock>,
    buffer: u64,
    used: u64,
    recent_peak_bytes: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Since when, and up to when, `used` has been summed over nanoseconds, and that sum.
    occupancy: (Time, Time, u128),
    /// How many packets are queued.
    waiting: u32,
    port: Port,
    units: Units,
    /// See [`Switch::hand_over_early`](crate::Switch::hand_over_early).
    pub hands_over_early: bool,
    /// Whether such a port will be looked at when its link falls idle.
    is_awaited: bool,
    /// With flow control: what the port asks of its neighbour, and what that asks of it.
    pub flow: Option<Box<(Intake, Throttle)>>,
    /// The packet on the wire, and when its last bit leaves. It has left the buffer.
    sending: Option<(Box<Packet>, Time)>,
    bytes: [u64; Level::COUNT],
    depths: [u64; Level::COUNT],
    queues: PriorityQueues<Queued>,
    stats: PortStats,
    pub buffer_drops: u64,
    /// Packets that a higher level has interrupted, if it may, with the time that each still needs.
    interrupted: Option<Vec<(Box<Packet>, Duration)>>,
    rate: Option<BitRate>,
    /// When flow control is next to be looked at.
    review: Option<Time>,
}

impl EgressPort {
    pub(crate) fn new(port: Port, config: PortConfig, units: Units) -> Self {
        Self {
            port,
            units,
            buffer: config.buffer.0,
            clock: config.link.map(LinkClock::new),
            queues: PriorityQueues::default(),
            bytes: [0; Level::COUNT],
            depths: [0; Level::COUNT],
            used: 0,
            waiting: 0,
            recent_peak_bytes: 0,
            sent_bytes: 0,
            received_bytes: 0,
            buffer_drops: 0,
            occupancy: Default::default(),
            stats: PortStats::default(),
            sending: None,
            interrupted: None,
            rate: config.link.map(|link| link.rate),
            flow: None,
            review: None,
            hands_over_early: false,
            is_awaited: false,
        }
    }

    pub(crate) fn set_flow_control(&mut self, control: FlowControl, throttle: Throttle, preempts: bool) {
        self.flow = self.rate.map(|rate| Box::new((Intake::new(self.port, rate, control), throttle)));
        self.interrupted = preempts.then(Vec::new);
    }

    pub(crate) fn rate(&self) -> Option<BitRate> {
        self.rate
    }

    /// Changes the rate of a port that has a link.
    pub(crate) fn set_rate(&mut self, rate: BitRate) {
        if let Some(clock) = &mut self.clock {
            clock.set_rate(rate);
            self.rate = Some(rate);
        }
    }

    /// Whether a packet's queue may grow by it, and the backlog at which PFC pauses a sender. Nothing is pushed out.
    #[inline]
    pub(crate) fn room_for(&self, packet: &Packet, pool: Option<Pool>) -> (bool, u64) {
        let (length, level) = (packet.stored_length(), packet.level.index());
        if let Some(Pool { size, used, alpha }) = pool {
            let free = size.saturating_sub(used);
            let limit = (alpha * free as f64) as u64;
            return (length <= free && self.bytes[level] < limit.max(1), limit);
        }
        let free = self.buffer.saturating_sub(self.used);
        let limit = free.saturating_mul(ALPHA);
        (length <= free && (self.used < limit || self.bytes[level] < limit), free)
    }

    /// The ports with flow control by which its queued packets came in.
    pub(crate) fn origins(&self) -> Vec<Port> {
        let origins = Level::all().flat_map(|level| self.queues.at(level)).filter_map(|queued| queued.from);
        Vec::from_iter(origins.collect::<BTreeSet<_>>())
    }

    #[inline]
    pub(crate) fn enqueue(&mut self, now: Time, packet: Box<Packet>, from: Option<Port>) {
        let (length, level) = (packet.stored_length(), packet.level);
        self.integrate(now);
        let depth = self.depth(level);
        self.depths[level.index()] += self.units.depth_of(&packet);
        self.bytes[level.index()] += length;
        self.used += length;
        self.waiting += 1;
        if self.used > self.recent_peak_bytes {
            self.note_peak(self.used, self.bytes);
        }
        self.queues.push(level, Queued { packet, at: now, depth, from });
    }

    fn note_peak(&mut self, used: u64, by_level: [u64; Level::COUNT]) {
        self.recent_peak_bytes = used;
        self.stats = PortStats { peak_bytes: self.stats.peak_bytes.max(used), recent_peak: by_level };
    }

    /// Whether the last frame that was handed over early has left.
    pub(crate) fn is_idle(&self, now: Time) -> bool {
        self.clock.as_ref().is_none_or(|clock| clock.idle_at() <= now)
    }

    /// If nothing is ahead of a packet, accounts for it as for an enqueue and a dequeue in one instant.
    #[inline]
    pub(crate) fn pass_through(&mut self, now: Time, packet: &Packet) -> Option<Queueing> {
        if !(self.hands_over_early && self.waiting == 0 && self.is_idle(now)) {
            return None;
        }
        let (length, at) = (packet.stored_length(), self.units.time(now));
        if length > self.recent_peak_bytes {
            self.note_peak(length, std::array::from_fn(|level| if level == packet.level.index() { length } else { 0 }));
        }
        Some(Queueing { port: self.port, enqueued_at: at, enqueue_depth: 0, dequeued_at: at, dequeue_depth: 0 })
    }

    /// When the link falls idle, if a packet waits for that and nobody has been told yet.
    pub(crate) fn await_idle(&mut self, now: Time) -> Option<Time> {
        if self.waiting == 0 || std::mem::replace(&mut self.is_awaited, true) {
            return None;
        }
        Some(self.clock.as_ref().map_or(now, LinkClock::idle_at))
    }

    /// The highest level that has a packet and may send.
    #[inline]
    pub(crate) fn next_level(&self, now: Time) -> Option<Level> {
        self.queues
            .levels()
            .find(|level| self.flow.as_ref().is_none_or(|flow| flow.1.open_at(*level).is_some_and(|open| open <= now)))
    }

    /// Whether the wire is free, or has been freed for a higher level.
    pub(crate) fn make_way(&mut self, now: Time) -> bool {
        let waiting = self.interrupted.as_ref().and_then(|_| self.next_level(now));
        if let (Some(interrupted), Some(clock)) = (&mut self.interrupted, &mut self.clock) {
            let lower = self.sending.take_if(|(packet, done)| Some(packet.level) < waiting && *done > now);
            interrupted.extend(lower.map(|(packet, _)| (packet, clock.interrupt(now))));
        }
        self.sending.is_none()
    }

    /// Goes on with an interrupted packet, unless a higher level waits. Returns when it will have left.
    pub(crate) fn resume(&mut self, waiting: Option<Level>) -> Option<Time> {
        let (packet, rest) = self.interrupted.as_mut()?.pop_if(|(packet, _)| Some(packet.level) >= waiting)?;
        Some(self.sending.insert((packet, self.clock.as_mut()?.resume(rest))).1)
    }

    /// Takes the packet whose last bit has left by `now`.
    pub(crate) fn finish(&mut self, now: Time) -> Option<Box<Packet>> {
        self.is_awaited = false;
        self.sending.take_if(|(_, done)| *done <= now).map(|(packet, _)| packet)
    }

    /// Renews pauses. Returns when flow control next needs a look, unless one is planned by then.
    pub(crate) fn review(&mut self, now: Time) -> Option<Time> {
        let (intake, throttle) = &mut **self.flow.as_mut()?;
        let openings = self.queues.levels().filter_map(|level| throttle.open_at(level)).filter(|open| *open > now);
        let due = openings.chain(intake.renew(now)).min()?;
        self.review.is_none_or(|planned| planned <= now || due < planned).then(|| *self.review.insert(due))
    }

    /// Takes a level's oldest packet, with the port whose intake accounts for it.
    #[inline]
    pub(crate) fn dequeue(&mut self, now: Time, level: Level) -> Option<(Box<Packet>, Queueing, Option<Port>)> {
        let Queued { packet, at, depth, from } = self.queues.pop_at(level)?;
        self.integrate(now);
        self.depths[level.index()] -= self.units.depth_of(&packet);
        self.bytes[level.index()] -= packet.stored_length();
        self.used -= packet.stored_length();
        self.waiting -= 1;
        self.prefetch(level);
        let queueing = Queueing {
            port: self.port,
            enqueued_at: self.units.time(at),
            enqueue_depth: depth,
            dequeued_at: self.units.time(now),
            dequeue_depth: self.depth(level),
        };
        Some((packet, queueing, from))
    }

    /// Packets that have waited are out of the cache. This asks for the next one's frame, and for the packet behind it.
    #[inline]
    fn prefetch(&self, level: Level) {
        let queue = self.queues.at(level);
        if let Some(next) = queue.front() {
            prefetch_index(&next.packet.frame, 0);
            prefetch_index(&next.packet.frame, CACHE_LINE);
        }
        if let Some(behind) = queue.get(1) {
            prefetch_index(std::slice::from_ref(&*behind.packet), 0);
            prefetch_index(std::slice::from_ref(&behind.packet.level), 0);
        }
    }

    /// Puts a packet on the wire, and returns when its last bit leaves.
    pub(crate) fn send(&mut self, now: Time, packet: Box<Packet>) -> Time {
        let done = self.occupy_link(now, &packet);
        self.sending = Some((packet, done));
        done
    }

    /// The same for a packet that the port does not keep meanwhile.
    #[inline]
    pub(crate) fn occupy_link(&mut self, now: Time, packet: &Packet) -> Time {
        self.sent_bytes += packet.wire_length() as u64;
        self.clock.as_mut().map_or(now, |clock| clock.send(now, packet.wire_length()))
    }

    /// The most that the buffer has held since the stats were last taken.
    pub(crate) fn peak_bytes(&self) -> u64 {
        self.stats.peak_bytes
    }

    pub(crate) fn recent_peak_bytes(&self) -> u64 {
        self.recent_peak_bytes
    }

    pub(crate) fn take_stats(&mut self) -> PortStats {
        self.recent_peak_bytes = self.used;
        let stats = self.stats;
        self.stats.recent_peak = self.bytes;
        stats
    }

    pub(crate) fn take_mean_bytes(&mut self, now: Time) -> f64 {
        self.integrate(now);
        let (since, _, sum) = std::mem::replace(&mut self.occupancy, (now, now, 0));
        sum as f64 / (now - since).as_nanos().max(1) as f64
    }

    fn integrate(&mut self, now: Time) {
        let (_, last, sum) = &mut self.occupancy;
        *sum += u128::from(self.used) * u128::from(now.as_nanos().saturating_sub(last.as_nanos()));
        *last = now;
    }

    fn depth(&self, level: Level) -> u32 {
        self.depths[level.index()].min(MAX_DEPTH) as u32
    }
}
