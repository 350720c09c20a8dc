//! Ultra Ethernet's transport (UET), as in the UEC's htsim of August 2025, and the `uet` section of an experiment.

use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_base::{ByteSize, Level};
use homafab_transport::{Marking, Path, Settings, Transport, Trimming};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::{self, HOUR};
use crate::controls::{Nscc, NsccParameters, Rccc};
use crate::selective::{Balancing, Config, Credit, KEPT_BY_TRIMMING, Selective, Spraying, link_bytes};

/// UET with NSCC, the sender's window.
pub fn uet(settings: &UetSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(settings.with_nscc(path)))
}

/// The same, with short messages on connections of their own in a higher class.
pub fn uet_prio(settings: &UetSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut transport = settings.with_nscc(path);
    transport.config.needs.short_class = Some(settings.short_bytes);
    Ok(Box::new(transport))
}

/// UET with RCCC, the receiver's credit.
pub fn uet_rccc(settings: &UetSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let (mut config, window) = (settings.config(path), limits::bdps(path, settings.window).0);
    config.credit = Some(Credit { window, oversubscription: settings.oversubscription });
    // The receiver knows the load of its own link, so marks need only tell it of the core's.
    if let Some(marking) = &mut config.needs.marking {
        marking.spares_last_hop = true;
    }
    Ok(Box::new(Selective { config, control: Rccc::new(window, config.packet()) }))
}

/// The settings of Ultra Ethernet: `uet`, `uet-prio` and `uet-rccc`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UetSettings {
    /// How each packet's path is chosen.
    pub balancing: Balancing,
    /// How many entropy values a connection has: a power of two, up to 256. With 1 it keeps to one ECMP path.
    pub paths: u16,
    /// MRC's rule: a lost packet retires its entropy value, until a probe with that value is answered.
    pub mrc: bool,
    /// Whether the switches trim packets. Stock switches never do.
    pub trim: bool,
    /// The queue from which they trim, at a port as fast as a host's link.
    pub trim_threshold: ByteSize,
    /// The queue from which they mark every packet. The chance rises from 0 at a quarter of it.
    pub ecn_threshold: ByteSize,
    /// NSCC's target for the queueing delay. Its default depends on `trim`.
    pub target_delay: Option<Span>,
    /// The largest and the first window, in BDPs. Under RCCC it is the most credit that a sender holds.
    pub window: f64,
    /// What RCCC takes the core's to be. Above 1, marks and trims there slow its credit, down to 0.9 over this.
    pub oversubscription: f64,
    /// The retransmission timeout (RTO). Its default depends on `trim`.
    pub timeout: Option<Span>,
    /// The most connections from one host to another in each class. A message takes the one with least to do.
    pub connections: usize,
    /// Whether a connection keeps its window from one message to the next. If not, it starts anew after being idle.
    pub warm: bool,
    /// The longest message that `uet-prio` puts in a higher class.
    pub short_bytes: ByteSize,
}

impl UetSettings {
    fn trims(&self, path: &Path) -> bool {
        self.trim && !path.is_stock
    }

    fn target(&self, path: &Path) -> Span {
        self.target_delay.unwrap_or(limits::rtts(path, if self.trims(path) { 0.75 } else { 1.0 }))
    }

    /// 15 us, and the time that the longest queues take: six that are trimmed, or two whole buffers.
    fn rto(&self, path: &Path) -> Span {
        let queued = if self.trims(path) { 6 * self.trim_threshold.0 } else { 2 * path.buffer.0 };
        // A live host may wake milliseconds late.
        let margin = Duration::from_micros(if path.is_live { 5_000 } else { 15 });
        self.timeout.unwrap_or(Span((margin + path.link.time_for(queued)).max(2 * path.rtt).min(HOUR)))
    }

    fn config(&self, path: &Path) -> Config {
        let mut config = Config::new(path, self.connections, self.warm, self.rto(path).0);
        config.spraying = Spraying { balancing: self.balancing, paths: self.paths, retires: self.mrc };
        config.coalesce_acks(16_384);
        let mut marking = Marking::step(self.ecn_threshold);
        marking.ramp = Some((ByteSize(self.ecn_threshold.0 / 4), 1.0));
        marking.on_dequeue = true;
        config.needs.marking = Some(marking);
        if self.trims(path) {
            config.needs.dscp_trimming = Some(Trimming::new(self.trim_threshold, Level::LOWEST, KEPT_BY_TRIMMING));
            config.reordering = None;
        } else {
            config.reordering = Some(path.rtt + self.target(path).0);
        }
        config
    }

    fn with_nscc(&self, path: &Path) -> Selective<Nscc> {
        let config = self.config(path);
        let control = Nscc::new(NsccParameters {
            rtt: path.rtt,
            target: self.target(path).0,
            negligible: if path.is_live { path.rtt / 12 } else { Duration::from_micros(1) },
            bytes_per_second: path.link.bps() as f64 / 8.0,
            packet: config.packet() as f64,
            window: self.window,
        });
        Selective { config, control }
    }
}

impl Settings for UetSettings {
    const SECTION: &'static str = "uet";

    fn defaults(path: &Path) -> Self {
        // Both thresholds are whole packets: one BDP, and 0.8 of that.
        let packet = link_bytes(path.mtu);
        let packets = path.bdp().div_ceil(packet).max(5);
        Self {
            balancing: Balancing::Mixed,
            paths: 64,
            mrc: false,
            trim: true,
            trim_threshold: ByteSize((packets * packet).min(path.buffer.0 * 3 / 4)),
            ecn_threshold: path.ecn_threshold_or((packets * 4).div_ceil(5) * packet),
            target_delay: None,
            window: 1.5,
            oversubscription: path.oversubscription,
            timeout: None,
            connections: 16,
            warm: false,
            short_bytes: limits::bdps(path, 1.0),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        limits::check_paths(self.paths)?;
        within("trim_threshold", self.trim_threshold, ByteSize(1)..=path.buffer)?;
        within("ecn_threshold", self.ecn_threshold, ByteSize(1)..=path.buffer)?;
        limits::check_delay("target_delay", self.target(path))?;
        within("window", self.window, 0.1..=100.0)?;
        within("oversubscription", self.oversubscription, 1.0..=path.oversubscription.max(1_000.0))?;
        limits::check_timeout(self.timeout, path)?;
        limits::check_connections("connections", self.connections)?;
        limits::check_size("short_bytes", self.short_bytes)?;
        (self.target_delay, self.timeout) = (Some(self.target(path)), Some(self.rto(path)));
        Ok(())
    }
}
