//! Defaults and bounds that the sections `uet`, `roce-sr`, `swift` and `hpcc` share.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::Path;

use crate::selective::Config;

pub(super) const HOUR: Duration = Duration::from_secs(3_600);
/// The most for a window or a short message.
const LARGEST: u64 = 1 << 29;

/// That many BDPs, and at least two packets.
pub(super) fn bdps(path: &Path, count: f64) -> ByteSize {
    ByteSize(((path.bdp() as f64 * count) as u64).max(path.packets(2)).min(LARGEST))
}

/// That many RTTs.
pub(super) fn rtts(path: &Path, count: f64) -> Span {
    Span(path.rtt.mul_f64(count).clamp(Duration::from_nanos(1), HOUR))
}

pub(super) fn check_size(key: &'static str, size: ByteSize) -> Result<(), SettingError> {
    within(key, size, ByteSize(1)..=ByteSize(LARGEST)).map(drop)
}

pub(super) fn check_delay(key: &'static str, delay: Span) -> Result<(), SettingError> {
    within(key, delay, Span(Duration::from_nanos(1))..=Span(HOUR)).map(drop)
}

pub(super) fn check_connections(key: &'static str, connections: usize) -> Result<(), SettingError> {
    within(key, connections, 1..=Config::MAX_CONNECTIONS).map(drop)
}

pub(super) fn check_paths(paths: u16) -> Result<(), SettingError> {
    if within("paths", paths, 1..=256)?.is_power_of_two() {
        return Ok(());
    }
    Err(SettingError::at("paths", format!("it must be a power of two, not {paths}")))
}

/// An RTO under the RTT would take every packet for lost.
pub(super) fn check_timeout(timeout: Option<Span>, path: &Path) -> Result<(), SettingError> {
    timeout.map_or(Ok(()), |timeout| within("timeout", timeout, rtts(path, 1.0)..=Span(HOUR)).map(drop))
}
