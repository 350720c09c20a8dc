//! Drops and queue depths. P4Runtime has no word for them, so they come from `homafab switch --status-addr`.

use std::io;
use std::net::SocketAddr;

use homafab_base::Level;
use serde::Serialize;

use super::counters::per_second;

pub(super) struct Sample {
    /// Frames since the switch started, by what became of them.
    frames: [(&'static str, u64); 7],
    peak_bytes: [u64; Level::COUNT],
}

#[derive(Serialize)]
pub(super) struct Frames {
    pub name: &'static str,
    pub frames: u64,
    pub frames_per_second: f64,
}

#[derive(Serialize)]
pub(super) struct Buffers {
    pub frames: Vec<Frames>,
    /// The bytes at each level of whichever port was fullest during the interval.
    pub peak_bytes: [u64; Level::COUNT],
}

impl Sample {
    #[cfg(target_os = "linux")]
    pub(super) fn take(address: SocketAddr) -> io::Result<Self> {
        let status = homafab_switch::live::Status::fetch(address)?;
        let frames = [
            ("received", status.received),
            ("sent", status.sent),
            ("buffer_drops", status.buffer_drops),
            // A flood's copy for the port that it came in by is no loss.
            ("pipeline_drops", status.pipeline_drops.saturating_sub(status.pruned)),
            ("link_drops", status.link_drops),
            ("mtu_drops", status.mtu_drops),
            ("socket_drops", status.socket_drops),
        ];
        Ok(Self { frames, peak_bytes: status.recent_peak })
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn take(_: SocketAddr) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "--status-addr needs Linux"))
    }

    pub(super) fn since(&self, earlier: &Self, seconds: f64) -> Buffers {
        let frames = self.frames.into_iter().zip(earlier.frames).map(|((name, frames), (_, before))| Frames {
            name,
            frames,
            frames_per_second: per_second(before, frames, seconds),
        });
        Buffers { frames: frames.collect(), peak_bytes: self.peak_bytes }
    }
}
