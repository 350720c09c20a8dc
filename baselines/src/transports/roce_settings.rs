//! The `roce` section of an experiment.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::{Path, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// About the least that an adapter can be set to: 2 x 4.096 us.
const SHORTEST_RTO: Duration = Duration::from_micros(8);
const HOUR: Duration = Duration::from_secs(3_600);

/// IPv4, UDP, the BTH and the ICRC.
pub(super) const HEADERS: u32 = 44;
/// The largest payload of a packet in RoCE and InfiniBand.
pub(super) const LARGEST_PAYLOAD: u32 = 4_096;

/// The largest of the sizes 256, 512, 1,024 and so on up to `largest`, that fits in `room`.
pub(super) fn payload_within(room: u32, largest: u32) -> u32 {
    1 << room.clamp(256, largest).ilog2()
}

/// Which parameters DCQCN has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DcqcnSetting {
    /// The paper's, except that `roce-prio` under PFC has no congestion control.
    Auto,
    /// The defaults of NVIDIA's ConnectX.
    ConnectX,
    /// Those of the DCQCN paper.
    Paper,
    /// No congestion control.
    Off,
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
    /// The longest message that `roce-prio` and the two models put in a higher class.
    pub short_bytes: ByteSize,
}

impl RoceSettings {
    pub(super) const MAX_QUEUE_PAIRS: usize = 64;

    /// The RTO. By default it is as short as cannot be mistaken for queueing.
    pub(super) fn rto(&self, path: &Path) -> Span {
        // Under PFC every port's headroom may be in the queue too.
        let queueing = path.link.time_for(path.buffer.0) + path.rtt * if self.pfc { path.hosts } else { 1 };
        self.timeout.unwrap_or(Span((queueing * if self.pfc { 16 } else { 2 }).clamp(SHORTEST_RTO, HOUR)))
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
            short_bytes: ByteSize(path.bdp().max(path.packets(2)).min(1 << 30)),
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
