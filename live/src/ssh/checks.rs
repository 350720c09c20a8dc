//! Puts what the agents have found out about the network into words.

use homafab_base::units::Span;
use homafab_transport::Needs;

use super::inventory::Machine;
use super::protocol::{PROBE_PORT, PathFault, Paths};

/// How many paths that stop a run are listed.
const MAX_LISTED: usize = 8;

/// What is wrong with a network.
#[derive(Debug, Default)]
pub(super) struct Diagnosis {
    /// No run can be made.
    pub obstacle: Option<String>,
    /// A run can, but not of a transport that relies on these bits.
    pub dscp: Option<String>,
    pub ecn: Option<String>,
}

fn describe(from: &Machine, to: &Machine, fault: PathFault, mtu: u32) -> String {
    let (address, path) = (to.address, format!("the path from {from} to {to}"));
    match fault {
        PathFault::NoRoute => format!("{from} has no route to {to} at {address}"),
        PathFault::OtherInterface => format!("{path} leaves by an interface that does not have {}", from.address),
        PathFault::NoAnswer => format!("{from} gets no answer from {to} at UDP {address}:{PROBE_PORT}"),
        PathFault::LosesFullPackets => format!("{path} carries short packets, but none of the MTU, {mtu} bytes"),
        PathFault::SmallerMtu(own) => format!("{path} has an MTU of {own}, and the experiment's is {mtu}"),
        PathFault::ChangesDscp { sent, arrived } => format!("{path} changes DSCP {sent} to {arrived}"),
        PathFault::ChangesEcn => format!("{path} clears or changes the ECN bits"),
    }
}

pub(super) fn diagnose(machines: &[&Machine], paths: &[Paths], mtu: u32) -> Diagnosis {
    let (mut fatal, mut dscp, mut ecn) = (Vec::new(), Vec::new(), Vec::new());
    for (from, paths) in machines.iter().zip(paths) {
        for (to, fault) in paths.faults.iter().filter_map(|(to, fault)| Some((machines.get(to.index())?, *fault))) {
            let kind = match fault {
                PathFault::ChangesDscp { .. } => &mut dscp,
                PathFault::ChangesEcn => &mut ecn,
                _ => &mut fatal,
            };
            kind.push(describe(from, to, fault, mtu));
        }
    }
    let first_of = |faults: Vec<String>| match faults.len() {
        0 | 1 => faults.into_iter().next(),
        count => Some(format!("{} ({count} paths have such a fault)", faults[0])),
    };
    if fatal.len() > MAX_LISTED {
        let more = fatal.split_off(MAX_LISTED).len();
        fatal.push(format!("and {more} more"));
    }
    let obstacle = (!fatal.is_empty()).then(|| format!("the network is not ready:\n  {}", fatal.join("\n  ")));
    Diagnosis { obstacle, dscp: first_of(dscp), ecn: first_of(ecn) }
}

impl Diagnosis {
    /// The faults that take from a transport something that it relies on.
    pub(super) fn handicaps(&self, needs: &Needs) -> Vec<String> {
        let uses_dscp = needs.cutoffs_for.is_some() || needs.short_class.is_some();
        let (dscp, ecn) = (self.dscp.iter().filter(|_| uses_dscp), self.ecn.iter().filter(|_| needs.marking.is_some()));
        dscp.chain(ecn).cloned().collect()
    }
}

/// Where a machine's TCP is not set up as the experiment says. We change no setting, so it runs with the machine's.
pub(super) fn tcp_differences(machines: &[&Machine], paths: &[Paths], needs: &Needs) -> Vec<String> {
    let Some(wanted) = needs.kernel_tcp.filter(|_| needs.connects_ahead) else { return Vec::new() };
    let (hosts, mut differences) = (|| machines.iter().zip(paths), Vec::new());
    if let Some((machine, paths)) = hosts().find(|(_, paths)| paths.rto_min.as_millis() != wanted.rto_min.as_millis()) {
        let (own, wanted) = (Span(paths.rto_min), Span(wanted.rto_min));
        differences.push(format!("the minimum RTO was that of {machine}, {own}, and not the experiment's {wanted}"));
    }
    if let Some((machine, _)) = hosts().find(|(_, paths)| wanted.ecn && !paths.asks_for_ecn) {
        differences.push(format!("only DCTCP asks for ECN on {machine}, whose net.ipv4.tcp_ecn is not 1"));
    }
    differences
}

#[cfg(test)]
mod tests {
    use homafab_topology::HostId;

    use super::*;

    #[test]
    fn lost_bits_count_only_against_a_transport_that_uses_them() {
        let machine = |number: u8| Machine {
            host: format!("h{number}"),
            destination: format!("node{number}"),
            address: [10, 0, 0, number].into(),
            interface: None,
            binary: None,
            uses_sudo: false,
        };
        let bleached = PathFault::ChangesDscp { sent: 8, arrived: 0 };
        let paths = [vec![(HostId(1), bleached), (HostId(1), PathFault::ChangesEcn)], vec![(HostId(0), bleached)]];
        let paths = paths.map(|faults| Paths { faults, ..Paths::default() });
        let (diagnosis, mut needs) = (diagnose(&[&machine(1), &machine(2)], &paths, 1_500), Needs::default());
        assert_eq!(diagnosis.obstacle, None);
        assert!(diagnosis.handicaps(&needs).is_empty());
        needs.cutoffs_for = Some(1);
        let dscp = "the path from h1 (node1) to h2 (node2) changes DSCP 8 to 0 (2 paths have such a fault)";
        assert_eq!(diagnosis.handicaps(&needs), [dscp]);
    }
}
