//! The `tcp` section of an experiment, and what one host's engine takes from it.

use std::time::Duration;

use homafab_base::frame::IPV4_HEADER;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire;
use crate::Path;

const LONGEST_RTO_MIN: Duration = Duration::from_secs(10);

/// The settings of the transports that run over TCP.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TcpSettings")]
#[non_exhaustive]
pub struct Settings {
    /// The minimum retransmission timeout (RTO). By default the time to drain a full buffer, up to 5ms, and at least
    /// 10 RTTs. Live it is at least 1ms.
    pub rto_min: Span,
    /// The most connections for one traffic entry between two hosts, up to 64. A message takes the one with the fewest
    /// unacknowledged bytes. By default 16.
    pub connections: usize,
    /// Whether CUBIC and BBR ask for ECN. By default true, though Linux's own default is not to.
    pub ecn: bool,
    /// The queue depth from which switches mark a TCP that asks for ECN, other than DCTCP. By default BDP / 2, from two
    /// MTUs to half the buffer.
    pub ecn_threshold: ByteSize,
    /// The same for DCTCP and iWARP: DCTCP's K. By default BDP / 4, within the same bounds.
    pub dctcp_threshold: ByteSize,
    /// The longest message that `tcp-prio` puts in the top queue. By default one BDP, and at least two MTUs.
    pub short_bytes: ByteSize,
}

/// Linux keeps a route's minimum RTO in milliseconds.
fn shortest_rto_min(path: &Path) -> Duration {
    if path.is_live { Duration::from_millis(1) } else { Duration::from_micros(10) }
}

impl crate::Settings for Settings {
    const SECTION: &'static str = "tcp";

    fn defaults(path: &Path) -> Self {
        // An RTO shorter than the time that a full buffer takes to drain would fire on packets that are only queued.
        let drain = path.link.time_for(path.buffer.0).min(Duration::from_millis(5));
        Self {
            rto_min: Span((path.rtt * 10).max(drain).clamp(shortest_rto_min(path), LONGEST_RTO_MIN)),
            connections: 16,
            ecn: true,
            ecn_threshold: path.ecn_threshold_or((path.bdp() / 2).max(path.packets(2))),
            // DCTCP cuts its window gently, and keeps the link full from K = BDP / 7 (Alizadeh et al., SIGCOMM 2010).
            dctcp_threshold: path.ecn_threshold_or((path.bdp() / 4).max(path.packets(2))),
            short_bytes: ByteSize(path.bdp().max(path.packets(2)).min(1 << 30)),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("rto_min", self.rto_min, Span(shortest_rto_min(path))..=Span(LONGEST_RTO_MIN))?;
        within("connections", self.connections, 1..=64)?;
        within("ecn_threshold", self.ecn_threshold, ByteSize(1)..=path.buffer)?;
        within("dctcp_threshold", self.dctcp_threshold, ByteSize(1)..=path.buffer)?;
        within("short_bytes", self.short_bytes, ByteSize(1)..=ByteSize(1 << 30))?;
        Ok(())
    }
}

/// The payload of a full segment: 1,448 bytes with an MTU of 1,500 and IPv4.
pub(super) fn mss(mtu: u32, ip_header: usize) -> u32 {
    mtu.saturating_sub((ip_header + wire::HEADER) as u32).max(1)
}

/// One BDP in segments, and at least 10. It fills the path, as the window of a connection that has been in use would.
pub fn initial_cwnd(path: &Path) -> f64 {
    path.bdp().div_ceil(mss(path.mtu, IPV4_HEADER).into()).clamp(10, 1 << 16) as f64
}

/// The settings of one host's engine.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The rate of the host's link.
    pub link_rate: BitRate,
    /// The RTT that a connection assumes until it has measured one.
    pub initial_rtt: Duration,
    /// The minimum retransmission timeout (RTO).
    pub rto_min: Duration,
    /// The payload of a full segment.
    pub mss: u32,
    /// How far ahead of the link it hands packets over, for a driver that may wake late.
    pub send_ahead: Duration,
}

impl Config {
    /// For IPv4 on this path.
    pub fn new(path: &Path, rto_min: Duration) -> Self {
        Self {
            link_rate: path.link,
            initial_rtt: path.rtt,
            rto_min,
            mss: mss(path.mtu, IPV4_HEADER),
            send_ahead: path.send_ahead(),
        }
    }
}
