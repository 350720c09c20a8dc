//! The containers of a topology.

use homafab_network::SwitchKind;
use homafab_topology::Topology;

use crate::external;
use crate::wiring::INTERFACE;

pub(super) const CONTROLLER: &str = "controller";

pub(super) struct Service {
    pub name: String,
    pub is_switch: bool,
    /// The arguments of `homafab`.
    pub command: Vec<String>,
    pub capabilities: &'static [&'static str],
    pub sysctls: &'static [&'static str],
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).into()).collect()
}

impl Service {
    pub(super) fn controller(arguments: &[&str]) -> Self {
        let command = [words(&["container"]), words(arguments)].concat();
        // To enter the other containers' network namespaces, and to make interfaces there.
        Self {
            name: CONTROLLER.into(),
            is_switch: false,
            command,
            capabilities: &["SYS_ADMIN", "NET_ADMIN"],
            sysctls: &[],
        }
    }

    /// The hosts and the switches. Hosts that do not `serve` only hold their namespaces.
    pub(super) fn nodes(topology: &Topology, kind: SwitchKind, serve: bool) -> Vec<Self> {
        let node = |name: &str, then: Vec<String>| [words(&["container", "node", name, "--"]), then].concat();
        let rate = topology.hardware().cable.rate.to_string();
        let server = words(&["serve", "--interface", INTERFACE, "--port", "4000", "--rate", &rate]);
        let hosts = topology.hosts().iter().map(|host| Self {
            name: host.name.clone(),
            is_switch: false,
            command: node(&host.name, if serve { server.clone() } else { Vec::new() }),
            capabilities: &[],
            sysctls: &["net.ipv4.tcp_slow_start_after_idle=0"],
        });
        let switches = topology.switch_ids().map(|id| {
            let name = &topology.switches()[id.index()].name;
            let (interfaces, rest) =
                (external::interface_arguments(topology, id), external::arguments(topology, kind, id, 0));
            let command = node(name, [words(&["switch"]), interfaces, rest].concat());
            Self { name: name.clone(), is_switch: true, command, capabilities: &["NET_ADMIN"], sysctls: &[] }
        });
        hosts.chain(switches).collect()
    }
}
