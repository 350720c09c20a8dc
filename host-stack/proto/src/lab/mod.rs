//! Homa as a transport of the lab. It needs the cargo feature `lab`.

mod host;
mod message;
mod settings;

use std::io;

use homafab_base::settings::SettingError;
use homafab_base::{BitRate, ByteSize};
use homafab_transport::{Host, HostContext, Marking, Needs, Path, Settings as _, Transport};
pub use settings::Settings;

use crate::Config;

struct HomaTransport {
    config: Config,
    needs: Needs,
}

/// The queue depth from which switches mark Homa's packets, unless the experiment sets one:
/// max(30 KB, 30 KB x `link` / 10 Gbit/s), which is 300 KB at 100 Gbit/s.
pub fn usual_ecn_threshold(link: BitRate) -> ByteSize {
    ByteSize((link.bps() / 333_333).max(30_000))
}

/// Homa with these settings, on this path.
pub fn homa(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut settings = *settings;
    settings.complete(path)?;
    let config = settings.config(path);
    config.validate().map_err(|error| SettingError::new(format!("Homa's {error}")))?;

    // On a slow link with jumbo frames, the usual threshold is so few packets that any burst would be marked.
    let threshold = path.ecn_threshold_or(usual_ecn_threshold(path.link).0.max(path.packets(8)));
    let mut needs = Needs::default();
    needs.mtu = path.mtu;
    needs.marking = config.ecn.then(|| Marking::step(threshold));
    needs.spraying = true;
    needs.trimming = config.trim;
    needs.cutoffs_for = Some(config.unsched_bytes);
    Ok(Box::new(HomaTransport { config, needs }))
}

impl Transport for HomaTransport {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let cutoffs = context.cutoffs.unwrap_or(self.config.cutoffs);
        let host = host::HomaHost::new(context, Config { cutoffs, ..self.config.clone() }).map_err(io::Error::other)?;
        Ok(Box::new(host))
    }
}
