//! What the controller's container does.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use homafab_controller::Controller;
use homafab_network::{Error, Observer, Race};
use homafab_p4runtime::Client;
use homafab_results::Findings;
use homafab_transport::KernelTcp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::external::{self, SwitchSide};
use crate::monitor;
use crate::namespace::{Namespace, Sandbox};
use crate::wiring::{self, HostSide};

pub(super) const CAPTURE: &str = "/capture.pcap";
/// How long the controller waits for one more container to start.
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    /// The other containers can start now.
    Waiting,
    Progress(f64),
    Done(Box<Findings>),
}

fn report(report: &Report) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(report)?)
}

/// The processes of `homafab container node NAME` that have stopped themselves to wait for their cables.
fn waiting_nodes() -> io::Result<BTreeMap<String, u32>> {
    let node = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let name = command.split_once("\0container\0node\0")?.1.split('\0').next()?;
        fs::read_to_string(entry.path().join("status")).ok()?.contains("State:\tT").then(|| (name.into(), pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(node).collect())
}

struct Wired {
    hosts: Vec<HostSide>,
    switches: Vec<SwitchSide>,
    controllers: Vec<Controller<Client>>,
}

/// Waits for the other containers, cables them, lets them go on, and programs the switches.
fn wire(race: &Race<'_>, tcp: Option<KernelTcp>) -> Result<Wired, Error> {
    let (topology, mut nodes, mut last_news) = (&race.topology, BTreeMap::new(), Instant::now());
    let switch_names = || topology.switches().iter().map(|switch| &switch.name);
    let names = || topology.hosts().iter().map(|host| &host.name).chain(switch_names());
    while let Some(missing) = names().find(|name| !nodes.contains_key(*name)) {
        std::thread::sleep(Duration::from_millis(50));
        let before = std::mem::replace(&mut nodes, waiting_nodes()?);
        if before != nodes {
            last_news = Instant::now();
        } else if last_news.elapsed() > START_TIMEOUT {
            return Err(io::Error::other(format!("the container of {missing} did not start")).into());
        }
    }
    let side = |name| Namespace::of(nodes[name]).map(|namespace| SwitchSide { namespace, number: 0 });
    let switches = switch_names().map(side).collect::<io::Result<Vec<_>>>()?;
    let mut hosts = Vec::new();
    for (id, host) in topology.host_ids().zip(topology.hosts()) {
        let switch = &switches[topology.nic(id).at.switch.index()].namespace;
        hosts.push(wiring::attach_host(topology, id, tcp, Namespace::of(nodes[&host.name])?, switch)?);
    }
    wiring::lay_trunks(topology, |switch| &switches[switch.index()].namespace)?;
    let signal = |name: &String, signal| kill(Pid::from_raw(nodes[name] as i32), signal).map_err(io::Error::from);
    names().try_for_each(|name| signal(name, Some(Signal::SIGCONT)))?;
    let ended = |name| io::Error::other(format!("{name} ended as it started: does its image have the switch?"));
    let check = || switch_names().try_for_each(|name| signal(name, None).map_err(|_| ended(name)));
    let controllers = external::program(race, &switches, check)?;
    Ok(Wired { hosts, switches, controllers })
}

/// Runs a race, and reports on standard output. The process ends when its input does.
pub fn conduct_race(race: &Race<'_>, captures: bool) -> Result<(), Error> {
    let orphaned = std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    Sandbox::raise_file_limit();
    report(&Report::Waiting)?;
    let Wired { hosts, switches, controllers } = wire(race, race.needs.kernel_tcp)?;
    let progress = &mut |share| drop(report(&Report::Progress(share)));
    let observer = Observer { capture: captures.then_some(Path::new(CAPTURE)), progress };
    report(&Report::Done(Box::new(monitor::race(race, observer, hosts, &switches, controllers)?)))?;
    // The capture has yet to be copied out.
    let _ = orphaned.join();
    Ok(())
}

/// Cables and programs a Compose project's containers, gives the hosts addresses, and leaves them to themselves.
pub fn conduct_standing(race: &Race<'_>, tcp: KernelTcp) -> Result<(), Error> {
    wire(race, Some(tcp)).map(drop)
}
