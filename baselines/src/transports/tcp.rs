//! The five rivals that run over TCP: the reliable sender in a simulation, and Linux's own TCP live.

use std::io;

use homafab_base::settings::SettingError;
use homafab_transport::reliable::messages::{BackToBack, Framing};
use homafab_transport::reliable::{Reliable, Settings, initial_cwnd};
use homafab_transport::{Host, HostContext, Needs, Path, Transport};

use super::iwarp::IwarpFraming;
use crate::congestion;

/// TCP with CUBIC.
pub fn tcp(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(build::<BackToBack>(settings, path, Algorithm::Cubic, false))
}

/// TCP with BBR. It runs live only.
pub fn tcp_bbr(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(build::<BackToBack>(settings, path, Algorithm::Bbr, false))
}

/// CUBIC, with short messages on connections of their own in the top queue.
pub fn tcp_prio(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(build::<BackToBack>(settings, path, Algorithm::Cubic, true))
}

/// TCP that cuts its window by the share of ECN marks.
pub fn dctcp(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(build::<BackToBack>(settings, path, Algorithm::Dctcp, false))
}

/// RDMA over DCTCP or, live on a kernel without that, over CUBIC.
pub fn iwarp(settings: &Settings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(build::<IwarpFraming>(settings, path, Algorithm::DctcpOrCubic, false))
}

#[derive(Clone, Copy)]
enum Algorithm {
    Cubic,
    Bbr,
    Dctcp,
    DctcpOrCubic,
}

fn build<F: Framing>(
    settings: &Settings,
    path: &Path,
    algorithm: Algorithm,
    has_short_class: bool,
) -> Box<dyn Transport> {
    let mut settings = *settings;
    if matches!(algorithm, Algorithm::Dctcp | Algorithm::DctcpOrCubic) {
        settings.ecn_threshold = settings.dctcp_threshold;
    }
    let settings = &settings;
    if path.is_live {
        return live::<F>(settings, path, algorithm, has_short_class);
    }
    let (cwnd, ecn) = (initial_cwnd(path), settings.ecn);
    let transport = match algorithm {
        Algorithm::Cubic => Reliable::<F>::new(settings, path, move || congestion::cubic(cwnd, ecn)),
        Algorithm::Dctcp | Algorithm::DctcpOrCubic => Reliable::new(settings, path, move || congestion::dctcp(cwnd)),
        Algorithm::Bbr => return Box::new(Unavailable("the sim backend has no model of BBR")),
    };
    Box::new(if has_short_class { transport.with_short_class() } else { transport })
}

#[cfg(all(feature = "kernel", target_os = "linux"))]
fn live<F: Framing>(
    settings: &Settings,
    path: &Path,
    algorithm: Algorithm,
    has_short_class: bool,
) -> Box<dyn Transport> {
    use super::kernel::{Kernel, has_algorithm};

    let (name, uses_ecn) = match algorithm {
        Algorithm::Cubic => ("cubic", settings.ecn),
        Algorithm::Bbr => ("bbr", settings.ecn),
        Algorithm::DctcpOrCubic if !has_algorithm("dctcp") => ("cubic", true),
        Algorithm::Dctcp | Algorithm::DctcpOrCubic => ("dctcp", true),
    };
    Box::new(Kernel::<F>::new(settings, path, name, uses_ecn, has_short_class))
}

#[cfg(not(all(feature = "kernel", target_os = "linux")))]
#[expect(clippy::extra_unused_type_parameters, reason = "it has the signature of the one above")]
fn live<F: Framing>(_: &Settings, _: &Path, _: Algorithm, _: bool) -> Box<dyn Transport> {
    Box::new(Unavailable("live TCP needs Linux, and the feature `kernel` of homafab-baselines"))
}

/// A transport that cannot run here, and why.
struct Unavailable(&'static str);

impl Transport for Unavailable {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn obstacle(&self) -> Option<String> {
        Some(self.0.into())
    }

    fn host(&self, _: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, self.0))
    }
}
