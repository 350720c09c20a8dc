//! Homa as a transport of the lab. It needs the cargo feature `lab`.

mod host;
mod linux;
mod message;
mod settings;

use std::io;

use homafab_base::settings::SettingError;
use homafab_base::{BitRate, ByteSize};
use homafab_transport::{Host, HostContext, Marking, Needs, Path, Settings as _, Transport};
pub use linux::LinuxSettings;
pub use settings::Settings;

use crate::{Config, PathChoice};

struct HomaTransport {
    config: Config,
    needs: Needs,
}

/// The queue depth from which switches mark the packets of a transport that asks for no depth of its own:
/// max(30 KB, 30 KB x `link` / 10 Gbit/s), which is 300 KB at 100 Gbit/s.
pub fn usual_ecn_threshold(link: BitRate) -> ByteSize {
    ByteSize((link.bps() / 333_333).max(30_000))
}

/// Homa with these settings, on this path.
pub fn homa(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut settings = *settings;
    settings.complete(path)?;
    transport(settings.config(path), path)
}

/// Homa as Linux's module runs it.
pub fn homa_linux(settings: &LinuxSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    transport(settings.config(path)?, path)
}

fn transport(config: Config, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    config.validate().map_err(|error| SettingError::new(format!("Homa's {error}")))?;

    // On a slow link, half a BDP is so few packets that any burst would be marked.
    let mut marking = Marking::step(path.ecn_threshold_or((path.bdp() / 2).max(path.packets(16))));
    // Homa queues at the last hop on purpose. Our switch tells its marks from the core's, and a stock one cannot.
    (marking.on_dequeue, marking.spares_last_hop) = (true, path.is_stock);
    let mut needs = Needs::default();
    needs.mtu = path.mtu;
    needs.marking = config.ecn.then_some(marking);
    needs.spraying = true;
    needs.varies_ports = config.paths != PathChoice::Switches;
    // Trimming starts at half of this.
    needs.core_buffer = Some(ByteSize(path.bdp() * 7 / 2));
    needs.trimming = config.trim;
    needs.balances_bytes = config.linux_timers;
    needs.cutoffs_for = Some(config.unsched_bytes);
    Ok(Box::new(HomaTransport { config, needs }))
}

impl Transport for HomaTransport {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let cutoffs = context.cutoffs.unwrap_or(self.config.cutoffs);
        let config = Config { cutoffs, link_rate: context.link_rate(), ..self.config.clone() };
        let host = host::HomaHost::new(context, config).map_err(io::Error::other)?;
        Ok(Box::new(host))
    }
}
