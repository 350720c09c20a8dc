//! A port's account of what came in by it and still waits, and what it tells its neighbour of that.

use std::collections::VecDeque;
use std::time::Duration;

use homafab_base::flow::{LONGEST_PAUSE, credit_frame, pause_frame, pause_time};
use homafab_base::{BitRate, ByteSize, Level, Port, Time};

/// How far below the pause threshold the neighbour is let go on: two full frames.
const HYSTERESIS: u64 = 3_072;

/// How a port keeps its neighbour from overflowing the switch. It covers every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// PFC. A level is paused once it holds as much as is still free in the buffer that it is filling, so each
    /// of n senders to one port is paused at 1/(n + 1) of that port's buffer.
    Pause {
        /// What may still come after a pause, on top of the buffer.
        headroom: ByteSize,
    },
    /// Credits, for a buffer at the way in.
    Credits {
        /// For each level.
        buffer: ByteSize,
    },
}

#[derive(Clone, Copy, Debug)]
struct Pause {
    /// What the level held when it was paused.
    threshold: u64,
    renewal: Time,
}

#[derive(Debug)]
pub(crate) struct Intake {
    control: FlowControl,
    rate: BitRate,
    source: [u8; 6],
    held: [u64; Level::COUNT],
    pauses: [Option<Pause>; Level::COUNT],
    /// The bytes that have left, and how many of them the neighbour knows of.
    freed: [(u64, u64); Level::COUNT],
    /// Since when any level has been paused, and for how long before that.
    paused: (Option<Time>, Duration),
    /// Frames for the neighbour.
    pub signals: VecDeque<Vec<u8>>,
}

impl Intake {
    pub(crate) fn new(port: Port, rate: BitRate, control: FlowControl) -> Self {
        let [high, low] = port.0.to_be_bytes();
        Self {
            control,
            rate,
            source: [2, 2, 0, 0, high, low],
            held: [0; Level::COUNT],
            pauses: [None; Level::COUNT],
            freed: Default::default(),
            paused: Default::default(),
            signals: VecDeque::new(),
        }
    }

    /// Accounts for a frame, unless there is no room for it. `free` is what its egress port's buffer has left.
    pub(crate) fn admit(&mut self, now: Time, level: Level, length: u64, free: u64) -> bool {
        let held = self.held[level.index()] + length;
        match (self.control, self.pauses[level.index()]) {
            (FlowControl::Pause { headroom }, Some(pause)) if held > pause.threshold + headroom.0 => return false,
            (FlowControl::Pause { .. }, None) if held >= free => self.pause(now, level, held),
            (FlowControl::Credits { buffer }, _) if held > buffer.0 => return false,
            _ => {}
        }
        self.held[level.index()] = held;
        true
    }

    pub(crate) fn release(&mut self, now: Time, level: Level, length: u64) {
        self.held[level.index()] -= length;
        let (held, (freed, told)) = (self.held[level.index()], &mut self.freed[level.index()]);
        *freed += length;
        if let FlowControl::Credits { buffer } = self.control
            && *freed - *told >= buffer.0 / 8
        {
            *told = *freed;
            self.signals.push_back(credit_frame(self.source, level, *freed));
        }
        if self.pauses[level.index()].take_if(|pause| held <= pause.threshold.saturating_sub(HYSTERESIS)).is_some() {
            self.signals.push_back(pause_frame(self.source, level, 0));
            if self.pauses.iter().all(Option::is_none) {
                self.paused = (None, self.paused_for(now));
            }
        }
    }

    fn pause(&mut self, now: Time, level: Level, threshold: u64) {
        self.pauses[level.index()] = Some(Pause { threshold, renewal: now + pause_time(self.rate, LONGEST_PAUSE / 2) });
        self.paused.0.get_or_insert(now);
        self.signals.push_back(pause_frame(self.source, level, LONGEST_PAUSE));
    }

    /// Renews the pauses that are half over. Returns when the next will be.
    pub(crate) fn renew(&mut self, now: Time) -> Option<Time> {
        self.paused.0?;
        for level in Level::all() {
            if let Some(pause) = self.pauses[level.index()].filter(|pause| pause.renewal <= now) {
                self.pause(now, level, pause.threshold);
            }
        }
        self.pauses.iter().flatten().map(|pause| pause.renewal).min()
    }

    /// How long the neighbour has been paused in all, at any level.
    pub(crate) fn paused_for(&self, now: Time) -> Duration {
        self.paused.1 + self.paused.0.map_or(Duration::ZERO, |since| now - since)
    }
}
