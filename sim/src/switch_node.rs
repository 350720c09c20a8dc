//! One switch, which takes a phase's frames in an order that does not depend on who delivered them first.

use homafab_base::packet::Frame;
use homafab_base::{Port, Time};
use homafab_switch::{SharedSwitch, Switch};
use homafab_topology::SwitchId;
use prefetch_index::prefetch_index;

use crate::capture::Captured;
use crate::layout::Route;
use crate::measurement::Measurement;
use crate::post::{Arrival, PREFETCH_AHEAD, Post, after, before};

/// The time in which a phase's nodes act: from `start`, up to but not including `end`.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    /// In nanoseconds. An idle probe starts 500 us after the last has ended, so never within the same window. A time
    /// within a window also fits the 22 bits that a sort key has for it.
    pub(crate) const LONGEST: u64 = 100_000;
}

/// What the switches of one partition share.
#[derive(Default)]
pub(crate) struct Sorter {
    arrivals: Vec<Arrival>,
    /// For each that is due, from the top bit down: its time in the window (22 bits), its rank (10), and its index.
    keys: Vec<u64>,
    /// If the run is being captured.
    pub captured: Option<Vec<Captured>>,
}

pub(crate) struct SwitchNode {
    pub id: SwitchId,
    pub switch: SharedSwitch,
    /// By port number.
    pub routes: Box<[Option<Route>]>,
    /// From when the start of the measurement is known.
    pub measurement: Option<Measurement>,
}

impl SwitchNode {
    /// Runs the window with the first `waiting` frames of its inbox. Returns how many were due.
    ///
    /// The others came during this phase. With wires of no delay they may be due too, but would not be here yet if they
    /// had come from another partition.
    pub(crate) fn run(
        &mut self,
        index: usize,
        waiting: usize,
        window: Window,
        post: &mut Post,
        sorter: &mut Sorter,
    ) -> usize {
        let (Sorter { arrivals, keys, captured }, inbox) = (sorter, &mut post.switch_inboxes[index]);
        std::mem::swap(arrivals, inbox);
        let mut earliest_left = None;
        for (place, arrival) in arrivals.iter_mut().enumerate() {
            if arrival.at < window.end && place < waiting {
                let offset = arrival.at.as_nanos() - window.start.as_nanos();
                keys.push(offset << 42 | u64::from(arrival.rank) << 32 | place as u64);
            } else {
                earliest_left = Time::earliest(earliest_left, Some(arrival.at));
                inbox.push(std::mem::take(arrival));
            }
        }
        keys.sort_unstable();

        let (mut switch, due) = (self.switch.lock(), keys.len());
        let mut output = |at: Time, port: Port, frame: Frame| {
            // The switch has no port without a wire.
            let Some(Some(route)) = self.routes.get(usize::from(port.0)) else { return };
            if let Some(captured) = captured.as_mut().filter(|_| route.is_to_host) {
                captured.push(Captured {
                    acted_on: after(at, route.delay),
                    from: (self.id, port),
                    bytes: frame.bytes.clone(),
                });
            }
            post.send(at, route, frame);
        };
        // Runs up to each sample that is due before `end`, and takes it.
        let mut sample_before = |end: Time, switch: &mut Switch, output: &mut _| {
            while let Some(measurement) = self.measurement.as_mut().filter(|it| it.next_sample < end) {
                switch.advance_frames(measurement.next_sample, output);
                measurement.sample(switch);
            }
        };
        let place_of = |key: &u64| *key as u32 as usize;
        for (turn, key) in keys.iter().enumerate() {
            if let Some(later) = keys.get(turn + 2 * PREFETCH_AHEAD) {
                prefetch_index(&*arrivals, place_of(later));
            }
            if let Some(soon) = keys.get(turn + PREFETCH_AHEAD) {
                arrivals[place_of(soon)].prefetch();
            }
            let arrival = &mut arrivals[place_of(key)];
            sample_before(arrival.at, &mut switch, &mut output);
            switch.receive_frame(arrival.at, Port(arrival.port), std::mem::take(&mut arrival.frame), &mut output);
        }
        sample_before(window.end, &mut switch, &mut output);
        switch.advance_frames(before(window.end), &mut output);
        keys.clear();
        arrivals.clear();
        post.switch_timers.wake(index, Time::earliest(earliest_left, switch.deadline()));
        due
    }
}
