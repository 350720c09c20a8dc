//! A transport's settings, and the facts about the network that their defaults follow from.

use std::time::Duration;

use homafab_base::settings::SettingError;
use homafab_base::{BitRate, ByteSize};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The network that a transport is to run on, seen along its longest path.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Path {
    /// The rate of a host's link.
    pub link: BitRate,
    /// The unloaded round-trip time. Live, it includes an allowance for the hosts' and the switch's software.
    pub rtt: Duration,
    /// The longest IP packet, from 576 to 9,216.
    pub mtu: u32,
    /// Whether the experiment gives `topology.mtu`. If not, a model of another network keeps its own packet size.
    pub is_mtu_given: bool,
    /// What the queues of a switch port share.
    pub buffer: ByteSize,
    /// The experiment's `topology.ecn_threshold`, if it gives one. That then holds for every transport.
    pub ecn_threshold: Option<ByteSize>,
    /// How many hosts the network has.
    pub hosts: u32,
    /// How many priority levels are in use, from 1 to 8.
    pub priorities: u8,
    /// The capacity of the hosts' links over that of the thinnest tier of the core, and at least 1.
    pub oversubscription: f64,
    /// Whether some hosts have an IP router between them.
    pub is_routed: bool,
    /// Whether the switches have only what commodity ones do: DSCP queues, ECMP, ECN and PFC. They then do no
    /// spraying, trimming or telemetry, whatever a transport asks for.
    pub is_stock: bool,
    /// The experiment's `controller.spray`. If not, Homa keeps each flow to one path.
    pub sprays_homa: bool,
    /// Whether the experiment has packets lost, duplicated or reordered at random.
    pub has_faults: bool,
    /// Whether packets are real, so that a host may wake late.
    pub is_live: bool,
    /// When a message counts as failed. A transport should not give up sooner.
    pub timeout: Duration,
}

impl Path {
    /// Two simulated hosts on a switch that has eight priorities and buffers of 256 KiB.
    pub fn new(link: BitRate, rtt: Duration) -> Self {
        Self {
            link,
            rtt,
            mtu: 1_500,
            is_mtu_given: false,
            buffer: ByteSize(256 << 10),
            ecn_threshold: None,
            hosts: 2,
            priorities: 8,
            oversubscription: 1.0,
            is_routed: false,
            is_stock: false,
            sprays_homa: true,
            has_faults: false,
            is_live: false,
            timeout: Duration::from_secs(2),
        }
    }

    /// The bandwidth-delay product: `link x rtt`, which is 50 KB at 100 Gbit/s and 4 us.
    pub fn bdp(&self) -> u64 {
        self.link.bytes_in(self.rtt)
    }

    /// The bytes of that many full packets, for defaults that are counted in packets.
    pub fn packets(&self, count: u64) -> u64 {
        count * u64::from(self.mtu)
    }

    /// How far ahead of its link a host should hand packets over, so that a late wake-up leaves no gap on the wire.
    pub fn send_ahead(&self) -> Duration {
        if self.is_live { self.rtt } else { Duration::ZERO }
    }

    /// The ECN threshold for a transport that would like `wanted` bytes: the experiment's own if it gives one, and
    /// otherwise at most half the buffer, so that marks come before drops.
    pub fn ecn_threshold_or(&self, wanted: u64) -> ByteSize {
        self.ecn_threshold.unwrap_or(ByteSize(wanted.min(self.buffer.0 / 2)))
    }
}

/// One section of the experiment file. Several transports may share one.
///
/// The lab lays the file's keys over [`defaults`](Self::defaults), so fields need not be optional. Give the type
/// `#[serde(deny_unknown_fields)]`. Its doc comments become the help in `homafab schema`, and any field can be swept.
pub trait Settings: Serialize + DeserializeOwned + JsonSchema + 'static {
    /// The section's key, such as `tcp`.
    const SECTION: &'static str;

    /// The settings that suit a path. They should be within 1.5x of the transport's best there.
    fn defaults(path: &Path) -> Self;

    /// Checks the values, and fills in any whose default depends on another.
    fn complete(&mut self, _path: &Path) -> Result<(), SettingError> {
        Ok(())
    }
}
