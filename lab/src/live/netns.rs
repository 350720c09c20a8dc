//! The `netns` backend, which makes its own namespaces.

use std::io;
use std::process::Command;

use homafab_base::capture::CaptureWriter;
use homafab_base::io::{Netlink, clock_origin};
use homafab_controller::Fabric;
use homafab_p4runtime::{Client, ClientOptions};
use homafab_switch::{Server, ServerOptions};

use super::external::{self, Helper, SwitchSide};
use super::fabric::LiveFabric;
use super::namespace::Namespace;
use super::wiring::{self, HostSide};
use super::{Sandbox, race, stream};
use crate::network::Network;
use crate::{Backend, Error, Experiment, Heat, Run, SwitchKind, Switches, Transport, control};

/// Namespaces and veth pairs that only this process holds.
pub struct Netns {
    /// The privilege to make them.
    pub sandbox: Sandbox,
    /// The switches between them.
    pub switches: Switches,
}

/// Makes each host's namespace, and joins it to this thread's.
fn wire_hosts(experiment: &Experiment, fabric: &Fabric) -> Result<Vec<HostSide>, Error> {
    let here = Namespace::current()?;
    Netlink::open()?.bring_up("lo")?;
    let side = |host| wiring::attach_host(experiment, fabric, host, Namespace::new()?, &here);
    fabric.hosts.iter().map(side).collect()
}

impl Sandbox {
    /// Why this machine cannot run a transport, if it cannot.
    pub fn obstacle(&self, transport: Transport) -> Option<String> {
        stream::require(transport).err().map(|error| error.to_string())
    }

    /// Sets up one host as a run would. Returns why it has no shaper, if it has none.
    pub fn try_wiring(&self, experiment: &Experiment) -> Result<Option<io::Error>, Error> {
        Namespace::new()?.run(|| {
            let mut network = Network::new(experiment, Transport::Homa);
            network.fabric.hosts.truncate(1);
            let mut sides = wire_hosts(experiment, &network.fabric)?;
            LiveFabric::open(experiment, network, None)?;
            Ok(sides.pop().and_then(|side| side.shaper_error))
        })
    }
}

impl Netns {
    fn run_in_process(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let experiment = &heat.workload.experiment;
        let network = Network::new(experiment, heat.transport);
        let mut sides = wire_hosts(experiment, &network.fabric)?;
        let (mut clients, mut servers) = (Vec::new(), Vec::new());
        for switch in network.switches() {
            let server = Server::start(switch.clone(), ServerOptions::default())?;
            let options = ClientOptions::new(server.address().to_string());
            clients.push(Client::connect(options).map_err(homafab_controller::Error::from)?);
            servers.push(server);
        }
        let mut controllers = control::program(clients, experiment, heat.transport, &self.switches)?;
        let capture = heat.capture.map(|path| CaptureWriter::create(path, clock_origin())).transpose()?;
        let fabric = LiveFabric::open(experiment, network, capture)?;
        race::run(heat, &mut sides, &mut controllers, |signals| fabric.run(signals))
    }

    fn run_with_processes(&self, heat: Heat<'_>) -> Result<Run, Error> {
        let (experiment, here) = (&heat.workload.experiment, Namespace::current()?);
        let fabric = experiment.topology.fabric();
        let sides = wire_hosts(experiment, &fabric)?;
        wiring::lay_trunks(&fabric, |_| &here)?;
        let (mut switches, mut helpers) = (Vec::new(), Vec::new());
        for index in 0..fabric.switches.len() {
            let switch = SwitchSide { namespace: Namespace::current()?, number: index as u16 };
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["switch", "--until-eof"]).args(external::interface_arguments(experiment, index));
            command.args(external::arguments(experiment, self.switches.kind, index, switch.number));
            helpers.push(Helper::start(&fabric.switches[index], &mut command)?);
            switches.push(switch);
        }
        let controllers = external::program(experiment, heat.transport, &self.switches, &switches, || {
            helpers.iter_mut().try_for_each(Helper::check)
        })?;
        external::race(heat, sides, &switches, controllers)
    }
}

impl Backend for Netns {
    fn run(&self, heat: Heat<'_>) -> Result<Run, Error> {
        super::require(&heat.workload.experiment, heat.transport, self.switches.kind == SwitchKind::Embedded)?;
        Namespace::new()?.run(|| match self.switches.kind {
            SwitchKind::Embedded => self.run_in_process(heat),
            SwitchKind::Bmv2 => self.run_with_processes(heat),
        })
    }
}
