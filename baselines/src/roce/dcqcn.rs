//! DCQCN's rate control ([Zhu et al., SIGCOMM 2015](https://doi.org/10.1145/2785956.2787484), section 3.1), and
//! the variant in NVIDIA's ConnectX-4 and later.

use std::time::Duration;

use homafab_base::{BitRate, ByteSize, Time};

/// The round trip that the published timers suit. On a longer one they are stretched to match.
const USUAL_ROUND_TRIP: Duration = Duration::from_micros(10);
/// The lowest rate, as a share of the link's.
const FLOOR: f64 = 0.001;

/// Whose parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    /// The paper's, for 40 Gbit/s.
    Paper,
    /// The ConnectX defaults, taken for 25 Gbit/s, with the marking that the HPCC paper's simulator gives them.
    ConnectX,
}

/// DCQCN's parameters for one link. Rates are shares of the link's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dcqcn {
    /// The queue from which a switch marks by chance.
    pub kmin: ByteSize,
    /// The queue from which it marks every packet.
    pub kmax: ByteSize,
    /// The chance just below that.
    pub pmax: f64,
    /// The least time between two notifications for one queue pair.
    pub(crate) notify_every: Duration,
    preset: Preset,
    gain: f64,
    alpha_period: Duration,
    increase_period: Duration,
    increase_bytes: u64,
    recovery_stages: u32,
    additive: f64,
    hyper: f64,
}

impl Dcqcn {
    /// A preset, scaled to a link and an unloaded round trip.
    pub fn scaled(preset: Preset, link: BitRate, round_trip: Duration) -> Self {
        let stretch = round_trip.div_duration_f64(USUAL_ROUND_TRIP).max(1.0);
        let micros = |micros: f64| Duration::from_secs_f64(micros * stretch / 1e6);
        let size = |bytes: f64, at_gbps: f64| (bytes * stretch * link.bps() as f64 / (at_gbps * 1e9)) as u64;
        // A threshold must be a few packets, however slow the link.
        let threshold = |bytes, at_gbps, least: u64| ByteSize(size(bytes, at_gbps).max(least));
        match preset {
            Preset::Paper => Self {
                kmin: threshold(5e3, 40.0, 3_000),
                kmax: threshold(200e3, 40.0, 12_000),
                pmax: 0.01,
                notify_every: micros(50.0),
                preset,
                gain: 1.0 / 256.0,
                alpha_period: micros(55.0),
                increase_period: micros(55.0),
                increase_bytes: size(10e6, 40.0).max(1),
                recovery_stages: 5,
                additive: 40.0 / 40e3,
                hyper: 200.0 / 40e3,
            },
            Preset::ConnectX => Self {
                kmin: threshold(100e3, 25.0, 3_000),
                kmax: threshold(400e3, 25.0, 12_000),
                pmax: 0.2,
                notify_every: micros(4.0),
                preset,
                gain: 5.0 / 1024.0,
                alpha_period: micros(1.0),
                increase_period: micros(300.0),
                increase_bytes: u64::MAX,
                recovery_stages: 1,
                additive: 5.0 / 25e3,
                hyper: 50.0 / 25e3,
            },
        }
    }
}

/// One queue pair's rate. Its timers are worked out when it is next looked at.
#[derive(Clone)]
pub(crate) struct Rate {
    current: f64,
    target: f64,
    alpha: f64,
    last_cut: Option<Time>,
    /// How often the timer has expired since then: the paper's T.
    timer_stage: u32,
    /// How often the byte counter has: the paper's BC.
    byte_stage: u32,
    bytes: u64,
}

impl Default for Rate {
    fn default() -> Self {
        Self { current: 1.0, target: 1.0, alpha: 1.0, last_cut: None, timer_stage: 0, byte_stage: 0, bytes: 0 }
    }
}

impl Rate {
    pub(crate) fn cut(&mut self, now: Time, parameters: &Dcqcn) {
        self.catch_up(now, parameters);
        if let Some(last) = self.last_cut {
            let quiet_periods = (now - last).div_duration_f64(parameters.alpha_period).floor();
            let is_periodic = parameters.preset == Preset::ConnectX;
            self.alpha *= (1.0 - parameters.gain).powf((quiet_periods - f64::from(is_periodic)).max(0.0));
        }
        // A ConnectX keeps its target through a burst of cuts.
        if parameters.preset == Preset::Paper || self.timer_stage > 0 || self.byte_stage > 0 {
            self.target = self.current;
        }
        self.current = FLOOR.max(self.current * (1.0 - self.alpha / 2.0));
        self.alpha += parameters.gain * (1.0 - self.alpha);
        self.last_cut = Some(now);
        (self.timer_stage, self.byte_stage, self.bytes) = (0, 0, 0);
    }

    /// Counts a packet, and returns the share of the link to send it at.
    pub(crate) fn send(&mut self, now: Time, length: usize, parameters: &Dcqcn) -> f64 {
        self.catch_up(now, parameters);
        self.bytes += length as u64;
        if self.bytes >= parameters.increase_bytes {
            self.bytes = 0;
            self.increase(parameters);
            self.byte_stage = self.byte_stage.saturating_add(1);
        }
        self.current
    }

    fn catch_up(&mut self, now: Time, parameters: &Dcqcn) {
        let Some(last_cut) = self.last_cut.filter(|_| self.current < 1.0) else { return };
        let due = (now - last_cut).div_duration_f64(parameters.increase_period) as u32;
        while self.timer_stage < due && self.current < 1.0 {
            self.increase(parameters);
            self.timer_stage += 1;
        }
    }

    /// Fast recovery moves the rate halfway to the target. Additive and hyper increase raise the target first.
    fn increase(&mut self, parameters: &Dcqcn) {
        let (stages, timer, bytes) = (parameters.recovery_stages, self.timer_stage, self.byte_stage);
        // A ConnectX has the timer alone, and one additive stage.
        let hyper = match parameters.preset {
            Preset::Paper => timer.min(bytes).saturating_add(1).saturating_sub(stages),
            Preset::ConnectX => u32::from(timer > stages),
        };
        let step = if hyper > 0 { parameters.hyper * f64::from(hyper) } else { parameters.additive };
        self.target = (self.target + if timer.max(bytes) >= stages { step } else { 0.0 }).min(1.0);
        self.current = (self.current + self.target) / 2.0;
        self.current = if self.current > 0.9999 { 1.0 } else { self.current };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cut_halves_the_rate_and_each_period_halves_the_way_back() {
        let (paper, mut rate) =
            (Dcqcn::scaled(Preset::Paper, BitRate::from_mbps(40_000), USUAL_ROUND_TRIP), Rate::default());
        rate.cut(Time::ZERO, &paper);
        let rates = [54, 56, 111, 5_000].map(|micros| rate.send(Time::ZERO + Duration::from_micros(micros), 1, &paper));
        assert_eq!((rates, paper.kmin, paper.kmax), ([0.5, 0.75, 0.875, 1.0], ByteSize(5_000), ByteSize(200_000)));
    }
}
