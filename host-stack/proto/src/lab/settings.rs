//! The `homa` section of an experiment.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Config;

const MAX_WINDOW: ByteSize = ByteSize(1 << 30);
const MIN_RTO: Span = Span(Duration::from_micros(1));
const MAX_RTO: Span = Span(Duration::from_secs(3_600));

/// Homa's settings. With `ecn` and `trim` both false, it is plain Homa.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// How much of a message is sent without a grant. By default one BDP, and at least two packets and 3,000 bytes.
    pub unsched_bytes: ByteSize,
    /// How many messages a receiver grants at once, from 1 to 64. By default 8.
    pub overcommit: usize,
    /// How many granted bytes may be on their way to a receiver. By default 10 times the default `unsched_bytes`.
    pub max_incoming: ByteSize,
    /// Whether a receiver keeps a congestion window for each sender, which ECN marks from the core shrink. By default true.
    pub ecn: bool,
    /// Whether switches cut data packets to their headers in place of dropping them. By default true.
    pub trim: bool,
    /// Whether a client with many calls outstanding has servers send less without a grant. By default `ecn` or `trim`.
    pub incast_control: Option<bool>,
    /// The minimum retransmission timeout (RTO). By default twice the link time of the default `max_incoming`.
    pub resend_after: Span,
}

impl homafab_transport::Settings for Settings {
    const SECTION: &'static str = "homa";

    fn defaults(path: &Path) -> Self {
        let config = Config::for_path_and_mtu(path.link, path.rtt, path.mtu as usize);
        Self {
            unsched_bytes: ByteSize(config.unsched_bytes.into()),
            overcommit: config.overcommit,
            max_incoming: ByteSize(config.max_incoming.into()),
            ecn: true,
            trim: true,
            incast_control: None,
            resend_after: Span(config.resend_after).min(MAX_RTO),
        }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("unsched_bytes", self.unsched_bytes, ByteSize(1)..=MAX_WINDOW)?;
        within("overcommit", self.overcommit, 1..=64)?;
        within("max_incoming", self.max_incoming, ByteSize(path.mtu.into())..=MAX_WINDOW)?;
        // On a fast path with no delay, the default itself is below the minimum.
        if self.resend_after != Self::defaults(path).resend_after {
            within("resend_after", self.resend_after, MIN_RTO..=MAX_RTO)?;
        }
        // Turning `ecn` and `trim` off is then enough to ask for plain Homa.
        self.incast_control.get_or_insert(self.ecn || self.trim);
        Ok(())
    }
}

impl Settings {
    /// The engine's configuration, for settings that are complete.
    pub(super) fn config(&self, path: &Path) -> Config {
        let usual = Config::for_path_and_mtu(path.link, path.rtt, path.mtu as usize);
        // Only the experiment's own limits apply: no size is capped, and nothing fails before its timeout.
        let timeout = usual.timeout.max(path.timeout).max(self.resend_after.0);
        Config {
            unsched_bytes: self.unsched_bytes.0 as u32,
            overcommit: self.overcommit,
            max_incoming: self.max_incoming.0 as u32,
            ecn: self.ecn,
            trim: self.trim,
            incast_control: self.incast_control == Some(true),
            resend_after: self.resend_after.0,
            max_message: Config::LONGEST_MESSAGE,
            memory: usize::MAX / 2,
            timeout,
            at_most_once_window: timeout.saturating_mul(2),
            ..usual
        }
    }
}
