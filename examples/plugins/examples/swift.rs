//! A delay-based congestion control, after Swift (Kumar et al., SIGCOMM 2020). Race it with `transports: [swift]`.
//!
//! The window grows while the RTT is under a target, and shrinks in proportion to the excess. In a large incast it
//! falls below one packet, and the sender then paces: one packet every `RTT / cwnd`.

use std::process::ExitCode;
use std::time::Duration;

use homafab_base::Time;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_transport::reliable::{self, Ack, CongestionControl, Loss};
use homafab_transport::{Path, Settings, Transport};

/// The `swift` section of an experiment file.
#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct SwiftSettings {
    /// The RTT above which the window shrinks.
    target_delay: Span,
}

impl Settings for SwiftSettings {
    const SECTION: &'static str = "swift";

    fn defaults(path: &Path) -> Self {
        Self { target_delay: Span(2 * path.rtt) }
    }

    fn complete(&mut self, path: &Path) -> Result<(), SettingError> {
        within("target_delay", self.target_delay, Span(path.rtt)..=Span(1_000 * path.rtt)).map(drop)
    }
}

#[derive(Clone, Copy)]
struct Swift {
    target: Duration,
    cwnd: f64,
    max_cwnd: f64,
    rtt: Duration,
    next_cut: Time,
}

impl Swift {
    /// Cuts at most once in an RTT, and by at most half.
    fn cut(&mut self, now: Time, factor: f64) {
        if now >= self.next_cut {
            self.cwnd = (self.cwnd * factor.max(0.5)).max(0.01);
            self.next_cut = now + self.rtt;
        }
    }
}

impl CongestionControl for Swift {
    fn on_ack(&mut self, now: Time, ack: &Ack) {
        let Some(rtt) = ack.rtt else { return };
        self.rtt = rtt;
        if rtt < self.target {
            // Half a packet more for each RTT.
            self.cwnd = (self.cwnd + 0.5 * ack.segments as f64 / self.cwnd.max(1.0)).min(self.max_cwnd);
        } else {
            self.cut(now, 1.0 - 0.8 * (rtt - self.target).div_duration_f64(rtt));
        }
    }

    fn on_loss(&mut self, now: Time, _: &Loss) {
        self.cut(now, 0.5);
    }

    fn cwnd(&self) -> f64 {
        self.cwnd
    }
}

fn build(settings: &SwiftSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let (target, cwnd) = (settings.target_delay.0, reliable::initial_cwnd(path));
    let swift = Swift { target, cwnd, max_cwnd: 2.0 * cwnd, rtt: path.rtt, next_cut: Time::ZERO };
    Ok(reliable::transport(&reliable::Settings::defaults(path), path, move || swift))
}

fn main() -> ExitCode {
    let mut registry = homafab::Registry::default();
    registry.transport("swift", build);
    homafab::main(registry)
}
