//! The signals of congestion that any transport may ask for: trimming by DSCP, marks on dequeue, and telemetry.
//!
//! Each method sets these ports and no others. `None` stands for every port that is not named.

use std::time::Duration;

use homafab_base::{ByteSize, Level, Link, Port};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Target};

use crate::backlogs::{ONE, bytes_per_tick};
use crate::program::{DEQUEUE_RAMPS, TELEMETRY, TRIMMING};
use crate::settings::DEPTH_BITS;
use crate::{Change, Controller, DepthUnit, Error};

/// How one port trims the packets whose DSCP allows it.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct DscpTrimming {
    pub link: Link,
    pub buffer: ByteSize,
    /// The backlog from which packets up to `level` are cut. For higher ones it is twice this.
    pub limit: ByteSize,
    pub level: Level,
    /// How many bytes stay after the IP header, and the level that they take.
    pub kept: u16,
    pub trimmed_level: Level,
    pub is_last_hop: bool,
}

/// How one port marks on dequeue: by a chance that rises from 0 at `start` to `chance` at `threshold`, and then always.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct DequeueRamp {
    pub start: ByteSize,
    pub threshold: ByteSize,
    pub chance: f64,
}

#[doc(hidden)]
impl<T: Target> Controller<T> {
    /// Turns all of these signals off, in whichever of their tables the program has.
    #[doc(hidden)]
    pub fn clear_signals(&mut self) -> Result<(), Error> {
        for table in [TRIMMING, DEQUEUE_RAMPS, TELEMETRY] {
            if self.schema.table(table).is_ok() {
                self.converge(|this| this.table_changes(table, &[]))?;
            }
        }
        Ok(())
    }

    /// This takes the place of Homa's [trimming](Self::set_trimming).
    pub fn set_dscp_trimming(
        &mut self,
        ports: &[(Option<Port>, DscpTrimming)],
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        self.set_by_port(TRIMMING, ports, |port| {
            let buffer = u128::from(port.buffer.0).clamp(16, mask(31));
            // The rest of the buffer is for headers and ACKs.
            let limit = |times: u128| (times * u128::from(port.limit.0)).clamp(1, buffer * 3 / 4);
            let params = [
                ("per_tick", bytes_per_tick(&port.link, unit)),
                ("buffer", buffer),
                ("overhead", port.link.overhead.into()),
                ("limit", limit(1)),
                ("level", port.level.get().into()),
                ("upper_limit", limit(2)),
                ("kept", port.kept.into()),
                ("trimmed_level", port.trimmed_level.get().into()),
                ("is_last_hop", port.is_last_hop.into()),
            ];
            Action::new("trim_by_dscp", params)
        })
    }

    /// A port whose ramp is `None` marks nothing.
    pub fn set_dequeue_marking(
        &mut self,
        ports: &[(Option<Port>, Option<DequeueRamp>)],
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        let depth = |size: ByteSize| u128::from(size.0.div_ceil(unit.scales().0)).clamp(1, mask(DEPTH_BITS));
        self.set_by_port(DEQUEUE_RAMPS, ports, |ramp| {
            let (start, slope, threshold) = ramp.map_or((mask(DEPTH_BITS), 0, mask(DEPTH_BITS + 1)), |ramp| {
                let (start, threshold) = (depth(ramp.start.min(ramp.threshold)), depth(ramp.threshold));
                let slope = ramp.chance * ONE as f64 / (threshold - start).max(1) as f64;
                (start, (slope as u128).min(mask(32)), threshold)
            });
            Action::new("mark_on_dequeue", [("start", start), ("slope", slope), ("threshold", threshold)])
        })
    }

    /// The records count time in `tick`s.
    pub fn set_telemetry(
        &mut self,
        links: &[(Option<Port>, Link)],
        tick: Duration,
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        let ((depth_bytes, clock_rate), per_second) = (unit.scales(), ONE * 1_000_000_000 / tick.as_nanos().max(1));
        self.set_by_port(TELEMETRY, links, |link| {
            let per_byte = 8 * per_second / u128::from(link.rate.bps());
            let params = [
                ("per_byte", per_byte),
                ("per_frame", per_byte * u128::from(link.overhead)),
                ("per_depth", per_byte * u128::from(depth_bytes)),
                ("per_clock", per_second / u128::from(clock_rate)),
            ];
            Action::new("measure_load", params)
        })
    }
}
