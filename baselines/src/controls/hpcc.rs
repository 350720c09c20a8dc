//! HPCC ([Li et al., SIGCOMM 2019](https://doi.org/10.1145/3341302.3342085)): the switches report each link's load, and
//! the sender scales its rate so that the busiest link runs at a share eta of its capacity.
//!
//! ```text
//! load of a link = its busy share since the last ACK + its queueing delay / base RTT
//! rate = reference x eta / (smoothed load of the busiest link) + additive step
//! ```
//!
//! Every ACK sets the rate, but the reference follows only once in an RTT, so that one queue is not reacted to twice.
//! The window is `rate x base RTT`. Rates are shares of the link's.

use std::time::Duration;

use homafab_base::{BitRate, Time};
use homafab_transport::telemetry::{self, Record};

use crate::selective::{Acked, Control};

/// A record's clock wraps at 2^24 ticks, so one that seems later than this is in fact the older.
const LONGEST_INTERVAL: u32 = 1 << 23;

#[derive(Clone, Copy, Debug)]
pub(crate) struct HpccParameters {
    pub link: BitRate,
    /// The BDP, and the base RTT in the telemetry's ticks.
    pub bdp: f64,
    pub rtt_ticks: f64,
    pub eta: f64,
    pub additive: f64,
    pub min_rate: f64,
    /// How many RTTs under eta bring only the additive step.
    pub max_stage: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Hpcc {
    parameters: HpccParameters,
    rate: f64,
    reference: f64,
    stage: u32,
    load: f64,
    last_update: Time,
    previous: [u8; telemetry::LENGTH],
}

impl Hpcc {
    pub(crate) fn new(parameters: HpccParameters) -> Self {
        let previous = [0; telemetry::LENGTH];
        Self { parameters, rate: 1.0, reference: 1.0, stage: 0, load: 1.0, last_update: Time::ZERO, previous }
    }

    /// The load of the busiest link, and the ticks over which it was measured.
    fn busiest(&self, records: &[u8; telemetry::LENGTH]) -> Option<(f64, f64)> {
        let of_link = |(record, earlier): (Record, Record)| {
            let ticks = f64::from(Some(record.ticks_since(earlier)).filter(|it| (1..LONGEST_INTERVAL).contains(it))?);
            let queue = f64::from(record.queue().min(earlier.queue()));
            Some((f64::from(record.busy_since(earlier)) / ticks + queue / self.parameters.rtt_ticks, ticks))
        };
        let links = Record::all_in(records).zip(Record::all_in(&self.previous));
        links.filter_map(of_link).max_by(|one, other| one.0.total_cmp(&other.0))
    }
}

impl Control for Hpcc {
    fn admits(&self, in_flight: u64, _: u64) -> bool {
        (in_flight as f64) < self.rate * self.parameters.bdp
    }

    fn on_sent(&mut self, _: Time, bytes: u64) -> Duration {
        if self.rate < 1.0 { self.parameters.link.time_for((bytes as f64 / self.rate) as u64) } else { Duration::ZERO }
    }

    fn on_ack(&mut self, now: Time, ack: &Acked<'_>) {
        let Some((records, rtt)) = ack.records.zip(ack.rtt) else { return };
        let busiest = self.busiest(records);
        self.previous = *records;
        let Some((load, ticks)) = busiest else {
            self.last_update = now;
            return;
        };
        let HpccParameters { rtt_ticks, eta, additive, min_rate, max_stage, .. } = self.parameters;
        self.load += (load - self.load) * (ticks / rtt_ticks).min(1.0);
        let is_scaled = self.load >= eta || self.stage >= max_stage;
        let scale = if is_scaled { eta / self.load.max(f64::EPSILON) } else { 1.0 };
        self.rate = (self.reference * scale + additive).clamp(min_rate, 1.0);
        if now - rtt >= self.last_update {
            (self.reference, self.last_update) = (self.rate, now);
            self.stage = if is_scaled { 0 } else { self.stage + 1 };
        }
    }

    fn restart(&mut self, keeps_state: bool) {
        if keeps_state {
            self.previous = [0; telemetry::LENGTH];
        } else {
            *self = Self::new(self.parameters);
        }
    }
}
