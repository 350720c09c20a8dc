//! Swift, and the `swift` section of an experiment.

use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::{Path, Settings, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::{self, HOUR};
use super::roce_settings::usual_rto;
use crate::controls::{Swift, SwiftParameters};
use crate::selective::{Config, Selective};

/// Swift: a window that follows the delay, on one path at a time. It needs nothing of the switches.
pub fn swift(settings: &SwiftSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let config = Config::new(path, settings.connections, settings.warm, settings.timeout.0);
    let packet = config.packet() as f64;
    let packets_in = |time: Duration| (path.link.bytes_in(time) as f64 / packet).ceil() + 1.0;
    let control = Swift::new(SwiftParameters {
        rtt: path.rtt,
        base_target: settings.target_delay.0,
        range: settings.scaling_range.0,
        packet,
        first_cwnd: packets_in(path.rtt),
        // A larger window could only queue beyond the target.
        max_cwnd: packets_in(settings.target_delay.0),
        changes_path: settings.plb,
    });
    Ok(Box::new(Selective { config, control }))
}

/// The settings of `swift`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SwiftSettings {
    /// The RTT above which a large window shrinks.
    pub target_delay: Span,
    /// How much higher the target is for a window of a tenth of a packet.
    pub scaling_range: Span,
    /// Protective load balancing: whether five congested RTTs in a row, or a timeout, move a connection to another path.
    pub plb: bool,
    /// The retransmission timeout (RTO).
    pub timeout: Span,
    /// The most connections from one host to another. A message takes the one with least to do.
    pub connections: usize,
    /// Whether a connection keeps its window from one message to the next. If not, it starts anew after being idle.
    pub warm: bool,
}

impl Settings for SwiftSettings {
    const SECTION: &'static str = "swift";

    fn defaults(path: &Path) -> Self {
        Self {
            target_delay: limits::rtts(path, 1.5),
            scaling_range: limits::rtts(path, 2.0),
            plb: true,
            timeout: usual_rto(path, false),
            connections: 16,
            warm: true,
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("target_delay", self.target_delay, limits::rtts(path, 1.0)..=Span(HOUR))?;
        within("scaling_range", self.scaling_range, Span(Duration::ZERO)..=Span(HOUR))?;
        limits::check_timeout(Some(self.timeout), path)?;
        limits::check_connections("connections", self.connections)
    }
}
