//! Switches that are `homafab switch` processes, whoever starts them.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use homafab_base::Link;
use homafab_controller::Controller;
use homafab_network::{Course, Error, Race, SwitchKind, control};
use homafab_p4runtime::{Client, ClientOptions};
use homafab_switch::live::{Status, control_links};
use homafab_switch::{LinkChange, PortTraffic};
use homafab_topology::{End, SwitchId, SwitchPort, Topology};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::namespace::Namespace;
use crate::wiring::port_name;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_GRPC_PORT: u16 = 9559;
const FIRST_STATUS_PORT: u16 = 19559;
const FIRST_LINKS_PORT: u16 = 29559;

/// Where a switch answers.
pub(crate) struct SwitchSide {
    pub namespace: Namespace,
    /// Which of the namespace's switches it is. That sets its TCP ports and its device id.
    pub number: u16,
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

impl SwitchSide {
    pub(crate) fn status(&self) -> io::Result<Status> {
        self.namespace.run(|| Status::fetch(loopback(FIRST_STATUS_PORT + self.number)))
    }

    /// Changes the links of an embedded switch, and returns what each of its ports has seen.
    pub(crate) fn control_links(&self, changes: &[LinkChange]) -> io::Result<Vec<PortTraffic>> {
        self.namespace.run(|| control_links(loopback(FIRST_LINKS_PORT + self.number), changes))
    }

    fn connect(&self) -> Result<Client, Error> {
        let mut options = ClientOptions::new(loopback(FIRST_GRPC_PORT + self.number).to_string());
        // BMv2 is slow to load a program and to read a counter, above all on a busy machine.
        (options.device_id, options.timeout) = (u64::from(self.number) + 1, START_TIMEOUT);
        self.namespace.run(|| Ok(Client::connect(options).map_err(homafab_controller::Error::from)?))
    }
}

pub(crate) fn interface_arguments(topology: &Topology, switch: SwitchId) -> Vec<String> {
    let attach = |port| format!("--interface={port}@{}", port_name(topology, SwitchPort { switch, port }));
    topology.ports(switch).map(|(port, ..)| attach(port)).collect()
}

/// All the other arguments of `homafab switch`.
pub(crate) fn arguments(topology: &Topology, kind: SwitchKind, switch: SwitchId, number: u16) -> Vec<String> {
    let hardware = topology.hardware();
    let mut arguments = vec![
        if kind == SwitchKind::Bmv2 { "--bmv2" } else { "--cells" }.into(),
        format!("--rate={}", hardware.cable.rate),
        format!("--overhead={}", Link::ETHERNET_OVERHEAD),
        format!("--device-id={}", number + 1),
        format!("--grpc-addr={}", loopback(FIRST_GRPC_PORT + number)),
        format!("--status-addr={}", loopback(FIRST_STATUS_PORT + number)),
    ];
    arguments.extend(match hardware.shared_buffer {
        Some(shared) => vec![format!("--shared-buffer={}", shared.size), format!("--alpha={}", shared.alpha)],
        None => vec![format!("--buffer={}", hardware.buffer)],
    });
    if kind == SwitchKind::Embedded {
        arguments.push(format!("--links-addr={}", loopback(FIRST_LINKS_PORT + number)));
    }
    for (port, link, far) in topology.ports(switch) {
        // The hosts' own shapers are token buckets, which pass a lone frame in no time.
        if kind == SwitchKind::Embedded && matches!(far, End::Nic { .. }) {
            arguments.push(format!("--uplinks={port}"));
        }
        if link.cable.rate != hardware.cable.rate {
            arguments.push(format!("--port-rate={port}={}", link.cable.rate));
        }
    }
    arguments
}

pub(crate) fn change_links(sides: &[SwitchSide], changes: &[(SwitchId, LinkChange)]) -> io::Result<()> {
    changes.iter().try_for_each(|(switch, change)| sides[switch.index()].control_links(&[*change]).map(drop))
}

/// Waits until every switch answers, and programs it. `check` fails if one has ended.
pub(crate) fn program(
    race: &Race<'_>,
    sides: &[SwitchSide],
    mut check: impl FnMut() -> io::Result<()>,
) -> Result<Vec<Controller<Client>>, Error> {
    let started = Instant::now();
    for side in sides {
        while let Err(error) = side.status() {
            check()?;
            if started.elapsed() > START_TIMEOUT {
                return Err(
                    io::Error::other(format!("a switch did not start within {START_TIMEOUT:?}: {error}")).into()
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    change_links(sides, &Course::new(&race.topology, &race.timeline).first_changes())?;
    let clients = sides.iter().map(SwitchSide::connect).collect::<Result<Vec<_>, _>>()?;
    Ok(control::program(clients, race)?)
}

/// A child process that speaks JSON, a line at a time, and ends when its standard input does.
pub(crate) struct Helper {
    name: String,
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its standard error, which is shown only if it fails.
    log: std::fs::File,
}

impl Helper {
    pub(crate) fn start(name: &str, command: &mut Command) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { name: name.into(), child, output, log })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let sent = self.child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(line.as_bytes()));
        sent.map_err(|_| self.failure())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        serde_json::from_str(&line).map_err(|_| self.failure())
    }

    /// Fails if the process has ended.
    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |_| Err(self.failure()))
    }

    fn failure(&mut self) -> io::Error {
        self.finish();
        let mut log = String::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_string(&mut log));
        io::Error::other(format!("{} ended early: {}", self.name, log.trim().trim_start_matches("error: ")))
    }

    fn finish(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.finish();
    }
}
