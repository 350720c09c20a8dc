//! Where a frame goes once it has left a port, and how long that takes.

use std::time::Duration;

use homafab_topology::{End, Link, SwitchId, Topology};

/// One direction of a link. The switch at its end loses the frames if it is down.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Wire {
    pub to: End,
    /// The cable's, and if it leads to a switch, that switch's too.
    pub delay: Duration,
}

impl Wire {
    pub fn of(topology: &Topology, link: &Link, to: End) -> Self {
        let in_switch = if matches!(to, End::Port(_)) { topology.hardware().switch_delay } else { Duration::ZERO };
        Self { to, delay: link.cable.delay + in_switch }
    }

    /// Those that leave a switch, by port number.
    pub fn all_from(topology: &Topology, switch: SwitchId) -> Vec<Option<Self>> {
        let mut wires = Vec::new();
        for (port, link, far) in topology.ports(switch) {
            wires.resize(usize::from(port.0), None);
            wires.push(Some(Self::of(topology, link, far)));
        }
        wires
    }
}
