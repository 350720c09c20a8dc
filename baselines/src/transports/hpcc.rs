//! HPCC, and the `hpcc` section of an experiment.

use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::{LinkControl, Path, Settings, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits;
use super::roce_settings::usual_rto;
use crate::controls::{Hpcc, HpccParameters};
use crate::selective::{Config, Selective};

/// A record's 16 bits of queue then reach 16 RTTs, and its 24 bits of time 4,096.
const TICKS_PER_RTT: u32 = 4_096;

/// HPCC: a rate that follows the switches' telemetry, on one path under PFC.
pub fn hpcc(settings: &HpccSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut config = Config::new(path, settings.queue_pairs, settings.warm, settings.timeout.0);
    let tick = (path.rtt / TICKS_PER_RTT).max(Duration::from_nanos(1));
    config.needs.telemetry = Some(tick);
    config.needs.link_control = Some(LinkControl::Pause);
    let share = |rate: BitRate| rate.bps() as f64 / path.link.bps() as f64;
    let control = Hpcc::new(HpccParameters {
        link: path.link,
        bdp: limits::bdps(path, 1.0).0 as f64,
        rtt_ticks: path.rtt.div_duration_f64(tick).max(1.0),
        eta: settings.utilisation,
        additive: share(settings.additive),
        min_rate: share(settings.min_rate),
        max_stage: settings.max_stage,
    });
    Ok(Box::new(Selective { config, control }))
}

/// The settings of `hpcc`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HpccSettings {
    /// The share of the busiest link that it aims to use: the paper's eta.
    pub utilisation: f64,
    /// What each queue pair adds to its rate in an RTT, which evens out their shares.
    pub additive: BitRate,
    /// The lowest rate of a queue pair.
    pub min_rate: BitRate,
    /// For how many RTTs a rate under the aim grows only by `additive`, before it is scaled up.
    pub max_stage: u32,
    /// The retransmission timeout (RTO).
    pub timeout: Span,
    /// The most queue pairs from one host to another. A message takes the one with least to do.
    pub queue_pairs: usize,
    /// Whether a queue pair keeps its rate from one message to the next. If not, it starts anew after being idle.
    pub warm: bool,
}

impl Settings for HpccSettings {
    const SECTION: &'static str = "hpcc";

    fn defaults(path: &Path) -> Self {
        Self {
            utilisation: 0.95,
            // The authors' 10 Mbit/s for each 25 Gbit/s, and 1 Gbit/s of 100.
            additive: BitRate::from_bps(path.link.bps() / 2_500),
            min_rate: BitRate::from_bps(path.link.bps() / 100),
            max_stage: 0,
            timeout: usual_rto(path, true),
            queue_pairs: 16,
            warm: false,
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("utilisation", self.utilisation, 0.1..=1.0)?;
        within("additive", self.additive, BitRate::from_bps(1)..=path.link)?;
        within("min_rate", self.min_rate, BitRate::from_bps(1)..=path.link)?;
        within("max_stage", self.max_stage, 0..=100)?;
        limits::check_timeout(Some(self.timeout), path)?;
        limits::check_connections("queue_pairs", self.queue_pairs)
    }
}
