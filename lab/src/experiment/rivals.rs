//! The rivals' settings. Every default follows from the path, and none from Homa's settings.

use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::units::Span;

use super::file::{self, Problem};
use super::resolve::HOUR;
use super::scalar::{Scalar, flag, integer, keyword, optional, quantity};
use super::{Congestion, RoceSettings, TcpSettings, Topology};

const POOL: usize = 16;

/// The longest path of the fabric.
pub(super) struct Path<'a> {
    pub topology: &'a Topology,
    pub round_trip: Duration,
    pub is_live: bool,
    /// Whether the file gives `topology.ecn_threshold`, which then holds for every transport.
    pub has_ecn_threshold: bool,
}

impl Path<'_> {
    /// The bandwidth-delay product.
    fn bdp(&self) -> u64 {
        self.topology.link.bytes_in(self.round_trip)
    }

    fn ecn_threshold(&self, given: &Option<Scalar>, usual: u64) -> Result<ByteSize, Problem> {
        let buffer = self.topology.buffer;
        let usual =
            if self.has_ecn_threshold { self.topology.ecn_threshold } else { ByteSize(usual.min(buffer.0 / 2)) };
        Ok(optional(given, |s| quantity(s, "ecn_threshold", ByteSize(1)..=buffer))?.unwrap_or(usual))
    }

    fn short_bytes(&self, given: &Option<Scalar>) -> Result<ByteSize, Problem> {
        let usual = ByteSize(self.bdp().clamp(3_000, 1 << 30));
        Ok(optional(given, |s| quantity(s, "short_bytes", ByteSize(1)..=ByteSize(1 << 30)))?.unwrap_or(usual))
    }

    pub(super) fn tcp(&self, given: &file::Tcp) -> Result<TcpSettings, Problem> {
        // A route keeps its minimum in milliseconds.
        let least = Span(if self.is_live { Duration::from_millis(1) } else { Duration::from_micros(10) });
        let rto_min = optional(&given.rto_min, |s| quantity(s, "rto_min", least..=Span(Duration::from_secs(10))))?;
        // A shorter timeout would fire on packets that are only queued.
        let drain = self.topology.link.time_for(self.topology.buffer.0);
        Ok(TcpSettings {
            rto_min: rto_min.unwrap_or(Span(
                (self.round_trip * 10).max(drain.min(Duration::from_millis(5))).clamp(least.0, Duration::from_secs(10)),
            )),
            connections: optional(&given.connections, |s| integer(s, "connections", 1..=64))?.unwrap_or(POOL),
            ecn: optional(&given.ecn, flag)?.unwrap_or(true),
            ecn_threshold: self.ecn_threshold(&given.ecn_threshold, (self.bdp() / 2).max(3_000))?,
            short_bytes: self.short_bytes(&given.short_bytes)?,
        })
    }

    pub(super) fn roce(&self, given: &file::Roce) -> Result<RoceSettings, Problem> {
        let (topology, pfc) = (self.topology, optional(&given.pfc, flag)?.unwrap_or(true));
        // As short as cannot be mistaken for queueing. Under PFC every port's headroom may be in the queue too.
        let queueing =
            topology.link.time_for(topology.buffer.0) + self.round_trip * if pfc { topology.hosts().into() } else { 1 };
        let timeout = optional(&given.timeout, |s| quantity(s, "timeout", Span(Duration::from_micros(8))..=HOUR))?;
        // Each new queue pair starts at the link's rate, which swamps a path that holds only a few packets.
        let pool = if self.bdp() < 8 * 1_024 { 1 } else { POOL };
        Ok(RoceSettings {
            pfc,
            dcqcn: optional(&given.dcqcn, |s| keyword(s, "preset", Congestion::WORDS))?.unwrap_or(Congestion::Auto),
            timeout: timeout.unwrap_or(Span(HOUR.0.min(queueing * if pfc { 16 } else { 2 }))),
            queue_pairs: optional(&given.queue_pairs, |s| integer(s, "queue_pairs", 1..=64))?.unwrap_or(pool),
            ecn_threshold: self.ecn_threshold(&given.ecn_threshold, (8 * self.bdp()).max(12_000))?,
            short_bytes: self.short_bytes(&given.short_bytes)?,
        })
    }
}
