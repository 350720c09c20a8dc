//! The `homa` section of an experiment.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Config, PathChoice};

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
    /// How many granted bytes may be on their way to a receiver. By default one BDP plus half the buffer, from 3 to 10 BDPs.
    pub max_incoming: ByteSize,
    /// Whether a receiver keeps a congestion window for each sender, which ECN marks from the core shrink. By default true.
    pub ecn: bool,
    /// Whether switches cut data packets to their headers in place of dropping them. By default true.
    pub trim: bool,
    /// Whether hosts avoid causing an incast, when they call many servers or send to many peers at once. By default `ecn` or `trim`.
    pub incast_control: Option<bool>,
    /// Whether hosts choose each packet's path, and avoid those that are slow or lossy. By default `ecn` or `trim`.
    pub learn_paths: Option<bool>,
    /// Whether losses are repaired after about one RTT, ahead of the RTO. By default `ecn` or `trim`.
    pub fast_repair: Option<bool>,
    /// The least by which a grant goes beyond the last. By default an eighth of a BDP with `ecn` or `trim`, or else a packet.
    pub grant_step: Option<ByteSize>,
    /// The minimum retransmission timeout (RTO). By default the link time of 20 BDPs.
    pub resend_after: Span,
}

impl homafab_transport::Settings for Settings {
    const SECTION: &'static str = "homa";

    fn defaults(path: &Path) -> Self {
        let config = Config::for_path_and_mtu(path.link, path.rtt, path.mtu as usize);
        let bdp = u64::from(config.unsched_bytes);
        Self {
            unsched_bytes: ByteSize(config.unsched_bytes.into()),
            overcommit: config.overcommit,
            // Beyond that, granted packets would queue in the last hop until they are trimmed.
            max_incoming: ByteSize((path.buffer.0 / 2 + bdp).max(3 * bdp).min(config.max_incoming.into())),
            ecn: true,
            trim: true,
            incast_control: None,
            learn_paths: None,
            fast_repair: None,
            grant_step: None,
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
        let is_extended = self.ecn || self.trim;
        for extension in [&mut self.incast_control, &mut self.learn_paths, &mut self.fast_repair] {
            extension.get_or_insert(is_extended);
        }
        let usual_step = ByteSize(if is_extended { path.bdp() / 8 } else { 0 }).min(MAX_WINDOW);
        within("grant_step", *self.grant_step.get_or_insert(usual_step), ByteSize(0)..=MAX_WINDOW)?;
        Ok(())
    }
}

impl Settings {
    /// The engine's configuration, for settings that are complete.
    pub(super) fn config(&self, path: &Path) -> Config {
        let usual = Config::for_path_and_mtu(path.link, path.rtt, path.mtu as usize);
        // Only the experiment's own limits apply: no size is capped, and nothing fails before its timeout.
        let timeout = usual.timeout.max(path.timeout).max(self.resend_after.0);
        let learn_paths = self.learn_paths == Some(true) && path.is_routed && path.sprays_homa;
        Config {
            unsched_bytes: self.unsched_bytes.0 as u32,
            overcommit: self.overcommit,
            max_incoming: self.max_incoming.0 as u32,
            ecn: self.ecn,
            trim: self.trim,
            incast_control: self.incast_control == Some(true),
            // Every host of a race runs the same transport.
            paths: if learn_paths { PathChoice::Always } else { PathChoice::Switches },
            send_ahead: if path.is_live { usual.send_ahead } else { Duration::ZERO },
            as_tcp: learn_paths && path.is_stock,
            fast_repair: self.fast_repair == Some(true),
            grant_step: self.grant_step.unwrap_or_default().0 as u32,
            resend_after: self.resend_after.0,
            max_message: Config::LONGEST_MESSAGE,
            memory: usize::MAX / 2,
            timeout,
            at_most_once_window: timeout.saturating_mul(2),
            ..usual
        }
    }
}
