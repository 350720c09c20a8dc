//! RoCE as today's NICs run it, with selective repeat and packets spread over paths, and the `roce-sr` section.

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::{LinkControl, Path, Settings, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits;
use super::roce_settings::{DcqcnSetting, LARGEST_PAYLOAD, payload_within, usual_rto};
use crate::controls::Paced;
use crate::selective::{Balancing, Config, Selective, Spraying};

/// RoCE with selective repeat and spraying.
pub fn roce_sr(settings: &RoceSrSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(settings.transport(path, None)))
}

/// The same, with short messages on queue pairs of their own in a higher class.
pub fn roce_sr_prio(settings: &RoceSrSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(settings.transport(path, Some(settings.short_bytes))))
}

/// The settings of `roce-sr` and `roce-sr-prio`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RoceSrSettings {
    /// Whether priority flow control makes the links lossless.
    pub pfc: bool,
    /// The congestion control. `auto` is `off` under PFC, and otherwise `paper`.
    pub dcqcn: DcqcnSetting,
    /// The queue depth from which switches mark every packet: DCQCN's Kmax. Marks also steer `balancing`.
    pub ecn_threshold: ByteSize,
    /// How each packet's path is chosen.
    pub balancing: Balancing,
    /// How many source ports a queue pair sprays over: a power of two, up to 256.
    pub paths: u16,
    /// The most that a queue pair has in flight, in BDPs.
    pub window: f64,
    /// The retransmission timeout (RTO). Its default depends on `pfc`.
    pub timeout: Option<Span>,
    /// The most queue pairs from one host to another in each class. A message takes the one with least to do.
    pub queue_pairs: usize,
    /// Whether a queue pair keeps its rate from one message to the next. If not, it starts anew after being idle.
    pub warm: bool,
    /// The longest message that `roce-sr-prio` puts in a higher class.
    pub short_bytes: ByteSize,
}

impl RoceSrSettings {
    fn rto(&self, path: &Path) -> Span {
        self.timeout.unwrap_or(usual_rto(path, self.pfc))
    }

    fn transport(&self, path: &Path, short_class: Option<ByteSize>) -> Selective<Paced> {
        let mut config = Config::new(path, self.queue_pairs, self.warm, self.rto(path).0);
        config.needs.mtu = payload_within(path.mtu - Config::HEADERS, LARGEST_PAYLOAD) + Config::HEADERS;
        config.needs.link_control = self.pfc.then_some(LinkControl::Pause);
        config.needs.short_class = short_class;
        config.spraying = Spraying { balancing: self.balancing, paths: self.paths, retires: false };
        config.coalesce_acks(4 * config.packet());
        // Paths differ in their queues, and under PFC a packet that is late is seldom lost.
        config.reordering = Some(path.rtt * if self.pfc { 16 } else { 2 });
        let (dcqcn, mut marking) = self.dcqcn.parameters(path, self.ecn_threshold);
        marking.on_dequeue = true;
        // Under PFC the window bounds the queues, and bulk messages are faster without DCQCN.
        let is_off = self.dcqcn == DcqcnSetting::Off || (self.dcqcn == DcqcnSetting::Auto && self.pfc);
        config.needs.marking = (!is_off || self.balancing != Balancing::Oblivious).then_some(marking);
        let control = Paced::new(path.link, limits::bdps(path, self.window).0, (!is_off).then_some(dcqcn));
        Selective { config, control }
    }
}

impl Settings for RoceSrSettings {
    const SECTION: &'static str = "roce-sr";

    fn defaults(path: &Path) -> Self {
        Self {
            pfc: true,
            dcqcn: DcqcnSetting::Auto,
            ecn_threshold: path.ecn_threshold_or((2 * path.bdp()).max(path.packets(8))),
            balancing: Balancing::Mixed,
            paths: 256,
            window: 1.5,
            timeout: None,
            queue_pairs: 16,
            warm: true,
            short_bytes: limits::bdps(path, 1.0),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("ecn_threshold", self.ecn_threshold, ByteSize(1)..=path.buffer)?;
        limits::check_paths(self.paths)?;
        within("window", self.window, 0.1..=100.0)?;
        limits::check_timeout(self.timeout, path)?;
        limits::check_connections("queue_pairs", self.queue_pairs)?;
        limits::check_size("short_bytes", self.short_bytes)?;
        self.timeout = Some(self.rto(path));
        Ok(())
    }
}
