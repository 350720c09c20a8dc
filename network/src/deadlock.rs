//! Finds queues that wait for each other in a circle, as PFC's can.

use std::collections::BTreeMap;

use homafab_switch::SharedSwitch;
use homafab_topology::{End, SwitchPort, Topology};

/// The switches of one such circle, each of which waits for the next. Call it once no frame is moving.
///
/// A port that has a backlog is then paused, and waits for a port of the next switch that holds what it sent earlier.
pub(crate) fn circle(topology: &Topology, switches: &[SharedSwitch]) -> Option<Vec<String>> {
    let mut waits_for = BTreeMap::new();
    for (id, switch) in topology.switch_ids().zip(switches) {
        let far_ends: BTreeMap<_, _> = topology.ports(id).map(|(port, _, far)| (port, far)).collect();
        for (port, origins) in switch.lock().backlogs() {
            for origin in origins {
                if let Some(End::Port(upstream)) = far_ends.get(&origin) {
                    waits_for.insert(*upstream, SwitchPort { switch: id, port });
                }
            }
        }
    }
    waits_for.keys().find_map(|first| {
        let path = std::iter::successors(Some(first), |port| waits_for.get(port)).take(waits_for.len() + 1);
        let length = 1 + path.clone().skip(1).position(|port| port == first)?;
        Some(path.take(length).map(|port| topology.name_of(End::Port(*port)).to_owned()).collect())
    })
}
