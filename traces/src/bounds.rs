//! The hosts and the time that a trace must fit into.

use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_workload::Site;

use crate::graph::HOUR;

/// What a reader must know of the experiment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// How many hosts the entry has.
    pub hosts: u32,
    /// Divides the trace's times.
    pub speed: f64,
    /// What starts at this time or later is left out.
    pub horizon: Option<Duration>,
}

impl Bounds {
    /// Fills in the default of `speed`.
    pub(crate) fn new(site: &Site, speed: &mut Option<f64>) -> Result<Self, SettingError> {
        let speed = within("speed", *speed.get_or_insert(1.0), 0.001..=1e9)?;
        Ok(Self { hosts: site.hosts(), speed, horizon: site.duration })
    }

    pub(crate) fn rank(self, rank: u64) -> Result<u32, String> {
        let hosts = self.hosts;
        let unknown =
            || format!("there is no host for rank {rank}: this entry has {hosts} hosts, and ranks count from 0");
        u32::try_from(rank).ok().filter(|rank| *rank < hosts).ok_or_else(unknown)
    }

    /// Whether a time of the trace, in seconds, is past the horizon.
    pub(crate) fn excludes(self, seconds: f64) -> bool {
        self.horizon.is_some_and(|horizon| (seconds / self.speed * 1e9).round() >= horizon.as_nanos() as f64)
    }

    /// A time of the trace, in seconds, as the run has it.
    pub(crate) fn time(self, seconds: f64) -> Result<Duration, String> {
        let time = Duration::from_nanos((seconds / self.speed * 1e9).round() as u64);
        let too_long = || format!("{seconds:.0} s is past the limit of an hour: check the unit, or raise `speed`");
        if time < HOUR { Ok(time) } else { Err(too_long()) }
    }
}
