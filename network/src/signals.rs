//! The signals of congestion that a transport has asked the switches for: trimming, marks on dequeue, and telemetry.

use homafab_base::{ByteSize, Level, Link, Port};
use homafab_controller::{Controller, DepthUnit, DequeueRamp, DscpTrimming, Error};
use homafab_p4runtime::Target;
use homafab_topology::{End, SwitchId, Topology};

use crate::race::Race;

/// Even spraying leaves queues of many frames on a busy link, which must not be trimmed.
const LEAST_CORE_FRAMES: u64 = 64;

/// Sets them on one switch, for its links' rates in `topology`. Call it again when one of those changes.
pub(crate) fn program<T: Target>(
    controller: &mut Controller<T>,
    race: &Race<'_>,
    topology: &Topology,
    switch: SwitchId,
    unit: DepthUnit,
) -> Result<(), Error> {
    let (needs, buffer) = (race.needs, topology.hardware().buffer);
    let ports: Vec<_> = topology
        .ports(switch)
        .map(|(port, link, far)| Egress {
            port,
            link: Link::ethernet(link.cable.rate),
            speed: link.cable.rate.bps() as f64 / race.path.link.bps() as f64,
            is_last_hop: matches!(far, End::Nic { .. }),
        })
        .collect();
    if needs.trimming {
        let buffer_of = |egress: &Egress| match needs.core_buffer.filter(|_| !egress.is_last_hop) {
            Some(most) => {
                egress.scaled(most).max(most).max(ByteSize(LEAST_CORE_FRAMES * needs.longest_frame())).min(buffer)
            }
            None => buffer,
        };
        controller.set_trimming_by_port(&for_each(&ports, |egress| (egress.link, buffer_of(egress))), unit)?;
    }
    if let Some(trimming) = needs.dscp_trimming {
        let rules = for_each(&ports, |egress| DscpTrimming {
            link: egress.link,
            buffer,
            // With less than two packets, a slow port would trim while it is idle.
            limit: egress.scaled(trimming.queue).max(ByteSize(2 * needs.longest_frame())),
            level: trimming.level,
            kept: trimming.kept,
            trimmed_level: Level::top_of(race.path.priorities),
            is_last_hop: egress.is_last_hop,
        });
        controller.set_dscp_trimming(&rules, unit)?;
    }
    if let Some(marking) = needs.marking.filter(|marking| marking.on_dequeue) {
        let (start, chance) = marking.ramp.unwrap_or((marking.threshold, 1.0));
        let ramps = for_each(&ports, |egress| {
            // A fast port's threshold may not outgrow the buffer, and the experiment's own holds for every port.
            let most = (buffer.0 as f64 / 2.0 / marking.threshold.0 as f64).max(1.0);
            let speed = if race.path.ecn_threshold.is_some() { 1.0 } else { egress.speed.min(most) };
            let [start, threshold] = [start, marking.threshold].map(|depth| Egress { speed, ..*egress }.scaled(depth));
            (!(marking.spares_last_hop && egress.is_last_hop)).then_some(DequeueRamp { start, threshold, chance })
        });
        controller.set_dequeue_marking(&ramps, unit)?;
    }
    if let Some(tick) = needs.telemetry {
        controller.set_telemetry(&for_each(&ports, |egress| egress.link), tick, unit)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Egress {
    port: Port,
    link: Link,
    /// Its rate over that of a host's link.
    speed: f64,
    is_last_hop: bool,
}

impl Egress {
    /// The depth that takes as long here as `depth` does on a host's link.
    fn scaled(&self, depth: ByteSize) -> ByteSize {
        ByteSize((depth.0 as f64 * self.speed) as u64)
    }
}

fn for_each<S>(ports: &[Egress], setting: impl Fn(&Egress) -> S) -> Vec<(Option<Port>, S)> {
    ports.iter().map(|egress| (Some(egress.port), setting(egress))).collect()
}
