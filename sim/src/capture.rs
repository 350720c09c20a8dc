//! Writes the frames that reach the hosts to a pcap file, in the order of time, whichever thread made them.

use std::io;
use std::path::Path;
use std::time::Duration;

use homafab_base::capture::CaptureWriter;
use homafab_base::{Port, Time};
use homafab_topology::SwitchId;

use crate::post::NEVER;

/// A frame on its way to a host.
pub(crate) struct Captured {
    /// When the host's software gets to it.
    pub acted_on: Time,
    pub from: (SwitchId, Port),
    pub bytes: Vec<u8>,
}

pub(crate) struct Capture {
    writer: CaptureWriter,
    host_delay: Duration,
    /// Frames that one on a shorter cable may yet pass.
    pub pending: Vec<Captured>,
}

impl Capture {
    pub(crate) fn create(path: &Path, host_delay: Duration) -> io::Result<Self> {
        Ok(Self { writer: CaptureWriter::create(path, Duration::ZERO)?, host_delay, pending: Vec::new() })
    }

    /// Writes those that have arrived before `end`, up to which every switch has run.
    pub(crate) fn write_until(&mut self, end: Time) -> io::Result<()> {
        self.pending.sort_by_key(|frame| (frame.acted_on, frame.from));
        let arrived = self.pending.partition_point(|frame| frame.acted_on - self.host_delay < end);
        self.pending
            .drain(..arrived)
            .try_for_each(|frame| self.writer.write(frame.acted_on - self.host_delay, &frame.bytes))
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.write_until(NEVER)?;
        self.writer.finish()
    }
}
