//! The `roce` section of an experiment.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::{Marking, Path, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::{self, HOUR};
use crate::roce::{Dcqcn, Preset};

/// About the least that an adapter can be set to: 2 x 4.096 us.
const SHORTEST_RTO: Duration = Duration::from_micros(8);

/// IPv4, UDP, the BTH and the ICRC.
pub(super) const HEADERS: u32 = 44;
/// The largest payload of a packet in RoCE and InfiniBand.
pub(super) const LARGEST_PAYLOAD: u32 = 4_096;

/// The largest of the sizes 256, 512, 1,024 and so on up to `largest`, that fits in `room`.
pub(super) fn payload_within(room: u32, largest: u32) -> u32 {
    1 << room.clamp(256, largest).ilog2()
}

/// An RTO that is as short as cannot be mistaken for queueing.
pub(super) fn usual_rto(path: &Path, has_pfc: bool) -> Span {
    // Under PFC every port's headroom may be in the queue too.
    let queueing = path.link.time_for(path.buffer.0) + path.rtt * if has_pfc { path.hosts } else { 1 };
    Span((queueing * if has_pfc { 16 } else { 2 }).clamp(SHORTEST_RTO, HOUR))
}

/// Which parameters DCQCN has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DcqcnSetting {
    /// The paper's, except that under PFC `roce-prio`, `roce-sr` and `roce-sr-prio` have none.
    Auto,
    /// The defaults of NVIDIA's ConnectX.
    ConnectX,
    /// Those of the DCQCN paper.
    Paper,
    /// No congestion control.
    Off,
}

impl DcqcnSetting {
    /// DCQCN's parameters if it is on, and its marking with this Kmax.
    pub(super) fn parameters(self, path: &Path, kmax: ByteSize) -> (Dcqcn, Marking) {
        let preset = if self == Self::ConnectX { Preset::ConnectX } else { Preset::Paper };
        let dcqcn = Dcqcn::scaled(preset, path.link, path.rtt);
        // The ramp keeps its preset's shape.
        let (scale, mut marking) = (kmax.0 as f64 / dcqcn.kmax.0 as f64, Marking::step(kmax));
        marking.ramp = Some((ByteSize((dcqcn.kmin.0 as f64 * scale) as u64), dcqcn.pmax));
        (dcqcn, marking)
    }
}

/// The settings of RoCE, and of the models of InfiniBand and Omni-Path.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RoceSettings {
    /// Whether priority flow control makes the links lossless.
    pub pfc: bool,
    /// The congestion control of `roce` and `roce-prio`.
    pub dcqcn: DcqcnSetting,
    /// The retransmission timeout (RTO), after which a queue pair goes back. Its default depends on `pfc`.
    pub timeout: Option<Span>,
    /// The most queue pairs for one traffic entry between two hosts. A message takes the one with least to do.
    pub queue_pairs: usize,
    /// The queue depth from which switches mark every packet: DCQCN's Kmax. Kmin keeps its preset's share of it.
    pub ecn_threshold: ByteSize,
    /// Whether switches mark by the queue that a packet leaves behind, and not by the one that it joins.
    pub mark_on_dequeue: bool,
    /// The longest message that `roce-prio` and the two models put in a higher class.
    pub short_bytes: ByteSize,
}

impl RoceSettings {
    pub(super) const MAX_QUEUE_PAIRS: usize = 64;

    pub(super) fn rto(&self, path: &Path) -> Span {
        self.timeout.unwrap_or(usual_rto(path, self.pfc))
    }
}

impl Settings for RoceSettings {
    const SECTION: &'static str = "roce";

    fn defaults(path: &Path) -> Self {
        let payload = u64::from(payload_within(path.mtu.saturating_sub(HEADERS), LARGEST_PAYLOAD));
        Self {
            pfc: true,
            dcqcn: DcqcnSetting::Auto,
            timeout: None,
            // Each new queue pair starts at the link's rate, which swamps a path that holds only a few packets.
            queue_pairs: if path.bdp() < 8 * payload { 1 } else { 16 },
            ecn_threshold: path.ecn_threshold_or((8 * path.bdp()).max(path.packets(8))),
            mark_on_dequeue: false,
            short_bytes: limits::bdps(path, 1.0),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        if let Some(timeout) = self.timeout {
            within("timeout", timeout, Span(SHORTEST_RTO)..=Span(HOUR))?;
        }
        self.timeout = Some(self.rto(path));
        within("queue_pairs", self.queue_pairs, 1..=Self::MAX_QUEUE_PAIRS)?;
        within("ecn_threshold", self.ecn_threshold, ByteSize(1)..=path.buffer)?;
        within("short_bytes", self.short_bytes, ByteSize(1)..=ByteSize(1 << 30))?;
        Ok(())
    }
}
