//! The `homa-linux` section: Homa as Linux's module runs it, with the windows that its authors deploy.
//!
//! The figures are the module's defaults at commit 9edb958, and those of its `cloudlab/bin/config`.

use std::time::Duration;

use homafab_base::settings::SettingError;
use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use homafab_transport::{Path, Settings as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::Config;

/// Five ticks of the module's timer.
const RESEND_AFTER: Duration = Duration::from_millis(5);
/// The module grants once for each batch that GRO hands it, which is up to `max_gro_skbs` packets.
const BATCH_PACKETS: u64 = 20;

/// The settings of `homa-linux`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LinuxSettings {
    /// Whether a long message opens with START_MSG and sends nothing without a grant, as after July 2026. By default false.
    pub start_msg: bool,
    /// How much of a message is sent without a grant. By default 30KB up to 10 Gbit/s, and 60KB above.
    pub unsched_bytes: ByteSize,
    /// How many granted bytes may be on their way. By default 400KB up to 10 Gbit/s, 480KB up to 25, and 1600KB above.
    pub max_incoming: ByteSize,
    /// The retransmission timeout (RTO). By default 5ms, or twice the link time of `max_incoming` if that is longer.
    pub resend_after: Span,
}

impl homafab_transport::Settings for LinuxSettings {
    const SECTION: &'static str = "homa-linux";

    fn defaults(path: &Path) -> Self {
        let (unsched_bytes, max_incoming) = match path.link {
            rate if rate <= BitRate::from_mbps(10_000) => (30_000, 400_000),
            rate if rate <= BitRate::from_mbps(25_000) => (60_000, 480_000),
            _ => (60_000, 1_600_000),
        };
        Self {
            start_msg: false,
            unsched_bytes: ByteSize(unsched_bytes),
            max_incoming: ByteSize(max_incoming),
            resend_after: Span(RESEND_AFTER.max(path.link.time_for(2 * max_incoming))),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        self.config(path).map(drop)
    }
}

impl LinuxSettings {
    pub(super) fn config(&self, path: &Path) -> Result<Config, SettingError> {
        let Self { start_msg, unsched_bytes, max_incoming, resend_after } = *self;
        let mut plain =
            Settings { unsched_bytes, max_incoming, resend_after, ecn: false, trim: false, ..Settings::defaults(path) };
        plain.grant_step = Some(ByteSize(path.packets(BATCH_PACKETS).min(path.bdp() / 8)));
        plain.complete(path)?;
        let send_ahead = Config::for_path(path.link, path.rtt).send_ahead;
        Ok(Config { start_msg, send_ahead, linux_timers: true, ..plain.config(path) })
    }
}
