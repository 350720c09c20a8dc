//! The `netns` backend: namespaces and veth pairs that only this process holds.

use std::io;
use std::process::Command;

use homafab_base::capture::CaptureWriter;
use homafab_base::io::{Netlink, clock_origin};
use homafab_network::{Error, Observer, Race, SwitchKind, control};
use homafab_p4runtime::{Client, ClientOptions};
use homafab_results::Findings;
use homafab_switch::{Server, ServerOptions};

use crate::external::{self, Helper, SwitchSide};
use crate::fabric::LiveFabric;
use crate::namespace::{Namespace, Sandbox};
use crate::network::Network;
use crate::wiring::{self, HostSide};
use crate::{limits, monitor};

/// Runs one transport on a fresh network.
pub fn run(_: &Sandbox, race: &Race<'_>, observer: Observer<'_>) -> Result<Findings, Error> {
    let is_in_process = race.switches.kind == SwitchKind::Embedded;
    limits::require_links(race, is_in_process)?;
    Namespace::new()?
        .run(|| if is_in_process { run_in_process(race, observer) } else { run_with_processes(race, observer) })
}

/// Sets up the hosts as a run would. Returns why they have no shaper, if they have none.
pub fn try_wiring(_: &Sandbox, race: &Race<'_>) -> Result<Option<io::Error>, Error> {
    Namespace::new()?.run(|| {
        let sides = wire_hosts(race)?;
        LiveFabric::open(race, Network::new(race), None)?;
        Ok(sides.into_iter().find_map(|side| side.shaper_error))
    })
}

/// Makes each host's namespace, and joins it to this thread's.
fn wire_hosts(race: &Race<'_>) -> Result<Vec<HostSide>, Error> {
    let here = Namespace::current()?;
    let (topology, mut netlink) = (&race.topology, Netlink::open()?);
    netlink.bring_up("lo")?;
    let side = |host| {
        let mut side = wiring::attach_host(topology, host, race.needs.kernel_tcp, Namespace::new()?, &here)?;
        let mtu = race.path.mtu.max(race.needs.mtu);
        netlink.set_mtu(&wiring::port_name(topology, topology.nic(host).at), mtu)?;
        side.set_mtu(mtu)?;
        Ok(side)
    };
    race.topology.host_ids().map(side).collect()
}

fn run_in_process(race: &Race<'_>, observer: Observer<'_>) -> Result<Findings, Error> {
    let (network, mut sides) = (Network::new(race), wire_hosts(race)?);
    let (mut clients, mut servers) = (Vec::new(), Vec::new());
    for switch in network.core.switches() {
        let server = Server::start(switch.clone(), ServerOptions::default())?;
        let options = ClientOptions::new(server.address().to_string());
        clients.push(Client::connect(options).map_err(homafab_controller::Error::from)?);
        servers.push(server);
    }
    let mut controllers = control::program(clients, race)?;
    let capture = observer.capture.map(|path| CaptureWriter::create(path, clock_origin())).transpose()?;
    let fabric = LiveFabric::open(race, network, capture)?;
    crate::race::run(race, observer.progress, &mut sides, &mut controllers, |signals| fabric.run(signals))
}

fn run_with_processes(race: &Race<'_>, observer: Observer<'_>) -> Result<Findings, Error> {
    let (topology, here, sides) = (&race.topology, Namespace::current()?, wire_hosts(race)?);
    wiring::lay_trunks(topology, |_| &here)?;
    let (mut switches, mut helpers) = (Vec::new(), Vec::new());
    for id in topology.switch_ids() {
        let switch = SwitchSide { namespace: Namespace::current()?, number: id.0 as u16 };
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["switch", "--until-eof"]).args(external::interface_arguments(topology, id));
        command.args(external::arguments(topology, race.switches.kind, id, switch.number));
        helpers.push(Helper::start(&topology.switches()[id.index()].name, &mut command)?);
        switches.push(switch);
    }
    let controllers = external::program(race, &switches, || helpers.iter_mut().try_for_each(Helper::check))?;
    monitor::race(race, observer, sides, &switches, controllers)
}
